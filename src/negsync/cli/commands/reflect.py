"""`negsync reflect`: copies endpoints into a hub cluster."""

import click

from negsync.cli.flags import SettingsCommand, read_settings, require_lease_name
from negsync.controllers.reflect.settings import ReflectSettings


@click.command(cls=SettingsCommand, settings=ReflectSettings)
def reflect(**flags: str | None) -> None:
    """Copy Services' endpoints into a hub cluster.

    A Service annotated negsync.dev/reflect is copied if the hub's Service of that name lists --cluster-id in
    negsync.dev/accept-from. Each flag can also be set by a variable, such as NEGSYNC_CLUSTER_ID, or in the
    --config file.
    """
    settings, given = read_settings(ReflectSettings, flags)
    if settings.namespaces and settings.leader_elect:
        require_lease_name(given, "--namespaces")

    from negsync.cli.daemon import daemon

    with daemon(settings) as process:
        from negsync.controllers.reflect.run import run

        run(settings, process)
