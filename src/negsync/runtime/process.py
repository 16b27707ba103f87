"""What a long-running command has from its first moment: probes, metrics and a way to be stopped."""

import threading
from dataclasses import dataclass, field

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from negsync.runtime.clock import Clock
from negsync.runtime.logs import log
from negsync.runtime.metrics import Metrics
from negsync.runtime.probes import Checks, serve


@dataclass
class Process:
    clock: Clock = field(default_factory=Clock)
    metrics: Metrics = field(default_factory=lambda: Metrics(CollectorRegistry()))
    health: Checks = field(default_factory=Checks)
    readiness: Checks = field(default_factory=Checks)
    stop: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        self.readiness.set("caches", lambda: "starting")

    def on_thread_death(self, death: threading.ExceptHookArgs) -> None:
        """This is for `threading.excepthook`. Nothing replaces a thread that dies, so /healthz then fails."""
        name = death.thread.name if death.thread else "unknown"
        self.health.set(name, lambda: "its thread has died")
        log.error("A thread has died", thread=name, exc_info=death.exc_value)

    def serve(self, metrics_address: tuple[str, int] | None, probe_address: tuple[str, int] | None) -> None:
        probes = {"/healthz": self.health.route, "/readyz": self.readiness.route}
        scrape = {"/metrics": lambda: (200, CONTENT_TYPE_LATEST, generate_latest(self.metrics.registry))}
        if metrics_address == probe_address:
            probes |= scrape
        else:
            serve("metrics-bind-address", metrics_address, scrape)
        serve("health-probe-bind-address", probe_address, probes)
