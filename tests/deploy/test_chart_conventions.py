"""The values that most controllers' charts take, and this chart as a part of another."""

import json
import re
import shutil

import pytest
import yaml

from tests.support.chart_schema import SCHEMA, current_schema
from tests.support.tools import CHART, HOME_NAMESPACE, LEAST_VALUES, ROOT, helm, render

EVERY_OBJECT = LEAST_VALUES | {
    "monitoring": {"serviceMonitor": True, "alerts": True, "dashboard": True},
    "webhook": {"certManager": True},
    "hub": {"reflectors": ["edge"]},
    "settingsReaders": [{"kind": "Group", "name": "tenants"}],
}


def of_kind(objects, *kinds):
    return [each for each in objects.values() if each["kind"] in kinds]


def pod_of(objects):
    (deployment,) = of_kind(objects, "Deployment")
    return deployment["spec"]["template"]


def parent_of(folder, *aliases, condition=True):
    shutil.copytree(CHART, folder / "charts/negsync")
    dependencies = [
        {"name": "negsync", "version": "*", "alias": alias}
        | ({"condition": f"{alias}.enabled"} if condition else {})
        for alias in aliases
    ]
    chart = {"apiVersion": "v2", "name": "platform", "version": "1.0.0", "dependencies": dependencies}
    (folder / "Chart.yaml").write_text(yaml.safe_dump(chart))
    return folder


def test_the_schema_has_the_current_settings():
    assert json.loads(SCHEMA.read_text()) == current_schema(), "run `make schema`"


@pytest.mark.parametrize("condition", [True, False])
def test_a_subchart_under_an_alias_is_the_same_chart_and_can_be_turned_off(condition, tmp_path):
    parent = parent_of(tmp_path, "hybridNeg", condition=condition)
    values = {"hybridNeg": EVERY_OBJECT | {"enabled": True}, "global": {"team": "edge"}}
    assert render(values, chart=parent, release="prod") == render(EVERY_OBJECT, release="prod")
    assert render({"hybridNeg": {"enabled": False}}, chart=parent) == {}


@pytest.mark.parametrize("override", ["nameOverride", "fullnameOverride"])
def test_two_copies_in_one_release_share_no_object_and_no_pod(override, tmp_path):
    values = {each: EVERY_OBJECT | {override: each, "namespaces": [each]} for each in ("shop", "pay")}
    objects = render(values, chart=parent_of(tmp_path, *values), release="prod")
    assert len(objects) == 2 * len(render(values["shop"]))
    pods = [each["spec"]["template"]["metadata"]["labels"] for each in of_kind(objects, "Deployment")]
    for service in of_kind(objects, "Service"):
        assert sum(service["spec"]["selector"].items() <= labels.items() for labels in pods) == 1


@pytest.mark.parametrize(
    ("values", "name", "label"),
    [
        ({}, "prod-negsync", "negsync"),
        ({"nameOverride": "edge"}, "prod-edge", "edge"),
        ({"nameOverride": "e" * 63}, "prod-" + "e" * 58, "e" * 63),
        ({"fullnameOverride": "edge"}, "edge", "negsync"),
    ],
)
def test_names(values, name, label):
    objects = render(EVERY_OBJECT | values, release="prod")
    assert objects[f"Deployment/{name}"]["spec"]["selector"]["matchLabels"] == {
        "app.kubernetes.io/name": label,
        "app.kubernetes.io/instance": "prod",
    }
    assert pod_of(objects)["spec"]["serviceAccountName"] == name
    assert all(each["metadata"]["name"].startswith(name[:55]) for each in objects.values())


def test_common_labels_are_on_everything_and_change_no_selector():
    labels = {"team": "edge", "tier": "1", "app.kubernetes.io/name": "other"}
    objects = render(EVERY_OBJECT | {"commonLabels": labels, "podLabels": {"tier": "2"}})
    for each in (*objects.values(), pod_of(objects)):
        assert {"team": "edge", "app.kubernetes.io/name": "negsync"}.items() <= each["metadata"][
            "labels"
        ].items()
    assert pod_of(objects)["metadata"]["labels"]["tier"] == "2"
    for key, plain in render(EVERY_OBJECT).items():
        assert objects[key].get("spec", {}).get("selector") == plain.get("spec", {}).get("selector")


