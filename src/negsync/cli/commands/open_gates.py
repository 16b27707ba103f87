"""`negsync open-gates`: lets rollouts go on while negsync is down."""

import click

from negsync.cli.flags import SettingsCommand, namespace_flags, read_scope, read_settings
from negsync.config.settings import Settings
from negsync.model.errors import NegsyncError


@click.command("open-gates", cls=SettingsCommand, only=("kubeconfig", "context", "namespaces", "dry-run"))
@namespace_flags("all")
def open_gates(namespace: str | None, all_namespaces: bool, **flags: str | None) -> None:
    """Open every waiting readiness gate.

    It needs no cloud access and no running controller. The pods become Ready whether or not a load balancer
    knows them, so a rollout may then stop the only pods that get traffic.
    """
    settings, _ = read_settings(Settings, flags)
    scope, namespaces = read_scope(None, namespace, all_namespaces), settings.namespaces
    if namespace == "":
        raise NegsyncError("-n is empty; give a namespace, or -A to open the gates in all")
    if scope.namespace:
        if namespaces and scope.namespace not in namespaces:
            raise NegsyncError(f"namespace {scope.namespace} is not in --namespaces {','.join(namespaces)}")
        namespaces = (scope.namespace,)

    from negsync.controllers.gates.open_all import open_all_gates, waiting_pods
    from negsync.kube.client import KubeClient

    kube = KubeClient(settings.kubeconfig, settings.context or None)
    if settings.dry_run:
        verb, pods = "would open", [pod.key for pod in waiting_pods(kube, namespaces)]
    else:
        verb, pods = "opened", open_all_gates(kube, namespaces)
    for pod in pods:
        click.echo(f"{verb} {pod}")
    if not pods:
        click.echo("no pod waits at its gate")
