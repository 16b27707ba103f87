"""The rule that a green signal is true, judged from the objects and the cloud with none of the
controller's code.
"""

from functools import partial

from negsync.model import keys
from tests.simulation import oracle
from tests.simulation.rules import require

RULE = "a Service that stays out of sync is not reported as fine"
# For a change in Kubernetes. It covers a lagging watch and the controller's own patience.
_A_CHANGE = 50.0
# Old endpoints are held for `--handover-timeout` and `--gate-settle` before the handover counts as stalled.
_A_HANDOVER = 66.0
# A change in the cloud, or one from before the leader began, may show only at the next resync.
_ANYTHING_ELSE = 300.0 + _A_CHANGE


def watch_signals(history, period=5.0):
    """Calls `check_signals` every `period` seconds, for the rest of the history."""
    memory = {}

    def check():
        check_signals(history, memory)
        history.timeline.later(period, check)

    check()


def check_signals(history, memory):
    """`memory` starts as an empty dict, and carries what was seen from one call to the next."""
    process, cluster, now = history.process, history.cluster, history.timeline.now()
    can_patch = (
        process and process.term.is_leading() and not cluster.failure_rate and cluster.services.cache.synced()
    )
    if not can_patch or memory.get("process") is not process:
        memory.clear()
    if not can_patch:
        return
    if not memory:
        cluster.slices.cache.subscribe(partial(_on_slice, history, memory))
    wanted = _wanted(history)
    before, deadlines = memory.get("wanted"), {}
    for (project, key, zone, name), ready in wanted.items():
        service = project.view(cluster.services.objects[key])
        earlier = None if before is None else before.get((project, key, zone, name))
        for what in _divergences(project, service, zone, name, ready):
            # Everything about a NEG that the Service has only just asked for counts as a change.
            asked = before is not None and (earlier is None or what in earlier ^ ready)
            identity = (service.uid, project, zone, name, what, what in ready)
            surplus = what not in ready and what != "existence"
            first = now + (_A_CHANGE if asked else _ANYTHING_ELSE) + _A_HANDOVER * surplus
            deadline = memory.get("deadlines", {}).get(identity, first)
            green = service.synced and service.synced.holds
            if not green and surplus:
                # A handover can begin only when the trouble is over.
                deadline = max(deadline, now + _A_HANDOVER)
            deadlines[identity] = deadline
            require(now < deadline or not green, RULE, f"{key} differs from {zone}/{name} in {what}")
    memory.update(process=process, wanted=wanted, deadlines=deadlines)


def _on_slice(history, memory, old, new):
    """An endpoint may leave the slices and come back between two checks, which counts as a change."""
    gone = set(old.endpoints if old else ()) - set(new.endpoints if new else ())
    ips, deadlines = {each.addresses[0] for each in gone}, memory.get("deadlines", {})
    for identity, deadline in deadlines.items():
        *_, what, is_missing = identity
        if is_missing and what[0] in ips:
            deadlines[identity] = max(deadline, history.timeline.now() + _A_CHANGE)


def _wanted(history):
    """The ready endpoints of each zonal NEG that a Service asks for."""
    slices = list(history.cluster.slices.objects.values())
    return {
        (project, service.key, zone, name): {each for each, home in ready.items() if home == zone}
        for project in history.projects.values()
        for service in project.services()
        for port, name in oracle.current_names(service).items()
        for ready in [oracle.ready(service, port, slices)]
        for zone in service.zones
    }


def _divergences(project, service, zone, name, ready):
    neg = project.by_hand.neg(zone, name)
    if neg is None:
        return {"existence"}
    missing, surplus = ready - neg.endpoints, neg.endpoints - neg.draining - ready
    if missing:
        # An endpoint that is still in another of the port's NEGs is waiting for its turn to move.
        names = oracle.names_of(service, oracle.followed(service)[name])
        others = (project.by_hand.neg(each, other) for each in project.cloud.zones for other in names)
        missing = missing.difference(*(each.endpoints for each in others if each))
    if not surplus or keys.FAIL_OPEN in service.annotations:
        return missing
    # A terminating pod that still serves, or one that has moved, stays until its replacement is attached.
    slices = (
        each for each in project.stage.cluster.slices.objects.values() if each.service == service.key.name
    )
    serving = {each.addresses[0] for slice in slices for each in slice.endpoints if each.serving}
    # The controller cannot tell a slow detach from one that drains.
    accepted = (each for each in project.cloud.requests("detach") if each.status == 200)
    detached = {
        endpoint for each in accepted if (each.zone, each.name) == (zone, name) for endpoint in each.endpoints
    }
    return missing | {each for each in surplus - detached if each[0] not in serving}
