"""From sending a slice write to the arrival of the attach request."""

import sys
import time

from benchmarks.population import Population
from benchmarks.rig import Request, Rig, cpu_of, wait_until
from negsync.sandbox.emulator.core import DEFAULT_PROJECT
from negsync.sandbox.manifests import ZONES
from negsync.sandbox.processes import Child

_GAP = 0.05


def sample(rig: Rig, population: Population, services: list[str]) -> tuple[list[float], list[Request]]:
    """Adds one endpoint to each Service in turn. Returns the milliseconds, sorted, and the requests."""
    sent = {}
    for name in services:
        ip, sent[ip] = population.change(name, add=1)
        time.sleep(_GAP)
    requests = rig.collect(lambda found: arrivals(found).keys() >= sent.keys(), "the attaches")
    arrived = arrivals(requests)
    return sorted((arrived[ip] - at) * 1000 for ip, at in sent.items()), requests


def sample_floor(rig: Rig, population: Population, services: list[str]) -> tuple[list[float], float]:
    """The same, with a bare watcher in the controller's place. Also returns its CPU seconds."""
    access, log = rig.plane.access, rig.folder / "floor.log"
    version = rig.kube.get("/api/v1/namespaces", {"limit": 1})["metadata"]["resourceVersion"]
    rig.emulator("POST", "negs", zone=ZONES[0], name="floor")
    neg = f"{rig.endpoint}/compute/v1/projects/{DEFAULT_PROJECT}/zones/{ZONES[0]}/networkEndpointGroups/floor"
    arguments = [access.url, str(access.ca_file), access.token, version, f"{neg}/attachNetworkEndpoints"]
    with Child([sys.executable, "-m", "benchmarks.floor", *arguments], log) as child:
        wait_until(log.read_text, "starting the bare watcher")
        before = cpu_of(child.pid)
        return sample(rig, population, services)[0], cpu_of(child.pid) - before


def arrivals(requests: list[Request]) -> dict[str, float]:
    """When each IP was first attached."""
    attaches = (each for each in reversed(requests) if each["method"] == "attach")
    return {ip: each["time"] for each in attaches for ip, _ in each["endpoints"]}
