"""`negsync explain`: why a pod, a Service or an address gets no traffic."""

import re
from collections import defaultdict
from dataclasses import asdict, dataclass
from ipaddress import IPv4Address
from typing import TYPE_CHECKING

import click

from negsync.cli.flags import SERVICE_KINDS, Flags, SettingsCommand, namespace_flags, read_scope
from negsync.cli.output import Colored, note_unchecked, output_flag, print_json, print_table, say
from negsync.config import values
from negsync.model.errors import KubeError, NegsyncError, suppress_status
from negsync.model.objects import Key
from negsync.model.problems import some
from negsync.tools.explain.chain import LinkState, Trace

if TYPE_CHECKING:
    from negsync.tools.cluster_view import Connection
    from negsync.tools.explain.service_view import ServiceFindings
    from negsync.tools.status_warnings import StatusWarning

_COLORS = {LinkState.OK: "green", LinkState.BROKEN: "red", LinkState.UNCHECKED: "yellow"}
_POD_KINDS = ("po", "pod", "pods")
_ZONE_OF_A_NEG = re.compile(r"(?<=NEG )[-a-z0-9]+/")


@dataclass(frozen=True)
class _Subject:
    """An IP with or without a port, or else the name of a pod or a Service."""

    # Empty if none was given.
    namespace: str
    name: str = ""
    is_service: bool = False
    ip: str = ""
    port: int | None = None


@dataclass(frozen=True)
class _Answer:
    """The field names are keys of the JSON output."""

    traces: list[Trace]
    unchecked: list[str]
    services: list["ServiceFindings"]
    warnings: list["StatusWarning"]


@click.command(cls=SettingsCommand)
@click.argument("subject", metavar="[NAMESPACE/]POD|svc/NAME|IP[:PORT]")
@namespace_flags("the context's for a pod or a Service, and all for an address")
@output_flag
def explain(
    subject: str, namespace: str | None, all_namespaces: bool, output: str, **flags: str | None
) -> int:
    """Say why a pod, a Service, or an address in a log gets no traffic."""
    asked = _read_subject(subject, namespace, all_namespaces, flags)

    from negsync.cli.session import start_session

    session = start_session(flags, asked.namespace or ("" if asked.ip else None))
    connection = session.connect(need_cloud=False)
    try:
        answer = _answer(connection, session.lease, session.namespace, asked, [])
    except KubeError as error:
        if error.status != 403 or session.namespace or all_namespaces:
            raise
        own = session.kube.namespace
        answer = _answer(connection, session.lease, own, asked, [f"any namespace but {own}: {error}"])
    note_unchecked(answer.unchecked)
    if output == "json":
        print_json(asdict(answer))
    else:
        _show(answer, asked, bool(session.settings.classes))
    if any(trace.has(LinkState.BROKEN) for trace in answer.traces):
        return 1
    return 2 if any(trace.has(LinkState.UNCHECKED) for trace in answer.traces) else 0


def _read_subject(text: str, namespace: str | None, all_namespaces: bool, flags: Flags) -> _Subject:
    if ":" in text or not text.strip("0123456789."):
        ip, port = _read_address(text)
        return _Subject(read_scope(None, namespace, all_namespaces).namespace, ip=ip, port=port)
    kind, slash, rest = text.partition("/")
    if slash and kind in SERVICE_KINDS:
        scope = read_scope(rest, namespace, all_namespaces)
        # A namespace can be called "services" too, and NAMESPACE/POD still finds its pods.
        if "/" in rest or namespace not in (None, kind) or not _has_pod(Key(kind, rest), flags):
            return _Subject(*scope, is_service=True)
    return _Subject(*read_scope(text, namespace, all_namespaces, _POD_KINDS))


def _read_address(text: str) -> tuple[str, int | None]:
    ip, colon, port = text.partition(":")
    try:
        return str(IPv4Address(ip)), values.port(port) if colon else None
    except ValueError:
        examples = "shop/web-0, svc/web, 10.0.0.1 or 10.0.0.1:8080"
        raise NegsyncError(f"{text!r} is not a pod, a Service or an address, such as {examples}") from None


