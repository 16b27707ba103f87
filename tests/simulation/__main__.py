"""Runs histories, and prints the seed of each that fails."""

import os
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial

import click

from tests.simulation.play import play
from tests.simulation.sabotage import SABOTAGE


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
