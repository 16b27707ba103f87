"""`--watch`: checks again and again, and shows what has changed."""

import io
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from typing import TypeVar

import click

from negsync.cli.output import console, note, say
from negsync.config import values
from negsync.model.errors import NegsyncError

R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., object])


def watch_flags(command: F) -> F:
    help = "For --watch. Default: 10s."
    command = click.option("--interval", metavar="DURATION", type=values.period, default="10s", help=help)(
        command
    )
    return click.option("-w", "--watch", is_flag=True, help="Keep checking, and show each change.")(command)


class _Frame(io.StringIO):
    """Collects what a command prints for a terminal, colors included."""

    def isatty(self) -> bool:
        return True


def keep_showing(check: Callable[[], R], show: Callable[[R], None], interval: float, output: str) -> None:
    """Redraws in place on a terminal, and otherwise prints each change. It ends only when interrupted."""
    checks = _checks(check, interval)
    if output == "text" and sys.stdout.isatty():
        _redraw(checks, show)
    shown = None
    for found, error in checks:
        if error:
            note(error)
        elif found != shown:
            if output == "text":
                say(time.strftime("--- %H:%M:%S"))
            show(shown := found)


def _checks(check: Callable[[], R], interval: float) -> Iterator[tuple[R, str]]:
    """The latest result, with the error of any check that has failed since. The first check must succeed."""
    found, failure = check(), ""
    while True:
        yield found, failure
        time.sleep(interval)
        try:
            found, failure = check(), ""
        except NegsyncError as error:
            failure = f"Trying again: {error}"


def _redraw(checks: Iterator[tuple[R, str]], show: Callable[[R], None]) -> None:
    from rich.live import Live
    from rich.text import Text

    screen = console()
    with Live(console=screen, auto_refresh=False) as live:
        for found, error in checks:
            with redirect_stdout(_Frame()) as frame, redirect_stderr(frame):
                note(error or time.strftime("Checked at %H:%M:%S"))
                show(found)
            lines = list(Text.from_ansi(frame.getvalue().rstrip("\n")).wrap(screen, screen.width))
            height = shutil.get_terminal_size().lines
            if len(lines) > height:
                cut = f"{len(lines) - height + 1} more lines; enlarge the window, or leave out --watch."
                lines[height - 1 :] = [Text(cut, "bold")]
            live.update(Text("\n").join(lines), refresh=True)
