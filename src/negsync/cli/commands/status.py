"""`negsync status`: what is out of sync."""

import sys
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from negsync.cli.flags import SERVICE_KINDS, SettingsCommand, namespace_flags, read_scope
from negsync.cli.output import (
    Cell,
    Colored,
    console,
    note,
    note_unchecked,
    output_flag,
    print_json,
    print_table,
    printable,
    say,
)
from negsync.cli.watching import keep_showing, watch_flags

if TYPE_CHECKING:
    from negsync.tools.status import NegStatus, ServiceStatus, StatusReport

_HEADERS = ["SERVICE", "PROJECT", "PORT", "ZONE", "NEG", "WANTED", "ATTACHED", "HEALTH", "TROUBLE"]


@click.command(cls=SettingsCommand)
@click.argument("service", metavar="[[NAMESPACE/]SERVICE]", required=False)
@namespace_flags("the context's")
@output_flag
@click.option(
    "--strict", is_flag=True, help="Also exit with 1 for a warning, and with 2 if one may be missing."
)
@watch_flags
def status(
    service: str | None,
    namespace: str | None,
    all_namespaces: bool,
    output: str,
    strict: bool,
    watch: bool,
    interval: float,
    **flags: str | None,
) -> int:
    """Show each NEG's endpoints, their health, and any trouble."""
    scope = read_scope(service, namespace, all_namespaces, SERVICE_KINDS)

    from negsync.cli.session import start_session
    from negsync.tools.status import status_report

    session = start_session(flags, "" if all_namespaces else scope.namespace or None)
    connection = session.connect(need_cloud=False)

    def check() -> "StatusReport":
        return status_report(connection, session.lease, session.namespace, scope.name)

    def show(found: "StatusReport") -> None:
        _show(found, output, watch, bool(session.settings.classes))
        if not (found.services or found.incomplete or any(each.service for each in found.warnings)):
            where = f" in namespace {session.namespace}; -A shows all namespaces" if session.namespace else ""
            note(f"No Service asks for a NEG{where}")

    if watch:
        keep_showing(check, show, interval, output)
    show(found := check())
    return _exit_code(found, strict)


def _exit_code(found: "StatusReport", strict: bool) -> int:
    if found.troubled or (strict and found.warnings):
        return 1
    return 2 if found.incomplete or (strict and found.warnings_incomplete) else 0


def _show(found: "StatusReport", output: str, watch: bool, with_project: bool) -> None:
    note_unchecked(found.unchecked)
    if output == "json":
        print_json(asdict(found), one_line=watch)
        return
    _show_negs([(each.service, neg) for each in found.services for neg in each.negs], with_project)
    for each in found.services:
        _show_findings(each)
    for warning in found.warnings:
        subject = f"{warning.service}: " if warning.service else ""
        say(subject, Colored(warning.reason, "yellow"), f": {warning.message}")


def _show_negs(negs: list[tuple[str, "NegStatus"]], with_project: bool) -> None:
    """On a terminal the troubles go below the table, because a narrow column would split their addresses."""
    if negs:
        rows = (_row(service, neg) for service, neg in negs)
        print_table(_HEADERS, rows, project=with_project, trouble=not sys.stdout.isatty())
    for service, neg in negs if sys.stdout.isatty() else ():
        if neg.trouble:
            console().print(printable(f"{service}: {neg.zone}/{neg.neg}: {neg.trouble}"), style="red")


def _show_findings(status: "ServiceStatus") -> None:
    subject = f"{status.service}: "
    for problems, color in ((status.problems, "red"), (status.notices, "yellow")):
        for problem in problems:
            say(subject, Colored(problem.reason, color), f": {problem.message}")
    for held in (held for neg in status.negs for held in neg.held):
        say(subject, Colored("Held", "yellow"), f": {held}")
    if status.incomplete and status.synced == "Synced":
        say(subject, "the controller's last report is Synced")


def _row(service: str, neg: "NegStatus") -> list[Cell]:
    return [
        service,
        neg.project,
        str(neg.port or ""),
        neg.zone,
        neg.neg if neg.role == "current" else f"{neg.neg} ({neg.role})",
        str(neg.wanted),
        "" if neg.attached is None else str(neg.attached),
        ", ".join(f"{count} {state}" for state, count in neg.health.items()),
        neg.trouble,
    ]