def _has_pod(key: Key, flags: Flags) -> bool:
    from negsync.cli.session import own_settings
    from negsync.kube.client import KubeClient
    from negsync.kube.resources import PODS

    settings, _ = own_settings(flags)
    kube = KubeClient(settings.kubeconfig, settings.context or None)
    with suppress_status(403):
        return any(PODS.list(kube, key.namespace, f"metadata.name={key.name}"))
    return False


def _answer(
    connection: "Connection", lease: Key, namespace: str, asked: _Subject, gaps: list[str]
) -> _Answer:
    """`gaps` lists what is already known to be unreadable."""
    from negsync.tools.cluster_view import view_cluster
    from negsync.tools.explain.explainer import Explainer
    from negsync.tools.status_warnings import StatusWarning, check_controllers

    with view_cluster(connection, namespace) as view:
        view.cloud.common_gaps += gaps
        explainer, key = Explainer(view), Key(namespace, asked.name)
        if asked.ip:
            traces = explainer.address(asked.ip, asked.port)
        else:
            traces = explainer.service(key) if asked.is_service else explainer.pod(key)
        services = explainer.findings(traces)
        # A controller that is not running may be why a link is broken, or why a deletion does not end.
        broken = {trace.service for trace in traces if trace.service and trace.has(LinkState.BROKEN)}
        found = check_controllers(connection, view, lease, "") if broken else ()
        warnings = [
            each for each in found if isinstance(each, StatusWarning) and each.service in {"", *broken}
        ]
    return _Answer(traces, view.cloud.unchecked(), services, warnings)


def _show(answer: _Answer, asked: _Subject, with_project: bool) -> None:
    for warning in answer.warnings:
        subject = f"{warning.service}: " if warning.service else ""
        say(subject, Colored(warning.reason, "yellow"), f": {warning.message}")
    for each in answer.services:
        for problems, color in ((each.problems, "red"), (each.notices, "yellow")):
            for problem in problems:
                say(f"{each.service}: ", Colored(problem.reason, color), f": {problem.message}")
    several = bool(asked.ip) and not asked.port and len(answer.traces) > 1
    if several:
        say(f"{asked.ip} has {len(answer.traces)} matches; a port or -n may narrow them")
    groups = _alike(answer.traces) if asked.is_service else [[each] for each in answer.traces]
    for index, (trace, *others) in enumerate(groups):
        if index or several:
            say()
        project = f", in project {trace.project}" if with_project and trace.project else ""
        say(_heading(trace, with_address=several), project)
        _show_links(trace, others)


def _show_links(trace: Trace, alike: list[Trace]) -> None:
    if alike:
        names = some(each.pod or each.node or each.endpoint for each in alike)
        say(f"The result is the same for {len(alike)} more: {names}")
    if trace.held:
        say(f"It stays attached for now, because {trace.held}")
    print_table(
        ["LINK", "STATE", "DETAIL"],
        ([each.link, Colored(each.verdict, _COLORS[each.verdict]), each.text] for each in trace.links),
    )
    if fix := trace.links[-1].mend:
        say(f"Fix: {fix}")


def _alike(traces: list[Trace]) -> list[list[Trace]]:
    """Groups the traces that end in the same way. Those with a break come last."""
    groups = defaultdict(list)
    for trace in sorted(traces, key=lambda each: each.has(LinkState.BROKEN)):
        ending = trace.links[-1].text if trace.has(LinkState.BROKEN) else ""
        for name in filter(None, (trace.endpoint, trace.node)):
            ending = ending.replace(name, "")
        # The same break in several zones is one finding.
        ending = _ZONE_OF_A_NEG.sub("", ending)
        groups[trace.project, trace.port, ending, *(each.verdict for each in trace.links)].append(trace)
    return list(groups.values())


def _heading(trace: Trace, with_address: bool) -> str:
    service = f"Service {trace.service}" + (f", port {trace.port}" if trace.port else "")
    if trace.pod:
        subject = f"Pod {trace.pod}" + (f" at {trace.endpoint}" if with_address and trace.endpoint else "")
    elif trace.endpoint:
        subject = f"Endpoint {trace.endpoint}" + (f" on node {trace.node}" if trace.node else "")
    else:
        return service
    return f"{subject}, through {service}" if trace.service else subject
