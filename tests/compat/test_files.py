"""The settings files and the chart's values files that the users of a release have written."""

import pytest
import yaml

from negsync.config.options import build, gather
from negsync.config.settings import Settings
from negsync.controllers.reflect.settings import ReflectSettings
from tests.compat.records import FOLDER
from tests.support.tools import by_kind_and_name, helm

SELECTOR = {"matchLabels": {"app.kubernetes.io/instance": "negsync", "app.kubernetes.io/name": "negsync"}}


def each_file(pattern):
    files = sorted(FOLDER.glob(f"*/{pattern}"))
    assert files
    return pytest.mark.parametrize("file", files, ids=lambda file: str(file.relative_to(FOLDER)))


def assert_opens_whole(file, kind, **flags):
    given = gather(kind, {"config": str(file), **flags}, {})
    written = {key.lstrip("-").replace("_", "-") for key in yaml.safe_load(file.read_text())}
    assert written <= given.keys()
    # A value that is no longer accepted raises here.
    build(kind, given)


def leaves(value):
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from leaves(each)
    elif value and not isinstance(value, bool):
        yield str(value)


@each_file("settings/*.yaml")
def test_a_settings_file_opens(file):
    assert_opens_whole(file, ReflectSettings if file.name.startswith("reflect") else Settings)


@each_file("values/*.yaml")
def test_a_values_file_renders_with_settings_that_open(file, tmp_path):
    values = yaml.safe_load(file.read_text())
    text = helm("template", values)
    objects = by_kind_and_name(text)
    settings = tmp_path / "settings.yaml"
    settings.write_text(objects["ConfigMap/negsync"]["data"]["settings.yaml"])
    if values.get("reflector", {}).get("enabled"):
        assert_opens_whole(settings, ReflectSettings, **{"target-context": "hub"})
    else:
        assert_opens_whole(settings, Settings)
    # Kubernetes refuses any change to a Deployment's selector, so another one would stop the upgrade.
    assert objects["Deployment/negsync"]["spec"]["selector"] == SELECTOR
    # The defaults include values of features that are off.
    if file.name != "defaults.yaml":
        assert [each for each in leaves(values) if each not in text] == []
