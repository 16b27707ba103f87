"""`negsync run`: the controller."""

import gc
import os
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING

import click

from negsync.cli.flags import SettingsCommand, klog_flags, read_settings, require_lease_name
from negsync.config.options import shareable, variable_of
from negsync.config.settings import Settings
from negsync.config.values import checked, count
from negsync.model.errors import NegsyncError

if TYPE_CHECKING:
    from negsync.controllers.run import Server
    from negsync.runtime.process import Process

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
        server = _webhook(settings, process)

        from negsync.controllers.run import run as run_controller
        from negsync.kube.lease import LeaseTimings

        # Otherwise each full collection would walk the SDKs' objects, and stall every thread meanwhile.
        gc.freeze()
        published = shareable(Settings, {name: text for name, (text, _) in given.items()})
        run_controller(settings, published, process, LeaseTimings(), server)


def _webhook(settings: Settings, process: "Process") -> "Server":
    if settings.webhook_bind_address is None:
        return lambda *_: nullcontext()
    from negsync.webhook.certificates import MountedCertificate

    if not settings.webhook_cert_dir and not (settings.webhook_secret and settings.webhook_configuration):
        raise NegsyncError(
            "--webhook-bind-address needs --webhook-secret and --webhook-configuration,"
            " or else --webhook-cert-dir, with tls.crt and tls.key"
        )
    # A bad directory is reported before the SDKs are loaded and the caches are filled.
    mounted = MountedCertificate(settings.webhook_cert_dir) if settings.webhook_cert_dir else None
    process.readiness.set("webhook", lambda: "not listening yet")

    from negsync.webhook.run import serve

    return partial(serve, settings.webhook_bind_address, mounted)


def _asks_for_debug(origin: str, verbosity: str | None) -> bool:
    return checked(lambda text: count(text, least=0), verbosity or "0", f"{origin}: ") >= _DEBUG_VERBOSITY
