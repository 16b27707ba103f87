"""One random history in which other namespaces misbehave, and a quiet one's changes must not wait for them.

Jobs, replies and watch events are never late here, so that every delay is negsync's own doing.
"""

import itertools
from bisect import bisect_right
from functools import partial
from random import Random
from unittest.mock import patch

from negsync.cloudcache.dispatcher import EVERYONE, Task
from negsync.sandbox.emulator import Delay, ErrorKind, OperationError, SlowOperation
from tests.harness.base import A, B, C
from tests.harness.scenes import SETTLE
from tests.harness.tenants import Tenants
from tests.harness.world import World
from tests.simulation.rules import require

RULE = "no Service starves another"
_PROMISE = 5.0
_TROUBLE_LASTS = 70.0


def first_come_first_served():
    """Breaks fairness on purpose: the calls of all namespaces take the turns of one Service."""
    path = Task.path.fget

    def shared(task):
        priority, _, group, _, item = path(task)
        return priority, "", group, EVERYONE, item

    return patch.object(Task, "path", property(shared))


class NoisyHistory:
    def __init__(self, seed, trace=None):
        self.random = random = Random(seed)
        self._world = world = World()
        self.timeline, self.cloud = world.timeline, world.cloud
        self.timeline.random = random
        self.trace = lambda *words: trace and trace(f"{self.timeline.now():9.3f}", *words)
        self.cloud.on_request = lambda request: self.trace("  ", request.method, request.zone, request.name)
        self.cloud.behaviour.operation_latency = random.choice((0.0, 0.5, 2.0))
        self._limits = {"reads": random.choice((300, 1000)), "writes": random.choice((240, 400))}
        self._numbers = itertools.count()
        # The quiet Service has no pod in zone C, which may hang.
        self._quiet = Tenants(world, 1, pods=2, prefix="quiet")
        self._namespaces = random.choice((1, 1, 3, 12))
        self._noisy = Tenants(world, 12, self._namespaces, pods=2, zones=(A, B, C))

    def run(self):
        random, limits = self.random, {f"compute_{kind}_per_minute": n for kind, n in self._limits.items()}
        self._world.start(neg_zones=f"{A},{B},{C}", **limits)
        # One pod that works stays throughout, or the handover would rightly hold back the detaches.
        (key,) = self._quiet.pods
        self._world.in_namespace(key.namespace).cluster.put_slice(key.name, ["100.67.0.1"], name="steady")
        self.timeline.advance(10 + SETTLE)
        ends = self.timeline.now() + _TROUBLE_LASTS
        self._noisy.churn(random.uniform(1.5, 4), _TROUBLE_LASTS, add=1, remove=1)
        troubles = (
            *(self._drain, self._slow_operations, self._refuse_endpoints, self._hang_a_zone),
            *(
                self._hang_patches,
                self._fail_creates,
                self._create_and_delete,
                self._many_ports,
                self._grow_huge,
            ),
        )
        for trouble in random.sample(troubles, random.randint(1, 4)):
            self.timeline.later(random.uniform(0, 40), partial(self._play, trouble))
        while self.timeline.now() < ends:
            # A namespace is quiet only while it uses less than each of the others gets.
            self.timeline.advance(random.uniform(3, 12) + self._namespaces)
            self._change_the_quiet_service()
        self._check_limits()

    def _play(self, trouble):
        self.trace(trouble.__name__.strip("_"))
        trouble()

    def _change_the_quiet_service(self):
        ((key, pods),), zone = self._quiet.pods.items(), self.random.choice((A, B))
        gone = pods[zone][0]
        self._quiet.change(key, zone, add=1, remove=1)
        self.trace("the quiet Service replaces", gone)
        self.timeline.advance(_PROMISE)
        ours = (each for each in self.cloud.writes() if each.name == key.name)
        sent = {(each.method, ip) for each in ours for ip, _ in each.endpoints}
        late = {("attach", pods[zone][-1]), ("detach", gone)} - sent
        require(not late, RULE, f"not sent within {_PROMISE:.0f} s: {sorted(late)}")

    def _check_limits(self):
        for kind, limit in self._limits.items():
            times = [each.time for each in self.cloud.requests() if each.is_write == (kind == "writes")]
            most = max(bisect_right(times, time + 60) - index for index, time in enumerate(times))
            require(most <= limit, "the rate limit holds", f"{most} {kind} in a minute")

    # What the other namespaces do.

    def _drain(self):
        self._noisy.drain_for(self.random.choice((240, 3600)))

    def _slow_operations(self):
        for key in self._noisy.pods:
            self.cloud.faults.add(SlowOperation(200), name=key.name)

    def _refuse_endpoints(self):
        self.cloud.behaviour.refused_ips = {f"100.65.0.{number}" for number in range(0, 100, 3)}
        self._add_slice([f"100.65.0.{number}" for number in range(100)])

    def _grow_huge(self):
        self._add_slice([f"100.66.{number // 250}.{number % 250}" for number in range(2000)])

    def _hang_a_zone(self):
        self.cloud.faults.add(Delay(3600), zone=C)

    def _hang_patches(self):
        home = self._noisy_namespace()
        self._world.kube.on_patch = lambda before, after: (
            after.key.namespace == home.namespace and self.timeline.sleep(30)
        )
        self._create(home, 8)

    def _fail_creates(self):
        kind = self.random.choice((ErrorKind.INTERNAL, ErrorKind.QUOTA))
        for name in self._create(self._noisy_namespace(), 10):
            self.cloud.faults.add(OperationError(kind), "insert", name=name)

    def _create_and_delete(self):
        home = self._noisy_namespace()
        for name in self._create(home, 15):
            self.timeline.later(20, partial(home.cluster.delete_service, name))

    def _many_ports(self):
        ports = [{"name": f"p{port}", "port": port} for port in range(1000, 1020)]
        exposed = {"exposed_ports": {str(each["port"]): {} for each in ports}}
        self._noisy_namespace().web("many-ports", exposed, ports=ports)

    def _noisy_namespace(self):
        return self._world.in_namespace(self.random.choice(list(self._noisy.pods)).namespace)

    def _create(self, home, count):
        names = [f"new-{next(self._numbers)}" for _ in range(count)]
        for name in names:
            home.web(name)
        return names

    def _add_slice(self, ips):
        key = self.random.choice(list(self._noisy.pods))
        self._world.in_namespace(key.namespace).cluster.put_slice(
            key.name, ips, name=f"more-{next(self._numbers)}"
        )
