"""The real controller, wired to the timeline, the in-memory cluster and straight to the emulator.

This is the only part of the harness that knows the controller's internals. It mirrors `negsync run`, less
the informers, the elector and the threads.
"""

from functools import partial
from types import SimpleNamespace

import msgspec
from prometheus_client import CollectorRegistry

from negsync.annotations.names import generated_name
from negsync.compute.api import Compute
from negsync.compute.client import TIMEOUT, WAIT_TIMEOUT, Operation, path_of, scope_of
from negsync.compute.errors import classify, error_from_reply
from negsync.compute.rate_limiter import RateLimiter
from negsync.compute.wire import WireNeg, WireOperation
from negsync.config.cluster import ClusterConfig
from negsync.config.options import build
from negsync.config.settings import Settings
from negsync.controllers.manager import Manager
from negsync.endpoints.watcher import Watcher
from negsync.kube.decode.objects import decode_node, decode_pod, decode_service, decode_slice
from negsync.kube.lease import Term
from negsync.model.cloud import Change, Create, Delete
from negsync.model.errors import CloudError, Fault
from negsync.plan.observed import LIST_LAG
from negsync.runtime.metrics import Metrics
from negsync.runtime.store import Store
from tests.harness.base import BaseController
from tests.harness.timeline import Crashed, Jobs

__all__ = ["LIST_LAG", "Process", "classify", "decode", "generated_name"]

_DECODERS = {"Service": decode_service, "EndpointSlice": decode_slice, "Pod": decode_pod, "Node": decode_node}


def decode(manifest):
    """The object as an informer would cache it."""
    return _DECODERS[manifest["kind"]](msgspec.json.encode(manifest))


class Process(BaseController):
    """One life of the controller. It leads from the start, and runs as the timeline advances."""

    def __init__(self, timeline, cluster, emulator, flags):
        """`flags` holds the text of each setting, by its flag's name."""
        settings = build(Settings, {name: (text, f"--{name}") for name, text in flags.items()})
        self.config = ClusterConfig(
            settings, settings.cluster_id, cluster.uid, emulator.project, settings.configured_zones
        )
        self.term = term = Term(timeline)
        self.registry = CollectorRegistry()
        self._timeline = timeline
        self._jobs = jobs = Jobs(timeline)
        self._stops = []
        metrics = Metrics(self.registry)

        sources = SimpleNamespace(
            services=self._watch(cluster.services, settings.namespaces),
            slices=self._watch(cluster.slices, settings.namespaces),
            pods=partial(self._watch, cluster.pods, settings.namespaces),
            nodes=partial(self._watch, cluster.nodes, ()),
        )
        watcher = Watcher(sources, settings.address_map, gates=settings.readiness_gates, clock=timeline)
        limits = settings.compute_reads_per_minute, settings.compute_writes_per_minute
        limiter = RateLimiter(*limits, settings.reconcile_requeue_delay_seconds, timeline, metrics)
        compute = Compute(DirectClient(emulator, timeline, jobs), limiter, timeline, metrics)
        manager = Manager(
            self.config,
            watcher,
            compute,
            cluster,
            cluster,
            cluster.list_services,
            cluster.opted_out.__contains__,
            term,
            jobs,
            timeline,
            metrics,
        )
        self.cache = manager.caches[self.config.project]
        self._stops.append(manager.stop)
        self._queues = [(workers.queue, workers) for workers in manager.workers]
        timeline.processes.append(self)

    def lose_lease(self):
        """The process goes on running, as one does that has yet to notice."""
        self.term.end()

    def stop(self):
        """At once, as a crash does. Operations that the cloud has accepted go on."""
        self._jobs.alive = False
        self._timeline.processes.remove(self)
        for stop in self._stops:
            stop()

    def families(self):
        return self.registry.collect()

    def next_reconcile(self):
        for queue, workers in self._queues:
            if (key := queue.poll()) is not None:
                return partial(workers.process, key)
        return None

    def _watch(self, feed, namespaces):
        cache = feed.watch(Store(namespaces))
        self._stops.append(partial(feed.unwatch, cache))
        return cache


