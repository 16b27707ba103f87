"""Plays one history. Worker processes import this, which they cannot do with a package's `__main__`."""

import gc
import sys
from contextlib import nullcontext

import structlog

from tests.simulation.history import History
from tests.simulation.noisy import NoisyHistory
from tests.simulation.rules import Violation
from tests.simulation.sabotage import SABOTAGE

# A history with noisy tenants takes as long as ten others.
_NOISY_EVERY = 50
gc.set_threshold(50_000, 20, 100)


def play(seed, sabotage=None, trace=None):
    """Returns what went wrong, or None."""

    def fail_on_bugs(logger, level, event):
        if event.get("exc_info"):
            raise Violation(f"no unexpected exception: {sys.exception()!r}") from sys.exception()
        if trace:
            history.trace("     log", event)
        raise structlog.DropEvent

    level = "debug" if trace else "error"
    structlog.configure(processors=[fail_on_bugs], wrapper_class=structlog.make_filtering_bound_logger(level))
    history = (NoisyHistory if seed % _NOISY_EVERY == _NOISY_EVERY - 1 else History)(seed, trace)
    try:
        with SABOTAGE[sabotage]() if sabotage else nullcontext():
            history.run()
    except (Violation, AssertionError) as violation:
        if trace:
            raise
        return f"seed {seed}: {violation}"
    finally:
        history.timeline.close()
    return None
