"""Service `web` and its pods behind the backend service `lb`, which counts lost requests."""

from msgspec.structs import replace

from negsync.model import keys
from negsync.model.objects import Condition, Key
from negsync.sandbox.emulator import Timing
from tests.harness.base import A, B, as_text
from tests.harness.scenes import exposing, make_negs

POD_PORTS = {"http": 8080, "next": 9090}
NODE_PORT = 30000
PRE_STOP = 60
DRAIN = 30
# Any move has ended after this many seconds, also where no health is shown and the leader changes.
MOVE = 600
# The first falls after the first attach has landed, and the second during a drain or a later attach.
LEADER_CHANGES = (3, 40)
THEIR_POD = "10.8.0.1"


def joining(*names, port=80):
    entries = [{"name": name, "max_rate_per_endpoint": 100} for name in names]
    return {keys.BACKENDS: {"backend_services": {str(port): entries}}}


class Site:
    """Pods are ready at once, and have no readiness gate unless they ask for one. Operations take 2 s."""

    def __init__(self, world, *, shows_health=True, replaces_leader=False):
        self.world, self.cluster, self.by_hand = world, world.cluster, world.by_hand
        self.shows_health, self.replaces_leader = shows_health, replaces_leader
        self._settings = {"allow_backend_service": "*=lb*"}
        self._controller = None
        world.cloud.behaviour.operation_latency = 2.0
        self.node("a", A, "172.16.0.1")
        self.node("b", B, "172.16.1.1")

    def start(self, **settings):
        """Replaces the controller, if one is running. The settings add to the earlier ones."""
        if self._controller:
            self._controller.stop()
        self._settings |= settings
        self._controller = self.world.start(**self._settings)
        return self._controller

    def create_load_balancer(self, name="lb", drain_seconds=DRAIN):
        self.by_hand.create_backend_service(
            name, drain_seconds=drain_seconds, shows_health=self.shows_health, traffic=Timing()
        )

    def create_service(self, annotations=None, **options):
        annotations = {keys.NEG: exposing("web"), **(annotations or {})}
        self.cluster.create_service("web", selector={"app": "blue"}, annotations=annotations, **options)

    def serve(self, *, joined=False, drain_seconds=DRAIN, annotations=None, settings=None, **options):
        """Starts everything. With `joined`, negsync owns the backends, and otherwise Terraform does."""
        self.create_load_balancer(drain_seconds=drain_seconds)
        self.create_service({**(joining("lb") if joined else {}), **(annotations or {})}, **options)
        self.start(**(settings or {}))
        self.world.wait_for_reason("Synced")
        if not joined:
            status = self.world.status()
            for zone in status["zones"]:
                self.by_hand.put_backend("lb", zone, status["network_endpoint_groups"]["80"])
        self.count_requests()

    def add_another_clusters_backend(self):
        make_negs(self.world, "theirs", {A: {THEIR_POD}})
        self.by_hand.set_answering(THEIR_POD, [8080])
        self.by_hand.put_backend("lb", A, "theirs")
        self.count_requests()

    def count_requests(self):
        """Lets everything settle, and starts the count again."""
        self.world.advance(60)
        assert self.by_hand.serving("lb")
        self.by_hand.clear_traffic("lb")
        self.world.cloud.clear_requests()

    def replace_leader_midway(self, after=LEADER_CHANGES):
        """Does nothing on a site that keeps its leader."""
        for seconds in after if self.replaces_leader else ():
            self.world.timeline.later(seconds, self.start)

    def node(self, name, zone, ip, **options):
        self.by_hand.set_answering(ip, [NODE_PORT])
        self.cluster.put_node(name, zone, ip, **options)

    def scale_in(self, name, taint="ToBeDeletedByClusterAutoscaler", *, zone, ip):
        self.node(name, zone, ip, taints=[{"key": taint, "effect": "NoSchedule"}])
        self.world.timeline.later(PRE_STOP, lambda: self.by_hand.set_answering(ip, []))
        self.world.timeline.later(PRE_STOP + 5, lambda: self.world.kube.nodes.remove(Key("", name)))

    def pod(self, name, ip, node="a", app="blue", *, answers=True, labels=None, **options):
        """A pod that does not answer the load balancer is ready all the same, as behind a firewall."""
        self.by_hand.set_answering(ip, POD_PORTS.values() if answers else ())
        labels = {"app": app, **(labels or {})}
        self.cluster.create_pod(name, POD_PORTS, ip=ip, labels=labels, nodeName=node, **options)

    def set_ready(self, names, ready):
        """Changes these pods in one write of the EndpointSlice. They go on answering."""
        condition = Condition(ready, since=self.world.timeline.wall())
        for name in names:
            self.world.kube.pods.put(
                replace(self.cluster.pod(name), ready=condition, containers_ready=condition)
            )
        self.edit()

    def stop(self, name):
        """The pod goes on answering during its preStop sleep."""
        self.cluster.edit_pod(name, terminating=True)
        self.world.timeline.later(PRE_STOP, lambda: self.kill(name))

    def kill(self, name):
        self.by_hand.set_answering(self.cluster.pod(name).ips[0], [])
        self.cluster.delete_pod(name)

    def edit(self, annotations=None, **fields):
        """Changes the Service's annotations and fields in one write."""
        annotated = self.world.kube.annotate(self.cluster.service(), as_text(annotations or {}))
        self.cluster.edit_service("web", annotations=annotated.annotations, **fields)

    def run(self, seconds=MOVE):
        """Advances, and fails if any request has been lost or any connection cut."""
        __tracebackhide__ = True
        self.world.advance(seconds)
        traffic = self.traffic()
        assert not traffic.losses and not traffic.cuts, f"{traffic.lost_seconds:.1f} s lost: {traffic}"

    def traffic(self):
        return self.by_hand.traffic("lb")

    def serving(self):
        return self.by_hand.serving("lb")

    def backends(self, name="lb"):
        """The zone and the name of each NEG."""
        groups = (each["group"].split("/") for each in self.by_hand.backend_service(name).get("backends", ()))
        return {(parts[-3], parts[-1]) for parts in groups}

    def detached(self):
        """The endpoints for which a detach has been sent since the count began."""
        return {each for request in self.world.cloud.requests("detach") for each in request.endpoints}
