"""`negsync watch`: streams a Service's ready addresses as they change."""

import json
import os
import re
import select
import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from negsync.cli.flags import FILE, SERVICE_KINDS, read_scope
from negsync.cli.output import output_flag, print_json, say
from negsync.model.errors import NegsyncError
from negsync.model.objects import Key

if TYPE_CHECKING:
    from negsync.endpoints import Update

_TARGET = re.compile(
    r"(?P<service>[^/:]+/[^/:]+|[a-z][^/:]*):[-\w]+|(?:[0-9]+(?:\.[0-9]+){3}|\[[0-9a-fA-F:]+\]):[0-9]{1,5}"
)


@click.command()
@click.argument("target", metavar="[NAMESPACE/]SERVICE:PORT|IP:PORT")
@click.option("--hostname", metavar="NAME", help="Only the Service's endpoint with this hostname.")
@click.option(
    "-n",
    "--namespace",
    metavar="NAME",
    help="The Service's, or where an IP's pod is looked for. Default: everywhere.",
)
@output_flag
@click.option(
    "--endpoint-source",
    type=click.Choice(["slices", "endpoints"]),
    default="slices",
    envvar="NEGSYNC_ENDPOINT_SOURCE",
    help="Where endpoints are read from.",
)
@click.option("--kubeconfig", metavar="FILE", type=FILE, envvar="NEGSYNC_KUBECONFIG", help="As for kubectl.")
@click.option("--context", metavar="NAME", envvar="NEGSYNC_CONTEXT", help="The kubeconfig's context.")
def watch(
    target: str,
    hostname: str | None,
    namespace: str | None,
    output: str,
    endpoint_source: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Stream the ready addresses of a Service port, or of one pod.

    PORT is a Service port's number or name. It needs no cloud settings, and runs until it is interrupted.
    """
    host, _, port = target.rpartition(":")
    if service := _service_of(target, namespace):
        namespace, host = service.namespace, str(service)
    elif hostname:
        raise NegsyncError("--hostname is for a Service, not for an IP")

    try:
        from negsync.endpoints import Cluster
        from negsync.runtime.logs import configure_logging

        configure_logging("warning", "text")
        with Cluster(
            kubeconfig, context, namespaces=namespace or (), endpoint_source=endpoint_source, details=True
        ) as cluster:
            if service:
                updates = cluster.subscribe(host, port, hostname or None)
            else:
                updates = cluster.subscribe_to_address(host.strip("[]"), int(port))
            while not _reader_has_left():
                for update in updates.poll(0.25):
                    if output == "json":
                        print_json(_record(update), one_line=True)
                    else:
                        for line in _lines(update, bool(service)):
                            say(line)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        # Python flushes standard output once more as it exits, and would complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _service_of(target: str, namespace: str | None) -> Key | None:
    """None if the target is an address."""
    match = _TARGET.fullmatch(target)
    key = (
        read_scope(match["service"], namespace, False, SERVICE_KINDS) if match and match["service"] else None
    )
    if match is None or (key and not key.namespace):
        raise NegsyncError(
            f"{target!r} is not a target such as shop/web:80, web:80 -n shop, or 10.0.0.1:8080"
        )
    return key


def _reader_has_left() -> bool:
    """Without this check, `negsync watch | head -1` would not exit until the next change."""
    pipe = select.poll()
    pipe.register(sys.stdout, 0)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in pipe.poll(0))


def _record(update: "Update") -> dict[str, object]:
    record = asdict(update)
    if update.event != "no-endpoints":
        del record["exists"], record["conflict"]
    return record


def _lines(update: "Update", service: bool) -> Iterator[str]:
    if update.conflict:
        yield f"no-endpoints  (a conflict between {', '.join(update.conflict)})"
    elif update.event == "no-endpoints":
        missing = "no such Service" if service else "no pod has this address"
        yield f"no-endpoints  ({'none is ready' if update.exists else missing})"
    for address in update.addresses:
        host = f"[{address.ip}]" if ":" in address.ip else address.ip
        fields = asdict(address) | {"zone_hints": ",".join(address.zone_hints)}
        texts = {name: value for name, value in fields.items() if name != "ip" and isinstance(value, str)}
        # Quoted, an annotation's value cannot pass for further fields.
        words = [
            f"{name}={json.dumps(text) if ' ' in text else text}" for name, text in texts.items() if text
        ]
        words += ["opaque"] if address.opaque else []
        yield "  ".join([f"{update.event:<12}", f"{host}:{address.port}", *words])
