"""`negsync cleanup`: what is left to do once the controller has been removed."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import click

from negsync.cli.flags import Flags, SettingsCommand
from negsync.cli.output import Colored, note, output_flag, print_json, print_writes, say
from negsync.config import values
from negsync.config.settings import Settings
from negsync.model.errors import KubeError, NegsyncError
from negsync.model.problems import some

if TYPE_CHECKING:
    from negsync.tools.cleanup.uninstall import Outcome

# The settings, the planned outcome, and the function that carries the plan out.
Prepared = tuple[Settings, "Outcome", Callable[[], None]]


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

    def prepare() -> Prepared:
        return _prepare_gone(flags, cluster_uid, stack) if cluster_uid else _prepare(flags, release, stack)

    with ExitStack() as stack:
        settings, outcome, _ = prepared = prepare()
        if output == "text":
            _show_plan(outcome, settings)
        elif not yes and not settings.dry_run:
            raise NegsyncError("-o json shows no plan to agree to; add --dry-run to see it, or --yes")
        if not settings.dry_run:
            outcome = _confirm_and_run(prepared, prepare, force, yes)
    if output == "json":
        print_json(asdict(outcome))
    else:
        _show_result(outcome)
    return 1 if outcome.left or (outcome.has_work and not outcome.done) else 0


def _confirm_and_run(
    prepared: Prepared, prepare: Callable[[], Prepared], force: bool, yes: bool
) -> "Outcome":
    _, outcome, carry_out = prepared
    if (occupied := outcome.occupied()) and not force:
        raise NegsyncError(f"there are endpoints in {some(occupied)}; to stop their traffic, add --force")
    if outcome.has_work and not yes:
        if not _agrees(outcome):
            return outcome
        # The user may have taken a long time to answer, so the plan is made again.
        shown = outcome
        _, outcome, carry_out = prepare()
        if outcome != shown:
            raise NegsyncError("the plan has changed meanwhile, so nothing was done; run this again")
    outcome.done = True
    if outcome.has_work:
        carry_out()
    return outcome


def _prepare(flags: Flags, release: bool, stack: ExitStack) -> Prepared:
    from negsync.cli.session import start_session
    from negsync.runtime.clock import Clock
    from negsync.tools.cleanup.uninstall import ClusterCleanup, NegRelease, Outcome
    from negsync.tools.cluster_view import view_cluster
    from negsync.tools.leases import holding, refuse_if_live

    session, clock, outcome, negs = start_session(flags), Clock(), Outcome(), None
    settings, kube = session.settings, session.kube
    refuse_if_live(kube, session.lease, settings.namespaces, clock)
    if release:
        connection = session.connect(need_cloud=True)
        if settings.take_over:
            note(f"By --take-over, this includes the NEGs of {', '.join(settings.take_over)}")
        view = stack.enter_context(view_cluster(connection, ""))
        negs = NegRelease(view.cloud, outcome)
        negs.plan_cluster(view)
    else:
        session.announce(settings.project_id, settings.cluster_id)
    cluster = ClusterCleanup(kube, settings, outcome, negs)

    def carry_out() -> None:
        # Planning takes time, and another controller may have started meanwhile.
        refuse_if_live(kube, session.lease, settings.namespaces, clock)
        with holding(kube, session.lease, clock) as term:
            try:
                if negs:
                    negs.run(term)
            finally:
                # Even after an interruption, no status may name a NEG that is gone.
                cluster.run()

    return settings, outcome, carry_out


def _prepare_gone(flags: Flags, uid: str, stack: ExitStack) -> Prepared:
    from negsync.cli.session import own_settings
    from negsync.config.cluster import ClusterConfig
    from negsync.controllers.discovery import connect_compute
    from negsync.kube.client import KubeClient
    from negsync.kube.identity import read_cluster_uid
    from negsync.kube.lease import Term
    from negsync.runtime.process import Process
    from negsync.tools.cleanup.uninstall import NegRelease, Outcome
    from negsync.tools.cloud_view import CloudView
    from negsync.tools.leases import refuse_if_inherited

    settings = replace(own_settings(flags)[0], exclude_system_namespaces=False, take_over=())
    try:
        kube = KubeClient(settings.kubeconfig, settings.context or None)
        if read_cluster_uid(kube) == uid:
            raise NegsyncError(
                f"that cluster is not gone: it is {kube.context}; check the UID, or to uninstall negsync"
                " from this cluster, leave out --cluster-uid"
            )
        refuse_if_inherited(kube, uid)
    except KubeError as error:
        note(f"Could not check that no cluster uses those NEGs, as its own or by --take-over: {error}")
    process, outcome = Process(), Outcome()
    compute = connect_compute(settings, process.clock, process.metrics)
    config = ClusterConfig(
        settings, settings.cluster_id, uid, compute.client.project, settings.configured_zones
    )
    note(f"Looking at project {some(config.projects)}, for the NEGs of the cluster with UID {uid}")
    negs = NegRelease(stack.enter_context(CloudView(config, compute, process)), outcome)
    negs.plan_gone_cluster()
    return settings, outcome, lambda: negs.run(Term(process.clock))


def _agrees(outcome: "Outcome") -> bool:
    for left in outcome.left:
        note(f"This will leave {left}")
    try:
        return click.confirm("Go ahead?", err=True)
    except click.Abort:
        note("There was no answer; --yes gives it.")
        return False


def _show_plan(outcome: "Outcome", settings: Settings) -> None:
    print_writes(outcome.writes, bool(settings.classes))
    for service in outcome.services:
        say(f"Let go of Service {service}")
    for pod in outcome.gates:
        say(f"Open the gate of pod {pod}")


def _show_result(outcome: "Outcome") -> None:
    for left in outcome.left:
        say(Colored("Left", "red"), f": {left}")
    say("Nothing to do." if not outcome.has_work else "Done." if outcome.done else "Nothing was changed.")
