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
from tests.simulation.handover import HEALTH_DELAY, LOAD_BALANCER, Handovers

ZONES = A, B, C = ("us-central1-a", "us-central1-b", "us-central1-c")
SERVICES = (Key("shop", "web"), Key("shop", "api"))
PORTS = (ServicePort(80, "http"), ServicePort(443, "https"))
IPS = [f"10.0.0.{number}" for number in range(1, 9)]
JOIN = json.dumps({"backend_services": {"80": [{"name": "joined", "max_rate_per_endpoint": 10}]}})


class Stage:
    def __init__(self, seed, trace=None):
        self.random = random = random_module.Random(seed)
        self.timeline = Timeline(random)
        self.cluster = Cluster(self.timeline, oracle.UID)
        self.cloud = emulator.Emulator(self.timeline.now, seed=seed)
        self.by_hand = self.cloud.by_hand
        self.process = None
        self.zones = (A, B)
        self.trace = lambda *words: trace and trace(f"{self.timeline.now():9.3f}", *words)
        # What the rules need to know of the past.
        self.names_under_finalizer = []
        self.once_listed = set()
        # The names that each Service has asked for since their release was stored.
        self.asked_for = defaultdict(set)
        # By hand, or by a leader just before it went. The next list of the zone shows it.
        self.deleted_unseen = set()
        # Attaches that landed after their leader went, which may be after an unmarked NEG was let go.
        self.attached_unseen = defaultdict(set)
        # Unmarked NEGs, and backends, of which someone removed negsync's only record.
        self.abandoned = set()
        self.unrecorded = set()
        # The NEGs whose contents were edited by hand, and when each last joined or left the load balancer.
        self.disturbed = set()
        self.held_since = {}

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
            "allow-adopt": "shop=lent-*,shop=go-*",
            "allow-backend-service": "shop=joined",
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
        self.handovers = Handovers(self)
        self.trace("started", self.zones)

    def _furnish(self):
        other = {
            "managed-by": "negsync",
            "v": 1,
            "cluster": oracle.CLUSTER_ID,
            "uid": "other",
            "service": "shop/web",
        }
        for name, shows_health in ((LOAD_BALANCER, True), ("joined", False)):
            drain = self.random.choice((0, 20, 100))
            self.by_hand.create_backend_service(
                name, drain_seconds=drain, shows_health=shows_health, health_delay=HEALTH_DELAY
            )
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
        self.handovers.check(request)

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
