"""The reference tables in docs/ say what the code does."""

import re
from pathlib import Path

import click
import pytest

from negsync.cli import negsync
from negsync.config.options import options_of
from negsync.config.settings import Settings
from negsync.model import keys
from negsync.model.problems import Reason
from negsync.plan.endpoints.table import Cause

DOCS = Path(__file__).parent.parent / "docs"


def flag_rows(from_go):
    rows = []
    for name, option in sorted(options_of(Settings).items()):
        if option.from_go == from_go:
            help = re.sub(r"--[a-z-]+", r"`\g<0>`", option.help).replace("~/.kube/config", "`~/.kube/config`")
            cells = [f"`--{name}={option.metavar}`", option.default and f"`{option.default}`", help]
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


def test_every_key_in_the_code_is_in_the_manual():
    manual = "".join(page.read_text() for page in DOCS.glob("*.md"))
    known = {value for value in vars(keys).values() if isinstance(value, str)}
    names = {key.partition("/")[2] for key in known if re.fullmatch(r"[\w.]+/[-\w]+", key)}
    assert [name for name in names if name not in manual] == []


def test_every_cause_of_the_audit_log_is_listed():
    table = section("metrics.md", "The audit log").partition("| Cause |")[2]
    assert set(re.findall(r"`([A-Z]\w+)`", table)) == set(Cause)


def test_every_command_has_a_section():
    assert set(re.findall(r"(?m)^## ([-a-z]+)$", (DOCS / "commands.md").read_text())) == set(negsync.commands)


@pytest.mark.parametrize("name", negsync.commands)
def test_a_usage_line_has_exactly_the_commands_flags(name):
    usage = re.search(rf"```text\nnegsync {name} (.*?)```", section("commands.md", name), re.DOTALL)[1]
    documented = set(re.findall(r"(?<![-\w])--?[A-Za-z][-a-z]*", usage))
    if "[SETTINGS]" in usage:
        documented |= {"--config", *(f"--{each}" for each in options_of(Settings))}
    shared = re.findall(r"`(-\w)`[ a-z]* for `(--[-a-z]+)`", section("commands.md", "What they share"))
    documented |= {long for short, long in shared if short in documented}
    options = [each for each in negsync.commands[name].params if isinstance(each, click.Option)]
    assert documented == {flag for each in options if not each.hidden for flag in each.opts}
