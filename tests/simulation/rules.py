"""What must hold at every write, and what must hold once the faults have stopped."""

from negsync.model import keys
from tests.simulation import oracle

CLOSED = "in a project that is not open, only former NEGs are written"


class Violation(BaseException):
    """Not an `Exception`, so that the controller's own error handling cannot swallow it."""


def require(holds, rule, detail):
    if not holds:
        raise Violation(f"{rule}: {detail}")


def check_write(project, request, body):
    """Judged by the caches: that is as far as the controller has been told."""
    if not request.is_write:
        return
    cluster, process = project.stage.cluster, project.stage.process
    require(process and process.term.is_leading(), "no write without the Lease", request)
    if not project.stage.settings.is_open(project.name, "shop"):
        require(_is_for_former_negs(project, request, body), CLOSED, request)
    if request.method == "insert":
        recorded = any(request.name in names for names in project.stage.names_under_finalizer)
        require(recorded, "the finalizer is on before the first create", request)
    neg = request.zone and project.by_hand.neg(request.zone, request.name)
    if not neg or request.method == "insert":
        return
    require(not oracle.is_foreign(neg), "no write without ownership", request)
    users = oracle.users(neg, project.cached_services())
    if len(users) != 1:
        return
    (service,) = users
    require(not oracle.is_paused(service), "no write for a paused Service", request)
    port = project.port_of(service, neg.name)
    if port is None:
        return
    if request.method == "delete":
        current = neg.name == oracle.current_names(service).get(port) and neg.zone in service.zones
        asked = oracle.exposed(service) is None or oracle.exposed(service)[port] == neg.name
        require(not (current and asked), "no wanted NEG is deleted", request)
        require(
            service.zones or _has_successor(project.stage, service, port),
            "no NEG is deleted unreplaced",
            request,
        )
    if request.method == "detach":
        ready = oracle.ready(service, port, cluster.slices.cache.all())
        wanted = [
            each
            for each in request.endpoints
            if each in ready and not _has_moved(project, neg, each, ready[each], service, port)
        ]
        require(not wanted, "no wanted endpoint is detached", (request, wanted))
        has_slices = any(each.service == service.key.name for each in cluster.slices.cache.all())
        require(has_slices, "nothing is removed on partial knowledge", request)


def _is_for_former_negs(project, request, body):
    """Nothing is created or joined, and nothing that the namespace only borrowed is touched."""
    if request.method == "patchBackendService":
        before = project.by_hand.backend_service(request.name)
        if body["fingerprint"] != before["fingerprint"]:
            return True
        changed = [each for each in before.get("backends", ()) if each not in (body["backends"] or ())]
        joins = set(map(oracle.group_of, body["backends"] or ())) - project.backends(request.name)
        negs = [project.by_hand.neg(*oracle.group_of(each)) for each in changed]
    else:
        joins, negs = request.method == "insert", [project.by_hand.neg(request.zone, request.name)]
    return not joins and all(neg.description or neg.name.startswith("go-") for neg in filter(None, negs))


def _has_successor(stage, service, port):
    """Whether the port has its NEGs in the project of the Service's class."""
    for project in stage.projects.values():
        there = project.view(stage.cluster.services.cache.get(service.key))
        if name := oracle.current_names(there).get(port):
            # If the status has just been wiped, only negsync remembers the name that stands.
            wiped = not oracle.status(there)[0] and not (oracle.exposed(there) or {}).get(port)
            names = {name, *(each for each in project.asked_for[service.key] if wiped)}
            exist = (all(project.by_hand.neg(zone, each) for zone in there.zones) for each in names)
            return name in project.deleted_unseen or any(exist)
    return False


def _has_moved(project, neg, endpoint, zone, service, port):
    """A former name gives up endpoints only to an active name that shares a backend service with it."""
    if not service.zones:
        return any(endpoint in each.endpoints for each in _namesakes(project, neg) if each.zone != neg.zone)
    if neg.zone != zone:
        return True
    joined, active = project.stage.joined[service.key], oracle.current_names(service).get(port)
    there = active != neg.name and project.by_hand.neg(zone, active)
    return there and endpoint in there.endpoints and joined in there.held_by


def _namesakes(project, neg):
    return [each for each in project.by_hand.negs() if each.name == neg.name]


