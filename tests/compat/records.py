"""The records under releases/, one folder for each release."""

import json
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent / "releases"
RELEASES = sorted(path.parent for path in FOLDER.glob("*/release.json"))

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


def load(release, name):
    return json.loads((release / f"{name}.json").read_text())
