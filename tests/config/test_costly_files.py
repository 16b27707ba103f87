"""Small files that would be costly to read. They are read in one process, which has little memory."""

import subprocess
import sys

import pytest

from negsync.config.manifests import read_manifests
from negsync.config.settings_file import read_settings_file

READER = """
import resource, sys
from negsync.config.manifests import read_manifests
from negsync.config.options import build, gather
from negsync.config.settings import Settings
from negsync.model.errors import NegsyncError

resource.setrlimit(resource.RLIMIT_DATA, (96 << 20, 96 << 20))
for path in sys.argv[2:]:
    try:
        if sys.argv[1] == "settings":
            build(Settings, gather(Settings, {"config": path}, {}))
        else:
            read_manifests(path, "")
        print("it was read")
    except NegsyncError as error:
        print(error)
"""


def nested_aliases(opening, closing):
    levels = (f"- &a{n + 1} {opening * 90}*a{n}{closing * 90}\n" for n in range(30))
    return "namespaces:\n- &a0 {}\n" + "".join(levels)


MERGES = "a0: &a0 {x: y}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60))
RANGES = ",".join(f"10.{n >> 8}.{n & 255}.1/32=11.{n >> 8}.{n & 255}.1/32" for n in range(5000))
EITHER = [
    ("namespaces: " + "[" * 160_000, "deeper than 100 levels"),
    (nested_aliases("[", "]"), "deeper than 100 levels"),
    (nested_aliases("{<<: ", "}"), "deeper than 100 levels"),
    (MERGES, "more than 100,000 values"),
    (f"context: &a {'k' * 80_000}\nnamespaces: [{'*a,' * 25_000}]", "more than 16 MiB"),
]
FILES = {
    "settings": [
        *EITHER,
        (f"allow-adopt:\n  ? {'k' * 80_000}\n  : [{'x,' * 40_000}]", "more than 256 KiB"),
        (f"context: &a '{'ab,' * 25_000}'\nnamespaces: [{'*a,' * 200}]", "more than 256 KiB"),
        (f"namespaces: [{'x,' * 80_000}]", "more than 50,000 values"),
        (f"address-map: [{RANGES}]", "it was read"),
    ],
    "manifests": [*EITHER, (f"a: &a [{'x,' * 78_000}]\nb: {'[' * 97}*a{']' * 97}", "it was read")],
}


@pytest.mark.parametrize("kind", FILES)
def test_a_costly_file_is_refused_by_a_named_limit_or_read_within_the_memory(tmp_path, kind):
    paths = [tmp_path / f"{number}.yaml" for number in range(len(FILES[kind]))]
    for path, (text, _) in zip(paths, FILES[kind], strict=True):
        path.write_text(text)
    ended = subprocess.run([sys.executable, "-c", READER, kind, *paths], capture_output=True, text=True)
    assert ended.stderr == ""
    for line, (_, limit) in zip(ended.stdout.splitlines(), FILES[kind], strict=True):
        assert limit in line


def test_ordinary_anchors_work(tmp_path):
    path = tmp_path / "file.yaml"
    path.write_text("allow-adopt: &grants {shop: &names [web-*, api], pay: *names}\nallow-neg-name: *grants")
    given = read_settings_file(str(path), ["allow-adopt", "allow-neg-name"])
    assert [text for text, _ in given.values()] == ["shop=web-*,shop=api,pay=web-*,pay=api"] * 2
    [manifest] = read_manifests(str(path), "")
    assert manifest.body["allow-neg-name"] == {"shop": ["web-*", "api"], "pay": ["web-*", "api"]}
