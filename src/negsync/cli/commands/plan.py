"""`negsync plan`: what `run` would write."""

import shlex
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from negsync.cli.flags import SettingsCommand, manifest_flags, namespace_flags, read_scope
from negsync.cli.output import Colored, note, note_unchecked, output_flag, print_json, print_writes, say
from negsync.config import values
from negsync.config.settings import Settings
from negsync.model.cloud import Verb
from negsync.model.errors import NegsyncError
from negsync.model.problems import some

if TYPE_CHECKING:
    from negsync.tools.plan.report import PlanReport

_VERBS = [verb.value for verb in Verb if verb is not Verb.READ]


def _verbs(text: str) -> list[Verb]:
    # An empty list, as from a variable that is not set, would let every plan pass.
    verbs = values.list_of(values.one_of(*_VERBS))(text)
    if not verbs:
        raise ValueError(f"give one or more of {', '.join(_VERBS)}")
    return [Verb(verb) for verb in verbs]


@click.command(cls=SettingsCommand)
@manifest_flags
@click.option(
    "--fail-on",
    metavar="VERB,...",
    type=_verbs,
    multiple=True,
    help=f"Exit with 1 only for these writes: {', '.join(_VERBS)}. delete covers any release of a NEG.",
)
@namespace_flags("all")
@output_flag
def plan(
    filename: tuple[str, ...],
    recursive: bool,
    fail_on: tuple[list[Verb], ...],
    namespace: str | None,
    all_namespaces: bool,
    output: str,
    **flags: str | None,
) -> int:
    """Show the cloud writes that `run` would make, and make none.

    With -f, it plans as if the Services in those files were applied.
    """
    scope = read_scope(None, namespace, all_namespaces)

    from negsync.cli.session import start_session
    from negsync.config.manifests import manifest_files, read_services
    from negsync.tools.cluster_view import view_cluster
    from negsync.tools.plan.applied import pretend_applied
    from negsync.tools.plan.report import plan_report

    files = manifest_files(filename, recursive)
    session = start_session(flags, scope.namespace)
    default = scope.namespace or session.kube.namespace
    manifests = [manifest for file in files for manifest in read_services(file, default)]
    if files and not manifests:
        raise NegsyncError(f"there is no Service in {', '.join(filename)}")
    with view_cluster(session.connect(need_cloud=True), scope.namespace) as view:
        assumptions = pretend_applied(view, manifests)
        found = plan_report(view)
    note_unchecked(view.cloud.unchecked())
    if output == "json":
        print_json(asdict(found) | {"assumptions": assumptions, "unchecked": view.cloud.unchecked()})
    else:
        _show(found, assumptions, session.settings)
    if view.cloud.gaps():
        note("The plan leaves out the Services of the projects that could not be read.")
        return 2
    if fail_on:
        return _fail_on(found, {verb for verbs in fail_on for verb in verbs})
    return 1 if found.writes or found.unmanaged or found.problems else 0


def _fail_on(found: "PlanReport", verbs: set[Verb]) -> int:
    matching = [write for write in found.writes if any(map(write.counts_as, verbs))]
    if matching:
        writes = some({f"{write.verb} {write.resource}" for write in matching})
        note(f"--fail-on {','.join(sorted(verbs))} matches: {writes}")
    return 1 if matching else 0


def _show(found: "PlanReport", assumptions: list[str], settings: Settings) -> None:
    print_writes(found.writes, bool(settings.classes))
    if not found.writes:
        say("No write is pending.")
    if any(write.orphan for write in found.writes):
        say(f"Orphans are released once they have been unwanted for {settings.orphan_grace:.0f} s.")
    for held in found.held:
        say(Colored("Held", "yellow"), f": {held}")
    for neg in found.kept_orphans:
        say(f"NEG {neg} is an orphan, and stays because of --orphans report.")
    for problems, color in ((found.problems, "red"), (found.notices, "yellow")):
        for problem in problems:
            say(f"{problem.service}: ", Colored(problem.reason, color), f": {problem.message}")
    for each in found.unmanaged:
        where = f"NEG {each.neg} in {', '.join(each.zones)}"
        say(f"{each.service}: ", Colored("would not be managed", "red"), f": {where} {each.cause}")
    if grants := [each.allow_adopt for each in found.unmanaged if each.allow_adopt]:
        granted = map("=".join, settings.allow_adopt.pairs)
        say("negsync detaches every other endpoint from a NEG that it is lent, so plan again with the grant.")
        say(f"To lend them all: --allow-adopt {shlex.quote(','.join(dict.fromkeys([*granted, *grants])))}")
    for assumption in assumptions:
        say(f"Note: {assumption}.")
