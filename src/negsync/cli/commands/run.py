"""`negsync run`: the controller."""

import gc
import os

import click

from negsync.cli.flags import SettingsCommand, klog_flags, read_settings, require_lease_name
from negsync.config.options import shareable, variable_of
from negsync.config.settings import Settings
from negsync.config.values import checked, count

_DEBUG_VERBOSITY = 4


@click.command(cls=SettingsCommand)
@klog_flags
def run(**flags: str | None) -> None:
    """Run the controller.

    Each flag can also be set by a variable, such as NEGSYNC_PROJECT_ID, or in the --config file.
    """
    if _asks_for_debug("-v", flags["v"]):
        flags["log_level"] = flags["log_level"] or "debug"
    environ = dict(os.environ)
    # A variable named V may be meant for another program, so it is ignored unless it is a number.
    if not flags["v"] and environ.get("V", "").isdecimal() and _asks_for_debug("V", environ["V"]):
        environ.setdefault(variable_of("log-level"), "debug")
    settings, given = read_settings(Settings, flags, environ, bare_names=True)
    if settings.is_shard and settings.leader_elect and not settings.dry_run:
        require_lease_name(given, "--namespaces or --service-selector")

    from negsync.cli.daemon import daemon

    with daemon(settings) as process:
        from negsync.controllers.run import run as run_controller
        from negsync.kube.lease import LeaseTimings

        # Otherwise each full collection would walk the SDKs' objects, and stall every thread meanwhile.
        gc.freeze()
        published = shareable(Settings, {name: text for name, (text, _) in given.items()})
        run_controller(settings, published, process, LeaseTimings())


def _asks_for_debug(origin: str, verbosity: str | None) -> bool:
    return checked(lambda text: count(text, least=0), verbosity or "0", f"{origin}: ") >= _DEBUG_VERBOSITY
