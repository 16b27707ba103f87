"""`negsync reflect`: copies endpoints into a hub cluster."""

import os

import click

from negsync.cli.flags import SettingsCommand, by_flag_name, settings_flags
from negsync.config.options import build, gather
from negsync.controllers.reflect.settings import ReflectSettings
from negsync.model.errors import NegsyncError


@click.command(cls=SettingsCommand)
@settings_flags(ReflectSettings)
def reflect(**flags: str | None) -> None:
    """Copy Services' endpoints into a hub cluster.

    A Service annotated negsync.dev/reflect is copied if the hub's Service of that name lists --cluster-id in
    negsync.dev/accept-from. Each flag can also be set by a variable, such as NEGSYNC_CLUSTER_ID, or in the
    --config file.
    """
    given = gather(ReflectSettings, by_flag_name(flags), os.environ)
    settings = build(ReflectSettings, given)
    lease_name, _ = given.get("leader-election-id", ("", ""))
    if settings.namespaces and settings.leader_elect and not lease_name.strip():
        raise NegsyncError("with --namespaces, set --leader-election-id too: shards must not share a Lease")

    from negsync.cli.daemon import daemon

    with daemon(settings) as process:
        from negsync.controllers.reflect.run import run
        from negsync.kube.lease import LeaseTimings

        run(settings, process, LeaseTimings())
