"""Has a controller store one of everything, and copies that state out of a world and into another."""

import json

from negsync.model import keys
from tests.support.waiting import eventually
from tests.support.world import POD_A, POD_B, A, B, C

SETTINGS = {"allow_adopt": "*=borrowed*", "allow_backend_service": "*=joined*", "read_gke_annotations": True}
# Each backend service, with its region.
BACKEND_SERVICES = {"terraform": "", "joined": "", "joined-regional": "us-central1"}
FULL, EMPTY = {A: {POD_A}, B: {POD_B}}, {A: set(), B: set()}
# Backend service `terraform` holds these, and no Service wants them. A controller may try to delete them.
HELD = {
    *((zone, name) for zone in (A, B) for name in ("renaming", "to-borrowed", "released", "dropped-port")),
    (C, "retired"),
}
_JOINS = [
    {"name": "joined", "max_rate_per_endpoint": 100},
    {"name": "joined-regional", "region": "us-central1", "max_rate_per_endpoint": 5, "initial_capacity": 50},
]


def exposing(name):
    return {"exposed_ports": {"80": {"name": name}}}


def build(world):
    """No controller is running when this returns."""
    cluster, by_hand = world.cluster, world.by_hand
    _create_backend_services(world)
    controller = world.start(**SETTINGS, neg_zones=f"{A},{B},{C}")
    world.web("retired", endpoints=[(POD_A, A), (POD_B, B), ("10.0.2.1", C)])
    world.wait_for_ips(FULL | {C: {"10.0.2.1"}}, "retired")
    world.wait_for_reason("Synced", "retired")
    controller.stop()

    by_go = {"created-by": "k8s-hybrid-neg-controller", "k8s-service": f"{world.namespace}/from-go"}
    for zone in (A, B):
        by_hand.create_neg(zone, "borrowed")
        by_hand.create_neg(zone, "borrowed-next")
        by_hand.create_neg(zone, "from-go", annotations=by_go)
    by_hand.put_backend("terraform", C, "retired")
    named = ["in-sync", "borrowed", "from-go", "renaming", "to-borrowed", "released"]
    for name in named:
        world.web(name)
    world.web("joined", annotations={keys.BACKENDS: {"backend_services": {"80": _JOINS}}})
    world.web("generated", {"exposed_ports": {"80": {}}})
    cluster.put_slice("gke", [(POD_A, A), (POD_B, B)])
    cluster.create_service("gke", annotations={keys.GKE_NEG: exposing("gke")})
    two_ports = {"exposed_ports": {"80": {"name": "kept-port"}, "443": {"name": "dropped-port"}}}
    cluster.put_slice("two-ports", [(POD_A, A), (POD_B, B)], {"http": 8080, "https": 8443})
    cluster.create_service("two-ports", {"http": 80, "https": 443}, annotations={keys.NEG: two_ports})

    controller = world.start(**SETTINGS)
    world.wait_for_reason("ZoneRetired", "retired")
    eventually(lambda: "10.0.2.1" in world.ips("retired")[A])
    for name in [*named, "joined", "generated", "gke", "two-ports"]:
        world.wait_for_reason("Synced", name)
        for neg in eventually(lambda name=name: world.status(name))["network_endpoint_groups"].values():
            world.wait_for_ips(FULL, neg)
    eventually(lambda: all(len(by_hand.neg(zone, "joined").held_by) == len(_JOINS) for zone in (A, B)))
    eventually(lambda: "joined-regional" in cluster.annotations("joined")[keys.BACKENDS_STATUS])
    for zone, name in sorted(HELD):
        by_hand.put_backend("terraform", zone, name)
    cluster.annotate("renaming", {keys.NEG: exposing("renamed")})
    cluster.annotate("to-borrowed", {keys.NEG: exposing("borrowed-next")})
    cluster.annotate("released", {keys.NEG: None})
    cluster.annotate("two-ports", {keys.NEG: exposing("kept-port")})
    for name, ips in {
        "renamed": FULL,
        "borrowed-next": FULL,
        "released": EMPTY,
        "dropped-port": EMPTY,
    }.items():
        world.wait_for_ips(ips, name)
    eventually(lambda: not cluster.service("released")["metadata"].get("finalizers"))
    eventually(lambda: "443" not in world.status("two-ports")["network_endpoint_groups"])
    for name in ("renaming", "to-borrowed"):
        eventually(lambda name=name: cluster.events(name, reason="RenamePending"))
    controller.stop()


def snapshot(world):
    """With placeholders for the namespace and the cluster's UID, which differ from run to run."""
    services = {each["metadata"]["name"]: each for each in world.cluster.list("Service")}
    state = {
        "services": {name: _service(each) for name, each in services.items()},
        "slices": [portable(each) for each in world.cluster.list("EndpointSlice")],
        "negs": {f"{neg.zone}/{neg.name}": _neg(neg) for neg in world.by_hand.negs()},
        "backends": {
            name: world.by_hand.backend_service(name, region=region).get("backends", [])
            for name, region in BACKEND_SERVICES.items()
        },
        "lease": world.cluster.get("Lease", "negsync")["metadata"]["annotations"],
    }
    text = json.dumps(state)
    # A generated name holds the namespace and a hash of it. Once in the status, any name stands.
    generated = next(neg.name for neg in world.by_hand.negs() if neg.name.startswith("k8s1-"))
    for real, placeholder in {generated: "k8s1-generated", **_placeholders(world)}.items():
        text = text.replace(real, placeholder)
    return json.loads(text)


def restore(world, state):
    text = json.dumps(state)
    for real, placeholder in _placeholders(world).items():
        text = text.replace(placeholder, real)
    state = json.loads(text)
    for path, neg in state["negs"].items():
        world.by_hand.create_neg(*path.split("/"), **neg)
    _create_backend_services(world)
    for name, backends in state["backends"].items():
        world.by_hand.set_backends(name, backends, region=BACKEND_SERVICES[name])
    for each in state["slices"]:
        world.cluster.create(each)
    for name, service in state["services"].items():
        metadata = {"name": name, "annotations": service["annotations"], "finalizers": service["finalizers"]}
        world.cluster.create({"kind": "Service", "metadata": metadata, "spec": {"ports": service["ports"]}})
        conditions = [each | {"lastTransitionTime": "2026-01-01T00:00:00Z"} for each in service["conditions"]]
        world.cluster.patch("Service", f"{name}/status", {"status": {"conditions": conditions}})
    world.cluster.create({"kind": "Lease", "metadata": {"name": "negsync", "annotations": state["lease"]}})


def portable(slice):
    """Without what the API server fills in."""
    kept = {
        key: value for key, value in slice["metadata"].items() if key in ("name", "labels", "annotations")
    }
    return slice | {"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": kept}


def _placeholders(world):
    return {world.namespace: "$NAMESPACE", world.uid: "$CLUSTER_UID"}


def _create_backend_services(world):
    for name, region in BACKEND_SERVICES.items():
        world.by_hand.create_backend_service(name, region=region)


def _service(service):
    return {
        "annotations": service["metadata"].get("annotations", {}),
        "finalizers": service["metadata"].get("finalizers", []),
        "ports": service["spec"]["ports"],
        "conditions": [
            {key: value for key, value in each.items() if key != "lastTransitionTime"}
            for each in service["status"].get("conditions", [])
        ],
    }


def _neg(neg):
    fields = {name: getattr(neg, name) for name in ("description", "annotations", "type", "network")}
    return fields | {"endpoints": sorted(neg.endpoints)}
