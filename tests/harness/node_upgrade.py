"""A cluster's nodes are replaced: both gated pods of every Service are evicted, one after the other."""

from collections import Counter
from functools import partial
from statistics import median

from negsync.model import keys
from tests.harness import gated
from tests.harness.base import A, B, C
from tests.harness.scenes import hold, make_negs

ZONES = (A, B, C)
# From its eviction, the seconds until a pod stops, and until its replacement's containers are ready.
GRACE, STARTS = 30, 2


class NodeUpgrade:
    """Operations take 2.5 s, and drains 30 s. Ten Services share a namespace."""

    def __init__(self, world, services, health=5, **settings):
        self.world, self._health = world, health
        self._homes = {f"svc-{each}": world.in_namespace(f"team-{each // 10}") for each in range(services)}
        self._pods = [(name, pod) for pod in range(2) for name in self._homes]
        self._evicted_at, self._ready_at = {}, {}
        # By the IP of each new pod: when its gate opened. And every message that a closed gate has had.
        self.opened_at, self.messages = {}, set()
        for zone in ZONES:
            world.cluster.put_node(zone, zone, f"172.16.0.{ZONES.index(zone) + 1}")
        for name, home in self._homes.items():
            old = [index for index, (service, _) in enumerate(self._pods) if service == name]
            ips = {zone: [_ip(1, each) for each in old if self._zone(each) == zone] for zone in ZONES}
            make_negs(home, name, ips, description=home.marker(name))
            hold(home, name, ZONES, name, shows_health=True, health_delay=health, drain_seconds=30)
            for index in old:
                self._create_pod(1, index)
            exposed = {keys.NEG: {"exposed_ports": {"80": {"name": name}}}}
            home.cluster.create_service(name, annotations=exposed, selector={"app": name})
        world.advance(10)
        self.controller = gated.start(world, neg_zones=",".join(ZONES), **settings)
        # The start-up checks end, and the rate limit forgets them.
        world.advance(240)
        world.cloud.behaviour.operation_latency = 2.5
        world.cloud.clear_requests()
        world.kube.events.clear()

    def run(self, seconds=120):
        """Evicts the pods evenly over that time, and waits until every new one is ready and all is quiet."""
        world = self.world
        self._watch_gates()
        for index in range(len(self._pods)):
            world.timeline.later(seconds * index / len(self._pods), partial(self._evict, index))
        world.advance(seconds + GRACE)
        while len(self.opened_at) < len(self._pods) or any(each.pending for each in self._negs()):
            assert world.now() < min(self._evicted_at.values()) + 600, "the upgrade does not end"
            world.advance(5)

    def late_detaches(self):
        sent = self._first_sent("detach")
        return [ip for ip, time in self._evicted_at.items() if sent.get(ip, float("inf")) > time + GRACE]

    def early_gates(self):
        sent = self._first_sent("attach")
        return [ip for ip, time in self.opened_at.items() if time < sent[ip] + 2.5 + self._health]

    def gate_seconds(self):
        """The median and the slowest."""
        waits = [time - self._ready_at[ip] for ip, time in self.opened_at.items()]
        return median(waits), max(waits)

    def reads_per_pod(self):
        reads = Counter(str(each.method) for each in self.world.cloud.requests() if not each.is_write)
        return {method: count / len(self._pods) for method, count in reads.items()}

    def warnings(self):
        return [event["message"] for _, event in self.world.kube.events if event["type"] == "Warning"]

    def _negs(self):
        return self.controller.cache.all_negs()

    def _first_sent(self, method):
        requests = reversed(self.world.cloud.requests(method))
        return {ip: each.time for each in requests for ip, _ in each.endpoints}

    def _zone(self, index):
        return ZONES[(index + index // len(self._homes)) % len(ZONES)]

    def _create_pod(self, generation, index):
        name, _ = self._pods[index]
        options = {"labels": {"app": name}, "nodeName": self._zone(index)}
        gates = {"readiness_gates": [keys.GATE]} if generation == 2 else {}
        self._homes[name].cluster.create_pod(
            f"pod-{generation}-{index}", ip=_ip(generation, index), **options, **gates
        )
        self._ready_at[_ip(generation, index)] = self.world.now()

    def _evict(self, index):
        cluster, later = self._homes[self._pods[index][0]].cluster, self.world.timeline.later
        self._evicted_at[_ip(1, index)] = self.world.now()
        cluster.edit_pod(f"pod-1-{index}", terminating=True)
        later(STARTS, partial(self._create_pod, 2, index))
        later(GRACE, partial(cluster.delete_pod, f"pod-1-{index}"))

    def _watch_gates(self):
        """Stands in for the kubelet, which makes a pod ready once its gate has opened."""
        kube = self.world.kube
        open_gate, explain_gate = kube.open_gate, kube.explain_gate

        def opened(pod, condition):
            self.opened_at.setdefault(pod.ips[0], self.world.now())
            cluster = self.world.in_namespace(pod.key.namespace).cluster
            self.world.timeline.later(0.1, partial(cluster.edit_pod, pod.key.name, ready=True))
            return open_gate(pod, condition)

        def explained(pod, condition):
            self.messages.add(condition.message)
            explain_gate(pod, condition)

        kube.open_gate, kube.explain_gate = opened, explained


def _ip(generation, index):
    return f"10.{generation}.{index // 250}.{index % 250 + 1}"
