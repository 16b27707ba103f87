from pathlib import Path

import pytest
from click.testing import CliRunner

from negsync.cli.commands.reflect import reflect
from negsync.config.options import build, gather
from negsync.controllers.reflect.settings import ReflectSettings
from negsync.model.errors import NegsyncError

VALID = "--cluster-id=edge1 --target-context=hub"


def test_the_example_file_loads():
    path = Path(__file__).parents[2] / "config" / "reflect.yaml"
    settings = build(ReflectSettings, gather(ReflectSettings, {"config": str(path)}, {}))
    assert settings.hub_namespace("shop") == "edge-shop"
    assert settings.address_map.translate("10.244.0.1") == "100.64.0.1"


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--target-context=hub", "set --cluster-id"),
        ("--cluster-id=edge1", "set --target-kubeconfig"),
        ("--cluster-id=edge- --target-context=hub", "--cluster-id: 'edge-'"),
        (f"{VALID} --namespace-map=Shop=shop", "--namespace-map: 'Shop'"),
        (f"{VALID} --namespaces=shop", "set --leader-election-id"),
    ],
)
def test_a_bad_setting_is_named(flags, complaint):
    with pytest.raises(NegsyncError, match=complaint):
        CliRunner().invoke(reflect, flags.split(), catch_exceptions=False)
