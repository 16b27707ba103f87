"""`negsync lint`: mistakes in manifests, found offline."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from negsync.cli.flags import FILE, SettingsCommand, manifest_flags, read_settings
from negsync.cli.output import Colored, note, output_flag, print_json, print_table, say
from negsync.config.settings import Settings

if TYPE_CHECKING:
    from negsync.tools.lint.services import Report


@click.command(cls=SettingsCommand)
@click.argument("files", metavar="[FILE]...", type=FILE, nargs=-1)
@manifest_flags
@click.option("-n", "--namespace", default="", metavar="NAME", help="For manifests that name none.")
@click.option("--strict", is_flag=True, help="Exit with 1 for every warning.")
@output_flag
@click.pass_context
def lint(
    ctx: click.Context,
    /,
    files: tuple[str, ...],
    filename: tuple[str, ...],
    recursive: bool,
    namespace: str,
    strict: bool,
    output: str,
    **flags: str | None,
) -> None:
    """Check the annotations in manifests, offline.

    Takes YAML or JSON, with or without -f. It also lists the NEG names. Generated ones need --cluster-id.
    Each of --allow-backend-service, --allow-neg-name and --max-negs-per-namespace is checked if it is given.

    Exits with 1 for an error or a warning in a manifest, and with 2 if a file cannot be read. Warnings that
    are marked "fails only with --strict" are the exception.
    """
    from negsync.config.manifests import ManifestError, manifest_files, read_manifests
    from negsync.tools.lint.services import lint as lint_manifests

    if not (files or filename):
        raise click.UsageError("give a file, a directory, or - for standard input")
    settings, _ = read_settings(Settings, flags)
    manifests, empty, unreadable = [], [], []
    for file in manifest_files((*files, *filename), recursive):
        try:
            manifests += (found := read_manifests(file, namespace))
            empty += [] if found else ["standard input" if file == "-" else file]
        except ManifestError as error:
            unreadable.append({"file": error.file, "line": error.line, "message": error.cause})
            note(f"negsync: {error}")
    report = lint_manifests(manifests, settings, empty)
    if output == "json":
        findings = [asdict(each) for each in report.findings]
        negs = [asdict(neg) | {"service": str(neg.service)} for neg in report.negs]
        print_json({"findings": findings, "negs": negs, "unreadable": unreadable})
    elif manifests or empty or not unreadable:
        _print(report)
    failed = any(strict or not each.strict_only for each in report.findings)
    ctx.exit(2 if unreadable else 1 if failed else 0)


def _print(report: "Report") -> None:
    for each in report.findings:
        severity = Colored(each.severity, "red" if each.severity == "error" else "yellow")
        text = ": ".join(filter(None, (each.object, each.message)))
        remark = " (fails only with --strict)" if each.strict_only else ""
        say(f"{each.file}:{each.line}: ", severity, f": {text}{remark}")
    if report.findings and report.negs:
        say()
    if report.negs:
        columns = 4 if any(neg.project for neg in report.negs) else 3
        rows = (
            (str(neg.service), str(neg.port), neg.name or "(generated)", neg.project or "(unknown)")[:columns]
            for neg in report.negs
        )
        print_table(("SERVICE", "PORT", "NEG", "PROJECT")[:columns], rows)
    if not all(neg.name for neg in report.negs):
        note("To see generated names, give --cluster-id, and -n for manifests that name no namespace.")
    note(f"Services: {report.services}, findings: {len(report.findings)}")
