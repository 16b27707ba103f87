"""Random histories seldom put these rules to the test, so each has a history of its own here."""

import json

import pytest

from negsync.model import keys
from negsync.model.objects import Key, Slice, SliceEndpoint, SlicePort
from negsync.sandbox.emulator import Behaviour
from tests.simulation import oracle, rules
from tests.simulation.history import History
from tests.simulation.sabotage import SABOTAGE
from tests.simulation.stage import SERVICES, A, B, C
from tests.simulation.traffic import LOST

WEB = SERVICES[0]
CLASSES = (
    {"name": "zones", "neg-zones": [C], "open-to": ["shop"]},
    {"name": "team", "project-id": oracle.TEAM, "open-to": ["other"]},
)


def serve():
    history = History(seed=1)
    history.settings = oracle.Settings((A, B), CLASSES)
    history.shows_health = True
    for project in history.projects.values():
        project.cloud.behaviour = Behaviour()
    history.change(SERVICES[1], {keys.NEG: None})
    history.change(WEB, {keys.NEG: '{"exposed_ports": {"80": {"name": "web-1"}}}'})
    history.start()
    history.timeline.advance(60)
    history.projects[oracle.HOME].hold("web-1")
    return history


def select(history, ip):
    """Makes that the Service's only pod."""
    endpoint = SliceEndpoint((ip,), True, True, zone=A, pod=history.pods.at(ip))
    for key in (Key("shop", "web-1"), Key("shop", "web-2")):
        history.cluster.slices.put(Slice(key, "web", ports=(SlicePort("http", 8080),), endpoints=(endpoint,)))


def churn_and_converge(history):
    for number in range(1, 4):
        select(history, f"10.0.1.{number}")
        history.pods.repair()
        history.pods.follow_slices()
        history.timeline.advance(200)
        trouble = rules.divergence(history)
        rules.require(not trouble, "the NEGs converge", trouble)


def forge_a_status():
    history = serve()
    status = json.dumps({"network_endpoint_groups": {"80": "lent-web"}, "zones": [A, B]})
    history.change(WEB, {keys.NEG_STATUS: status, keys.PROJECT_STATUS: json.dumps({"project": oracle.TEAM})})
    churn_and_converge(history)


def move_to_other_zones():
    history = serve()
    history.change(WEB, {keys.CLASS: "zones"})
    churn_and_converge(history)


def replace_a_pod_by_one_that_never_answers():
    history = serve()

    select(history, "10.0.1.1")
    history.pods.repair()
    history.pods.follow_slices()
    history.timeline.advance(200)
    select(history, "10.0.1.2")
    for _ in range(30):
        history.timeline.advance(5)
        history.projects[oracle.HOME].judge.check_traffic()


@pytest.mark.parametrize(
    ("play", "sabotage", "rule"),
    [
        (forge_a_status, "closed-project", rules.CLOSED),
        (move_to_other_zones, "retired-zone", "the NEGs converge"),
        (replace_a_pod_by_one_that_never_answers, "time-limit", LOST),
    ],
)
def test_the_rule_is_kept_and_breaking_it_on_purpose_is_caught(play, sabotage, rule):
    play()
    with SABOTAGE[sabotage](), pytest.raises(rules.Violation, match=rule):
        play()
