import pytest
from structlog.testing import capture_logs

from tests.simulation.noisy import RULE, NoisyHistory, first_come_first_served
from tests.simulation.rules import Violation


def play(seed):
    history = NoisyHistory(seed)
    try:
        with capture_logs() as logs:
            history.run()
    finally:
        history.timeline.close()
    assert not [line for line in logs if line.get("exc_info")]


@pytest.mark.parametrize("seed", [0, 2])
def test_a_quiet_namespace_does_not_wait_for_noisy_ones(seed):
    play(seed)


def test_unfairness_is_caught():
    with first_come_first_served(), pytest.raises(Violation, match=RULE):
        play(0)
