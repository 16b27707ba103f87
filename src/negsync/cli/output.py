"""What commands print. Text from the cluster or the cloud is escaped, so it cannot control a terminal."""

import json
import sys
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

import click

from negsync.model.cloud import Verb

if TYPE_CHECKING:
    from rich.console import Console

    from negsync.tools.plan.report import PlannedWrite

_VERB_COLORS = {Verb.CREATE: "green", Verb.ATTACH: "green", Verb.DETACH: "red", Verb.DELETE: "red"}

output_flag = click.option(
    "-o", "--output", type=click.Choice(["text", "json"]), default="text", help="Default: text."
)


class Colored(NamedTuple):
    """The color is shown only on a terminal."""

    text: str
    color: str


Cell = str | Colored


def printable(text: str) -> str:
    """One line, with control codes and direction marks spelled out."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def say(*parts: Cell) -> None:
    """One line on standard output."""
    click.echo("".join(map(_styled, parts)))


def console() -> "Console":
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False)


def note(text: str) -> None:
    """One line on standard error, which is where everything but the answer goes."""
    click.echo(printable(text), err=True)


def note_unchecked(gaps: Iterable[str]) -> None:
    for gap in gaps:
        note(f"Could not check {gap}")


def print_json(value: object, *, one_line: bool = False) -> None:
    click.echo(json.dumps(value, indent=None if one_line else 2))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Cell]], **shown: bool) -> None:
    """On a terminal, long cells wrap. In a pipe a row is one line, and an empty cell is a dash.

    `shown` says of some columns, by their headers in lower case, whether to print them.
    """
    kept = [shown.get(each.lower(), True) for each in headers]
    headers = list(compress(headers, kept))
    cells = [[_cell(each) for each in compress(row, kept)] for row in rows]
    if sys.stdout.isatty():
        _print_for_terminal(headers, cells)
        return
    lines = [list(headers), *([each.text for each in row] for row in cells)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())


def print_writes(writes: Sequence["PlannedWrite"], with_project: bool) -> None:
    if writes:
        headers = ["SERVICE", "PROJECT", "WRITE", "RESOURCE", "DETAIL"]
        print_table(headers, map(_write_row, writes), project=with_project)


def _write_row(write: "PlannedWrite") -> list[Cell]:
    endpoints = " ".join(write.endpoints)
    details = [
        "orphan" if write.orphan else "",
        "released" if write.releases and write.verb is Verb.DETACH else "",
        f"holds {endpoints}" if endpoints and write.verb is Verb.DELETE else endpoints,
        write.remark,
    ]
    verb = Colored(write.verb, _VERB_COLORS.get(write.verb, "yellow"))
    return [write.service, write.project, verb, write.resource, "; ".join(filter(None, details))]


def _cell(cell: Cell) -> Colored:
    text, color = cell if isinstance(cell, Colored) else (cell, "")
    return Colored(printable(text) or "-", color)


def _styled(part: Cell) -> str:
    if isinstance(part, Colored):
        return click.style(printable(part.text), fg=part.color or None)
    return printable(part)


def _print_for_terminal(headers: Sequence[str], cells: list[list[Colored]]) -> None:
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        table.add_column(header, overflow="fold", min_width=len(header))
    for row in cells:
        table.add_row(*(Text(each.text, style=each.color) for each in row))
    console().print(table)
