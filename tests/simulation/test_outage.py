from negsync.model import keys
from negsync.sandbox.emulator import Behaviour
from tests.simulation import rules
from tests.simulation.history import History
from tests.simulation.stage import SERVICES


def test_after_ten_minutes_of_outage_it_is_in_sync_within_the_backoff_cap():
    history = History(seed=1)
    history.cloud.behaviour = behaviour = Behaviour()
    for key in SERVICES:
        history.change(key, {keys.NEG: '{"exposed_ports": {"80": {}}}'})
    history.start()
    history.timeline.advance(60)
    assert rules.divergence(history) is None

    behaviour.down = True
    while not rules.divergence(history):
        for key in SERVICES:
            history.churn(key, terminating=False)
    history.timeline.advance(600)
    assert rules.divergence(history)

    behaviour.down = False
    # The cap, and the few seconds by which this timeline makes jobs and replies late.
    history.timeline.advance(10 + 5)
    assert rules.divergence(history) is None
