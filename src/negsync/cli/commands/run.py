"""`negsync run`: the controller."""

import gc
import os

import click

from negsync.cli.flags import SettingsCommand, by_flag_name, klog_flags, settings_flags
from negsync.config.options import build, gather, shareable, variable_of
from negsync.config.settings import Settings
from negsync.config.values import count
from negsync.model.errors import NegsyncError

_DEBUG_VERBOSITY = 4


@click.command(cls=SettingsCommand)
@settings_flags(Settings)
@klog_flags
def run(**flags: str | None) -> None:
    """Run the controller.

    Each flag can also be set by a variable, such as NEGSYNC_PROJECT_ID, or in the --config file.
    """
    if _asks_for_debug("-v", flags["v"]):
        flags["log_level"] = flags["log_level"] or "debug"
    environ = dict(os.environ)
    # So short a name may be there for another program, and then it is no number.
    if not flags["v"] and environ.get("V", "").isdecimal() and _asks_for_debug("V", environ["V"]):
        environ.setdefault(variable_of("log-level"), "debug")
    given = gather(Settings, by_flag_name(flags), environ, bare_names=True)
    settings = build(Settings, given)
    lease_name, _ = given.get("leader-election-id", ("", ""))
    if settings.is_shard and settings.leader_elect and not settings.dry_run and not lease_name.strip():
        raise NegsyncError(
            "with --namespaces or --service-selector, set --leader-election-id too: shards that share a Lease"
            " would wait for each other"
        )

    from negsync.cli.daemon import daemon

    with daemon(settings) as process:
        from negsync.controllers.run import run as run_controller
        from negsync.kube.lease import LeaseTimings

        # Otherwise each full collection would walk the SDKs' objects, and stall every thread meanwhile.
        gc.freeze()
        published = shareable(Settings, {name: text for name, (text, _) in given.items()})
        run_controller(settings, published, process, LeaseTimings())


def _asks_for_debug(origin: str, verbosity: str | None) -> bool:
    try:
        return count(verbosity or "0", least=0) >= _DEBUG_VERBOSITY
    except ValueError as error:
        raise NegsyncError(f"{origin}: {error}") from None
