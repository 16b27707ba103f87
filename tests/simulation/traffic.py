"""Judges negsync's writes by what they do to the load balancers' requests and connections.

The histories lose many requests that negsync cannot save. So each write is first judged by what the caches
said when it was sent, and one that took away the last working endpoints too early is a violation as soon as
the traffic model shows that requests were lost.
"""

from collections import Counter
from typing import NamedTuple

from negsync.model import keys
from tests.harness.wiring import LIST_LAG
from tests.simulation import oracle
from tests.simulation.rules import followers, require

LOST = "the last working endpoints leave only after their replacement works"
CUT = "a backend is drained before it is removed"
DUPLICATED = "at most half of a port's endpoints are in two backends"
# The defaults of the wait for a port's last endpoints, `--handover-timeout` and `--gate-settle`.
_GRACE, _TIMEOUT, _SETTLE = 5.0, 30.0, 30.0
# By this long after a write is sent, it has reached the proxies or it has failed.
_SLOWEST = 75.0
# By this long after its attach is sent, an endpoint's health has been shown, and a handover has read it.
_SHOWN_AND_READ = 40.0
# A new leader waits this long for the first list of a zone.
_FIRST_LISTS = 4.0
_NO_ANSWER = (0, 502, 503)
_LONG_AGO = float("-inf")


class Place(NamedTuple):
    """One endpoint in one zonal NEG."""

    zone: str
    name: str
    endpoint: tuple[str, int]


