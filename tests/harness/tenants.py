"""Services of other namespaces, whose NEGs are in sync until a test makes their pods come and go."""

import itertools
from ipaddress import IPv4Address

from negsync.model.objects import Key, Slice, SliceEndpoint, SlicePort
from tests.harness.base import A, B
from tests.harness.scenes import hold, make_negs


class Tenants:
    def __init__(self, world, services, namespaces=1, pods=1, zones=(A, B), prefix="noisy"):
        """The Services are dealt out among the namespaces. Each has that many pods in each zone."""
        self._world = world
        self._addresses = (str(IPv4Address("100.64.0.1") + number) for number in itertools.count())
        self.zones = zones
        # Each Service's addresses by zone, oldest first.
        self.pods = {}
        for number in range(services):
            key = Key(f"{prefix}-{number % namespaces}", f"{prefix}-svc-{number}")
            self.pods[key] = {zone: [next(self._addresses) for _ in range(pods)] for zone in zones}
            home = world.in_namespace(key.namespace)
            make_negs(home, key.name, self.pods[key], description=home.marker(key.name))
            home.web(key.name, endpoints=[])
            self.change(key, zones[0])

    def drain_for(self, seconds):
        for key in self.pods:
            hold(self._world, key.name, self.zones, backend_service=key.name, drain_seconds=seconds)

    def change(self, key, zone, add=0, remove=0):
        pods = self.pods[key]
        pods[zone] = pods[zone][remove:] + list(itertools.islice(self._addresses, add))
        # A manifest would take most of a test's time.
        entries = tuple(SliceEndpoint((ip,), True, zone=zone) for zone in pods for ip in pods[zone])
        name = Key(key.namespace, f"{key.name}-1")
        self._world.kube.slices.put(
            Slice(name, key.name, ports=(SlicePort("http", 8080),), endpoints=entries)
        )

    def churn(self, period, seconds, zones=None, **change):
        """Each Service changes once a period, in one zone after another. Their changes are spread evenly."""
        gap, timeline = period / len(self.pods), self._world.timeline
        turns = ((key, zone) for zone in itertools.cycle(zones or self.zones) for key in self.pods)
        for number, turn in zip(range(round(seconds / gap)), turns, strict=False):
            timeline.later(number * gap, lambda turn=turn: self.change(*turn, **change))
