"""What the demo shows. A pipe gets the same lines as a terminal, without colour or spinners."""

import time
from collections.abc import Mapping, Set
from contextlib import AbstractContextManager

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from negsync.model.cloud import NegRef
from negsync.sandbox.emulator import Endpoint

Negs = Mapping[NegRef, Set[Endpoint]]

_LOG_LINES = 10


class Screen:
    def __init__(self) -> None:
        self._console = Console(highlight=False, markup=False, emoji=False)
        self._tick, self._dot, self._ring = "+#o" if self._console.options.ascii_only else "✓●○"
        self._began = self._step_began = time.monotonic()
        self._steps = 0
        self._shown: Negs = {}

    def busy(self, what: str) -> AbstractContextManager[object]:
        return self._console.status(Text(what, "dim"))

    def introduce(self, parts: Mapping[str, str]) -> None:
        self._line(("negsync demo", "bold"), "\n")
        for name, description in parts.items():
            self._line((f"  {name:<14}", "cyan"), description)

    def step(self, title: str, *notes: str) -> None:
        self._steps += 1
        self._step_began = time.monotonic()
        self._line("\n", (f"{self._steps}. {title}", "bold"))
        for note in notes:
            self._line((f"   {note}", "dim"))

    def negs(self, negs: Negs) -> None:
        """Endpoints that the last table did not have are marked."""
        names = sorted({ref.name for ref in negs})
        table = Table("zone", *(f"NEG {name}" for name in names), box=box.ROUNDED, border_style="dim")
        for zone in sorted({ref.zone for ref in negs}):
            table.add_row(zone, *(self._cell(NegRef(zone, name), negs) for name in names), end_section=True)
        self._console.print(
            Padding(table if negs else "The emulator has no NEG.", (0, 0, 0, 3), expand=False)
        )
        self._shown = negs

    def traffic_legend(self) -> None:
        old, new = (self._dot, "blue"), (self._ring, "green")
        self._line("\n      time  at the gate  the load balancer sends to (", old, " old, ", new, " new)")

    def traffic(self, at_gate: int, old: int, new: int, dead: int) -> None:
        self._line(
            (f"   {time.monotonic() - self._step_began:5.1f} s", "dim"),
            (f"  {at_gate:>11}", "yellow" if at_gate else "dim"),
            f"  {old + new:>2} pods ",
            (self._dot * old, "blue"),
            (self._ring * new, "green"),
            (f" and {dead} dead" if dead else "", "bold red"),
        )

    def passed(self, what: str) -> None:
        seconds = time.monotonic() - self._step_began
        self._line((f"   {self._tick} ", "bold green"), what, (f" ({seconds:.1f} s)", "dim"))

    def success(self) -> None:
        seconds = time.monotonic() - self._began
        self._line(
            "\n", ("The NEGs were right after every step.", "bold green"), (f" ({seconds:.0f} s)", "dim")
        )

    def failure(self, what: str, log: str) -> None:
        self._line("\n", (f"The demo failed: {what}", "bold red"), "\nThe end of negsync's log:")
        for line in log.splitlines()[-_LOG_LINES:]:
            self._line((f"  {line}", "dim"))

    def instructions(self, title: str, *commands: str) -> None:
        self._line("\n", (title, "bold"), "\n\n", ("\n".join(f"  {each}" for each in commands), "cyan"))

    def _cell(self, ref: NegRef, negs: Negs) -> Text:
        before = self._shown.get(ref, frozenset())
        lines = [
            Text(f"  {ip}:{port}") if (ip, port) in before else Text(f"+ {ip}:{port}", "green")
            for ip, port in sorted(negs.get(ref, ()), key=lambda each: (len(each[0]), each))
        ]
        return Text("\n").join(lines) if lines else Text("empty" if ref in negs else "missing", "dim")

    def _line(self, *parts: str | tuple[str, str]) -> None:
        self._console.print(Text.assemble(*parts), soft_wrap=True)
