"""The wiring of `negsync run`."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial

# The SDK is loaded at the start, so that no write ever waits for it.
import negsync.compute.sdk  # noqa: F401
from negsync.config.cluster import ClusterConfig
from negsync.config.settings import Settings
from negsync.controllers.discovery import connect_compute, discover_config
from negsync.controllers.manager import Manager
from negsync.controllers.preflight.cloud import CloudChecks
from negsync.controllers.preflight.wait import pass_preflight
from negsync.endpoints.sources import Sources
from negsync.endpoints.startup import supervised
from negsync.endpoints.watcher import Watcher
from negsync.kube.client import KubeClient
from negsync.kube.events import Events
from negsync.kube.identity import read_cluster_id, read_cluster_uid
from negsync.kube.informers import Informers
from negsync.kube.leadership import lead
from negsync.kube.lease import Elector, LeaseTimings, Term, lease_key
from negsync.kube.namespaces import has_opted_out
from negsync.kube.patches import Patches
from negsync.kube.resources import services_kind
from negsync.model import keys
from negsync.model.errors import NegsyncError
from negsync.model.objects import Service
from negsync.runtime.logs import log
from negsync.runtime.process import Process
from negsync.runtime.scheduler import ThreadScheduler

# Something that every replica serves once its caches are filled, whether it leads or not.
Server = Callable[[ClusterConfig, Watcher, KubeClient, Process], AbstractContextManager[object]]

# Kubernetes allows an object 256 KiB of annotations. The rest is left for those of other tools.
_MOST_PUBLISHED = 252 << 10


def run(
    settings: Settings,
    published: Mapping[str, str],
    process: Process,
    timings: LeaseTimings,
    server: Server = lambda *_: nullcontext(),
) -> None:
    """Returns once the process is told to stop. The leader puts the `published` settings on its Lease."""
    clock, metrics = process.clock, process.metrics
    kube = KubeClient(settings.kubeconfig, settings.context or None, process.stop)
    if settings.preflight and not _preflight(settings, kube, process):
        return
    compute = connect_compute(settings, clock, metrics)
    config = discover_config(settings, kube, compute)
    log.info(
        "Starting",
        cluster=config.cluster_id,
        uid=config.cluster_uid,
        project=config.project,
        zones=",".join(config.zones),
    )

    informers = Informers(kube, clock, settings.watch_timeout)
    sources = Sources(
        informers, settings.namespaces, settings.endpoint_source, reads_gke=settings.read_gke_annotations
    )
    watcher = Watcher(sources, settings.address_map, gates=settings.readiness_gates, clock=clock)
    lease = lease_key(settings.leader_election_id, settings.leader_election_namespace)
    # What was looked up is published too, because a command on a laptop would find other answers, or none.
    resolved = {
        "project-id": config.project,
        "cluster-id": config.cluster_id,
        "neg-zones": ",".join(config.zones),
    }
    text = json.dumps({**published, **resolved}, sort_keys=True)
    if settings.leader_elect and len(text) > _MOST_PUBLISHED:
        raise NegsyncError(
            f"the settings take {len(text) >> 10} KiB on the Lease, which holds {_MOST_PUBLISHED >> 10} KiB;"
            " use globs in grants, let classes inherit, or divide the settings among shards"
        )
    elects = settings.leader_elect and not settings.dry_run
    elector = Elector(kube, lease, clock, timings, {keys.LEASE_SETTINGS: text}) if elects else None

    def list_services(namespace: str) -> list[Service]:
        return list(services_kind(settings.read_gke_annotations).list(kube, namespace))

    @contextmanager
    def work(term: Term) -> Iterator[None]:
        with ExitStack() as stack:
            scheduler = ThreadScheduler(clock)
            stack.callback(scheduler.stop)
            events = Events(kube, scheduler, clock, lease.namespace)
            manager = Manager(
                config,
                watcher,
                compute,
                # A worker that waited out one Service's Retry-After would hold up the patches of others.
                Patches(kube.without_waiting()),
                events,
                list_services,
                partial(has_opted_out, kube),
                term,
                scheduler,
                clock,
                metrics,
            )
            stack.callback(manager.stop)
            for workers in manager.workers:
                stack.enter_context(workers.running(process.health))
            yield

    with supervised(watcher, informers, process), server(config, watcher, kube, process):
        lead(elector, work, process)


def _preflight(settings: Settings, kube: KubeClient, process: Process) -> bool:
    uid = read_cluster_uid(kube)
    cluster_id = settings.cluster_id or read_cluster_id(kube, uid)
    # Each round starts afresh, so that it finds credentials that were missing or have been replaced.
    return pass_preflight(
        lambda: CloudChecks(settings, process, kube, cluster_id, uid).run(),
        process,
        settings.reconcile_requeue_delay_seconds,
    )
