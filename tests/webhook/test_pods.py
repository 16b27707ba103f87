"""What the webhook adds to a new pod."""

import base64
import copy
import json

import pytest

from negsync.model import keys
from negsync.model.errors import KubeError, NegsyncError
from negsync.sandbox import manifests
from negsync.webhook.run import server_version
from tests.support.admission import APP, WEB, ask, review, service

GATE = {"conditionType": keys.GATE}
SLEEPS = WEB | {keys.PRESTOP_SECONDS: "60"}
SLEEP = {"preStop": {"sleep": {"seconds": 60}}}
OWN_HOOK = {"preStop": {"exec": {"command": ["drain"]}}}
LISTED = {keys.NEG_STATUS: '{"network_endpoint_groups":{"80":"web"},"zones":["us-central1-a"]}'}
HOST_PORT = WEB | {keys.TARGET: "host-port"}


def container(name="app", host_port=0, **fields):
    return {"name": name, "ports": [{"name": "http", "containerPort": 8080, "hostPort": host_port}], **fields}


def pod(labels=APP, **spec):
    """As a ReplicaSet sends it, with no name and no namespace."""
    return {"metadata": {"generateName": "web-", "labels": labels}, "spec": manifests.pod("", **spec)["spec"]}


def admitted(new, *services, request=None, **situation):
    """The pod with the webhook's patch applied."""
    situation = {"services": services or [service()], "readiness_gates": "true"} | situation
    response = ask("/mutate-pod", request or review("pods", "CREATE", new), **situation)
    assert response["allowed"]
    patched = copy.deepcopy(new)
    for step in json.loads(base64.b64decode(response.get("patch", "")) or "[]"):
        *parents, last = step["path"].split("/")[1:]
        owner = patched
        for part in parents:
            owner = owner[int(part) if isinstance(owner, list) else part]
        if last == "-":
            owner.append(step["value"])
        else:
            owner[last] = step["value"]
    return patched


@pytest.mark.parametrize(
    ("new", "selecting"),
    [
        (pod(), service()),
        (pod(ports={}), service(ports=[{"port": 80, "targetPort": 81}])),
        (pod(containers=[container(host_port=81)]), service(HOST_PORT)),
        (pod(hostNetwork=True), service(HOST_PORT)),
        (pod(ports={}, initContainers=[container(restartPolicy="Always")]), service()),
        (pod(), service({keys.NEG: "{", **LISTED})),
        (pod(), service({keys.PROTECTED: "true", **LISTED})),
    ],
    ids=["pod", "port number", "host port", "host network", "sidecar's port", "typo", "protected"],
)
def test_a_pod_that_a_neg_will_hold_gets_the_gate(new, selecting):
    assert admitted(new, selecting, prestop_seconds="0") == new | {
        "spec": new["spec"] | {"readinessGates": [GATE]}
    }


@pytest.mark.parametrize(
    "services",
    [
        [service({})],
        [service(selector={"app": "web", "tier": "front"})],
        [service(selector=None)],
        [service(namespace="other")],
        [service(WEB | {keys.TARGET: "node-port"}, type="NodePort")],
        [service(WEB | {keys.TARGET: "nodeport", **LISTED})],
        [service(HOST_PORT)],
        [service(), service(HOST_PORT, "second")],
        [service(ports={"grpc": 80})],
        [service(ports={"http": 81})],
        [service({keys.NEG: "{"})],
        [service(type="ExternalName")],
        [service(ipFamilies=["IPv6"])],
        [service(metadata={"deletionTimestamp": manifests.timestamp()})],
    ],
)
def test_a_pod_gets_no_gate_that_would_be_pointless_or_never_open(services):
    assert admitted(pod(), *services, prestop_seconds="0") == pod()


NODES = WEB | {keys.TARGET: "node-port"}
HASH = "rollouts-pod-template-hash"
GREEN = {"app": "green", keys.INJECT: "true"}
# The pod's labels, a Service and the settings, and then whether it gets the gate, and its sleep.
PROTECTIONS = {
    "one annotation": (APP, service(), {}, True, 60),
    "no gates": (APP, service(), {"readiness_gates": "false"}, False, 60),
    "the flag": (APP, service(), {"prestop_seconds": "20"}, True, 20),
    "annotation over flag": (APP, service(SLEEPS), {"prestop_seconds": "0"}, True, 60),
    "annotation of 0": (APP, service(WEB | {keys.PRESTOP_SECONDS: "0"}), {}, True, None),
    "annotation in error": (APP, service(WEB | {keys.PRESTOP_SECONDS: "1m"}), {}, True, 60),
    "no NEG": (APP, service({}), {}, False, None),
    "not selected": ({"app": "other"}, service(), {}, False, None),
    "node port": (APP, service(NODES, type="NodePort"), {}, False, None),
    "local node port": (APP, service(NODES, type="NodePort", externalTrafficPolicy="Local"), {}, False, 60),
    "node port that asks": (APP, service(NODES | SLEEPS, type="NodePort"), {}, False, 60),
    "opted out": (APP | {keys.INJECT: "false"}, service(SLEEPS), {}, False, None),
    "opted in": (GREEN, service(), {}, False, 60),
    "opted in and selected": (GREEN | APP, service(WEB | {keys.PRESTOP_SECONDS: "5"}), {}, True, 5),
    "this revision": (APP | {HASH: "1"}, service(selector=APP | {HASH: "1"}), {}, True, 60),
    "next revision": (APP | {HASH: "2"}, service(selector=APP | {HASH: "1"}), {}, False, 60),
    "another Rollout": ({"app": "other", HASH: "2"}, service(selector=APP | {HASH: "1"}), {}, False, None),
    "only the hash": ({HASH: "2"}, service(selector={HASH: "1"}), {}, False, 60),
    "no Rollout": (APP, service(selector={HASH: "1"}), {}, False, None),
}


