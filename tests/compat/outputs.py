"""Describes the commands' JSON output, in a world that fills every list and shows many kinds of trouble."""

import json
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import replace

from negsync.model import keys
from negsync.sandbox import manifests
from negsync.sandbox.emulator import Health
from negsync.sandbox.processes import Child
from tests.compat import stored
from tests.compat.stored import exposing
from tests.support import gated
from tests.support.commands import LOCAL, command_line, negsync
from tests.support.waiting import eventually
from tests.support.world import POD_A, A, B

_ENUMS = {"role", "reason", "verb", "link", "verdict", "result", "severity", "event"}
_TYPES = {dict: "object", list: "array", str: "string", int: "integer", float: "number", bool: "boolean"}
_OTHER_CLUSTER = "11111111-2222-3333-4444-555555555555"


def shape(documents):
    """Each path's types as one text, so that a further type is a break, and each enum's values as a list."""
    types, values = defaultdict(set), defaultdict(set)

    def walk(value, path):
        types[path].add(_TYPES.get(type(value), "null"))
        if isinstance(value, dict):
            for key, each in value.items():
                walk(each, f"{path}.{key}")
        elif isinstance(value, list):
            for each in value:
                walk(each, f"{path}[]")
        elif path.rpartition(".")[2] in _ENUMS:
            values[path].add(value)

    for document in documents:
        walk(document, "$")
    return {
        "types": {path: " or ".join(sorted(found)) for path, found in types.items()},
        "values": {path: sorted(found) for path, found in values.items()},
    }


def describe(world, state, folder):
    stored.restore(world, state)
    _add_trouble(world)
    documents, codes = defaultdict(list), defaultdict(dict)

    def ask(case, command, *args, stdin="", **settings):
        # All other settings come from the release's Lease.
        result = negsync(world, command, *args, "-o", "json", stdin=stdin, only=LOCAL, **settings)
        assert result.out, result.err
        documents[command].append(result.json)
        codes[command][case] = result.code
        return result.json

    here = world.namespace
    ask("in sync", "status", f"{here}/in-sync")
    ask("troubled", "status", "-n", here)
    ask("served", "explain", f"{here}/new", readiness_gates=True)
    ask("no such address", "explain", "10.9.9.9:1", "-n", here)
    ask("no Service", "explain", f"{here}/unselected")
    ask("pending", "plan", orphans="report")
    unborn = manifests.service("unborn", selector={"app": "web"}, annotations=_annotated("unborn"))
    ask("from a file", "plan", "-n", here, "-f", "-", stdin=json.dumps(unborn))
    ask("dry run", "cleanup", "--release", "--dry-run")
    ask("no project", "doctor", project_id="no-such-project")
    linted = [
        manifests.service("web", annotations={keys.NEG: '{"exposed_ports":{"80":{}},"colour":1}'}),
        manifests.service("bad", annotations={keys.NEG: "{"}),
    ]
    text = "\n---\n".join(map(json.dumps, linted))
    (folder / "torn.yaml").write_text("a: [")
    names = ask("findings", "lint", "-", "-n", "shop", stdin=text, cluster_id="prod1")["negs"]
    ask("unreadable", "lint", "-", str(folder / "torn.yaml"), str(folder / "missing.yaml"), stdin=text)

    denied = {"compute.networkEndpointGroups.get", "compute.backendServices.list"}
    world.cloud.behaviour = replace(world.cloud.behaviour, denied_permissions=frozenset(denied))
    ask("denied", "status", f"{here}/in-sync")
    ask("denied", "explain", f"{here}/new", readiness_gates=True)
    ask("denied", "doctor", zone_mapping=f"rack-1={A}", default_neg_zone=A)
    ask("done", "cleanup", "--keep-negs", "--yes")

    found = {command: shape(each) | {"exit codes": codes[command]} for command, each in documents.items()}
    found["lint"]["generated names"] = [neg["name"] for neg in names]
    return found | {"watch": shape(_watched(world, folder))}


def _annotated(name):
    return {keys.NEG: json.dumps(exposing(name))}


def _add_trouble(world):
    cluster, by_hand = world.cluster, world.by_hand
    joins = {"backend_services": {"80": [{"name": "joined", "max_rate_per_endpoint": 1}]}}
    world.web("fresh", annotations={keys.BACKENDS: joins, "negsync.dev/colour": "red"})
    world.web("paused", annotations={keys.PAUSED: "true"})
    world.web("invalid", "{")
    world.web("no-port", {"exposed_ports": {"81": {"name": "no-port"}}})
    world.web("skipping", endpoints=["0.1.2.3"])
    cluster.create_service(
        "alias", annotations=_annotated("alias"), type="ExternalName", externalName="a.test"
    )
    world.web("unmarked")
    by_hand.create_neg(A, "unmarked")
    world.web("foreign")
    by_hand.create_neg(A, "foreign", description=world.marker("foreign", _OTHER_CLUSTER))
    by_hand.create_neg(A, "orphan", description=world.marker("gone"), endpoints=[(POD_A, 8080)])
    cluster.annotate("generated", {keys.NEG: {}})

    by_hand.create_backend_service("healthy", shows_health=True)
    gated.service(world)
    gated.pod(world)
    cluster.create_pod("unselected", ip="10.0.0.9")
    for zone in (A, B):
        by_hand.create_neg(zone, "web", description=world.marker())
        by_hand.put_backend("healthy", zone, "web")
    by_hand.attach(A, "web", [(gated.IP, 8080)])
    for number, state in enumerate(Health):
        by_hand.attach(B, "web", [(f"10.0.3.{number}", 8080)])
        by_hand.set_health(B, "web", (f"10.0.3.{number}", 8080), state)
    eventually(lambda: cluster.slice_endpoints("web"))


def _watched(world, folder):
    cluster, ip = world.cluster, "10.0.0.20"
    cluster.create_service("hinted")
    cluster.put_slice("hinted", [manifests.endpoint(POD_A) | {"hints": {"forZones": [{"name": A}]}}])
    with (
        _watching(world, f"{world.namespace}/hinted:80", folder / "service.log") as of_service,
        _watching(world, f"{ip}:8080", folder / "address.log") as of_address,
    ):
        of_address(1)
        cluster.create_pod("first", ip=ip)
        of_address(2)
        # Two pods with one address are a conflict.
        cluster.create_pod("second", ip=ip)
        return [*of_service(1), *of_address(4)]


@contextmanager
def _watching(world, target, log):
    """Yields a function that waits for so many updates, and returns them."""
    only = ("kubeconfig",)
    with Child(command_line(world, "watch", target, "-n", world.namespace, "-o", "json", only=only), log):

        def updates(count):
            eventually(lambda: log.read_text().count("\n") >= count, timeout=90)
            return [json.loads(line) for line in log.read_text().splitlines()[:count]]

        yield updates
