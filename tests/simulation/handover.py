"""Checks that a port's last working endpoints leave only after their replacement works."""

from tests.simulation import oracle
from tests.simulation.rules import require

RULE = "the last working endpoints leave only after their replacement works"
_GRACE, _TIMEOUT = 5.0, 30.0
# The load balancer that shows health. A new endpoint passes its check after this long.
LOAD_BALANCER, HEALTH_DELAY = "by-hand", 10.0
# By this long after an attach is sent, its operation has ended and its health shows.
_SURELY_HEALTHY = 25.0


class Handovers:
    """Watches one process's caches, because a controller can only act on what it has been told."""

    def __init__(self, stage):
        self._stage = stage
        self._caches = stage.cluster.services.cache, stage.cluster.slices.cache
        # By NEG name, when each ready endpoint became ready, and when each attached one left the slices.
        self._ready, self._vanished = {}, {}
        # When this process first attached each endpoint. Only of these is it sure to know.
        self._attached = {}
        for cache in self._caches:
            cache.subscribe(lambda old, new: self._observe())
        self._observe()

    def check(self, request):
        if request.method == "attach":
            self._attached = {
                (request.name, each): request.time for each in request.endpoints
            } | self._attached
        exists = request.method == "detach" and self._stage.by_hand.neg(request.zone, request.name)
        if not exists or request.name in self._stage.disturbed:
            return
        now, ready = self._stage.timeline.now(), self._ready.get(request.name)
        for endpoint in request.endpoints:
            left = self._vanished.get(request.name, {}).pop(endpoint, None)
            if left is None or ready is None:
                continue
            if not ready:
                require(now >= left + _GRACE, RULE, request)
            elif now < left + _TIMEOUT:
                require(self._works(request, endpoint, left), RULE, request)

    def _works(self, request, leaving, left):
        by_hand, ready = self._stage.by_hand, self._ready[request.name]
        negs = [neg for neg in by_hand.negs() if neg.name == request.name]
        attached = {each for neg in negs for each in neg.endpoints if each in ready}
        serving = by_hand.serving(LOAD_BALANCER)
        held = self._stage.held_since.get(request.name, left) < left - 2 * HEALTH_DELAY
        shown = held and any(LOAD_BALANCER in neg.held_by for neg in negs if neg.zone == request.zone)
        shown &= leaving in serving and self._attached[request.name, leaving] < left - _SURELY_HEALTHY
        # An endpoint that was there before this one left makes it an ordinary change.
        older = {
            each for each in attached if min(ready[each], self._attached.get((request.name, each), 0)) < left
        }
        return bool(older or (attached & serving if shown else attached))

    def _observe(self):
        stage, now = self._stage, self._stage.timeline.now()
        services, slices = (cache.all() for cache in self._caches)
        before, self._ready = self._ready, {}
        for service in services:
            usable = oracle.exposed(service) and not oracle.is_paused(service)
            for name, port in oracle.followed(service).items() if usable else ():
                if sum(name in oracle.followed(each) for each in services) == 1:
                    ready = oracle.ready(service, port, slices, stage.zones)
                    self._ready[name] = {each: before.get(name, {}).get(each, now) for each in ready}
        listed = {entry.addresses[0] for each in slices for entry in each.endpoints}
        attached = {(neg.name, each) for neg in stage.by_hand.negs() for each in neg.endpoints - neg.draining}
        attached &= self._attached.keys()
        vanished, self._vanished = self._vanished, {}
        for name in self._ready.keys() & before.keys():
            times = dict.fromkeys(before[name], now) | vanished.get(name, {})
            self._vanished[name] = {
                each: left
                for each, left in times.items()
                if (name, each) in attached and each[0] not in listed
            }
