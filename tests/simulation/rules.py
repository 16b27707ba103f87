"""What must hold at every write, and what must hold once the faults have stopped."""

from negsync.model import keys
from tests.simulation import oracle


class Violation(BaseException):
    """Not an `Exception`, so that the controller's own error handling cannot swallow it."""


def require(holds, rule, detail):
    if not holds:
        raise Violation(f"{rule}: {detail}")


def check_write(history, request):
    """Judged by the caches: that is as far as the controller has been told."""
    if not request.is_write:
        return
    cluster, process = history.cluster, history.process
    require(process and process.term.held(), "no write without the Lease", request)
    if request.method == "insert":
        recorded = any(request.name in names for names in history.names_under_finalizer)
        require(recorded, "the finalizer is on before the first create", request)
    neg = request.zone and history.by_hand.neg(request.zone, request.name)
    if not neg or request.method == "insert":
        return
    require(not oracle.is_foreign(neg), "no write without ownership", request)
    users = oracle.users(neg, cluster.services.cache.all())
    if len(users) != 1:
        return
    (service,), zones = users, process.config.zones
    require(not oracle.is_paused(service), "no write for a paused Service", request)
    port = oracle.followed(service).get(neg.name)
    if port is None:
        return
    if request.method == "delete":
        current = neg.name == oracle.current_names(service)[port] and neg.zone in zones
        asked = oracle.exposed(service) is None or oracle.exposed(service)[port] == neg.name
        require(not (current and asked), "no wanted NEG is deleted", request)
    if request.method == "detach":
        ready = oracle.ready(service, port, cluster.slices.cache.all(), zones)
        wanted = [
            each
            for each in request.endpoints
            if each in ready and not _has_moved(history, neg, each, ready[each], service, port)
        ]
        require(not wanted, "no wanted endpoint is detached", (request, wanted))
        has_slices = any(each.service == service.key.name for each in cluster.slices.cache.all())
        require(has_slices, "nothing is removed on partial knowledge", request)


def _has_moved(history, neg, endpoint, zone, service, port):
    """A former name gives up endpoints only to an active name that shares a backend service with it."""
    if neg.zone != zone:
        return True
    joined, active = history.joined[service.key], oracle.current_names(service).get(port)
    there = active != neg.name and history.by_hand.neg(zone, active)
    return there and endpoint in there.endpoints and joined in there.held_by


def check_patch(history, before, after):
    bindings = oracle.unlisted(after).get("bindings", ())
    back = oracle.releasing(before) & {each["name"] for each in bindings if each["phase"] == "Replaced"}
    # A name that is asked for again is active from then on, even if the patch that says so has failed.
    require(back <= history.asked_for[before.key], "a released NEG stays released", back)
    history.asked_for[before.key] -= oracle.releasing(after) - oracle.releasing(before)
    names, zones = oracle.status(after)
    for name in set(names.values()) - set(oracle.status(before)[0].values()) - history.deleted_unseen:
        restored = (before.key, name) in history.once_listed
        history.once_listed.add((before.key, name))
        exists = all(history.by_hand.neg(zone, name) for zone in zones)
        require(restored or exists, "status is true", (name, zones))


def divergence(history):
    """The first way in which the cloud is not as it should be, or None."""
    cluster, zones = history.cluster, history.process.config.zones
    services, slices = list(cluster.services.objects.values()), list(cluster.slices.objects.values())
    negs = {(neg.zone, neg.name): neg for neg in history.by_hand.negs()}
    for neg in negs.values():
        if not oracle.is_foreign(neg) and (trouble := _neg_divergence(history, neg, services, slices, zones)):
            return f"{neg.zone}/{neg.name} {trouble}"
    for service in services:
        if trouble := _service_divergence(history, service, services, negs, zones):
            return f"{service.key} {trouble}"
    return None


