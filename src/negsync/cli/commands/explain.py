"""`negsync explain`: why a pod gets no traffic."""

from dataclasses import asdict
from ipaddress import IPv4Address

import click

from negsync.cli.flags import SettingsCommand, namespace_flags, read_scope
from negsync.cli.output import Colored, note_unchecked, output_flag, print_json, print_table, say
from negsync.config import values
from negsync.model.cloud import Endpoint
from negsync.model.errors import NegsyncError
from negsync.model.objects import Key
from negsync.tools.explain.chain import LinkState, Trace

_COLORS = {LinkState.OK: "green", LinkState.BROKEN: "red", LinkState.UNCHECKED: "yellow"}


@click.command(cls=SettingsCommand)
@click.argument("subject", metavar="[NAMESPACE/]POD|IP:PORT")
@namespace_flags("the context's for a pod, and all for an address")
@output_flag
def explain(
    subject: str, namespace: str | None, all_namespaces: bool, output: str, **flags: str | None
) -> int:
    """Say why a pod, or an address in a log, gets no traffic."""
    address = _address(subject)
    scope = read_scope(None if address else subject, namespace, all_namespaces, ("po", "pod", "pods"))

    from negsync.cli.session import start_session
    from negsync.tools.cluster_view import view_cluster
    from negsync.tools.explain.explainer import Explainer

    session = start_session(flags, scope.namespace or ("" if address else None))
    with view_cluster(session.connect(need_cloud=False), session.namespace) as view:
        explainer = Explainer(view)
        traces = explainer.address(address) if address else explainer.pod(Key(view.namespace, scope.name))
    note_unchecked(view.cloud.unchecked())
    if output == "json":
        print_json({"traces": list(map(asdict, traces)), "unchecked": view.cloud.unchecked()})
    else:
        for index, trace in enumerate(traces):
            if index:
                say()
            _show(trace)
    if any(trace.has(LinkState.BROKEN) for trace in traces):
        return 1
    return 2 if any(trace.has(LinkState.UNCHECKED) for trace in traces) else 0


def _address(subject: str) -> Endpoint | None:
    if ":" not in subject and subject.strip("0123456789."):
        return None
    ip, _, port = subject.rpartition(":")
    try:
        return Endpoint(str(IPv4Address(ip)), values.port(port))
    except ValueError:
        raise NegsyncError(
            f"{subject!r} is neither a pod such as shop/web-0, nor an address such as 10.0.0.1:8080"
        ) from None


def _show(trace: Trace) -> None:
    subject = f"Pod {trace.pod}" if trace.pod else f"Endpoint {trace.endpoint}"
    port = f", port {trace.port}" if trace.port else ""
    say(f"{subject}, through Service {trace.service}{port}" if trace.service else subject)
    print_table(
        ["LINK", "STATE", "DETAIL"],
        ([each.link, Colored(each.verdict, _COLORS[each.verdict]), each.text] for each in trace.links),
    )
    if fix := trace.links[-1].mend:
        say(f"Fix: {fix}")
