"""Runs histories, and prints the seed of each that fails."""

import gc
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial

import click
import structlog

from tests.simulation.history import History
from tests.simulation.noisy import NoisyHistory
from tests.simulation.rules import Violation
from tests.simulation.sabotage import SABOTAGE

# A history with noisy tenants takes as long as ten others.
_NOISY_EVERY = 50
gc.set_threshold(50_000, 20, 100)


def play(seed, sabotage=None, trace=None):
    """Returns what went wrong, or None."""

    def fail_on_bugs(logger, level, event):
        if event.get("exc_info"):
            raise Violation(f"no unexpected exception: {sys.exception()!r}") from sys.exception()
        if trace:
            history.trace("     log", event)
        raise structlog.DropEvent

    level = "debug" if trace else "error"
    structlog.configure(processors=[fail_on_bugs], wrapper_class=structlog.make_filtering_bound_logger(level))
    history = (NoisyHistory if seed % _NOISY_EVERY == _NOISY_EVERY - 1 else History)(seed, trace)
    try:
        with SABOTAGE[sabotage]() if sabotage else nullcontext():
            history.run()
    except (Violation, AssertionError) as violation:
        if trace:
            raise
        return f"seed {seed}: {violation}"
    finally:
        history.timeline.close()
    return None


@click.command()
@click.option("--histories", default=200)
@click.option("--first", default=0, help="The first seed.")
@click.option("--jobs", default=1, help="Processes to use.")
@click.option("--replay", type=int, help="Print all that happens with this seed.")
@click.option("--sabotage", type=click.Choice(list(SABOTAGE)), help="Break a rule on purpose.")
@click.option("--until", metavar="TEXT", help="Stop at the first failure that says this.")
def main(histories, first, jobs, replay, sabotage, until):
    if replay is not None:
        play(replay, sabotage, print)
        return
    seeds, failures = range(first, first + histories), 0
    with ProcessPoolExecutor(jobs) if jobs > 1 else nullcontext() as pool:
        for failure in filter(None, (pool.map if pool else map)(partial(play, sabotage=sabotage), seeds)):
            print(failure, flush=True)
            failures += 1
            if until and until in failure:
                sys.exit(1)
    print(f"{histories} histories, {failures} failed")
    sys.exit(bool(failures))


if __name__ == "__main__":
    # The order of sets is part of a history.
    if os.environ.get("PYTHONHASHSEED") != "0":
        os.execve(sys.executable, sys.orig_argv, {**os.environ, "PYTHONHASHSEED": "0"})
    main()
