"""Every file in config/ is one that negsync, or the API server, accepts."""

from pathlib import Path

import pytest
import yaml

from negsync.annotations.spec import read_spec
from negsync.config.options import build, gather
from negsync.config.settings import Settings
from negsync.controllers.reflect.settings import ReflectSettings
from negsync.kube.decode.objects import decode_service
from negsync.model import keys

CONFIG = Path(__file__).parent.parent / "config"


def settings_in(path):
    """A file's comments say which command it is for."""
    kind = ReflectSettings if "negsync reflect --config" in path.read_text() else Settings
    given = gather(kind, {"config": str(path)}, {})
    assert given
    return build(kind, given)


@pytest.mark.parametrize("name", sorted(str(p.relative_to(CONFIG)) for p in CONFIG.rglob("*") if p.is_file()))
def test_an_example_loads(cluster, name):
    documents = list(filter(None, yaml.safe_load_all((CONFIG / name).read_text())))
    assert documents
    if "kind" not in documents[0]:
        settings_in(CONFIG / name)
        return
    for manifest in documents:
        namespace = manifest["metadata"].pop("namespace", "")
        query = {"dryRun": "All", "fieldValidation": "Strict"}
        stored = cluster.kube.request("POST", cluster.path(manifest["kind"]), query=query, body=manifest)
        if manifest["kind"] == "Service" and keys.NEG in (service := decode_service(stored)).annotations:
            spec = read_spec(service)
            assert (spec.errors, spec.warnings, spec.unresolved) == ((), (), {})
            assert spec.ports
            assert all(map(service.find_port, spec.ports))
            grants = settings_in(CONFIG / "negsync.yaml").allow_backend_service
            assert all(grants.cover(namespace, each.service.name) for each in spec.backends.memberships)
