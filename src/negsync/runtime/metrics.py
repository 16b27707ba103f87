"""Every metric, declared once. Dashboards and alerts depend on these names."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import product

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

_RECONCILE_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 1, 5, 30, 120)
_CLOUD_BUCKETS = (0.1, 0.5, 1, 2, 3, 5, 10, 20, 30, 60, 120, 300, 900, 3600)
_COMPUTE_METHODS = (
    *("list", "aggregatedList", "get", "listEndpoints", "getBackendService", "wait", "getOperation"),
    *("insert", "delete", "attach", "detach", "patchBackendService"),
)

Samples = Iterable[tuple[Sequence[str], float]]


class SampledGauge(Collector):
    """A gauge that is computed at each scrape, so that the series of a deleted object disappears."""

    def __init__(
        self, name: str, help: str, labels: Sequence[str] = (), *, registry: CollectorRegistry
    ) -> None:
        self.name, self.help, self.labels = name, help, labels
        self.source: Callable[[], Samples] = tuple
        registry.register(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        family = GaugeMetricFamily(self.name, self.help, labels=self.labels)
        for values, number in self.source():
            family.add_metric(values, number)
        yield family


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.registry = registry
        counter, gauge = partial(Counter, registry=registry), partial(Gauge, registry=registry)
        cloud_histogram = partial(Histogram, buckets=_CLOUD_BUCKETS, registry=registry)
        histogram = partial(Histogram, buckets=_RECONCILE_BUCKETS, registry=registry)
        sampled = partial(SampledGauge, registry=registry)

        service = ["namespace", "service"]
        self.out_of_sync = sampled(
            "negsync_out_of_sync_seconds",
            "How long a Service's NEGs have differed from what is wanted; 0 in sync.",
            service,
        )
        self.service_synced = sampled(
            "negsync_service_synced", "The Synced condition, 1 or 0, with its reason.", [*service, "reason"]
        )
        self.serving = sampled(
            "negsync_serving", "Whether the port has a HEALTHY endpoint, 1 or 0.", [*service, "port"]
        )
        self.service_warnings = sampled(
            "negsync_service_warnings",
            "A Service's present problems, including those that leave Synced True.",
            [*service, "reason"],
        )
        self.unpatched = sampled(
            "negsync_service_unpatched_seconds",
            "How long negsync's patches of a Service have been refused or undone.",
            service,
        )
        self.endpoints = sampled(
            "negsync_endpoints",
            "Endpoints by state: attached, attaching, detaching or refused.",
            [*service, "port", "zone", "state"],
        )
        self.orphans = sampled("negsync_orphan_negs", "Zonal NEGs of this cluster that no Service wants.")
        self.programming = cloud_histogram(
            "negsync_programming_seconds",
            "From seeing a change in Kubernetes to the end of the operation that carries it out.",
            ["operation"],
        )
        self.compute_requests = counter(
            "negsync_compute_requests_total", "Compute API requests.", ["method", "result"]
        )
        self.operations = gauge("negsync_operations_in_flight", "Compute operations that have not ended.")
        self.throttled = counter(
            "negsync_throttled_seconds_total",
            "Time in which urgent calls were held back, by Google (cloud) or by negsync's own rate limit.",
            ["kind", "cause"],
        )
        self.scheduler_wait = cloud_histogram(
            "negsync_scheduler_wait_seconds", "How long a read or a write waited for its turn.", ["kind"]
        )
        self.namespace_writes = counter(
            "negsync_namespace_writes_total", "Compute writes, by the namespace they were for.", ["namespace"]
        )
        self.drift_check_age = sampled(
            "negsync_drift_check_age_seconds",
            "Time since a zone's NEGs were last listed.",
            ["project", "zone"],
        )
        self.class_up = sampled(
            "negsync_class_up",
            "1 while a class's NEGs can be listed, and none of its Services is denied a permission.",
            ["class", "project"],
        )
        self.drift = counter(
            "negsync_drift_repairs_total", "Changes made by someone else that were found, by kind.", ["kind"]
        )
        self.gate_wait = cloud_histogram(
            "negsync_gate_wait_seconds",
            "From a pod's containers being ready to its gate opening.",
            ["outcome"],
        )
        self.gates_waiting = sampled(
            "negsync_gates_waiting",
            "Pods whose containers are ready and whose gate is closed.",
            ["namespace"],
        )
        self.gate_longest_wait = sampled(
            "negsync_gate_longest_wait_seconds", "The longest wait among those pods.", ["namespace"]
        )
        self.webhook_requests = counter(
            "negsync_webhook_requests_total", "Admission requests that reached the webhook.", ["resource"]
        )
        self.watch_age = sampled(
            "negsync_watch_age_seconds", "Time since the API server last answered a watch.", ["resource"]
        )
        self.subscribers = sampled(
            "negsync_watcher_subscribers", "Subscribers to the watcher core's changes."
        )
        self.updates = counter("negsync_watcher_updates_total", "Changes that the watcher core passed on.")
        self.addresses = sampled("negsync_watcher_addresses", "Addresses in the watcher core's slices.")

        # These carry the names and labels of Go controllers, so that existing dashboards work.
        self.leader = gauge(
            "leader_election_master_status", "1 while this process holds the Lease.", ["name"]
        )
        prefix = "controller_runtime_reconcile"
        self.reconciles = counter(f"{prefix}_total", "Reconciles, by outcome.", ["controller", "result"])
        self.reconcile_errors = counter(f"{prefix}_errors_total", "Reconciles that failed.", ["controller"])
        self.reconcile_seconds = histogram(
            f"{prefix}_time_seconds", "Duration of a reconcile.", ["controller"]
        )
        queue = ("name", "controller")
        self.queue_depth = gauge("workqueue_depth", "Keys that wait for a worker.", queue)
        self.queue_adds = counter("workqueue_adds_total", "Keys queued.", queue)
        self.queue_retries = counter("workqueue_retries_total", "Keys queued again after a failure.", queue)
        self.queue_wait = histogram("workqueue_queue_duration_seconds", "Wait for a worker.", queue)
        self.queue_work = histogram("workqueue_work_duration_seconds", "Time with a worker.", queue)
        self.queue_unfinished = gauge(
            "workqueue_unfinished_work_seconds", "Total age of the reconciles in progress.", queue
        )
        self.queue_longest = gauge(
            "workqueue_longest_running_processor_seconds", "Age of the oldest of those.", queue
        )

        # Prometheus sees no increase in a series whose first sample is above 0, so these start at 0.
        for started, *label_values in (
            (self.compute_requests, _COMPUTE_METHODS, ("denied", "throttled")),
            (self.throttled, ("read", "write"), ("cloud", "budget")),
            (self.scheduler_wait, ("read", "write")),
            (self.drift, ("neg", "endpoints")),
            (self.programming, ("create", "delete", "attach", "detach", "patch")),
        ):
            for labels in product(*label_values):
                started.labels(*labels)
