"""The start and the end that long-running commands share."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue

import structlog
from prometheus_client import ProcessCollector, disable_created_metrics

from negsync.config.settings import ProcessSettings
from negsync.runtime.logs import configure_logging, log
from negsync.runtime.process import Process
from negsync.runtime.stderr import NonBlockingOutput

# A pod has 30 s to end. Handing over the Lease takes under a second, unless the API server hangs.
_SHUTDOWN_SECONDS = 10


@contextmanager
def daemon(settings: ProcessSettings) -> Iterator[Process]:
    """Serves the probes before the SDKs are imported: on a tenth of a core, that takes many seconds."""
    # Start-up makes many objects that last, and negsync makes few cycles, so collections can be far apart.
    gc.set_threshold(20_000, 20, 20)
    sys.stderr = NonBlockingOutput(2)
    configure_logging(settings.log_level, settings.log_format)
    structlog.configure(cache_logger_on_first_use=True)
    disable_created_metrics()  # type: ignore[no-untyped-call]
    process = Process()
    threading.excepthook = process.on_thread_death
    ProcessCollector(registry=process.metrics.registry)

    _stop_on_signal(process.stop)
    process.serve(settings.metrics_bind_address, settings.health_probe_bind_address)
    yield process
    log.info("Stopped")


def _stop_on_signal(stop: threading.Event) -> None:
    # A handler may interrupt the main thread inside `stop.wait`, with the lock held that `stop.set` needs.
    signals: SimpleQueue[int] = SimpleQueue()

    def relay() -> None:
        signals.get()
        signal.alarm(_SHUTDOWN_SECONDS)
        stop.set()

    threading.Thread(target=relay, name="signals", daemon=True).start()
    signal.signal(signal.SIGALRM, lambda number, frame: os._exit(0))
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, frame: signals.put(number))