@pytest.mark.parametrize("create", [True, False])
def test_a_named_account_runs_the_pods_and_gets_the_roles(create):
    objects = render(LEAST_VALUES | {"serviceAccount": {"create": create, "name": "ours"}})
    assert [each["metadata"]["name"] for each in of_kind(objects, "ServiceAccount")] == ["ours"] * create
    assert pod_of(objects)["spec"]["serviceAccountName"] == "ours"
    bindings = of_kind(objects, "RoleBinding", "ClusterRoleBinding")
    assert {subject["name"] for each in bindings for subject in each["subjects"]} == {"ours"}


def test_without_rbac_only_the_roles_and_bindings_go():
    rest = {key: each for key, each in render(EVERY_OBJECT).items() if "Role" not in each["kind"]}
    assert render(EVERY_OBJECT | {"rbac": {"create": False}}) == rest


@pytest.mark.parametrize("release", ["negsync", "prod"])
def test_the_manual_grants_the_roles_to_the_account_that_the_pods_use(release):
    manual = (ROOT / "docs/install.md").read_text()
    account = re.search(r"(?m)^ACCOUNT=(\S+)", manual)[1]
    granted = re.search(r"subject/(\S+)", manual)[1].replace("$ACCOUNT", account)
    values = yaml.safe_load(re.search(r"(?s)```yaml\n(.*?)```", manual)[1])
    used = pod_of(render(values, release=release))["spec"]["serviceAccountName"]
    assert granted == f"system:serviceaccount:{HOME_NAMESPACE}:{used}"
    assert granted in helm("install", values, "--dry-run=client", release=release).partition("NOTES:")[2]


def test_variables_pull_secrets_and_spread():
    own = {"maxSkew": 2, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"a": "b"}}}
    values = {
        "envFrom": [{"secretRef": {"name": "proxy"}}],
        "image": {"pullSecrets": ["one", {"name": "two"}]},
        "topologySpreadConstraints": [own | {"topologyKey": "rack"}, {"topologyKey": "row"}],
    }
    pod = pod_of(render(LEAST_VALUES | values))
    assert pod["spec"]["containers"][0]["envFrom"] == values["envFrom"]
    assert pod["spec"]["imagePullSecrets"] == [{"name": "one"}, {"name": "two"}]
    rack, row = pod["spec"]["topologySpreadConstraints"]
    assert rack == own | {"topologyKey": "rack"}
    assert row == pod_of(render(LEAST_VALUES))["spec"]["topologySpreadConstraints"][0] | {
        "topologyKey": "row"
    }


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {"maxUnavailable": 1}),
        ({"maxUnavailable": 0}, {"maxUnavailable": 0}),
        ({"minAvailable": "50%", "maxUnavailable": None}, {"minAvailable": "50%"}),
        ({"enabled": False}, {}),
    ],
)
def test_the_disruption_budget(given, expected):
    budgets = of_kind(render(LEAST_VALUES | {"podDisruptionBudget": given}), "PodDisruptionBudget")
    limits = [{key: value for key, value in each["spec"].items() if "vailable" in key} for each in budgets]
    assert limits == ([expected] if expected else [])


def test_each_alert_links_to_its_heading_in_the_given_runbook():
    url = "https://git.example.com/edge/negsync/runbook.md?ref=main&plain=0"
    objects = render(LEAST_VALUES | {"monitoring": {"alerts": True, "runbookUrl": url}})
    groups = objects["PrometheusRule/negsync"]["spec"]["groups"]
    links = [rule["annotations"]["runbook_url"] for group in groups for rule in group["rules"]]
    headings = re.findall(r"(?m)^## (Negsync\w+)$", (ROOT / "docs/runbook.md").read_text())
    assert links == [f"{url}#{heading.lower()}" for heading in headings] != []
