"""The files under releases/, and the rule by which today's code is compared with them."""

import json
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent / "releases"
RELEASES = sorted(path.parent for path in FOLDER.glob("*/release.json"))

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


def load(release, name):
    return json.loads((release / f"{name}.json").read_text())


def broken(pinned, current, path=""):
    """What `current` has lost or changed. It may have more keys in a dict, and more items in a list."""
    if isinstance(pinned, dict) and isinstance(current, dict):
        return [
            line
            for key, value in pinned.items()
            for line in (
                broken(value, current[key], f"{path}/{key}") if key in current else [f"{path}/{key} is gone"]
            )
        ]
    if isinstance(pinned, list) and isinstance(current, list):
        return [
            f"{path} has lost {item!r}" for item in pinned if all(broken(item, other) for other in current)
        ]
    same = type(pinned) is type(current) and pinned == current
    return [] if same else [f"{path} was {pinned!r}, and is now {current!r}"]


def assert_kept(pinned, current):
    __tracebackhide__ = True
    lines = broken(pinned, json.loads(json.dumps(current)))
    assert not lines, "\n".join(lines)
