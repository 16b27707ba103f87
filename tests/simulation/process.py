"""One life of the controller: the real leader, wired to the timeline and straight to the emulator."""

from types import SimpleNamespace

import msgspec

from negsync.compute.api import Compute
from negsync.compute.client import Operation, path_of
from negsync.compute.errors import error_from_reply
from negsync.compute.rate_limiter import RateLimiter
from negsync.compute.wire import WireOperation
from negsync.controllers.manager import Manager
from negsync.endpoints.watcher import Watcher
from negsync.kube.lease import Term
from negsync.model.cloud import Create, Delete, Patch
from negsync.model.errors import CloudError, Fault
from tests.simulation.timeline import Crashed, Jobs


class DirectClient:
    """`ComputeClient` without HTTP, which would take most of the time."""

    def __init__(self, emulator, timeline, jobs, random):
        self.project = emulator.project
        self._emulator = emulator
        self._timeline = timeline
        self._jobs = jobs
        self._random = random

    def authorize(self):
        if not self._jobs.alive:
            raise Crashed

    def call(self, reply, method, path, query=None, body=None, timeout=None):
        answer = self._emulator.handle(method, f"/compute/v1/projects/{self.project}/{path}", query, body)
        data = msgspec.json.encode(answer.body)
        if delay := answer.delay or (self._random.random() < 0.1 and self._random.uniform(0, 1.5)):
            self._timeline.sleep(delay)
            self.authorize()
        if answer.lost:
            raise CloudError(Fault.UNAVAILABLE, "no reply")
        if answer.status != 200:
            raise error_from_reply(answer.status, data)
        return msgspec.json.decode(data, type=reply)

    def send(self, write, request_id):
        method, path = "POST", path_of(write.resource)
        if isinstance(write, Patch):
            method, body = (
                "PATCH",
                {"fingerprint": write.before.fingerprint, "backends": list(write.backends)},
            )
        elif isinstance(write, Delete):
            method, body = "DELETE", None
        elif isinstance(write, Create):
            neg, path = write.neg, path.rpartition("/")[0]
            body = {"name": neg.ref.name, "description": neg.description, "network": neg.network}
            body["networkEndpointType"] = neg.type
        else:
            path += f"/{write.verb}NetworkEndpoints"
            body = {
                "networkEndpoints": [{"ipAddress": ip, "port": port} for ip, port in sorted(write.endpoints)]
            }
        return Operation.of(
            self.call(WireOperation, method, path, {"requestId": request_id}, body), write.resource
        )


class Process:
    def __init__(self, config, cluster, emulator, timeline, metrics, random):
        self.config = config
        self.term = Term(timeline)
        self.jobs = jobs = Jobs(timeline, random)
        sources = SimpleNamespace(services=cluster.services.cache, slices=cluster.slices.cache)
        watcher = Watcher(sources, config.settings.address_map)
        limit = config.settings.compute_writes_per_minute
        budget = RateLimiter(config.settings.compute_reads_per_minute, limit, 10, timeline, metrics)
        compute = Compute(DirectClient(emulator, timeline, jobs, random), budget, timeline, metrics)
        self._leader = leader = Manager(
            config,
            watcher,
            compute,
            cluster,
            cluster,
            cluster.list_services,
            self.term,
            jobs,
            timeline,
            metrics,
        )
        self._queues = [(workers.queue, workers) for workers, _ in leader.workers]

    def work(self):
        for queue, workers in self._queues:
            if (key := queue.poll()) is not None:
                workers.process(key)
                return True
        return min(filter(None, (queue.next_due() for queue, _ in self._queues)), default=None)

    def crash(self):
        self.jobs.alive = False
        self._leader.stop()