def _neg_divergence(history, neg, services, slices, zones):
    if neg.draining:
        return "is draining"
    users = oracle.users(neg, services)
    if not users:
        # The NEG of a rename that was overtaken is in no annotation, and is kept in step while it is held.
        ports = [(service, port) for service in services for port in oracle.current_names(service)]
        stuck = any(service.synced and not service.synced.holds for service in services)
        held = any(each.held_by for each in history.by_hand.negs() if each.name == neg.name)
        kept = held or stuck or not neg.description
        if kept and any(_in_step(history, neg, *each, slices, zones) for each in ports):
            return None
        # With no record of the backend service, only a refused delete names it, and that may be unreadable.
        removable = set() if history.cloud.behaviour.denied_permissions else set(history.joined.values())
        if neg.description and removable.issuperset(neg.held_by):
            return "has leaked"
        late = set() if neg.description else history.attached_unseen[neg.zone, neg.name]
        return (
            "is unwanted and not empty"
            if neg.endpoints - late and neg.name not in history.abandoned
            else None
        )
    ports = [(service, oracle.followed(service).get(neg.name)) for service in users]
    # A NEG whose port is gone follows the port whose endpoints it still holds, as if that were renumbered.
    lost = [service for service, port in ports if not oracle.port_name(service, port)]
    ports += [(service, port) for service in lost for port in history.ports_of[neg.name]]
    if any(port is None or _in_step(history, neg, service, port, slices, zones) for service, port in ports):
        return None
    return None if neg.name in history.abandoned else f"holds {sorted(neg.endpoints)}"


def _in_step(history, neg, service, port, slices, zones):
    ready = oracle.ready(service, port, slices, zones)
    here = {endpoint for endpoint, zone in ready.items() if zone == neg.zone}
    if neg.endpoints == here:
        return True
    if not service.synced or service.synced.holds:
        return False
    # While a rename is stuck, the names that share a backend service share out the endpoints too.
    others = (history.by_hand.neg(neg.zone, name) for name in oracle.names_of(service, port) - {neg.name})
    joined = history.joined[service.key]
    shared = [each for each in others if each and joined in each.held_by and joined in neg.held_by]
    if shared and neg.endpoints <= here <= neg.endpoints.union(*(each.endpoints for each in shared)):
        return True
    # A handover may stall without limit, but only if no replacement can work.
    balancers = {name for each in history.by_hand.negs() if each.name == neg.name for name in each.held_by}
    homes = {endpoint: history.by_hand.neg(zone, neg.name) for endpoint, zone in ready.items()}
    usable = {endpoint for endpoint, home in homes.items() if home and (home.held_by or not balancers)}
    stuck = ready.keys() - usable
    may_stay = set(stuck)
    if not usable and oracle.expects_endpoints(service, port, slices):
        may_stay |= {each for each in neg.endpoints if history.pods.answers(each[0])}
    if stuck:
        # These use up the half that may move at a time, so the others wait too.
        elsewhere = (each for each in history.by_hand.negs() if each.name == neg.name and each != neg)
        here, may_stay = here.difference(*(each.endpoints for each in elsewhere)), may_stay | ready.keys()
    return here <= neg.endpoints <= here | may_stay


def _service_divergence(history, service, services, negs, zones):
    if service.deleted:
        return "is still being deleted"
    if oracle.exposed(service) is None:
        return None
    listed, listed_zones = oracle.status(service)
    if not oracle.exposed(service):
        return "still has negsync's traces" if listed or service.finalizers or service.synced else None
    for port, name in oracle.current_names(service).items():
        found = [negs.get((zone, name)) for zone in zones]
        contested = sum(name in oracle.followed(each) for each in services) > 1 or name in history.abandoned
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
        if joins and not all(history.joined[service.key] in neg.held_by for neg in found):
            return f"has not put {name} in its backend service"
        must_leave = port == 80 and not joins and name not in {"shared", *history.unrecorded}
        if must_leave and any(history.joined[service.key] in neg.held_by for neg in found):
            return f"has not taken {name} out of its backend service"
    return None
