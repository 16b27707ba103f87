"""Builds the planner's input from a few words, and shortens a plan to a few strings.

The usual start is Service shop/web, with ports 80 and 443 that both lead to 10.0.0.1:8080, in one zone.
"""

import json

from msgspec.structs import replace

from negsync.annotations.marker import Marker, made_for
from negsync.annotations.spec import read_spec
from negsync.annotations.status import Binding, Phase, Status, read_status
from negsync.config.cluster import ClusterConfig
from negsync.config.options import build
from negsync.config.settings import Settings
from negsync.endpoints.snapshot import PortEndpoints
from negsync.model import keys
from negsync.model.cloud import Change, Delete, Endpoint, Neg, NegRef
from negsync.model.objects import Key, Service, ServicePort
from negsync.plan.endpoints.desired import DesiredEndpoints
from negsync.plan.inputs import OtherServices, ServiceInput
from negsync.plan.lifecycle.bindings import asked_names
from negsync.plan.observed import Coverage, NegState, ObservedState, PendingOperation
from negsync.plan.result import Memory
from negsync.plan.service import plan_service

ZONE, NOW, UID = "us-central1-a", 1000.0, "our-uid"
WEB = Key("shop", "web")
NETWORK = "projects/project/global/networks/default"
ACTIVE, REPLACED, RELEASING = Phase


def at(*hosts):
    return frozenset(Endpoint(f"10.0.0.{host}", 8080) for host in hosts)


def marker(service=WEB, uid=UID):
    return str(Marker("prod1", uid, service))


def neg(name, *hosts, description=marker(), annotations=None, zone=ZONE, **fields):  # noqa: B008
    made = Neg(NegRef(zone, name), description, annotations or {}, network=NETWORK)
    fields = {"endpoints": at(*hosts), "listed_at": NOW, "health_at": NOW} | fields
    return NegState(ref=made.ref, neg=made, size=len(hosts), **fields)


def being_deleted(state):
    return replace(state, pending=(PendingOperation(Delete(state.neg), accepted=NOW),))


def service(ports, listed=None, bindings=(), annotations=None, key=WEB, joined=(), **fields):
    """`ports` is the NEG name, or None, of each exposed port. Text is used as the annotation itself."""
    if isinstance(ports, dict):
        ports = json.dumps({"exposed_ports": {port: {"name": name} for port, name in ports.items()}})
    bound = {name: Binding(name, port, phase) for name, port, phase in bindings}
    stored = Status(listed or {}, (ZONE,), frozenset(joined), bindings=bound).annotations()
    texts = {keys.NEG: ports, **stored, **(annotations or {})}
    return Service(
        key,
        annotations={key: text for key, text in texts.items() if text is not None},
        finalizers=(keys.FINALIZER,) if listed else (),
        ports=(ServicePort(80, "http"), ServicePort(443, "https")),
        **fields,
    )


def given(service, *negs, ready=(1,), source=None, backends=(), others=None, flags=None, **fields):
    # With no time to settle, whatever is attached works at the first plan.
    flags = {"gate-settle": "0s", **(flags or {})}
    settings = build(Settings, {name: (text, name) for name, text in flags.items()})
    config = ClusterConfig(settings, "prod1", UID, "project", (ZONE,))
    source = PortEndpoints(**{"ready": {ZONE: set(at(*ready))}} | (source or {}))
    desired = dict.fromkeys((80, 443), DesiredEndpoints.of(source, config, "shop", Status()))
    status, by_name = read_status(service.annotations), {}
    observed = ObservedState(
        Coverage(frozenset({ZONE}), project=True, project_tried=True),
        by_name,
        {each.ref: each for each in backends},
        {each.ref.name for each in negs if each.neg and made_for(each.neg) == service.key},
    )
    made = ServiceInput(
        config=config,
        observed=observed,
        service=service,
        spec=read_spec(service),
        status=status,
        memory=Memory(),
        desired=desired | {None: DesiredEndpoints.of(PortEndpoints(), config, "shop", Status())},
        has_ipv4_slices=True,
        others=others or OtherServices(),
        **{"now": NOW, "wall": NOW} | fields,
    )
    for name in (*asked_names(made).values(), *status.bindings, *(each.ref.name for each in negs)):
        by_name[name] = {each.ref.zone: each for each in negs if each.ref.name == name}
    return made


def plan(*arguments, **options):
    before = repr(made := given(*arguments, **options))
    planned = plan_service(made)
    assert repr(made) == before, "the planner has changed its input"
    return planned


def writes(plan):
    """Such as "attach web 1,2"."""

    def hosts(write):
        return [",".join(ip.rpartition(".")[2] for ip, _ in sorted(write.endpoints))]

    return [
        " ".join([write.verb, write.resource.name, *(hosts(write) if isinstance(write, Change) else [])])
        for write in (step.write for step in plan.steps)
    ]


def phases(plan):
    return {name: phase for name, _, phase in plan.memory.status.bindings.values()}


def reasons(plan):
    return [str(each.reason) for each in (*plan.problems, *plan.notices)]