@pytest.mark.parametrize("case", PROTECTIONS)
def test_which_protections_a_pod_gets(case):
    labels, selecting, settings, gate, seconds = PROTECTIONS[case]
    spec = admitted(pod(labels), selecting, **settings)["spec"]
    assert spec.get("readinessGates") == ([GATE] if gate else None)
    assert spec["containers"][0].get("lifecycle") == (
        seconds and {"preStop": {"sleep": {"seconds": seconds}}}
    )


@pytest.mark.parametrize(
    "situation",
    [
        {"namespaces": "other"},
        {"service_selector": "shard=a"},
        {"dry_run": "true"},
        {"request": review("pods", "CREATE", pod(), namespace="mesh-system")},
        {"request": review("pods", "UPDATE", pod(), pod())},
        {"request": review("pods", "CREATE", pod(), subResource="eviction")},
    ],
)
def test_a_pod_that_is_not_this_controllers_to_change_is_left_alone(situation):
    services = service(SLEEPS), service(SLEEPS, namespace="mesh-system")
    assert admitted(pod(), *services, **situation) == pod()


def test_other_gates_stay_and_a_node_port_service_does_not_matter():
    nodes = service(WEB | {keys.TARGET: "node-port"}, "nodes")
    gates = admitted(pod(readiness_gates=["example.com/x"]), service(), nodes)["spec"]["readinessGates"]
    assert gates == [{"conditionType": "example.com/x"}, GATE]


def test_a_pod_does_not_wait_for_a_read_of_its_namespace():
    assert admitted(pod(), ending=KubeError(0, "down"))["spec"]["readinessGates"] == [GATE]


def test_each_container_with_no_prestop_sleeps_and_the_application_keeps_its_grace():
    starts = {"postStart": {"exec": {"command": ["warm"]}}}
    containers = [container("a"), container("b", lifecycle=OWN_HOOK), container("c", lifecycle=starts)]
    sidecars = [container("proxy", restartPolicy="Always")]
    new = pod(containers=containers, initContainers=sidecars, terminationGracePeriodSeconds=45)
    spec = admitted(new, service(SLEEPS))["spec"]
    assert [each["lifecycle"] for each in spec["containers"]] == [SLEEP, OWN_HOOK, starts | SLEEP]
    assert (spec["initContainers"], spec["terminationGracePeriodSeconds"]) == (sidecars, 105)


@pytest.mark.parametrize(
    ("new", "seconds"), [(pod(containers=[container(lifecycle=OWN_HOOK)]), "60"), (pod(), "0")]
)
def test_with_no_sleep_to_add_the_grace_period_stays(new, seconds):
    assert admitted(new, service(WEB | {keys.PRESTOP_SECONDS: seconds}), readiness_gates="false") == new


def test_the_longest_sleep_of_several_services_wins():
    spec = admitted(pod(), service(WEB | {keys.PRESTOP_SECONDS: "5"}, "short"), service(SLEEPS))["spec"]
    assert (spec["containers"][0]["lifecycle"], spec["terminationGracePeriodSeconds"]) == (SLEEP, 90)


@pytest.mark.parametrize("version", [(1, 29), (1, 30)])
def test_a_second_call_only_adds_the_sleep_to_an_injected_container(version):
    once = admitted(pod(), service(SLEEPS), version=version)
    assert admitted(once, service(SLEEPS), version=version) == once
    once["spec"]["containers"].insert(0, container("injected"))
    spec = admitted(once, service(SLEEPS), version=version)["spec"]
    assert spec["containers"][0]["lifecycle"] == spec["containers"][1]["lifecycle"]
    assert (spec["readinessGates"], spec["terminationGracePeriodSeconds"]) == ([GATE], 90)


def test_a_second_call_lengthens_a_grace_period_that_another_webhook_has_cut_below_the_sleep():
    once = admitted(pod(), service(SLEEPS))
    once["spec"]["terminationGracePeriodSeconds"] = 20
    assert admitted(once, service(SLEEPS))["spec"]["terminationGracePeriodSeconds"] == 80


@pytest.mark.parametrize(
    ("version", "spec", "hook"),
    [
        ("v1.30.0", {}, SLEEP["preStop"]),
        ("v1.34.1-gke.100", {"os": {"name": "windows"}}, SLEEP["preStop"]),
        ("v1.29.15-eks-a737599", {}, {"exec": {"command": ["sleep", "60"]}}),
        ("v1.29.0", {"os": {"name": "windows"}}, {"exec": {"command": ["ping", "-n", "61", "127.0.0.1"]}}),
        (
            "v1.22.4+k3s1",
            {"nodeSelector": {"kubernetes.io/os": "windows"}},
            {"exec": {"command": ["ping", "-n", "61", "127.0.0.1"]}},
        ),
    ],
)
def test_the_kind_of_sleep_follows_the_version_and_the_system(version, spec, hook):
    patched = admitted(pod(**spec), service(SLEEPS), version=server_version(version))
    assert patched["spec"]["containers"][0]["lifecycle"] == {"preStop": hook}


def test_a_version_that_cannot_be_read_is_named():
    with pytest.raises(NegsyncError, match="'latest'"):
        server_version("latest")
