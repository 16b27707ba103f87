"""Describes what a running process offers: routes, metrics, and the settings on its Lease."""

import json
import os

import requests
from prometheus_client.parser import text_string_to_metric_families

from negsync.model import keys
from tests.support import gated
from tests.support.waiting import eventually

# These name the test's own objects, or depend on what happened to be retried.
_OPEN_LABELS = {"namespace", "service", "port", "zone"}
_BY_CHANCE = {"requeue_after", "not_found"}


def start_controller(world, settings_file):
    """A real process that is set up in every way at once, and is then given a use for every metric."""
    gated.service(world)
    environ = {"NETWORK": "default", "NEGSYNC_GATE_SETTLE": "100ms"}
    go_style = ["-readiness-gates", "-timeout-sync-zonal-neg-seconds", "200", "-v=2", "-logtostderr"]
    controller = world.start_process(f"--config={settings_file}", *go_style, env=os.environ | environ)
    gated.pod(world)
    gated.opens(world, "Attached")
    world.cluster.annotate("web", {keys.PAUSED: "true"})
    world.wait_for_reason("Paused")
    gated.service(world, "other")
    world.wait_for_reason("Synced", "other")
    gated.pod(world, "waiting", "10.0.0.8")
    eventually(lambda: controller.metric("negsync_gates_waiting"))
    return controller


def lease_settings(world):
    text = world.cluster.get("Lease", "negsync")["metadata"]["annotations"][keys.LEASE_SETTINGS]
    return json.loads(text.replace(world.namespace, "$NAMESPACE"))


def describe(address):
    replies = {
        path: requests.get(f"http://{address}{path}", timeout=30)
        for path in ("/healthz", "/healthz/", "/readyz", "/readyz?verbose", "/metrics")
    }
    routes = {
        path: f"{reply.status_code} {reply.headers['Content-Type'].partition(';')[0]}"
        for path, reply in replies.items()
    }
    families = text_string_to_metric_families(replies["/metrics"].text)
    return {"routes": routes, "metrics": {each.name: _metric(each) for each in families if each.samples}}


def _metric(family):
    labels = {}
    for sample in family.samples:
        for name, value in sample.labels.items():
            values = labels.setdefault(name, set())
            if name not in _OPEN_LABELS and value not in _BY_CHANCE:
                values.add(value)
    return {
        "type": family.type,
        "series": sorted({sample.name for sample in family.samples}),
        "labels": {name: sorted(values) for name, values in labels.items()},
    }