class DirectClient:
    """`ComputeClient` without HTTP, which would take most of the time. Calls last as long as real ones."""

    def __init__(self, emulator, timeline, jobs, project=None, token=""):
        self.project = project or emulator.project
        self._token = token
        self._emulator = emulator
        self._timeline = timeline
        self._jobs = jobs

    def for_class(self, project, service_account):
        """The service account stands in for its token."""
        return DirectClient(self._emulator, self._timeline, self._jobs, project, service_account)

    def authorize(self):
        if not self._jobs.alive:
            raise Crashed

    def call(self, reply, method, path, query=None, body=None, timeout=TIMEOUT):
        deadline = self._timeline.now() + timeout
        # A path may name its own project, as that of a Shared VPC network does.
        path = path if path.startswith("projects/") else f"projects/{self.project}/{path}"
        answer = self._emulator.handle(method, f"/compute/v1/{path}", query, body, self._token)
        # The reply is encoded first, so that it does not show what happens while it is on its way.
        data = msgspec.json.encode(answer.body)
        self._sleep(answer.delay or self._timeline.lateness(_slow_reply), deadline)
        if answer.blocks_on:
            answer = self._wait(answer.blocks_on, deadline)
            data = msgspec.json.encode(answer.body)
        if answer.lost:
            raise CloudError(Fault.UNAVAILABLE, "no reply")
        if answer.status != 200:
            raise error_from_reply(answer.status, data)
        return msgspec.json.decode(data, type=reply)

    def get_neg(self, ref):
        return self.call(WireNeg, "GET", path_of(ref))

    def get_operation(self, operation, wait):
        path = f"{scope_of(operation.resource)}/operations/{operation.name}"
        if wait:
            reply = self.call(WireOperation, "POST", f"{path}/wait", timeout=WAIT_TIMEOUT)
        else:
            reply = self.call(WireOperation, "GET", path)
        return Operation.of(reply, operation.resource)

    def prepare(self, write, request_id):
        method, path, body = request_for(write)
        query = {"requestId": request_id}
        return lambda: Operation.of(self.call(WireOperation, method, path, query, body), write.resource)

    def _wait(self, operation_path, deadline):
        """Blocks until the operation is done, or the cloud ends the long poll."""
        ends = self._timeline.now() + self._emulator.owner_of(operation_path).behaviour.wait_timeout
        while True:
            # The emulator says when the operation next changes, so it need not wake this job.
            answer, next_change = self._emulator.follow(operation_path, _do_nothing)
            left = ends - self._timeline.now()
            if next_change is None or left <= 0:
                return answer
            self._sleep(min(next_change, left), deadline)

    def _sleep(self, seconds, deadline):
        if seconds:
            left = deadline - self._timeline.now()
            self._timeline.sleep(min(seconds, left))
            self.authorize()
            if seconds > left:
                raise CloudError(Fault.UNAVAILABLE, "no reply in time")


def request_for(write):
    """The method, path and body that the real client sends. The tests of that client check this."""
    path = path_of(write.resource)
    if isinstance(write, Change):
        endpoints = [{"ipAddress": ip, "port": port} for ip, port in sorted(write.endpoints)]
        return "POST", f"{path}/{write.verb}NetworkEndpoints", {"networkEndpoints": endpoints}
    if isinstance(write, Create):
        neg = write.neg
        body = {"name": neg.ref.name, "description": neg.description, "network": neg.network}
        return "POST", path.rpartition("/")[0], body | {"networkEndpointType": neg.type}
    if isinstance(write, Delete):
        return "DELETE", path, None
    return "PATCH", path, {"fingerprint": write.before.fingerprint, "backends": list(write.backends)}


def _slow_reply(random):
    return random.uniform(0, 1.5) if random.random() < 0.1 else 0.0


def _do_nothing():
    pass
