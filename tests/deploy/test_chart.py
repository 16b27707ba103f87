"""What the chart renders and refuses. test_install.py runs it."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest
import yaml

from negsync.compute.credentials import Credentials
from negsync.config.options import build, gather
from negsync.config.settings import Settings
from negsync.runtime.clock import Clock
from tests.support.google import Federation, certificate_of, serving
from tests.support.tools import (
    CHART,
    HOME_NAMESPACE,
    LEAST_VALUES,
    ROOT,
    ToolError,
    by_kind_and_name,
    helm,
    render,
    tool,
)

FEDERATION = {"projectNumber": 123456789012, "pool": "negsync", "provider": "cluster"}
MONITORING = {"serviceMonitor": True, "alerts": True, "dashboard": True, "labels": {"release": "prometheus"}}
REFLECTOR = {"clusterId": "edge", "reflector": {"enabled": True, "hubSecret": "hub"}}
CONFIGURATIONS = (
    "ValidatingWebhookConfiguration/negsync-webhook",
    "MutatingWebhookConfiguration/negsync-webhook",
)


def pod_of(objects):
    return objects["Deployment/negsync"]["spec"]["template"]


def variables_of(objects):
    return {each["name"]: each.get("value") for each in pod_of(objects)["spec"]["containers"][0]["env"]}


def mount_of(objects, kind, source):
    spec = pod_of(objects)["spec"]
    (name,) = [volume["name"] for volume in spec["volumes"] if volume.get(kind) == source]
    (path,) = [mount["mountPath"] for mount in spec["containers"][0]["volumeMounts"] if mount["name"] == name]
    return path


def settings_of(config_map, folder):
    (folder / "settings.yaml").write_text(config_map["data"]["settings.yaml"])
    return build(Settings, gather(Settings, {"config": str(folder / "settings.yaml")}, {}))


def test_the_chart_passes_helms_lint_and_has_the_packages_version():
    tool("helm", "lint", "--strict", CHART, "--values", "-", stdin=yaml.safe_dump(LEAST_VALUES))
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["appVersion"] == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


def test_a_project_and_a_zone_mapping_are_enough(tmp_path):
    objects = render(LEAST_VALUES)
    expected = Settings(
        project_id="my-project",
        zone_mapping={"us-east-1a": "us-east4-a"},
        preflight=True,
        readiness_gates=True,
        webhook_bind_address=("", 9443),
        webhook_secret="negsync-webhook-tls",
        webhook_configuration="negsync-webhook",
    )
    assert settings_of(objects["ConfigMap/negsync"], tmp_path) == expected
    assert objects["Deployment/negsync"]["spec"]["replicas"] == 2
    ports = {
        port["name"]: port["containerPort"] for port in pod_of(objects)["spec"]["containers"][0]["ports"]
    }
    assert ports == {
        "metrics": expected.metrics_bind_address[1],
        "probes": expected.health_probe_bind_address[1],
        "webhook": expected.webhook_bind_address[1],
    }
    labels = pod_of(objects)["metadata"]["labels"].items()
    assert objects["PodDisruptionBudget/negsync"]["spec"]["selector"]["matchLabels"].items() <= labels
    assert objects["Service/negsync"]["spec"]["selector"].items() <= labels


def test_settings_arrive_as_they_were_typed(tmp_path):
    typed = {
        "allow-adopt": {"*": ["web-*", "api"]},
        "compute-reads-per-minute": 1_000_000,
        "exclude-system-namespaces": False,
        "orphan-grace": "1h",
    }
    objects = render(LEAST_VALUES | {"clusterId": "0123", "settings": typed})
    settings = settings_of(objects["ConfigMap/negsync"], tmp_path)
    assert settings.allow_adopt.pairs == (("*", "web-*"), ("*", "api"))
    assert (settings.cluster_id, settings.compute_reads_per_minute) == ("0123", 1_000_000)
    assert (settings.exclude_system_namespaces, settings.orphan_grace) == (False, 3600)


def test_the_most_classes_arrive_whole_and_in_order(tmp_path):
    classes = [
        {
            "name": f"team-{number}",
            "default-for": [f"team-{number}-*"],
            "open-to": ["*"],
            "project-id": f"project-{number}",
            "network": "projects/host/global/networks/shared",
            "zone-mapping": {"eu-west-1a": "europe-west1-b"},
            "neg-zones": ["europe-west1-b", "europe-west1-c"],
            "default-neg-zone": "europe-west1-c",
            "impersonate-service-account": f"negsync@project-{number}.iam.gserviceaccount.com",
        }
        for number in range(500)
    ]
    config_map = render(LEAST_VALUES | {"classes": classes})["ConfigMap/negsync"]
    assert yaml.safe_load(config_map["data"]["settings.yaml"])["classes"] == classes
    assert [each.name for each in settings_of(config_map, tmp_path).classes] == [c["name"] for c in classes]


@pytest.mark.parametrize("empty", [{"shop": []}, {}, [], ""])
def test_an_empty_grant_arrives_as_a_limit(empty, tmp_path):
    objects = render(LEAST_VALUES | {"settings": {"allow-neg-name": empty}})
    grants = settings_of(objects["ConfigMap/negsync"], tmp_path).allow_neg_name
    assert grants.pairs and not grants.cover("shop", "web")


def test_a_map_with_every_entry_commented_out_is_empty():
    maps = ("settings", "podLabels", "podAnnotations", "podSecurityContext")
    objects = render(LEAST_VALUES | dict.fromkeys(maps) | {"monitoring": {"labels": None}})
    assert objects["ConfigMap/negsync"] == render(LEAST_VALUES)["ConfigMap/negsync"]
    assert pod_of(objects)["spec"]["securityContext"]["runAsNonRoot"]


def test_a_changed_setting_restarts_the_pods():
    assert pod_of(render(LEAST_VALUES)) != pod_of(render(LEAST_VALUES | {"network": "prod"}))


@pytest.mark.parametrize("number", [123456789012, "123456789012"])
def test_three_values_give_federation_with_no_key(number):
    objects = render(LEAST_VALUES | {"workloadIdentity": FEDERATION | {"projectNumber": number}})
    pool = "//iam.googleapis.com/projects/123456789012/locations/global/workloadIdentityPools/negsync"
    credentials = json.loads(objects["ConfigMap/negsync"]["data"]["credentials.json"])
    assert credentials["audience"] == f"{pool}/providers/cluster"

    spec = pod_of(objects)["spec"]
    token = spec["volumes"][1]["projected"]["sources"][0]["serviceAccountToken"]
    assert token["audience"] == f"https:{pool}/providers/cluster"
    mounts = {mount["name"]: mount["mountPath"] for mount in spec["containers"][0]["volumeMounts"]}
    assert credentials["credential_source"]["file"] == f"{mounts[spec['volumes'][1]['name']]}/{token['path']}"
    variable = {"name": "GOOGLE_APPLICATION_CREDENTIALS", "value": f"{mounts['config']}/credentials.json"}
    assert variable in spec["containers"][0]["env"]


def test_the_rendered_credentials_exchange_the_pods_token(control_plane, tmp_path, monkeypatch):
    objects = render(LEAST_VALUES | {"workloadIdentity": FEDERATION, "caBundle": {"configMap": "ca"}})
    rendered, google = (
        json.loads(objects["ConfigMap/negsync"]["data"]["credentials.json"]),
        Federation(tmp_path),
    )
    rendered["credential_source"]["file"] = str(google.subject_file)
    # The token server's certificate is from a private CA, so this also needs the chart's variables for one.
    mounted = f"{mount_of(objects, 'configMap', {'name': 'ca'})}/ca.crt"
    for name, value in variables_of(objects).items():
        if value == mounted:
            monkeypatch.setenv(name, str(control_plane.ca_file))
    with serving(google.answer, certificate_of(control_plane)) as url:
        (tmp_path / "rendered.json").write_text(json.dumps(rendered | {"token_url": f"{url}/v1/token"}))
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "rendered.json"))
        Credentials(Clock()).refresh()
    assert [(form["audience"], form["subject_token"]) for form in google.exchanges] == [
        (rendered["audience"], google.subject)
    ]


@pytest.mark.parametrize(
    "shard", [{"namespaces": ["shop"], "confineToNamespaces": True}, {"serviceSelector": "shard=a"}]
)
def test_shards_share_neither_a_lease_nor_an_object(shard, tmp_path):
    one, two = (render(LEAST_VALUES | shard, release=release) for release in ("one", "negsync-two"))
    assert not one.keys() & two.keys()
    assert settings_of(one["ConfigMap/one-negsync"], tmp_path).leader_election_id == "one-negsync"
    assert settings_of(two["ConfigMap/negsync-two"], tmp_path).leader_election_id == "negsync-two"


def test_the_pod_can_be_placed_and_extended():
    placement = {
        "priorityClassName": "high",
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"nodeAffinity": {}},
    }
    extras = {
        "image": {"repository": "example.com/negsync", "tag": "1", "pullSecrets": ["pull"]},
        "podLabels": {"team": "edge", "app.kubernetes.io/name": "other"},
        "podAnnotations": {"linkerd.io/inject": "enabled"},
        "podSecurityContext": {"runAsUser": None, "runAsGroup": None},
        "env": [{"name": "HTTPS_PROXY", "value": "http://proxy"}],
        "volumes": [{"name": "ca", "secret": {"secretName": "ca"}}],
        "volumeMounts": [{"name": "ca", "mountPath": "/ca"}],
    }
    pod = pod_of(render(LEAST_VALUES | placement | extras))
    spec, container = pod["spec"], pod["spec"]["containers"][0]
    assert {field: spec[field] for field in placement} == placement
    assert (container["image"], spec["imagePullSecrets"]) == ("example.com/negsync:1", [{"name": "pull"}])
    assert {"team": "edge", "app.kubernetes.io/name": "negsync"}.items() <= pod["metadata"]["labels"].items()
    assert pod["metadata"]["annotations"]["linkerd.io/inject"] == "enabled"
    assert spec["securityContext"] == {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    for field, owner in {"env": container, "volumeMounts": container, "volumes": spec}.items():
        assert owner[field][-1:] == extras[field]


def test_preflight_can_be_turned_off_and_an_unready_pod_replaces_no_other(tmp_path):
    objects = render(LEAST_VALUES | {"settings": {"preflight": False}})
    assert not settings_of(objects["ConfigMap/negsync"], tmp_path).preflight
    strategy = objects["Deployment/negsync"]["spec"]["strategy"]
    assert strategy == {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}}


def test_values_that_an_older_release_lacks_may_be_absent():
    """`helm upgrade --reuse-values` takes no defaults from the new chart."""
    absent = dict.fromkeys(
        yaml.safe_load((CHART / "values.yaml").read_text()).keys()
        - yaml.safe_load((ROOT / "tests/compat/releases/0.1.0/values/defaults.yaml").read_text()).keys()
    ) | {"readinessGates": None}
    assert render(LEAST_VALUES | absent) == render(LEAST_VALUES)


def test_the_oldest_kubernetes_version_is_the_one_in_the_manual():
    assert "Kubernetes 1.22 or later" in (ROOT / "docs/install.md").read_text()
    objects = by_kind_and_name(helm("template", LEAST_VALUES, "--kube-version", "v1.22.0-eks-a737599"))
    assert "unhealthyPodEvictionPolicy" not in objects["PodDisruptionBudget/negsync"]["spec"]
    with pytest.raises(ToolError, match="kubeVersion"):
        helm("template", LEAST_VALUES, "--kube-version", "v1.21.14")


def test_a_proxy_is_never_used_for_the_api_server():
    proxy = {"url": "http://proxy:3128", "noProxy": [".corp", "10.0.0.0/8"]}
    variables = variables_of(render(LEAST_VALUES | {"proxy": proxy}))
    assert variables["HTTPS_PROXY"] == proxy["url"]
    assert variables["NO_PROXY"] == "$(KUBERNETES_SERVICE_HOST),.corp,10.0.0.0/8"


def test_the_webhook_reaches_ready_pods_and_never_holds_up_the_cluster(tmp_path):
    objects = render(LEAST_VALUES | {"webhook": {"port": 10260}})
    settings, service = (
        settings_of(objects["ConfigMap/negsync"], tmp_path),
        objects["Service/negsync-webhook"],
    )
    assert settings.webhook_bind_address == ("", 10260)
    (port,) = service["spec"]["ports"]
    served = {"name": port["targetPort"], "containerPort": settings.webhook_bind_address[1]}
    assert served in pod_of(objects)["spec"]["containers"][0]["ports"]
    assert (port["port"], service["spec"].get("publishNotReadyAddresses")) == (443, None)
    assert service["spec"]["selector"].items() <= pod_of(objects)["metadata"]["labels"].items()
    for (hook,) in (objects[key]["webhooks"] for key in CONFIGURATIONS):
        assert (hook["failurePolicy"], hook["timeoutSeconds"]) == ("Ignore", 5)
        assert hook["clientConfig"]["service"]["name"] == service["metadata"]["name"]
        left_out = hook["namespaceSelector"]["matchExpressions"][0]
        assert (left_out["operator"], left_out["values"]) == ("NotIn", [HOME_NAMESPACE, "kube-system"])


def test_a_release_among_applications_covers_them_but_not_its_own_pods():
    objects = by_kind_and_name(helm("template", LEAST_VALUES, "--namespace", "shop"))
    (hook,) = objects[CONFIGURATIONS[1]]["webhooks"]
    assert hook["namespaceSelector"]["matchExpressions"][0]["values"] == ["kube-system"]
    (opt_out,) = hook["objectSelector"]["matchExpressions"]
    labels = objects["Deployment/shop/negsync"]["spec"]["template"]["metadata"]["labels"]
    assert (opt_out["operator"], opt_out["values"]) == ("NotIn", [labels[opt_out["key"]]])


def test_the_render_is_the_same_every_time_and_aks_leaves_it_alone():
    assert helm("template", LEAST_VALUES) == helm("template", LEAST_VALUES)
    objects = render(LEAST_VALUES)
    for key in CONFIGURATIONS:
        assert objects[key]["metadata"]["annotations"] == {"admissions.enforcer/disabled": "true"}


def named_rights(objects):
    """The names to which the rights on Secrets and webhook configurations are limited."""
    rules = (rule for each in objects.values() if each["kind"].endswith("Role") for rule in each["rules"])
    return {
        resource: rule.get("resourceNames")
        for rule in rules
        for resource in rule["resources"]
        if resource.endswith(("secrets", "configurations"))
    }


def test_negsync_may_write_only_its_own_secret_and_configurations():
    assert named_rights(render(LEAST_VALUES)) == {
        "secrets": ["negsync-webhook-tls"],
        "mutatingwebhookconfigurations": ["negsync-webhook"],
        "validatingwebhookconfigurations": ["negsync-webhook"],
    }
    for webhook in ({"certManager": True}, {"enabled": False}):
        assert named_rights(render(LEAST_VALUES | {"webhook": webhook})) == {}


def test_each_protection_can_be_turned_off_and_a_reflector_has_neither(tmp_path):
    for values, expected in (
        ({"readinessGates": False}, (False, True)),
        ({"webhook": {"enabled": False}}, (True, False)),
    ):
        objects = render(LEAST_VALUES | values)
        settings = settings_of(objects["ConfigMap/negsync"], tmp_path)
        assert (settings.readiness_gates, bool(settings.webhook_bind_address)) == expected
        assert (CONFIGURATIONS[0] in objects) == expected[1]
    assert render(REFLECTOR) == render(REFLECTOR | {"readinessGates": False, "webhook": {"enabled": False}})


def test_on_the_hosts_network_the_ports_can_move_and_a_rollout_needs_no_spare_node():
    moved = {"metrics-bind-address": ":18080", "health-probe-bind-address": ":18081"}
    objects = render(LEAST_VALUES | {"hostNetwork": True, "webhook": {"port": 10260}, "settings": moved})
    spec = pod_of(objects)["spec"]
    assert (spec["hostNetwork"], spec["dnsPolicy"]) == (True, "ClusterFirstWithHostNet")
    ports = {port["name"]: port["containerPort"] for port in spec["containers"][0]["ports"]}
    assert ports == {"metrics": 18080, "probes": 18081, "webhook": 10260}
    assert objects["Deployment/negsync"]["spec"]["strategy"]["rollingUpdate"]["maxSurge"] == 0


def test_cert_manager_issues_the_certificate_that_is_mounted_and_trusted(tmp_path):
    objects = render(LEAST_VALUES | {"webhook": {"enabled": True, "certManager": True}})
    assert [key for key in objects if key.startswith("Secret/")] == []
    certificate = objects["Certificate/negsync-webhook"]["spec"]
    assert certificate["dnsNames"] == [f"negsync-webhook.{HOME_NAMESPACE}.svc"]
    mounted = mount_of(objects, "secret", {"secretName": certificate["secretName"]})
    assert Path(settings_of(objects["ConfigMap/negsync"], tmp_path).webhook_cert_dir) == Path(mounted)
    ca = objects["Certificate/negsync-webhook-ca"]["spec"]
    assert objects[f"Issuer/{certificate['issuerRef']['name']}"]["spec"] == {
        "ca": {"secretName": ca["secretName"]}
    }
    assert objects[f"Issuer/{ca['issuerRef']['name']}"]["spec"] == {"selfSigned": {}}
    for configuration in (objects[key] for key in CONFIGURATIONS):
        injected = {"cert-manager.io/inject-ca-from": f"{HOME_NAMESPACE}/negsync-webhook"}
        assert configuration["metadata"]["annotations"] == injected | {"admissions.enforcer/disabled": "true"}
        assert "caBundle" not in configuration["webhooks"][0]["clientConfig"]


def test_a_confined_shard_may_read_only_its_own_namespaces():
    values = {"webhook": {"enabled": True, "certManager": True}, "namespaces": ["shop"]}
    rules = render(LEAST_VALUES | values | {"confineToNamespaces": True})["ClusterRole/negsync"]["rules"]
    assert [rule["resourceNames"] for rule in rules if rule["resources"] == ["namespaces"]] == [["shop"]]


def test_a_packaged_chart_ships_the_alerts_and_the_dashboard_as_they_are(tmp_path):
    tool("helm", "package", CHART, "--destination", tmp_path)
    objects = render(LEAST_VALUES | {"monitoring": MONITORING}, chart=next(tmp_path.glob("*.tgz")))
    monitor, rules = objects["ServiceMonitor/negsync"], objects["PrometheusRule/negsync"]
    dashboard = objects["ConfigMap/negsync-dashboard"]
    assert rules["spec"] == yaml.safe_load((ROOT / "deploy/monitoring/alerts.yaml").read_text())
    assert dashboard["data"]["negsync.json"] == (ROOT / "deploy/monitoring/dashboard.json").read_text()
    assert dashboard["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert all(each["metadata"]["labels"]["release"] == "prometheus" for each in (monitor, rules, dashboard))

    service = objects["Service/negsync"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["spec"]["endpoints"] == [
        {"port": service["spec"]["ports"][0]["name"], "honorLabels": True}
    ]


@pytest.mark.parametrize("part", ["alerts", "dashboard"])
def test_a_copy_that_lost_its_links_says_so(part, tmp_path):
    copy = shutil.copytree(CHART, tmp_path / "negsync", ignore=shutil.ignore_patterns("files"))
    with pytest.raises(ToolError, match="helm package"):
        helm("template", LEAST_VALUES | {"monitoring": {part: True}}, chart=copy)


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"projectId": ""}, "set projectId"),
        ({"zoneMapping": {}}, "set zoneMapping"),
        ({"zoneMapping": {"us-east-1a": "us-east4"}}, "zoneMapping/us-east-1a"),
        ({"network": None}, "network"),
        ({"image": {"repository": None}}, "repository"),
        ({"projectID": "typo"}, "projectID"),
        ({"readinessGates": "false"}, "readinessGates"),
        ({"workloadIdentity": {"pool": "negsync"}}, "needs all of"),
        ({"workloadIdentity": FEDERATION | {"projectNumber": "my-project"}}, "projectNumber"),
        ({"settings": {"readiness-gates": True}}, "use the value readinessGates"),
        ({"settings": {"readiness_gates": True}}, "readiness_gates"),
        ({"settings": {"leader-elect": False}}, "depends on its default"),
        ({"settings": {"dry-run": None}}, "settings.dry-run has no value"),
        ({"confineToNamespaces": True}, "needs namespaces"),
        (REFLECTOR | {"clusterId": ""}, "needs clusterId"),
        (REFLECTOR | {"reflector": {"enabled": True}}, "needs reflector.hubSecret"),
        (REFLECTOR | {"serviceSelector": "a=b"}, "takes no"),
        ({"webhook": {"port": 443}}, "webhook/port"),
        ({"webhook": {"port": 8080}}, "need different ports"),
        ({"settings": {"metrics-bind-address": 0}}, "such as :18080"),
        ({"settings": {"webhook-bind-address": ":9443"}}, "use the value webhook.port"),
        ({"proxy": {"url": "proxy:3128"}}, "proxy/url"),
        ({"settingsReaders": ["tenants"]}, "settingsReaders"),
        ({"settings": {"alow-adopt": ["shop=web"]}}, "alow-adopt"),
        ({"settings": {"skip-node": ["virtual"]}}, "skip-node"),
        (REFLECTOR | {"settings": {"orphans": "report"}}, "orphans"),
        ({"classes": [{"name": "a", "projectId": "a"}]}, "projectId"),
        ({"classes": [{"project-id": "a"}]}, "missing property 'name'"),
        ({"classes": [{"name": f"c{number}"} for number in range(501)]}, "500"),
        ({"settings": {"classes": [{"name": "a"}]}}, "use the value classes"),
        (REFLECTOR | {"classes": [{"name": "a"}]}, "takes no classes"),
        ({"fullnameOverride": "Edge"}, "fullnameOverride"),
        ({"image": {"pullSecrets": [{"nam": "pull"}]}}, "pullSecrets"),
        ({"podDisruptionBudget": {"minAvailable": 1, "maxUnavailable": 0}}, "not both"),
        ({"monitoring": {"runbookUrl": "https://example.com/runbook#top"}}, "runbookUrl"),
    ],
)
def test_a_bad_value_is_refused_by_name(values, named):
    with pytest.raises(ToolError, match=named):
        helm("template", LEAST_VALUES | values)


@pytest.mark.parametrize(("percent", "expected"), [(0, 0.0), (10, 0.1), (100, 1.0)])
def test_the_capacity_reaches_the_settings_even_if_it_is_0(percent, expected, tmp_path):
    objects = render({**LEAST_VALUES, "capacity": percent})
    assert settings_of(objects["ConfigMap/negsync"], tmp_path).capacity == expected


@pytest.mark.parametrize("percent", [5, 101, -10, 0.5, "half"])
def test_a_capacity_that_google_would_refuse_is_refused(percent):
    with pytest.raises(ToolError, match="capacity"):
        render({**LEAST_VALUES, "capacity": percent})