def check_patch(project, before, after):
    bindings = oracle.unlisted(after).get("bindings", ())
    back = oracle.releasing(before) & {each["name"] for each in bindings if each["phase"] == "Replaced"}
    # A name that is asked for again is active from then on, even if the patch that says so has failed.
    require(back <= project.asked_for[before.key], "a released NEG stays released", back)
    project.asked_for[before.key] -= oracle.releasing(after) - oracle.releasing(before)
    project.once_listed |= {(before.key, name) for name in oracle.status(before)[0].values()}
    names, zones = oracle.status(after)
    for name in set(names.values()) - set(oracle.status(before)[0].values()) - project.deleted_unseen:
        restored = (before.key, name) in project.once_listed
        project.once_listed.add((before.key, name))
        exists = all(project.by_hand.neg(zone, name) for zone in zones)
        require(restored or exists, "status is true", (name, zones))


def divergence(history):
    """The first way in which the cloud is not as it should be, or None."""
    for project in history.projects.values():
        if trouble := _project_divergence(project):
            return f"in {project.name}, {trouble}"
    return None


def _project_divergence(project):
    services, slices = project.services(), list(project.stage.cluster.slices.objects.values())
    negs = {(neg.zone, neg.name): neg for neg in project.by_hand.negs()}
    for neg in negs.values():
        if not oracle.is_foreign(neg) and (trouble := _neg_divergence(project, neg, services, slices)):
            return f"{neg.zone}/{neg.name} {trouble}"
    for service in services:
        if trouble := _service_divergence(project, service, services, negs):
            return f"{service.key} {trouble}"
    return None


def _neg_divergence(project, neg, services, slices):
    if neg.draining:
        return "is draining"
    users = oracle.users(neg, services)
    if not users:
        # The NEG of a rename that was overtaken is in no annotation, and is kept in step while it is held.
        ports = [(service, port) for service in services for port in oracle.asked_names(service)]
        stuck = any(service.synced and not service.synced.holds for service in services)
        held = any(each.held_by for each in _namesakes(project, neg))
        kept = held or stuck or not neg.description
        if kept and any(_in_step(project, neg, *each, slices) for each in ports):
            return None
        # With no record of the backend service, only a refused delete names it, and that may be unreadable.
        removable = (
            set() if project.cloud.behaviour.denied_permissions else set(project.stage.joined.values())
        )
        if neg.description and removable.issuperset(neg.held_by):
            return "has leaked"
        late = set() if neg.description else project.attached_unseen[neg.zone, neg.name]
        return (
            "is unwanted and not empty"
            if neg.endpoints - late and neg.name not in project.abandoned
            else None
        )
    ports = [(service, oracle.followed(service).get(neg.name)) for service in users]
    # A NEG whose port is gone follows the port whose endpoints it still holds, as if that were renumbered.
    lost = [service for service, port in ports if not oracle.port_name(service, port)]
    ports += [(service, port) for service in lost for port in project.stage.ports_of[neg.name]]
    if any(port is None or _in_step(project, neg, service, port, slices) for service, port in ports):
        return None
    return None if neg.name in project.abandoned else f"holds {sorted(neg.endpoints)}"


def followers(project, neg, service, port):
    """The NEGs of that name that follow the Service although its class has no NEG in their place."""
    if not service.zones:
        return _namesakes(project, neg)
    names = {neg.name, *oracle.names_of(service, port)}
    current = (each for each in project.by_hand.negs() if each.name in names and each.zone in service.zones)
    # A backend service with none of the current NEGs has nothing else to send its requests to.
    supplied = {balancer for each in current for balancer in each.held_by}
    if port == 80 and keys.BACKENDS in service.annotations:
        supplied.add(project.stage.joined[service.key])
    retired = (each for each in _namesakes(project, neg) if each.zone not in service.zones)
    # An unmarked NEG in a zone that the Service never had may be another cluster's.
    known = (each for each in retired if each.description or project.judge.was_listed(each))
    return [each for each in known if set(each.held_by) - supplied]


def _sharing(project, negs, service, port):
    """While a rename is stuck, the names that share a backend service share out the endpoints too."""
    joined, others = project.stage.joined[service.key], oracle.names_of(service, port) - {negs[0].name}
    if not any(joined in each.held_by for each in negs):
        return []
    others &= {each.name for each in project.by_hand.negs() if joined in each.held_by}
    return [each for each in project.by_hand.negs() if each.name in others]


