import sys
import traceback

import pytest
import structlog

from tests.harness.world import World


@pytest.fixture
def world():
    """The log is shown, with fake times, if the test fails. An unexpected exception in it is a failure."""
    made, crashes, before = World(), [], structlog.get_config()

    def show(logger, level, event):
        print(f"{made.now():9.3f}", level, event)
        if event.get("exc_info"):
            crashes.append("".join(traceback.format_exception(sys.exception())))
        raise structlog.DropEvent

    structlog.configure(processors=[show], wrapper_class=structlog.make_filtering_bound_logger("info"))
    yield made
    made.timeline.close()
    structlog.configure(**before)
    assert not crashes, crashes[0]
