"""`negsync cleanup`: what is left to do once the controller has been removed."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import click

from negsync.cli.flags import SettingsCommand, settings_flags
from negsync.cli.output import Colored, note, output_flag, print_json, say
from negsync.config import values
from negsync.config.settings import Settings
from negsync.model.errors import KubeError, NegsyncError
from negsync.model.problems import some

if TYPE_CHECKING:
    from negsync.tools.cleanup.uninstall import Outcome

Flags = Mapping[str, str | None]
# The settings, and the function that does what was planned.
Prepared = tuple[Settings, Callable[[], None]]


@click.command(cls=SettingsCommand)
@click.option(
    "--keep-negs", is_flag=True, help="Remove finalizers and open gates. The NEGs stay as they are."
)
@click.option("--release", is_flag=True, help="Also delete this cluster's NEGs, and empty borrowed ones.")
@click.option("--force", is_flag=True, help="Release NEGs that have endpoints, which stops their traffic.")
@click.option(
    "--cluster-uid", metavar="UID", type=values.uid, help="Release the NEGs of a cluster that is gone."
)
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@output_flag
@settings_flags(Settings)
def cleanup(
    keep_negs: bool,
    release: bool,
    force: bool,
    cluster_uid: str | None,
    yes: bool,
    output: str,
    **flags: str | None,
) -> int:
    """Finish uninstalling, once the controller has stopped."""
    if keep_negs == release:
        raise NegsyncError("choose one of --keep-negs and --release")
    if keep_negs and (force or cluster_uid):
        raise NegsyncError("--force and --cluster-uid go with --release")

    from negsync.tools.cleanup.uninstall import Outcome

    def prepare(outcome: Outcome) -> Prepared:
        if cluster_uid:
            return _prepare_gone(flags, cluster_uid, outcome, stack)
        return _prepare(flags, release, outcome, stack)

    outcome = Outcome()
    with ExitStack() as stack:
        settings, carry_out = prepare(outcome)
        if output == "text":
            _show_plan(outcome)
        elif not yes and not settings.dry_run:
            raise NegsyncError("-o json shows no plan to agree to; add --dry-run to see it, or --yes")
        if not settings.dry_run:
            if outcome.occupied() and not force:
                occupied = some(outcome.occupied())
                raise NegsyncError(f"there are endpoints in {occupied}; to stop their traffic, add --force")
            agreed = not outcome.has_work or yes
            if not agreed and (agreed := _agrees(outcome)):
                # The question may have stood open for a long time.
                shown, outcome = outcome, Outcome()
                _, carry_out = prepare(outcome)
                if outcome != shown:
                    raise NegsyncError("the plan has changed meanwhile, so nothing was done; run this again")
            outcome.done = agreed
            if agreed and outcome.has_work:
                carry_out()
    if output == "json":
        print_json(asdict(outcome))
    else:
        _show_result(outcome)
    return 1 if outcome.left or (outcome.has_work and not outcome.done) else 0


def _prepare(flags: Flags, release: bool, outcome: "Outcome", stack: ExitStack) -> Prepared:
    from negsync.cli.session import start_session
    from negsync.runtime.clock import Clock
    from negsync.tools.cleanup.uninstall import ClusterCleanup, NegRelease
    from negsync.tools.cluster_view import connect, view_cluster
    from negsync.tools.leases import holding, refuse_if_live

    session, clock, negs = start_session(flags), Clock(), None
    settings, kube = session.settings, session.kube
    refuse_if_live(kube, session.lease, settings.namespaces, clock)
    if release:
        connection = connect(settings, kube, need_cloud=True)
        session.announce(connection.config.project, connection.config.cluster_id)
        if settings.take_over:
            note(f"By --take-over, this includes the NEGs of {', '.join(settings.take_over)}")
        view = stack.enter_context(view_cluster(connection, ""))
        negs = NegRelease(view.cloud, outcome)
        negs.plan_cluster(view)
    else:
        session.announce(settings.project_id, settings.cluster_id)
    cluster = ClusterCleanup(kube, settings, outcome, negs)

    def carry_out() -> None:
        # Planning takes time, and another Lease may have come to life in it.
        refuse_if_live(kube, session.lease, settings.namespaces, clock)
        with holding(kube, session.lease, clock) as term:
            try:
                if negs:
                    negs.run(term)
            finally:
                # Even after an interruption, no status may name a NEG that is gone.
                cluster.run()

    return settings, carry_out


def _prepare_gone(flags: Flags, uid: str, outcome: "Outcome", stack: ExitStack) -> Prepared:
    from negsync.cli.session import own_settings
    from negsync.config.cluster import ClusterConfig
    from negsync.controllers.discovery import connect_compute
    from negsync.kube.client import KubeClient
    from negsync.kube.identity import read_cluster_uid
    from negsync.kube.lease import Term
    from negsync.runtime.process import Process
    from negsync.tools.cleanup.uninstall import NegRelease
    from negsync.tools.cloud_view import CloudView
    from negsync.tools.leases import refuse_if_inherited

    settings = replace(own_settings(flags)[0], exclude_system_namespaces=False, take_over=())
    try:
        kube = KubeClient(settings.kubeconfig, settings.context or None)
        if read_cluster_uid(kube) == uid:
            raise NegsyncError(f"that cluster is not gone: it is {kube.context}; leave out --cluster-uid")
        refuse_if_inherited(kube, uid)
    except KubeError as error:
        note(f"Could not check that no cluster uses those NEGs, as its own or by --take-over: {error}")
    process = Process()
    compute = connect_compute(settings, process.clock, process.metrics)
    config = ClusterConfig(
        settings, settings.cluster_id, uid, compute.client.project, settings.configured_zones
    )
    note(f"Looking at project {config.project}, for the NEGs of the cluster with UID {uid}")
    negs = NegRelease(stack.enter_context(CloudView(config, compute, process)), outcome)
    negs.plan_gone_cluster()
    return settings, lambda: negs.run(Term(process.clock))


def _agrees(outcome: "Outcome") -> bool:
    for left in outcome.left:
        note(f"This will leave {left}")
    try:
        return click.confirm("Go ahead?", err=True)
    except click.Abort:
        note("There was no answer; --yes gives it.")
        return False


def _show_plan(outcome: "Outcome") -> None:
    from negsync.cli.planned import print_writes

    print_writes(outcome.writes)
    for service in outcome.services:
        say(f"Let go of Service {service}")
    for pod in outcome.gates:
        say(f"Open the gate of pod {pod}")


def _show_result(outcome: "Outcome") -> None:
    for left in outcome.left:
        say(Colored("Left", "red"), f": {left}")
    say("Nothing to do." if not outcome.has_work else "Done." if outcome.done else "Nothing was changed.")
