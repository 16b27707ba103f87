"""One Google Cloud project of a history, and what the rules need to know of its past."""

import json
from collections import defaultdict

from negsync.sandbox import emulator
from tests.simulation import oracle, rules
from tests.simulation.traffic import Judge


class Project:
    def __init__(self, stage, cloud):
        self.stage, self.cloud, self.by_hand, self.name = stage, cloud, cloud.by_hand, cloud.project
        self.judge = Judge(self)
        self.balancers = []
        self.once_listed = set()
        # The names that each Service has asked for since their release was stored.
        self.asked_for = defaultdict(set)
        self.last_port = {}
        # By hand, or by a leader just before it went. The next list of the zone shows it.
        self.deleted_unseen = set()
        # Attaches that landed after their leader went, which may be after an unmarked NEG was let go.
        self.attached_unseen = defaultdict(set)
        # Unmarked NEGs, and backends, of which someone removed negsync's only record.
        self.abandoned = set()
        self.unrecorded = set()
        # By load balancer, when someone last changed its backends by hand.
        self.held_since = {}
        cloud.on_request = self._on_request

    def view(self, service):
        return oracle.in_project(service, self.name, self.stage.settings)

    def services(self):
        return [self.view(each) for each in self.stage.cluster.services.objects.values()]

    def cached_services(self):
        return [self.view(each) for each in self.stage.cluster.services.cache.all()]

    def port_of(self, service, name):
        """None if the name was last asked for another port, of which the status may have yet to tell."""
        port = oracle.followed(service).get(name)
        return port if self.last_port.get((service.key, name), port) == port else None

    def trace(self, *words):
        self.stage.trace(*words, *[f"in {self.name}"] * (self.name != oracle.HOME))

    def create_balancer(self, name):
        """The times add up to less than `--gate-settle`, as they must where no health is shown."""
        random, shows_health = self.stage.random, self.stage.shows_health
        if name not in self.balancers:
            self.balancers.append(name)
            drain = random.choice((0, 20, 100))
            timing = emulator.Timing(random.uniform(0, 8), random.uniform(1, 15))
            self.by_hand.create_backend_service(
                name, drain_seconds=drain, shows_health=shows_health, traffic=timing
            )
            self.trace("load balancer", name, f"{drain=} {shows_health=}", timing)

    def backends(self, balancer, in_use=False):
        entries = self.by_hand.backend_service(balancer).get("backends", ())
        return {oracle.group_of(each) for each in entries if each.get("capacityScaler", 1) or not in_use}

    def hold(self, name, held=True):
        """Gives the NEGs of that name a load balancer of their own, as Terraform does, or takes it away."""
        balancer = f"by-hand-{name}"
        self.create_balancer(balancer)
        self.judge.check_traffic()
        self.judge.forget(balancer)
        self.held_since[balancer] = self.stage.timeline.now()
        for neg in (each for each in self.by_hand.negs() if each.name == name):
            (self.by_hand.put_backend if held else self.by_hand.remove_backend)(balancer, neg.zone, name)
        return self.name, name, held

    def furnish(self, zones, ip):
        """Adds the backend services that may be joined, and NEGs that negsync did not make."""
        other = {
            "managed-by": "negsync",
            "v": 1,
            "cluster": oracle.CLUSTER_ID,
            "uid": "other",
            "service": "shop/web",
        }
        for name in self.stage.joined.values():
            self.create_balancer(name)
        for zone in zones:
            self.by_hand.create_neg(zone, "terraform", endpoints=[(ip, 8080)])
            self.by_hand.create_neg(zone, "twin", description=json.dumps(other), endpoints=[(ip, 8080)])
            for key in self.stage.joined:
                self.by_hand.create_neg(zone, f"lent-{key.name}")
                made_by_go = {"created-by": "k8s-hybrid-neg-controller", "k8s-service": str(key)}
                self.by_hand.create_neg(zone, f"go-{key.name}", annotations=made_by_go)

    def _on_request(self, request):
        self.trace("  ", request.method, request.zone[-1:], request.name, *request.endpoints)
        body = self.stage.cloud.body
        rules.check_write(self, request, body)
        self.judge.check_request(request, body)
