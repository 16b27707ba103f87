"""`negsync doctor`: what would stop the controller from working here."""

from dataclasses import asdict

import click

from negsync.cli.flags import SettingsCommand
from negsync.cli.output import Colored, note, output_flag, print_json, print_table
from negsync.config import values
from negsync.controllers.preflight.checks import Result
from negsync.model.errors import KubeError, NegsyncError
from negsync.model.objects import Key

_COLORS = {Result.OK: "green", Result.WARNING: "yellow", Result.FAILED: "red", Result.UNCHECKED: ""}


@click.command(cls=SettingsCommand)
@click.option(
    "--service-account",
    metavar="NAMESPACE/NAME",
    help="Check this ServiceAccount's RBAC, not your own. You need to be allowed SubjectAccessReviews.",
)
@output_flag
@click.pass_context
def doctor(ctx: click.Context, /, service_account: str | None, output: str, **flags: str | None) -> None:
    """Check the cluster and the project before installing.

    Checks cluster access, each RBAC verb that the settings need, other NEG controllers, reflectors that
    share an ID, Google credentials, the project, zones and network, and the IAM permissions that need no
    write to try. It also checks the cluster ID, dynamic routing, endpoint addresses that overlap a subnet,
    the NEG quota, and Node zones with no mapping. IAM is checked for the credentials found here. Dry runs
    show whether the API server reaches the webhook. It writes nothing.

    Exits with 1 if a check failed. A warning does not stop the controller, but may stop traffic.
    """
    account = None if service_account is None else _account(service_account)

    from negsync.cli.session import own_settings, start_session
    from negsync.tools.doctor.diagnosis import diagnose, diagnose_without_cluster

    try:
        session = start_session(flags)
    except KubeError as error:
        diagnosis = diagnose_without_cluster(own_settings(flags)[0], error)
        note(f"Looking at project {diagnosis.project or 'unknown'}, and at no cluster")
    else:
        diagnosis = diagnose(session.settings, session.kube, session.lease, account)
        session.announce(diagnosis.project, diagnosis.cluster_id)
    checks = diagnosis.checks
    if output == "json":
        print_json({"checks": [asdict(check) for check in checks]})
    else:
        rows = ((each.name, Colored(each.result, _COLORS[each.result]), each.detail) for each in checks)
        print_table(("CHECK", "RESULT", "DETAIL"), rows)
    ctx.exit(int(any(check.result is Result.FAILED for check in checks)))


def _account(text: str) -> Key:
    key = Key.parse(text)
    try:
        return Key(values.namespace(key.namespace), values.object_name(key.name))
    except ValueError:
        raise NegsyncError(f"--service-account: {text!r} is not NAMESPACE/NAME") from None