class Judge:
    def __init__(self, project):
        self._project, self._stage = project, project.stage
        # By Service and address: since when the slices have not had a pod as ready. None while they have.
        self._left = {}
        self._terminating = set()
        # By Service and address, when the slices were last seen to have a pod as ready.
        self._seen_ready = {}
        # By address, since when some slice has listed a pod there that is not terminating.
        self._listed_since = {}
        # By place, when its attach was first sent, and the request that takes it from each load balancer.
        self._attached, self._taken = {}, {}
        # The load balancer, the request and the place of each write that came too early.
        self._suspects = []
        # By place, the latest attach. And the places that someone has detached by hand since then.
        self._attaches, self._drifted = {}, set()
        # The places that a leader may have listed as empty, because its predecessor's attach was on its way.
        self._late = set()
        # By place, the latest detach since its attach.
        self._detaches = {}
        # By zone and NEG name, the latest attempt to list its endpoints.
        self._lists = {}
        # By backend service, the latest attempt to read it.
        self._backend_reads = {}
        self._backends_listed_at = _LONG_AGO

    def see_slices(self, slices):
        """A pod that is unready, or has finished terminating, must get no requests even if it answers."""
        now, entries = self._stage.timeline.now(), [(s.service, e) for s in slices for e in s.endpoints]
        ready = {(service, each.addresses[0]) for service, each in entries if each.ready}
        serving = {(service, each.addresses[0]) for service, each in entries if each.serving}
        unready = {each.addresses[0] for _, each in entries if not each.serving}
        # An unready pod at the address of a terminating one has taken that address.
        serving -= {(service, each.addresses[0]) for service, each in entries if not each.serving} - ready
        live = (each.addresses[0] for _, each in entries if not each.terminating)
        self._listed_since = {ip: self._listed_since.get(ip, now) for ip in live}
        ended, self._terminating = self._terminating, serving - ready
        left = {pod: now if time is None else time for pod, time in self._left.items()}
        self._left = {
            pod: time
            for pod, time in left.items()
            if pod in serving or not (pod in ended or pod[1] in unready)
            # Whatever answers at the address of a pod that has stopped is another pod.
            if pod in serving or self._stage.pods.stopped_at.get(pod[1], _LONG_AGO) < self._seen_ready[pod]
        }
        self._seen_ready |= dict.fromkeys(ready, now)
        self._left |= dict.fromkeys(ready)

    def forget(self, balancer):
        """Someone has changed the load balancer by hand, which may explain any loss."""
        self._suspects = [each for each in self._suspects if each[0] != balancer]

    def was_listed(self, neg):
        return (neg.zone, neg.name) in self._lists

    def see_drift(self, neg, endpoints):
        self._drifted |= {Place(neg.zone, neg.name, each) for each in endpoints}

    def check_traffic(self):
        stage = self._stage
        for balancer in self._project.balancers:
            traffic = self._project.by_hand.clear_traffic(balancer)
            if balancer in stage.joined.values():
                require(not traffic.cuts, CUT, traffic.cuts)
            outages = [loss for loss in traffic.losses if loss.share > 0.999]
            for _, request, place in (each for each in self._suspects if each[0] == balancer):
                stopped = stage.pods.stopped_at.get(place.endpoint[0], _LONG_AGO)
                for loss in outages:
                    caused = request.time <= loss.start and not request.time <= stopped <= loss.start
                    require(not caused, LOST, (balancer, request, place, loss))
        # Once a replacement works, a later loss has another cause.
        self._suspects = [
            (balancer, request, place)
            for balancer, request, place in self._suspects
            if self._is_recent(request) and self._takes_all(balancer)
        ]

    def _takes_all(self, balancer):
        """Whether every endpoint that works is being taken from the load balancer."""
        return all((balancer, place) in self._taken for place in self._working(balancer))

    def check_request(self, request, body):
        places = {Place(request.zone, request.name, each) for each in request.endpoints}
        if request.method == "patchBackendService":
            self._check_patch(request, body["backends"] or ())
        elif request.method == "listEndpoints":
            self._lists[request.zone, request.name] = request
            self._note_late_attaches((request.zone, request.name))
        elif request.method == "getBackendService":
            self._backend_reads[request.name] = request
        elif request.method == "listBackendServices":
            self._backends_listed_at = request.time
        elif request.method == "attach":
            repeated = all(map(self._may_have_landed, places))
            self._attached = dict.fromkeys(places, request.time) | self._attached
            self._attaches |= dict.fromkeys(places, request)
            # After a detach that got no answer, negsync cannot know that a drain will undo its attach.
            unanswered = {
                each for each in places & self._detaches.keys() if self._detaches[each].status in _NO_ANSWER
            }
            self._drifted = (self._drifted - places) | (unanswered & self._draining(request))
            self._late -= places
            self._detaches = {place: each for place, each in self._detaches.items() if place not in places}
            self._taken = {key: each for key, each in self._taken.items() if key[1] not in places}
            if not repeated:
                self._check_duplicates(request, places)
        elif request.method == "detach":
            self._detaches |= dict.fromkeys(places, request)
            for balancer in self._holders(request):
                self._check_removal(request, balancer, places)
            self._attached = {place: time for place, time in self._attached.items() if place not in places}

    def _note_late_attaches(self, neg):
        earlier = (place for place, time in self._attached.items() if time < self._stage.started_at)
        if theirs := {place for place in earlier if place[:2] == neg}:
            latest = self._stage.timeline.now() - self._project.cloud.behaviour.operation_latency - LIST_LAG
            shown = {place for place in self._contents([neg]) & theirs if self._attached[place] < latest}
            self._late |= theirs - shown

    def _may_have_landed(self, place):
        """Such an attach was judged when it was first sent."""
        earlier = self._attaches[place].status if place in self._attached else None
        return earlier is not None and (earlier == 0 or earlier >= 500)

    def _draining(self, request):
        neg = self._project.by_hand.neg(request.zone, request.name)
        return {Place(neg.zone, neg.name, each) for each in neg.draining} if neg else set()

    def _holders(self, request):
        neg = self._project.by_hand.neg(request.zone, request.name)
        return neg.held_by if neg else ()

    def _is_recent(self, request):
        refused = request.status and 400 <= request.status < 500
        return not refused and self._stage.timeline.now() < request.time + _SLOWEST

    def _check_patch(self, request, backends):
        balancer = request.name
        capacities = {oracle.group_of(each): each.get("capacityScaler", 1) for each in backends}
        idle = {place for place in self._working(balancer) if not capacities.get(place[:2])}
        # A name that is asked for again during its drain gets its capacity back, and works at once.
        stage, raised = (
            self._stage,
            self._project.backends(balancer) & set(filter(capacities.get, capacities)),
        )
        restored = (
            place
            for place in self._contents(raised - self._project.backends(balancer, in_use=True))
            if self._attached.get(place, _LONG_AGO) < request.time - _SHOWN_AND_READ
        )
        if not any(stage.pods.answers(place.endpoint[0]) for place in restored):
            self._check_removal(request, balancer, idle)

    def _contents(self, backends):
        negs = filter(None, (self._project.by_hand.neg(*each) for each in backends))
        return {Place(neg.zone, neg.name, each) for neg in negs for each in neg.endpoints - neg.draining}

    def _working(self, balancer):
        stage = self._stage
        return {
            Place(zone, name, endpoint)
            for zone, name in self._project.backends(balancer)
            for endpoint in self._project.by_hand.serving_in(balancer, zone, name)
            if stage.pods.answers(endpoint[0])
        }

    def _port_of(self, name):
        """The Service and the port that the NEGs of that name follow, if exactly one does."""
        services = [each for each in self._project.cached_services() if name in oracle.followed(each)]
        port = self._project.port_of(services[0], name) if len(services) == 1 else None
        return (services[0], port) if port else (None, None)

    def _ready(self, service, port):
        return oracle.ready(service, port, self._stage.cluster.slices.cache.all())

    def _check_duplicates(self, request, added):
        """Only attaches are judged. A NEG that is full when it is asked to join may be serving elsewhere."""
        service, port = self._port_of(request.name)
        if service is None:
            return
        ready = self._ready(service, port)
        for every_backend in self._backends_by_balancer(request, service, port):
            backends = self._counted_backends(request, every_backend, service, port)
            places = self._known_contents(request, backends) | added
            counts = Counter(place.endpoint for place in places if place.endpoint in ready)
            # An endpoint that really is in two backends already is not made a duplicate by this attach.
            really = Counter(place.endpoint for place in self._contents(every_backend) - added)
            if not any(counts[each] == 2 > really[each] for each in request.endpoints):
                continue
            twice = {endpoint for endpoint, count in counts.items() if count > 1}
            # What a former name keeps may be in a zone where that name never became a backend.
            sharing = {name for _, name in backends}
            outside = (each for each in self._attached if each.name in sharing and each[:2] not in backends)
            half, active = max(1, len(ready) // 2), oracle.current_names(service).get(port)
            kept = {
                each.endpoint
                for each in (*places, *outside, *self._contents(every_backend))
                if each.name != active and ready.get(each.endpoint) == each.zone
            }
            # Once a former name is down to the half that it keeps, one endpoint at a time may still move.
            moving = twice - kept if len(kept) <= half and len(twice - kept) == 1 else twice
            where = sorted(place for place in places if place.endpoint in twice)
            require(len(moving) <= half, DUPLICATED, (request, where))

    def _backends_by_balancer(self, request, service, port):
        """The port's NEGs in each backend service that negsync can know to hold the request's NEG."""
        names, joined = oracle.names_of(service, port), self._stage.joined[service.key]
        # A name that has yet to join must not be overfilled, but it must not keep a backend empty either.
        joins = port == 80 and keys.BACKENDS in service.annotations
        joins = joins and request.name == oracle.current_names(service).get(port)
        joining = {(zone, request.name) for zone in service.zones if joins}
        unknown = self._unknown_balancers(request, service, names)
        for balancer in (each for each in self._project.balancers if each not in unknown):
            backends = self._project.backends(balancer) | (joining if balancer == joined else set())
            backends = {each for each in backends if each[1] in names}
            # A former name is never emptied, so after two renames in a row they may keep more than half.
            if (request.zone, request.name) in backends and len({name for _, name in backends}) <= 2:
                yield backends

    def _unknown_balancers(self, request, service, names):
        stage, project = self._stage, self._project
        # A backend service that negsync may not read must not hold up the attaches to its NEGs.
        # An attach that was planned then may be sent after the next read.
        since = request.time - _SETTLE
        recent = (each for each in project.cloud.requests("getBackendService") if each.time > since)
        reads = (*self._backend_reads.values(), *recent)
        refused = {read.name for read in reads if read.status in (400, 401, 403)}
        # negsync learns of a change by hand only when it next lists the backend services.
        held_since = project.held_since.items()
        unseen = {name for name, time in held_since if stage.started_at < self._backends_listed_at < time}
        # Until that list, a backend service that is being left may seem to have only the retired NEGs.
        retired = any(zone not in service.zones for zone, name in self._lists if name in names)
        if retired and keys.BACKENDS not in service.annotations:
            unseen.add(stage.joined[service.key])
        return refused | unseen

    def _counted_backends(self, request, backends, service, port):
        """Those of a backend service's NEGs for which the attach has to wait."""
        project = self._project
        # A retired NEG that another load balancer relies on has to keep every endpoint.
        following = {
            (neg.zone, neg.name)
            for neg in filter(None, (project.by_hand.neg(*each) for each in backends))
            if neg in followers(project, neg, service, port)
        }
        own = {each for each in following if each[1] == request.name}
        backends = own if (request.zone, request.name) in own else backends - following
        # A NEG that cannot be read must not hold up the attaches to the others.
        unreadable = {neg for neg, read in self._lists.items() if read.status != 200}
        found = self._surely_found(backends - unreadable, service)
        return {each for each in found if each[0] not in project.cloud.behaviour.unreachable_zones}

    def _known_contents(self, request, backends):
        """An attach that is under way counts, but a leader cannot know of its predecessor's last ones."""
        since = request.time - self._project.cloud.behaviour.operation_latency
        sent = {
            place: attach.time
            for place, attach in self._attaches.items()
            if place[:2] in backends and attach.status in (None, 200) and place in self._attached
            if self._project.by_hand.neg(*place[:2])
        }
        places = self._contents(backends) | {each for each, time in sent.items() if since <= time}
        places -= {each for each, time in sent.items() if 0 < self._stage.started_at - time < _SLOWEST}
        return {place for place in places if not self._seems_to_drain(place)}

    def _surely_found(self, negs, service):
        """A leader may have planned without a NEG whose zone failed, or took too long, to be listed."""
        cloud, started, now = self._project.cloud, self._stage.started_at, self._stage.timeline.now()
        lists = (each for method in ("list", "aggregatedList") for each in cloud.requests(method))
        failed = any(each.time >= started and each.status not in (None, 200) for each in lists)
        until = now - _SETTLE if failed else max(now - _SETTLE, started + _FIRST_LISTS)
        reads = (each for each in cloud.requests("listEndpoints") if started <= each.time < until)
        found = negs & {(each.zone, each.name) for each in reads}
        if failed:
            return found
        return found | {neg for neg in negs if neg[0] in service.zones or now < started + _FIRST_LISTS}

    def _seems_to_drain(self, place):
        """negsync cannot tell a drain from a detach that is slow, or whose failure it may not read."""
        detach, unreadable = self._detaches.get(place), self._project.cloud.behaviour.denied_permissions
        return detach and detach.status in (None, 200) and (unreadable or self._is_recent(detach))

    def _check_removal(self, request, balancer, places):
        if self._suspects:
            self.check_traffic()
        self._taken = {key: each for key, each in self._taken.items() if self._is_recent(each)}
        self._taken |= {(balancer, place): request for place in places}
        if self._takes_all(balancer):
            working = sorted(self._working(balancer) & places)
            early = (place for place in working if self._must_stay(balancer, place))
            self._suspects += ((balancer, request, place) for place in early)

    def _must_stay(self, balancer, place):
        stage, now, ip = self._stage, self._stage.timeline.now(), place.endpoint[0]
        service, port = self._port_of(place.name)
        if service is None or (service.key.name, ip) not in self._left:
            return False
        # Such an endpoint looks like someone else's when a drift check finds it, and is not kept.
        if place in self._late and now < stage.started_at + _SLOWEST:
            return False
        # An earlier detach has taken it already, although the proxies may have yet to hear of that.
        if place not in self._contents([place[:2]]):
            return False
        if balancer in stage.joined.values() and not (port == 80 and keys.BACKENDS in service.annotations):
            return False
        left = self._left[service.key.name, ip] or now
        # A new leader cannot tell the pod that had an address from one that another Service now lists there.
        since = stage.following_since(service.key)
        if self._seen_ready[service.key.name, ip] < since < self._listed_since.get(ip, _LONG_AGO):
            return False
        if not oracle.expects_endpoints(service, port, stage.cluster.slices.cache.all()):
            return oracle.port_name(service, port) and now < left + _GRACE
        # An endpoint that is shown as UNHEALTHY is not kept, and it may have only just recovered.
        if stage.shows_health and stage.pods.repaired_at.get(ip, _LONG_AGO) > now - _SHOWN_AND_READ:
            return False
        # A second load balancer is not known until it has shown health, and the first may be quicker.
        is_new = self._attached.get(place, _LONG_AGO) > now - _SHOWN_AND_READ
        if stage.shows_health and is_new and len(self._holders(place)) > 1:
            return False
        # Health that was shown only a moment ago need not have been read yet.
        shown = stage.shows_health and not is_new
        shown = shown and self._project.held_since.get(balancer, _LONG_AGO) < left - _SHOWN_AND_READ
        known = shown or any(pod[1] == ip and not time for pod, time in self._left.items())
        return (known or now < left + _TIMEOUT) and not self._seems_replaced(balancer, service, port)

    def _seems_replaced(self, balancer, service, port):
        """negsync cannot know of drift at once, nor without health that a settled replacement fails."""
        stage, now = self._stage, self._stage.timeline.now()
        hidden_until = self._project.held_since.get(balancer, _LONG_AGO) if stage.shows_health else now
        names, ready = oracle.names_of(service, port), self._ready(service, port)
        negs = {(zone, name) for zone in service.zones for name in names}
        backends = self._project.backends(balancer)
        # In a former project, or for a load balancer with only retired NEGs, an endpoint may be in any zone.
        anywhere = not service.zones or (negs.isdisjoint(backends) and balancer not in stage.joined.values())
        if anywhere:
            zones = {zone for zone, _ in backends} if service.zones else self._project.cloud.zones
            negs = {(zone, name) for zone in zones for name in names}

        def is_replacement(place):
            return place.endpoint in ready and (anywhere or ready[place.endpoint] == place.zone)

        # Health is read by NEG, so a load balancer that lacks the replacement's NEG goes unnoticed.
        elsewhere = (place for other in self._project.balancers for place in self._working(other))
        if any(place[:2] in negs - backends and is_replacement(place) for place in elsewhere):
            return True
        if any(place[:2] in negs and is_replacement(place) for place in self._drifted):
            return True
        return any(
            self._attached.get(place, _LONG_AGO) < min(now - _SETTLE, hidden_until)
            for place in self._contents(negs)
            if is_replacement(place) and (balancer, place) not in self._taken
        )
