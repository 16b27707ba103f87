"""The controllers that are compared, and how they take turns."""

import compileall
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from benchmarks.figures import Values

ROOT = Path(__file__).parent.parent
_PLACEHOLDERS = ("kubeconfig", "endpoint", "project", "zones", "health")
# The release against which the target for the CPU of one change is set.
_BASELINE = "8f2a27c"
_RUN = (
    "run --kubeconfig={kubeconfig} --compute-endpoint={endpoint} --project-id={project} --neg-zones={zones}"
    " --health-probe-bind-address={health} --metrics-bind-address=0 --leader-election-namespace=default"
)


@dataclass(frozen=True)
class Controller:
    name: str
    command: str
    # The command without its arguments, if the controller is a version of negsync.
    negsync: str | None = None

    @classmethod
    def of_source(cls, name: str, source: Path) -> "Controller":
        # Otherwise one side could be compiling its source at every start.
        compileall.compile_dir(source, quiet=1)
        negsync = shlex.join(["/usr/bin/env", f"PYTHONPATH={source}", sys.executable, "-m", "negsync"])
        return cls(name, f"{negsync} {_RUN}", negsync)

    @classmethod
    def of_commit(cls, commit: str, folder: Path) -> "Controller":
        """It runs with this checkout's dependencies."""
        archive = subprocess.run(["git", "archive", commit, "src"], cwd=ROOT, capture_output=True)
        if archive.returncode:
            raise click.BadParameter(archive.stderr.decode().strip(), param_hint="--against")
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        return cls.of_source(commit[:10], folder / "src")

    @classmethod
    def of_command(cls, command: str) -> "Controller":
        try:
            program, *_ = shlex.split(command.format(**dict.fromkeys(_PLACEHOLDERS, "x")))
        except (ValueError, LookupError) as error:
            raise click.BadParameter(
                f"cannot read the command: {error!r}", param_hint="--controller"
            ) from None
        if not shutil.which(program):
            raise click.BadParameter(f"{program} is not a program", param_hint="--controller")
        return cls("Other", command)


THIS = Controller.of_source("This", ROOT / "src")


@dataclass(frozen=True)
class Bench:
    """`controllers` has this checkout first, and then the commit that it is compared with, if any."""

    controllers: Sequence[Controller]
    repeat: int

    def of_baseline(self, values: Values, share: float) -> float | None:
        """That share of the baseline release's figure, if it takes part."""
        pairs = zip(self.controllers, values, strict=True)
        return next((share * value for each, value in pairs if each.name.startswith(_BASELINE)), None)

    def best(
        self, measure: Callable[[Controller], Sequence[float]], *, once: bool = False, anyone: bool = False
    ) -> list[Values]:
        """The least of each number that `measure` returns. Noise comes in spells, so the runs alternate.

        `once` is for rows that take minutes, and `anyone` for work that needs no setting of negsync's.
        """
        runs = {each: [] for each in self.controllers if anyone or each.negsync}
        for _ in range(1 if once else self.repeat):
            for controller, results in runs.items():
                results.append(measure(controller))
        least = {
            each: [min(numbers) for numbers in zip(*results, strict=True)] for each, results in runs.items()
        }
        return [
            tuple(least[each][index] if each in least else None for each in self.controllers)
            for index in range(len(least[THIS]))
        ]
