"""The wiring of `negsync reflect`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from negsync.controllers.reflect.hub import Hub
from negsync.controllers.reflect.reflector import Reflector
from negsync.controllers.reflect.settings import ReflectSettings
from negsync.endpoints.sources import Sources
from negsync.endpoints.startup import supervised
from negsync.endpoints.watcher import Watcher
from negsync.kube.client import KubeClient
from negsync.kube.events import Events
from negsync.kube.informers import Informers
from negsync.kube.leadership import lead
from negsync.kube.lease import Elector, LeaseTimings, Term, lease_key
from negsync.model.address_map import AddressMap
from negsync.model.errors import KubeError, NegsyncError
from negsync.model.objects import Key
from negsync.runtime.logs import log
from negsync.runtime.process import Process
from negsync.runtime.scheduler import ThreadScheduler, repeat
from negsync.runtime.workers import Workers
from negsync.runtime.workqueue import WorkQueue

# An Event usually expires after twice this time.
_REMINDER_SECONDS = 1800.0


def run(settings: ReflectSettings, process: Process) -> None:
    """Returns once the process is told to stop."""
    clock, metrics = process.clock, process.metrics
    source = _connect("source", settings.source_kubeconfig, settings.source_context)
    target = _connect("target", settings.target_kubeconfig, settings.target_context)
    log.info("Starting", cluster=settings.cluster_id, source=source.host, hub=target.host)

    informers = Informers(source, clock, settings.watch_timeout)
    hub_informers = Informers(target, clock, settings.watch_timeout)
    sources = Sources(informers, settings.namespaces, settings.endpoint_source, with_metadata=True)
    watcher = Watcher(sources, AddressMap())
    hub = Hub(target.without_waiting(), hub_informers, settings)
    lease = lease_key(settings.leader_election_id, settings.leader_election_namespace)
    elector = Elector(source, lease, clock, LeaseTimings(), {}) if settings.leader_elect else None

    @contextmanager
    def work(term: Term) -> Iterator[None]:
        with ExitStack() as stack:
            scheduler = ThreadScheduler(clock)
            stack.callback(scheduler.stop)
            queue = WorkQueue[Key](
                "reflect",
                scheduler,
                clock,
                metrics,
                settings.reconcile_requeue_delay_seconds,
                lambda key: key.namespace,
                settings.workers,
            )
            events = Events(source, scheduler, clock, lease.namespace)
            reflector = Reflector(settings, watcher, hub, events, term, queue, clock)
            for stop in reflector.subscribe_to_changes():
                stack.callback(stop)
            repeat(scheduler, _REMINDER_SECONDS, reflector.remind)
            workers = Workers(queue, reflector.reconcile, clock, metrics)
            stack.enter_context(workers.running(process.health))
            yield

    with ExitStack() as stack:
        stack.callback(informers.stop)
        stack.callback(hub_informers.stop)
        try:
            hub_informers.wait_until_loaded()
        except KubeError as error:
            raise NegsyncError(f"in the hub: {error}; grant that, or narrow --namespaces") from error
        process.health.set("hub watches", hub_informers.trouble)
        stack.enter_context(supervised(watcher, informers, process))
        metrics.watch_age.source = lambda: [
            *informers.ages(),
            *(([f"hub-{resource}"], age) for (resource,), age in hub_informers.ages()),
        ]
        lead(elector, work, process)


def _connect(side: str, kubeconfig: str, context: str) -> KubeClient:
    """With two clusters, an error has to say which one it is about."""
    try:
        client = KubeClient(kubeconfig, context or None)
        client.request("GET", "/version")
    except KubeError as error:
        message = str(error).replace("--kubeconfig", f"--{side}-kubeconfig")
        message = message.replace("--context", f"--{side}-context")
        hint = "" if message != str(error) else f"; check --{side}-kubeconfig"
        raise NegsyncError(f"the {side} cluster: {message}{hint}") from error
    return client
