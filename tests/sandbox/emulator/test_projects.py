"""Several projects on one endpoint."""

import subprocess
import sys
import threading

import pytest
import requests

from negsync.sandbox.demo.load_balancer import LoadBalancer
from negsync.sandbox.emulator import Emulator, EmulatorServer, Timing
from tests.harness.base import POD_A, A, B
from tests.harness.site import Site
from tests.harness.world import World

NEGS = f"zones/{A}/networkEndpointGroups"
NEG = {"name": "api", "networkEndpointType": "NON_GCP_PRIVATE_IP_PORT"}


@pytest.fixture
def team(cloud):
    return cloud.add_project("team")


@pytest.fixture
def session():
    with requests.Session() as session:
        session.trust_env = False
        yield session


def call(cloud, project, verb="GET", path=NEGS, body=None):
    return cloud.handle(verb, f"/compute/v1/projects/{project}/{path}", body=body)


def test_each_project_has_its_own_negs_and_log(cloud, team):
    assert call(cloud, "team", "POST", body=NEG).status == 200
    assert [[neg.name for neg in each.by_hand.negs()] for each in (cloud, team)] == [["web"], ["api"]]
    assert (len(cloud.requests()), len(team.requests())) == (0, 1)
    assert cloud.in_project("team") is team and team.in_project("p") is cloud
    assert call(cloud, "other").body["error"]["message"] == "The resource 'projects/other' was not found"
    with pytest.raises(ValueError, match="exists already"):
        cloud.add_project("team")


@pytest.mark.parametrize(("setting", "value"), [("down", True), ("reads_per_minute", 0)])
def test_trouble_stays_in_its_project(cloud, team, setting, value):
    setattr(team.behaviour, setting, value)
    assert call(cloud, "team").status != 200
    assert call(cloud, "p").status == 200


def test_a_network_is_shared_but_a_neg_is_not(cloud, team):
    network = "projects/p/global/networks/default"
    assert call(cloud, "team", "POST", body=NEG | {"network": network}).status == 200
    assert call(cloud, "team", path=f"{NEGS}/api").body["network"].endswith(network)
    team.by_hand.create_neg(A, "web")
    team.by_hand.create_backend_service("lb")

    def join(project):
        backend = {"group": f"projects/{project}/{NEGS}/web", "balancingMode": "RATE", "maxRate": 1}
        body = {"fingerprint": team.by_hand.backend_service("lb")["fingerprint"], "backends": [backend]}
        return call(cloud, "team", "PATCH", "global/backendServices/lb", body).status

    assert (join("p"), join("team")) == (404, 200)


def test_an_address_stops_answering_every_project_at_the_same_moment(cloud, team):
    cloud.by_hand.set_answering(POD_A, [80])
    team.by_hand.create_neg(A, "web", endpoints=[(POD_A, 80)])
    team.by_hand.create_backend_service("lb", traffic=Timing())
    team.by_hand.put_backend("lb", A, "web")
    cloud.now = 100
    cloud.by_hand.set_answering(POD_A, [])
    cloud.now = 102
    assert [(loss.start, loss.end) for loss in team.by_hand.traffic("lb").losses] == [(0, 7), (100, 102)]


def test_500_projects_over_http_with_the_token_in_the_log(session):
    cloud, threads = Emulator(), threading.active_count()
    last = [cloud.add_project(f"team-{number}") for number in range(500)][-1]
    assert threading.active_count() <= threads
    last.behaviour.operation_latency = 0.05
    session.headers["Authorization"] = "Bearer of-the-team"
    with EmulatorServer(cloud) as server:
        base = f"{server.url}/compute/v1/projects/team-499"
        name = session.post(f"{base}/{NEGS}", json=NEG).json()["name"]
        assert session.post(f"{base}/zones/{A}/operations/{name}/wait").json()["status"] == "DONE"
    assert [request.token for request in last.requests()] == ["of-the-team"] * 2


def test_as_a_process(session):
    command = [sys.executable, "-m", "negsync.sandbox.emulator", "--project", "p", "--project", "q"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            control = f"{process.stdout.readline().strip()}/emulator"
            assert session.post(f"{control}/projects", json={"project": "r"}).ok
            assert session.post(f"{control}/negs?project=q", json={"zone": A, "name": "web"}).ok
            assert [len(session.get(f"{control}/negs?project={p}").json()["items"]) for p in "pqr"] == [
                0,
                1,
                0,
            ]
            assert session.get(f"{control}/negs?project=s").text == "There is no project s."
        finally:
            process.terminate()


def test_the_demos_load_balancer_chooses_the_project(cloud, team):
    team.by_hand.create_neg(A, "api")
    lb = LoadBalancer(cloud, lambda *_: None)
    assert lb.handle("PUT", "/lb?project=team")[0] == 200
    assert lb.handle("PUT", "/lb/api?capacity=0.5&project=team")[0] == 200
    assert team.by_hand.backend_service("lb")["backends"][0]["capacityScaler"] == 0.5
    assert lb.handle("GET", "/lb")[0] == 400


def test_a_site_in_another_project():
    world = World()
    site = Site(world.in_project("team"))
    site.pod("a", POD_A)
    site.serve()
    site.run(10)
    world.timeline.close()
    assert world.in_project("team").ips() == {A: {POD_A}, B: set()}
    assert (world.ips(), world.cloud.requests()) == ({}, [])
