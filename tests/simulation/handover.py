"""Checks that a port's last working endpoints leave only after their replacement works."""

from tests.simulation import oracle
from tests.simulation.rules import require

RULE = "the last working endpoints leave only after their replacement works"
_GRACE, _TIMEOUT = 5.0, 30.0
# The load balancer that shows health. A new endpoint passes its check after this long.
LOAD_BALANCER, HEALTH_DELAY = "by-hand", 10.0


class Handovers:
    """Watches one process's caches, because a controller can only act on what it has been told."""

    def __init__(self, stage):
        self._stage = stage
        self._caches = stage.cluster.services.cache, stage.cluster.slices.cache
        # By NEG name, when each ready endpoint became ready, and when each attached one left the slices.
        self._ready, self._vanished = {}, {}
        # The endpoints that this process has attached. Only of these is it sure to know.
        self._attached = set()
        for cache in self._caches:
            cache.subscribe(lambda old, new: self._observe())
        self._observe()

    def check(self, request):
        if request.method == "attach":
            self._attached |= {(request.name, each) for each in request.endpoints}
        if request.method != "detach" or request.name in self._stage.disturbed:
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
        shown = (
            leaving in serving and self._stage.held_since.get(request.name, left) < left - 2 * HEALTH_DELAY
        )
        # An endpoint that was ready before this one left makes it an ordinary change.
        return any(not shown or ready[each] < left or each in serving for each in attached)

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
        attached &= self._attached
        vanished, self._vanished = self._vanished, {}
        for name in self._ready.keys() & before.keys():
            times = dict.fromkeys(before[name], now) | vanished.get(name, {})
            self._vanished[name] = {
                each: left
                for each, left in times.items()
                if (name, each) in attached and each[0] not in listed
            }
