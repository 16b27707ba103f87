"""Finds the settings for a command that inspects a cluster, and tells the user which cluster that is.

This imports the Kubernetes SDK, so commands import it inside their function.
"""

import time
from dataclasses import dataclass

from negsync.cli.flags import Flags, read_settings
from negsync.cli.output import note
from negsync.compute.api import Compute
from negsync.config.cluster import ClusterConfig
from negsync.config.options import Given, build
from negsync.config.settings import Settings
from negsync.controllers.discovery import connect_compute
from negsync.kube.client import KubeClient
from negsync.kube.lease import lease_key
from negsync.model.errors import KubeError, NegsyncError
from negsync.model.objects import Key
from negsync.model.problems import some
from negsync.runtime.logs import configure_logging
from negsync.runtime.process import Process
from negsync.tools.cluster_view import Connection, connect
from negsync.tools.leases import Lease, get_lease, leases_with_settings


@dataclass(frozen=True)
class Session:
    settings: Settings
    kube: KubeClient
    # The Lease that `run` would take with these settings. It need not exist.
    lease: Key
    # Where the settings that were not given came from, in words.
    source: str
    # Empty for all namespaces.
    namespace: str

    def announce(self, project: str, cluster: str) -> None:
        projects = f"project {project or 'unknown'}" + (" and the classes" if self.settings.classes else "")
        where = f"context {self.kube.context}, {projects}, cluster {cluster or 'unknown'}"
        note(f"Looking at {where}; {self.source}")

    def connect(self, *, need_cloud: bool) -> Connection:
        """Connects to Google Cloud, and tells the user which project and cluster were found."""
        connection = connect(self.settings, self.kube, need_cloud=need_cloud)
        self.announce(connection.config.project, connection.config.cluster_id)
        return connection


def own_settings(flags: Flags) -> tuple[Settings, Given]:
    """Reads the settings from the flags, the environment and the file, without those on a Lease."""
    settings, given = read_settings(Settings, flags)
    # These commands print what they find, and a log would say it twice.
    configure_logging(settings.log_level if "log-level" in given else "error", settings.log_format)
    return settings, given


def start_session(flags: Flags, namespace: str | None = "") -> Session:
    """`flags` come from a `SettingsCommand`. Among shards, the one that serves `namespace` is used.

    An empty namespace stands for all, and None for that of the kubeconfig's context.
    """
    own, given = own_settings(flags)
    kube = KubeClient(own.kubeconfig, own.context or None)
    if namespace is None:
        namespace = kube.namespace
    key = lease_key(own.leader_election_id, own.leader_election_namespace)
    try:
        lease = _find_lease(kube, key, namespace, named="leader-election-id" in given)
    except KubeError as error:
        if error.status != 403:
            raise
        source = f"you may not read Lease {key}, so only the settings given apply"
        return Session(own, kube, key, source, namespace)
    if lease is None:
        return Session(own, kube, key, _no_lease(kube, key, given), namespace)
    published = {name: (text, f"{name} on Lease {lease.key}") for name, text in lease.settings.items()}
    # The leader publishes its NEG zones even where they only follow from its mapping.
    if "zone-mapping" in given:
        theirs = build(Settings, published)
        if set(theirs.neg_zones) == set(theirs.zone_mapping.values()):
            published.pop("neg-zones", None)
    return Session(
        build(Settings, published | given), kube, lease.key, f"settings from Lease {lease.key}", namespace
    )


def connect_to_cloud(flags: Flags) -> tuple[ClusterConfig, Compute, Process]:
    """For a command that reads only Google Cloud. Given a project, it goes on without the cluster."""
    try:
        connection = start_session(flags).connect(need_cloud=True)
        assert isinstance(connection.compute, Compute)
        return connection.config, connection.compute, connection.process
    except NegsyncError as error:
        settings, process = own_settings(flags)[0], Process()
        if not settings.project_id:
            raise NegsyncError(f"{error}; to go on without a cluster, give --project-id") from error
    config = ClusterConfig(settings, settings.cluster_id, "", settings.project_id, ())
    return config, connect_compute(settings, process.clock, process.metrics), process


def _find_lease(kube: KubeClient, key: Key, namespace: str, named: bool) -> Lease | None:
    lease = get_lease(kube, key)
    own = lease if lease and lease.settings else None
    if named:
        return own
    found = leases_with_settings(kube, key.namespace)
    shards = [each for each in found if each.serves(namespace)] or found
    # A Lease outlives its controller, and after a crash so does the holder's name.
    shards = [each for each in shards if each.is_live(time.time())] or shards
    if len(shards) > 1:
        names = some((each.key.name for each in shards), most=20)
        raise NegsyncError(
            f"several shards have a Lease in {key.namespace}: {names}; choose one with --leader-election-id"
        )
    return shards[0] if shards else own


def _no_lease(kube: KubeClient, key: Key, given: Given) -> str:
    words = f"no controller has published settings on Lease {key}, so only those given apply"
    # Any tenant can make a Lease in its own namespace, so Leases elsewhere are mentioned but never used.
    if "leader-election-namespace" not in given and (elsewhere := leases_with_settings(kube)):
        found = some(each.key for each in elsewhere)
        fix = "set --leader-election-namespace and --leader-election-id"
        return f"{words} (if {found} is your controller's, {fix})"
    return words
