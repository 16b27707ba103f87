"""The reference tables in docs/ say what the code does."""

import re
from pathlib import Path

from negsync.config.options import options_of
from negsync.config.settings import Settings
from negsync.model import keys
from negsync.model.problems import Reason

DOCS = Path(__file__).parent.parent / "docs"


def flag_rows(from_go):
    rows = []
    for name, option in sorted(options_of(Settings).items()):
        if option.from_go == from_go:
            help = re.sub(r"--[a-z-]+", r"`\g<0>`", option.help).replace("~/.kube/config", "`~/.kube/config`")
            cells = [f"`--{name}`", f"`{option.metavar}`", option.default and f"`{option.default}`", help]
            rows.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return rows


def section(page, heading):
    return (DOCS / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]


def test_the_flag_reference_is_the_codes():
    for heading, from_go in (("The Go controller's flags", True), ("Other flags", False)):
        documented = [
            line for line in section("settings.md", heading).splitlines() if line.startswith("| `--")
        ]
        expected = flag_rows(from_go)
        assert documented == expected, "the rows should be:\n" + "\n".join(expected)


def test_every_reason_is_listed_in_the_order_in_which_they_rank():
    assert re.findall(r"^\| `(\w+)` \|", section("annotations.md", "Reasons"), re.MULTILINE) == list(Reason)


def test_every_key_on_a_service_is_listed():
    page = (DOCS / "annotations.md").read_text()
    on_services = (keys.NEG, keys.PAUSED, keys.TARGET, keys.READINESS, keys.BACKENDS, keys.REFLECT)
    for key in (*on_services, keys.ACCEPT_FROM, *keys.STATUS_KEYS, keys.SYNCED):
        assert f"`{key}`" in page
