"""The live check's own logic, against the emulator."""

import subprocess
import sys

import pytest
import requests

from negsync.sandbox.emulator import Emulator, EmulatorServer
from negsync.sandbox.emulator.behaviour import (
    Annotations,
    AttachDuringDrain,
    BadEndpoint,
    Drain,
    InUse,
    Lists,
    Overlap,
    Redundant,
)
from tests.live import probes
from tests.support.compute_api import Api
from tests.support.google import Federation, certificate_of, serving
from tests.support.tools import ROOT

BAD_ADDRESS = "100.64.9.9"
PROBES = [
    (probes.attach_twice, (), "redundant", Redundant),
    (probes.detach_what_is_absent, (), "redundant", Redundant),
    (probes.bad_endpoint_in_a_batch, (BAD_ADDRESS,), "bad_endpoint", BadEndpoint),
    (probes.write_during_a_write, (), "overlap", Overlap),
    (probes.write_during_the_insert, (), "overlap", Overlap),
    (probes.list_after_a_write, (), "lists", Lists),
    (probes.annotations_on_a_read, (), "annotations", Annotations),
    (probes.delete_while_in_use, ("lb",), "in_use", InUse),
    (probes.detach_while_draining, ("lb",), "drain", Drain),
    (probes.attach_while_draining, ("lb",), "attach_during_drain", AttachDuringDrain),
]


@pytest.fixture
def api(monkeypatch):
    """Time passes only while a probe waits or sleeps, so its answer does not depend on this machine."""
    now = [0.0]

    def pass_time(seconds):
        now[0] += seconds

    class Session(requests.Session):
        def request(self, method, url, **options):
            pass_time(1 if url.endswith("/wait") else 0)
            return super().request(method, url, **options)

    monkeypatch.setattr(probes, "sleep", pass_time)
    cloud = Emulator(lambda: now[0])
    cloud.behaviour.operation_latency = 1
    cloud.behaviour.wait_returns_at_once = True
    cloud.behaviour.refused_ips = {BAD_ADDRESS}
    cloud.by_hand.create_backend_service("lb", drain_seconds=10)
    with EmulatorServer(cloud) as server, Session() as session:
        api = Api(server.url, session, cloud.project, cloud.zones[0], "default")
        api.cloud = cloud
        yield api


@pytest.mark.parametrize(
    ("probe", "args", "setting", "answer"),
    [(probe, args, setting, answer) for probe, args, setting, answers in PROBES for answer in answers],
)
def test_a_probe_tells_each_answer_from_the_others_and_leaves_nothing(api, probe, args, setting, answer):
    setattr(api.cloud.behaviour, setting, answer)
    assert probe(api, *args) is answer
    api.remove_scratch()
    assert api.cloud.by_hand.negs() == []
    assert "backends" not in api.cloud.by_hand.backend_service("lb")


@pytest.mark.parametrize(
    ("drain", "answer"),
    [
        (Drain.LISTED_UNTIL_DRAINED, "the detach is listed"),
        (Drain.UNLISTED_OPERATION_OPEN, "the detach is listed"),
        (Drain.UNLISTED_AT_ONCE, "unknown: the detach did not wait for the drain"),
    ],
)
def test_a_probe_finds_a_drain_among_the_zones_operations(api, drain, answer):
    api.cloud.behaviour.drain = drain
    assert probes.operations_while_draining(api, "lb") == answer


def test_a_backend_service_that_serves_is_left_alone(api):
    api.cloud.by_hand.create_neg(api.zone, "web")
    api.cloud.by_hand.put_backend("lb", api.zone, "web")
    with pytest.raises(AssertionError, match="lb has backends"):
        probes.detach_while_draining(api, "lb")
    assert [request.method for request in api.cloud.requests()] == ["getBackendService"]


def test_a_missing_permission_is_no_answer(api):
    api.cloud.behaviour.denied_permissions = {"compute.networkEndpointGroups.detachNetworkEndpoints"}
    with pytest.raises(AssertionError, match="permission"):
        probes.detach_what_is_absent(api)


def test_negs_that_cannot_be_removed_are_all_named(api):
    negs = [api.create(), api.create()]
    api.cloud.behaviour.denied_permissions = {"compute.networkEndpointGroups.delete"}
    with pytest.raises(AssertionError, match="by hand") as failure:
        api.remove_scratch()
    assert all(neg in str(failure.value) for neg in negs)


@pytest.fixture
def server():
    with EmulatorServer() as server:
        yield server


def live_check(server, env, *args):
    command = [sys.executable, "-m", "tests.live", f"--compute-endpoint={server.url}", *args]
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("args", "ci", "complaint"),
    [
        ([], "", "--project"),
        (["--project="], "", "--project"),
        (["--project=p"], "true", "does not run in CI"),
    ],
)
def test_it_refuses_with_no_project_named_and_in_ci(server, subprocess_env, args, ci, complaint):
    done = live_check(server, subprocess_env | {"CI": ci, "GOOGLE_CLOUD_PROJECT": "p"}, *args)
    assert (done.returncode, server.emulator.requests()) == (2, [])
    assert complaint in done.stderr


def test_it_signs_in_runs_the_tests_prints_the_answers_and_fails_if_one_fails(
    control_plane, subprocess_env, tmp_path
):
    google, tls = Federation(tmp_path), certificate_of(control_plane)
    with serving(google.answer, tls) as url, EmulatorServer(tls=tls, check_token=google.accepts) as server:
        cloud = server.emulator
        cloud.behaviour.redundant = Redundant.NO_OP
        cloud.behaviour.denied_permissions = {"compute.networks.get"}
        env = subprocess_env | {
            "CI": "",
            "GOOGLE_APPLICATION_CREDENTIALS": google.write_credentials(url),
            "REQUESTS_CA_BUNDLE": str(control_plane.ca_file),
        }
        done = live_check(server, env, f"--project={cloud.project}")
    assert done.returncode == 1, done.stderr
    assert "1 failed, " in done.stdout
    assert "::test_zones_and_networks_can_be_read" in done.stdout
    assert "attach twice no_op" in " ".join(done.stdout.split())
    assert "FAILED: " not in done.stdout
    assert cloud.by_hand.negs() == []
