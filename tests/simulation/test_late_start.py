from negsync.model import keys
from negsync.sandbox.emulator import Behaviour
from tests.simulation.history import History
from tests.simulation.stage import SERVICES, A


def test_a_service_deleted_while_negsync_was_down_for_an_hour_is_still_released():
    history, web = History(seed=1), SERVICES[0]
    history.cloud.behaviour = Behaviour()
    history.by_hand.attach(A, "lent-web", [("10.9.9.9", 80)])
    annotations = {keys.NEG: '{"exposed_ports": {"80": {"name": "lent-web"}}}'}
    history.change(web, annotations, finalizers=(keys.FINALIZER,), deleted=history.timeline.wall() - 3600)

    history.start()
    history.timeline.advance(120)
    assert web not in history.cluster.services.objects
    assert history.by_hand.endpoints(A, "lent-web") == set()
