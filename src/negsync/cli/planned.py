"""The table of planned writes, which `plan` and `cleanup` share."""

from collections.abc import Sequence

from negsync.cli.output import Cell, Colored, print_table
from negsync.model.cloud import Verb
from negsync.tools.plan.report import PlannedWrite

_COLORS = {Verb.CREATE: "green", Verb.ATTACH: "green", Verb.DETACH: "red", Verb.DELETE: "red"}


def print_writes(writes: Sequence[PlannedWrite]) -> None:
    if writes:
        print_table(["SERVICE", "WRITE", "RESOURCE", "DETAIL"], map(_row, writes))


def _row(write: PlannedWrite) -> list[Cell]:
    endpoints = " ".join(write.endpoints)
    details = [
        "orphan" if write.orphan else "",
        f"holds {endpoints}" if endpoints and write.verb is Verb.DELETE else endpoints,
        write.remark,
    ]
    verb = Colored(write.verb, _COLORS.get(write.verb, "yellow"))
    return [write.service, verb, write.resource, "; ".join(filter(None, details))]
