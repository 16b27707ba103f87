"""`negsync traffic`: where a backend service sends its requests."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from negsync.annotations.names import RESOURCE_NAME
from negsync.cli.flags import SettingsCommand
from negsync.cli.output import console, output_flag, print_json, printable
from negsync.cli.watching import keep_showing, watch_flags
from negsync.config import values
from negsync.model.cloud import BackendServiceRef
from negsync.model.errors import NegsyncError

if TYPE_CHECKING:
    from rich.table import Table
    from rich.tree import Tree

    from negsync.tools.traffic import BackendTraffic, TrafficReport

_NAME = values.matching(RESOURCE_NAME.pattern, "a name of lower-case letters, digits and dashes")
_BAR = 10
_SETTINGS = "project-id classes compute-endpoint kubeconfig context leader-election-*"


@click.command(cls=SettingsCommand, listed=_SETTINGS)
@click.argument("backend_service", type=_NAME)
@click.option("--region", metavar="NAME", type=_NAME, default="global", help="For a regional one.")
@click.option("--class", "neg_class", metavar="NAME", default="", help="For one in that class's project.")
@output_flag
@watch_flags
def traffic(
    backend_service: str,
    region: str,
    neg_class: str,
    output: str,
    watch: bool,
    interval: float,
    **flags: str | None,
) -> int:
    """Show how a backend service shares its requests among clusters, Services and zones."""
    from negsync.cli.session import connect_to_cloud
    from negsync.tools.cloud_view import CloudView
    from negsync.tools.traffic import traffic_report

    ref = BackendServiceRef(backend_service, "" if region == "global" else region)
    config, compute, process = connect_to_cloud(flags)
    if neg_class not in config.classes:
        hint = values.did_you_mean(neg_class, list(config.classes))
        raise NegsyncError(f"--class: the settings have no class {neg_class[:70]!r}{hint}")

    def check() -> "TrafficReport":
        with CloudView(config, compute, process) as cloud:
            return traffic_report(cloud, config.classes[neg_class].project, ref)

    def show(found: "TrafficReport") -> None:
        if output == "json":
            print_json(asdict(found), one_line=watch)
        else:
            _draw(found)

    if watch:
        keep_showing(check, show, interval, output)
    show(check())
    return 0


def _draw(found: "TrafficReport") -> None:
    from rich.tree import Tree

    headers = f"{'ENDPOINTS':>9} {'HEALTHY':>7} {'CAPACITY':>8} {'SHARE':>5} {'':{_BAR}}"
    tree = Tree("", hide_root=True, guide_style="dim")
    _add_level(tree, found.backends, 0)
    screen = console()
    screen.width = min(screen.width, 100)
    screen.print(_row(found.backend_service, headers, "bold"), tree)
    if found.others:
        screen.print(f"Backends that are not zonal NEGs are left out: {found.others}.")
    if not any(each.share for each in found.backends):
        screen.print("No NEG can take a request.", style="red")
    elif found.backends[0].healthy is None:
        screen.print("No health is shown, so every endpoint counts as healthy.")
    screen.print("The share is an estimate: Google also weighs nearness to the client.", style="dim")


def _add_level(parent: "Tree", backends: Sequence["BackendTraffic"], depth: int) -> None:
    """Depth 0 has the clusters, 1 their Services, and 2 the zones."""
    # A Service has a NEG name for each port, and two during a rename. Only then are the names needed.
    several = len({each.neg for each in backends}) > 1
    groups: dict[str, list[BackendTraffic]] = {}
    for each in backends:
        zone = f"{each.zone} {each.neg}" if several else each.zone
        labels = (each.cluster or "(unknown cluster)", each.service or each.neg, zone)
        groups.setdefault(labels[depth], []).append(each)
    for label, group in sorted(groups.items()):
        failing = any(each.capacity and each.endpoints and each.healthy == 0 for each in group)
        style = "red" if failing else "green" if any(each.share for each in group) else "dim"
        node = parent.add(_row(label, _figures(group), style if depth else f"bold {style}"))
        if depth < 2:
            _add_level(node, group, depth + 1)


def _figures(group: Sequence["BackendTraffic"]) -> str:
    endpoints, share = sum(each.endpoints for each in group), sum(each.share for each in group)
    healthy = "-" if group[0].healthy is None else sum(each.healthy or 0 for each in group)
    capacities = sorted({round(each.capacity) for each in group})
    capacity = f"{capacities[0]}-{capacities[-1]}%" if len(capacities) > 1 else f"{capacities[0]}%"
    # A backend that gets any request must not look as if it had been drained.
    percent = "<1%" if 0 < share < 1 else f"{share:.0f}%"
    bar = "█" * round(share * _BAR / 100) or ("▏" if share else "")
    return f"{endpoints:>9} {healthy:>7} {capacity:>8} {percent:>5} {bar:{_BAR}}"


def _row(label: str, figures: str, style: str) -> "Table":
    """The figures keep to the right, so that they line up at every depth of the tree."""
    from rich.table import Table
    from rich.text import Text

    row = Table.grid(expand=True, padding=(0, 1))
    row.add_column(ratio=1, overflow="fold")
    row.add_column(no_wrap=True)
    row.add_row(Text(printable(label), style), Text(figures, style))
    return row
