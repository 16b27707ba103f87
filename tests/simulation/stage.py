"""The cluster, the cloud and the controller of one history, as they are at its start."""

import json
import random as random_module
from collections import defaultdict

from negsync.model.objects import Key, ServicePort
from negsync.sandbox import emulator
from tests.harness.cluster import Cluster
from tests.harness.timeline import Timeline
from tests.harness.wiring import Process
from tests.simulation import oracle, rules
from tests.simulation.pods import Pods
from tests.simulation.traffic import Judge

ZONES = A, B, C = ("us-central1-a", "us-central1-b", "us-central1-c")
SERVICES = (Key("shop", "web"), Key("shop", "api"))
PORTS = (ServicePort(80, "http"), ServicePort(443, "https"))
IPS = [f"10.0.0.{number}" for number in range(1, 9)]


class _Cloud(emulator.Emulator):
    """Keeps the body of the latest request, which the log leaves out."""

    def handle(self, method, path, query=None, body=None, token=None):
        self.body = body
        return super().handle(method, path, query, body, token)


class Stage:
    def __init__(self, seed, trace=None):
        self.random = random = random_module.Random(seed)
        self.timeline = Timeline(random)
        self.cluster = Cluster(self.timeline, oracle.UID)
        self.cloud = _Cloud(self.timeline.now, seed=seed)
        self.by_hand = self.cloud.by_hand
        self.process = None
        self.zones = (A, B)
        self.trace = lambda *words: trace and trace(f"{self.timeline.now():9.3f}", *words)
        # What the rules need to know of the past.
        self.names_under_finalizer = []
        self.once_listed = set()
        # The names that each Service has asked for since their release was stored.
        self.asked_for = defaultdict(set)
        # The ports for which each name was ever asked.
        self.ports_of = defaultdict(set)
        # By hand, or by a leader just before it went. The next list of the zone shows it.
        self.deleted_unseen = set()
        # Attaches that landed after their leader went, which may be after an unmarked NEG was let go.
        self.attached_unseen = defaultdict(set)
        # Unmarked NEGs, and backends, of which someone removed negsync's only record.
        self.abandoned = set()
        self.unrecorded = set()
        # By load balancer, when someone last changed its backends by hand.
        self.held_since = {}

        self.pods, self.judge = Pods(self), Judge(self)
        self.shows_health = random.random() < 0.5
        self.balancers = []
        # The backend service that each Service may join. In some histories they share one.
        shared = random.random() < 0.25
        self.joined = {key: "joined" if shared else f"joined-{key.name}" for key in SERVICES}

        behaviour = self.cloud.behaviour
        behaviour.shuffle(random)
        behaviour.operation_latency = random.choice((0.0, 0.5, 2.0, 8.0))
        if random.random() < 0.15:
            behaviour.denied_permissions |= {"compute.zoneOperations.get", "compute.globalOperations.get"}
        self.cloud.on_request = self._on_request
        self.cluster.on_patch = self._on_patch
        self._furnish()

    def start(self):
        if self.process:
            return
        flags = {
            "cluster-id": oracle.CLUSTER_ID,
            "neg-zones": ",".join(self.zones),
            "default-neg-zone": self.zones[0],
            "allow-adopt": "shop=lent-*,shop=go-*",
            "allow-backend-service": "shop=joined*",
            "orphan-grace": "90s",
            "resync-period": "5m",
            "compute-writes-per-minute": self.random.choice(("20", "1000", "1000")),
        }
        self.cluster.services.relist()
        if self.random.random() < 0.3:
            self.cluster.slices.break_watch()
            self.timeline.later(self.random.uniform(0, 20), self.cluster.slices.relist)
        else:
            self.cluster.slices.relist()
        self.process = Process(self.timeline, self.cluster, self.cloud, flags)
        self.started_at = self.timeline.now()
        self.cluster.slices.cache.subscribe(lambda old, new: self._on_slices())
        self._on_slices()
        self.trace("started", self.zones)

    def create_balancer(self, name):
        """The times add up to less than `--gate-settle`, as they must where no health is shown."""
        if name not in self.balancers:
            self.balancers.append(name)
            drain = self.random.choice((0, 20, 100))
            timing = emulator.Timing(self.random.uniform(0, 8), self.random.uniform(1, 15))
            self.by_hand.create_backend_service(
                name, drain_seconds=drain, shows_health=self.shows_health, traffic=timing
            )
            self.trace("load balancer", name, f"{drain=} {self.shows_health=}", timing)

    def backends(self, balancer):
        return set(map(oracle.group_of, self.by_hand.backend_service(balancer).get("backends", ())))

    def _on_slices(self):
        if self.cluster.slices.cache.synced():
            self.judge.see_slices(self.cluster.slices.cache.all())

    def _furnish(self):
        other = {
            "managed-by": "negsync",
            "v": 1,
            "cluster": oracle.CLUSTER_ID,
            "uid": "other",
            "service": "shop/web",
        }
        for name in self.joined.values():
            self.create_balancer(name)
        for zone in ZONES:
            self.by_hand.create_neg(zone, "terraform", endpoints=[(IPS[0], 8080)])
            self.by_hand.create_neg(zone, "twin", description=json.dumps(other), endpoints=[(IPS[0], 8080)])
            for key in SERVICES:
                self.by_hand.create_neg(zone, f"lent-{key.name}")
                made_by_go = {"created-by": "k8s-hybrid-neg-controller", "k8s-service": str(key)}
                self.by_hand.create_neg(zone, f"go-{key.name}", annotations=made_by_go)

    def _on_request(self, request):
        self.trace("  ", request.method, request.zone[-1:], request.name, *request.endpoints)
        rules.check_write(self, request)
        self.judge.check_request(request, self.cloud.body)

    def _on_patch(self, before, after):
        self.trace(
            "   patch",
            after.key,
            after.finalizers,
            oracle.status(after),
            after.synced and after.synced.message,
        )
        self._note_finalizer(after)
        rules.check_patch(self, before, after)

    def _note_finalizer(self, service):
        if service.finalizers:
            generated = {oracle.generated_name(oracle.CLUSTER_ID, service.key, port.port) for port in PORTS}
            self.names_under_finalizer.append({*oracle.followed(service), *generated})
