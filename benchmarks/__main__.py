"""Runs the benchmarks one after another. Nothing else should be running on the machine."""

import sys

import click

from benchmarks import bursts, growth, large, node_upgrade
from benchmarks.controllers import THIS, Bench, Controller
from benchmarks.figures import row
from negsync.sandbox.processes import scratch_directory

ROWS = {
    "one-change": large.one_change,
    "start-up": large.start_up,
    "many-changes": bursts.many_changes,
    "new-services": bursts.new_services,
    "noisy": bursts.noisy_neighbour,
    "drains": bursts.drains,
    "node-upgrade": node_upgrade.node_upgrade,
    "storm": bursts.storm,
    "large-service": growth.large_service,
    "ports": growth.ports,
    "waiting-pods": growth.waiting_pods,
    "stalled": growth.stalled_handovers,
    "backends": growth.backends,
    "projects": growth.projects,
    "at-scale": large.at_scale,
    "gates": large.gates,
    "help": bursts.help_time,
}


@click.command()
@click.argument("rows", nargs=-1, type=click.Choice(list(ROWS)))
@click.option("--against", metavar="COMMIT", help="Also measure this commit, in turns with this checkout.")
@click.option(
    "--controller",
    metavar="COMMAND",
    help="Also measure another controller. {kubeconfig}, {endpoint}, {project}, {zones} and {health} are"
    " filled in; it must serve /readyz at {health}. It takes part in one-change, start-up and many-changes.",
)
@click.option(
    "--repeat",
    default=3,
    type=click.IntRange(1),
    show_default=True,
    help="Take the best of this many runs, except in the rows that take minutes.",
)
def main(rows: tuple[str, ...], against: str | None, controller: str | None, repeat: int) -> None:
    """Runs the ROWS, or all of them (see docs/performance.md). Exits with 1 if a target is missed."""
    missed = False
    with scratch_directory("negsync-bench-") as folder:
        controllers = [THIS]
        controllers += [Controller.of_commit(against, folder)] if against else []
        controllers += [Controller.of_command(controller)] if controller else []
        click.echo(row("Work", *(each.name for each in controllers), "Floor", "Target"))
        for name in rows or ROWS:
            for figure in ROWS[name](Bench(controllers, repeat)):
                click.echo(figure)
                missed |= figure.missed
    sys.exit(missed)


main()
