import json
import re
import shutil
from dataclasses import replace

import pytest
import yaml

from negsync.config.options import build, gather
from negsync.config.settings import Settings
from tests.support.tools import CHART, LEAST_VALUES, ROOT, by_kind_and_name, render, tool

KUSTOMIZE = ROOT / "deploy/kustomize"
HELMS_OWN = ("app.kubernetes.io/managed-by", "app.kubernetes.io/version", "checksum/config")
EXAMPLE_VALUES = {
    "projectId": "my-project",
    "zoneMapping": {"us-east-1a": "us-east4-a", "us-east-1b": "us-east4-b"},
    "workloadIdentity": {"projectNumber": "123456789012", "pool": "negsync", "provider": "cluster"},
    "image": {"repository": "registry.example.com/negsync"},
}


def kustomized(folder):
    """Without the hash that kustomize adds to the ConfigMap's name."""
    return by_kind_and_name(
        re.sub(r"(?m)name: negsync-\w{10}$", "name: negsync", tool("kustomize", "build", folder))
    )


def comparable(value):
    """Without what only Helm adds, and in no order: a kustomize patch puts its entries first."""
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items() if key not in HELMS_OWN}
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        return sorted(map(comparable, value), key=lambda item: json.dumps(item, sort_keys=True))
    return value


def take_files(objects, folder):
    files = objects["ConfigMap/negsync"].pop("data")
    (folder / "settings.yaml").write_text(files.pop("settings.yaml"))
    (container,) = objects["Deployment/negsync"]["spec"]["template"]["spec"]["containers"]
    variables = {
        each["name"]: each["value"] for each in container["env"] if each["name"].startswith("NEGSYNC_")
    }
    container["env"] = [each for each in container["env"] if each["name"] not in variables]
    return build(Settings, gather(Settings, {"config": str(folder / "settings.yaml")}, variables)), files


@pytest.mark.parametrize(("folder", "values"), [("base", LEAST_VALUES), ("example", EXAMPLE_VALUES)])
def test_kustomize_builds_what_the_chart_renders(folder, values, tmp_path):
    built, rendered = kustomized(KUSTOMIZE / folder), render(values)
    del built["Namespace/hybrid-neg-system"]
    built_files, rendered_files = take_files(built, tmp_path), take_files(rendered, tmp_path)
    if folder == "base":
        rendered_files = replace(rendered_files[0], project_id="", zone_mapping={}, preflight=False), {}
    assert built_files == rendered_files
    assert comparable(built) == comparable(rendered)


def test_the_webhook_follows_an_overlays_prefix_and_namespace(tmp_path):
    shutil.copytree(KUSTOMIZE / "base", tmp_path / "base")
    overlay = {"resources": ["base"], "namePrefix": "prod-", "namespace": "edge"}
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
    built = kustomized(tmp_path)
    (container,) = built["Deployment/edge/prod-negsync"]["spec"]["template"]["spec"]["containers"]
    variables = {each["name"]: each.get("value") for each in container["env"]}
    secret, configuration = variables["NEGSYNC_WEBHOOK_SECRET"], variables["NEGSYNC_WEBHOOK_CONFIGURATION"]
    rules = built["ClusterRole/prod-negsync"]["rules"] + built["Role/edge/prod-negsync-leader"]["rules"]
    named = {rule["resources"][0]: rule.get("resourceNames") for rule in rules}
    assert f"Secret/edge/{secret}" in built
    assert named["secrets"] == [secret]
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"):
        service = built[f"{kind}/{configuration}"]["webhooks"][0]["clientConfig"]["service"]
        assert f"Service/{service['namespace']}/{service['name']}" in built
        assert named[f"{kind.lower()}s"] == [configuration]


def test_the_swap_changes_the_image_and_the_resources_and_keeps_the_rest(tmp_path):
    manager = {
        "name": "manager",
        "image": "hybrid-neg-controller-manager",
        "args": ["--metrics-bind-address=:8080", "--add_dir_header"],
        "env": [{"name": "PROJECT_ID", "value": "my-project"}],
        "livenessProbe": {"httpGet": {"path": "/healthz", "port": "probes"}},
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": "probes"}},
        "resources": {"requests": {"cpu": "25m"}, "limits": {"cpu": "100m", "memory": "256Mi"}},
    }
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "hybrid-neg-controller-manager", "namespace": "hybrid-neg-system"},
        "spec": {"template": {"spec": {"containers": [manager]}}},
    }
    overlay = {
        "resources": ["go.yaml"],
        "components": ["swap"],
        "images": [{"name": "negsync", "newName": "registry.example.com/negsync", "newTag": "1"}],
    }
    shutil.copytree(KUSTOMIZE / "go-controller-swap", tmp_path / "swap")
    (tmp_path / "go.yaml").write_text(yaml.safe_dump(deployment))
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(overlay))

    swapped = kustomized(tmp_path)["Deployment/hybrid-neg-controller-manager"]
    assert swapped["spec"]["template"]["spec"]["containers"] == [
        manager
        | {probe: manager[probe] | {"timeoutSeconds": 5} for probe in ("livenessProbe", "readinessProbe")}
        | {
            "image": "registry.example.com/negsync:1",
            "resources": yaml.safe_load((CHART / "values.yaml").read_text())["resources"],
        }
    ]
