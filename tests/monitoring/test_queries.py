"""A real Prometheus scrapes the real process, and answers every query of the dashboard and the alerts."""

import json
import re

import pytest

from negsync.model import keys
from tests.support.commands import made_by_negsync
from tests.support.prometheus import ALERTS, MONITORING, prometheus
from tests.support.shared_process import module_world
from tests.support.waiting import eventually
from tests.support.world import POD_A, POD_B, A, B

pytestmark = pytest.mark.xdist_group("prometheus")

DASHBOARD = json.loads((MONITORING / "dashboard.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
VARIABLES = {
    each["name"]: each["query"] for each in DASHBOARD["templating"]["list"] if each["type"] == "query"
}
# What a cluster's Prometheus adds to each series.
TARGET_LABELS = {"cluster": "prod1", "namespace": "hybrid-neg-system", "pod": "negsync-0"}

_GROUPING = r"\b(?:by|without|on|ignoring) \(([^)]*)\)"
# A word that is no function, no operator and no part of a duration is a metric.
_SELECTOR = r"\b(?!and\b|or\b|unless\b)([a-z_]\w*)\b(?!\s*\()(?:\{([^}]*)\})?"


@pytest.fixture(scope="module")
def api(control_plane, tmp_path_factory):
    """The controller is given something to show in every panel."""
    folder = tmp_path_factory.mktemp("prometheus")
    with module_world(control_plane, folder) as world:
        world.cloud.behaviour.refused_ips = {POD_A}
        world.by_hand.create_neg(A, "orphan", description=world.marker("gone"))
        world.web()
        made_by_negsync(world, "blocked", ips=(None, POD_B))
        world.by_hand.create_backend_service("lb", shows_health=True, initial_health="UNHEALTHY")
        world.by_hand.put_backend("lb", B, "blocked")
        world.web("blocked", endpoints=[(POD_B, B)])
        world.web("idle", endpoints=())
        world.web("paused", annotations={keys.PAUSED: "true"})
        world.web("gated", endpoints=(), selector={"app": "gated"}, annotations={keys.READINESS: "healthy"})
        for name, ip in (("gated", "10.0.0.7"), ("unserved", "10.0.0.8")):
            world.cluster.create_pod(name, ip=ip, labels={"app": name}, readiness_gates=[keys.GATE])
        controller = world.start_process(
            wait=False,
            readiness_gates=True,
            gate_settle="100ms",
            drift_period="1s",
            classes='[{"name": "second"}]',
            webhook_bind_address="127.0.0.1:0",
            webhook_secret="none",
            webhook_configuration="none",
        )
        with prometheus(folder, controller.address, TARGET_LABELS) as call:
            for query in (
                'negsync_service_synced{reason="EndpointsRefused"}',
                'negsync_service_synced{reason="Paused"}',
                "negsync_orphan_negs > 0",
                "negsync_serving == 0",
                "negsync_gates_waiting > 0",
                "rate(negsync_gate_wait_seconds_count[1m])",
            ):
                eventually(lambda query=query: ask(call, query), timeout=120, interval=0.2)
            yield call


def ask(api, query):
    return api("query", query=query)["result"]


def expanded(query):
    """As Grafana sends it, with All chosen."""
    return re.sub(rf"\$({'|'.join(VARIABLES)})\b", ".*", query).replace("$__rate_interval", "1m")


def unknown_in(api, query):
    """The metrics, labels and label values in a query that the controller does not export."""
    unknown, all_labels = [], set()
    for metric, matchers in re.findall(_SELECTOR, re.sub(_GROUPING, "", query)):
        series = api("series", **{"match[]": metric})
        unknown += [] if series else [metric]
        all_labels.update(*series)
        for label, operator, value in re.findall(r'(\w+)(=~|!=|=)"([^"]*)"', matchers):
            found = {each[label] for each in series if label in each}
            unknown += [] if value in found or (found and operator == "=~") else [f"{label}={value}"]
    grouped = re.findall(r"\w+", " ".join(re.findall(_GROUPING, query)))
    return unknown + [label for label in grouped if label not in all_labels]


def test_a_mistyped_metric_label_or_value_is_noticed(api):
    query = 'sum by (zoon) (negsync_endpoints{state="atached", pot=~".*"}) or rate(negsync_none[5m])'
    assert unknown_in(api, query) == ["state=atached", "pot=.*", "negsync_none", "zoon"]


def test_every_dashboard_query_runs_on_what_is_exported(api):
    for target in TARGETS:
        query = expanded(target["expr"])
        assert unknown_in(api, query) == [], query
        ask(api, query)
        # Some panels hide the series that are at 0.
        [first, *_] = eventually(lambda query=query: ask(api, query.removesuffix(" > 0")))
        assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= first["metric"].keys(), query


def test_every_dashboard_variable_has_values(api):
    for query in VARIABLES.values():
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", expanded(query)).groups()
        assert unknown_in(api, selector) == []
        assert api(f"label/{label}/values", **{"match[]": selector})


def test_every_alert_runs_on_what_is_exported_and_only_the_true_ones_are_active(api):
    for rule in ALERTS.values():
        assert unknown_in(api, rule["expr"]) == [], rule["alert"]

    def check():
        rules = [rule for group in api("rules")["groups"] for rule in group["rules"]]
        assert {rule["name"]: rule["health"] for rule in rules} == dict.fromkeys(ALERTS, "ok")
        # The refused endpoint also puts its NEG out of sync, if this takes two minutes.
        # Nothing calls the webhook, which shows if the first scrape came before the attach.
        active = {rule["name"] for rule in rules if rule["alerts"]} - {
            "NegsyncOutOfSync",
            "NegsyncWebhookNotCalled",
        }
        assert active == {
            "NegsyncNotSynced",
            "NegsyncPaused",
            "NegsyncEmptyPort",
            "NegsyncNoHealthyEndpoint",
            "NegsyncEndpointsRefused",
            "NegsyncOrphans",
        }

    eventually(check)