def _follow_together(project, negs, service, port, slices):
    """Between them they hold every ready endpoint, and others only while no replacement can work."""
    ready = oracle.ready(service, port, slices).keys()
    held = set().union(*(each.endpoints for each in negs))
    # The NEG of a zone that was only dropped keeps to that zone's pods, for as long as it has any.
    if service.zones and held and held == oracle.unmapped(service, port, slices):
        return True
    in_use = set().union(*(each.endpoints for each in negs if each.held_by)) or held
    # An endpoint that cannot finish its move, because its new NEG is no backend, replaces none.
    if any(each.held_by for each in negs):
        stuck = in_use & set().union(*(each.endpoints for each in negs if not each.held_by))
        # Once those use up the half that may move at a time, the others cannot finish either.
        in_use = set() if len(stuck & ready) >= max(1, len(ready) // 2) else in_use - stuck
    stalled = service.synced and not service.synced.holds and oracle.expects_endpoints(service, port, slices)
    may_stay = {each for each in held if project.stage.pods.answers(each[0])}
    shared = held.union(*(each.endpoints for each in _sharing(project, negs, service, port)))
    return (
        ready <= shared
        and bool(held) >= bool(ready)
        and held <= ready | (may_stay if stalled and not ready & in_use else set())
    )


def _in_step(project, neg, service, port, slices):
    ready = oracle.ready(service, port, slices)
    if neg in (following := followers(project, neg, service, port)):
        return _follow_together(project, following, service, port, slices)
    here = {endpoint for endpoint, zone in ready.items() if zone == neg.zone}
    if neg.endpoints == here:
        return True
    if not service.synced or service.synced.holds:
        return False
    if shared := _sharing(project, _namesakes(project, neg), service, port):
        # That can use up the half that may move at a time, so an endpoint may also wait in its old zone.
        others = [each for each in _namesakes(project, neg) if each != neg]
        waiting = ready.keys() - set().union(*(each.endpoints for each in others))
        held = neg.endpoints.union(*(each.endpoints for each in (*shared, *others)))
        if neg.endpoints <= here | waiting and here <= held:
            return True
    # A handover may stall without limit, but only if no replacement can work.
    balancers = {name for each in _namesakes(project, neg) for name in each.held_by}
    homes = {endpoint: project.by_hand.neg(zone, neg.name) for endpoint, zone in ready.items()}
    usable = {endpoint for endpoint, home in homes.items() if home and (home.held_by or not balancers)}
    stuck = ready.keys() - usable
    may_stay = set(stuck)
    if not usable and oracle.expects_endpoints(service, port, slices):
        may_stay |= {each for each in neg.endpoints if project.stage.pods.answers(each[0])}
    if stuck:
        # These use up the half that may move at a time, so the others wait too.
        elsewhere = (each for each in _namesakes(project, neg) if each != neg)
        here, may_stay = here.difference(*(each.endpoints for each in elsewhere)), may_stay | ready.keys()
    return here <= neg.endpoints <= here | may_stay


def _service_divergence(project, service, services, negs):
    if service.deleted:
        return "is still being deleted"
    if oracle.exposed(service) is None:
        return None
    (listed, listed_zones), zones = oracle.status(service), service.zones
    if not oracle.exposed(service):
        return "still has negsync's traces" if listed or service.finalizers or service.synced else None
    for port, name in oracle.current_names(service).items():
        found = [negs.get((zone, name)) for zone in zones]
        contested = sum(name in oracle.followed(each) for each in services) > 1 or name in project.abandoned
        if contested or any(
            neg and (oracle.is_foreign(neg) or oracle.users(neg, services) != [service]) for neg in found
        ):
            continue
        if not any(each.port == port for each in service.ports):
            continue
        if not all(found):
            return f"lacks {name} in some zone"
        if keys.FINALIZER not in service.finalizers:
            return "has no finalizer"
        if port not in listed and set(listed_zones) <= set(zones):
            return f"does not list port {port}"
        joins = port == 80 and keys.BACKENDS in service.annotations
        if joins and not all(project.stage.joined[service.key] in neg.held_by for neg in found):
            return f"has not put {name} in its backend service"
        must_leave = port == 80 and not joins and name not in {"shared", *project.unrecorded}
        if must_leave and any(project.stage.joined[service.key] in neg.held_by for neg in found):
            return f"has not taken {name} out of its backend service"
    return None
