"""Workload identity federation against a token server on loopback, and the emulator over TLS."""

import itertools
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import responses

from negsync.compute.credentials import Credentials
from negsync.config.classes import parse_classes
from negsync.config.cluster import ClusterConfig
from negsync.config.settings import Settings
from negsync.controllers.discovery import connect_classes, connect_compute
from negsync.model import keys
from negsync.model.cloud import Create, Neg, NegRef
from negsync.model.errors import CloudError, Fault, NegsyncError
from negsync.runtime.clock import Clock
from negsync.sandbox.emulator import EmulatorServer
from tests.support.google import AUDIENCE, Federation, certificate_of, serving
from tests.support.network import old_style_certificates, tunnel
from tests.support.stepped import PROJECT, SteppedClock, compute_on, new_metrics
from tests.support.waiting import eventually
from tests.support.world import POD_A, POD_B, A, B, C, World

CREATE = Create(Neg(NegRef(A, "web"), network=f"projects/{PROJECT}/global/networks/default"))
VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"
UNUSED_PORT = "https://127.0.0.1:1"


@pytest.fixture
def tls(control_plane, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(control_plane.ca_file))
    monkeypatch.delenv("GOOGLE_CLOUD_PROJECT", raising=False)
    return certificate_of(control_plane)


@pytest.fixture
def federation(tls, tmp_path, monkeypatch):
    federation = Federation(tmp_path)
    with serving(federation.answer, tls) as url:
        monkeypatch.setenv(VARIABLE, federation.write_credentials(url))
        yield federation


@pytest.fixture
def server(tls, federation):
    with EmulatorServer(tls=tls, check_token=federation.accepts) as server:
        yield server


@pytest.fixture
def secure_world(cluster, control_plane, tmp_path, server):
    with World(cluster, control_plane.kubeconfig, tmp_path, server) as world:
        yield world


@pytest.fixture
def clock():
    return SteppedClock()


@pytest.fixture
def compute(server, clock):
    return compute_on(server.url, clock, credentials=Credentials(clock))


def failure_of(call, *arguments):
    with pytest.raises(CloudError) as caught:
        call(*arguments)
    assert "SECRET" not in str(caught.value)
    return caught.value


def is_renewing():
    return any(thread.name == "token" for thread in threading.enumerate())


def wait_for_renewal():
    eventually(lambda: not is_renewing())


def test_one_exchange_serves_reads_and_writes(compute, federation, server):
    compute.send(CREATE, lambda: True)
    assert len(compute.list_negs(A)) == 1

    [form] = federation.exchanges
    assert (form["audience"], form["scope"]) == (AUDIENCE, "https://www.googleapis.com/auth/cloud-platform")
    assert list(server.authorizations) == ["Bearer ya29.SECRET-1"] * 2


def test_a_token_is_renewed_before_its_end_from_the_rotated_subject_token(compute, federation, server, clock):
    federation.lifetime = 180
    compute.list_negs(A)
    compute.list_negs(A)
    federation.rotate_subject()
    clock.sleep(31)
    compute.list_negs(A)
    wait_for_renewal()
    compute.list_negs(A)

    # The call that starts the renewal does not wait for it, and so may carry either token.
    first, second, _, last = (header[-1] for header in server.authorizations)
    assert (first, second, last, len(federation.exchanges)) == ("1", "1", "2", 2)


def test_no_call_waits_for_a_hanging_renewal_while_the_old_token_is_good(compute, federation, server, clock):
    federation.lifetime = 200
    compute.list_negs(A)
    answer = threading.Event()
    federation.override = lambda: answer.wait(60) and (503, {}, "down")
    try:
        for _ in range(3):
            clock.sleep(31)
            assert compute.list_negs(A) == []
            eventually(lambda: len(federation.exchanges) == 2)
        assert is_renewing()
    finally:
        answer.set()
    assert list(server.authorizations) == ["Bearer ya29.SECRET-1"] * 4


def test_a_token_that_is_still_good_outlasts_an_outage_of_the_token_server(compute, federation, clock):
    federation.lifetime = 200
    compute.list_negs(A)
    federation.override = lambda: (503, {}, "down")
    clock.sleep(31)
    assert compute.list_negs(A) == []
    wait_for_renewal()
    assert compute.list_negs(A) == []
    wait_for_renewal()
    assert len(federation.exchanges) == 2

    clock.sleep(600)
    assert failure_of(compute.list_negs, A).fault is Fault.UNAVAILABLE


def test_a_401_gets_a_new_token_and_the_write_goes_through_once(compute, federation, server):
    compute.list_negs(A)
    federation.accepted.clear()

    compute.send(CREATE, lambda: True)

    assert (len(federation.exchanges), len(server.emulator.writes())) == (2, 1)


def test_a_401_that_lasts_needs_a_person(compute, server):
    server.check_token = lambda token: False
    error = failure_of(compute.list_negs, A)
    assert error.fault is Fault.DENIED and "check the credentials" in str(error)


def test_threads_that_are_refused_together_share_one_exchange(server, federation):
    compute = compute_on(server.url, Clock(), credentials=Credentials(Clock()))
    compute.list_negs(A)
    together = threading.Barrier(12, timeout=60)

    def refuse_the_first_token(token):
        if token.endswith("-1"):
            together.wait()
        return not token.endswith("-1")

    server.check_token = refuse_the_first_token
    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(compute.list_negs, [A] * 12)) == [[]] * 12
    assert len(federation.exchanges) == 2


def test_threads_that_wait_for_an_exchange_share_its_failure(federation):
    callers = set()

    class NotingClock(Clock):
        def now(self):
            now = super().now()
            callers.add(threading.get_ident())
            return now

    credentials = Credentials(NotingClock())
    federation.override = lambda: eventually(lambda: len(callers) == 12) and (503, {}, "down")
    with ThreadPoolExecutor(12) as pool:
        faults = {error.fault for error in pool.map(failure_of, [credentials.refresh] * 12)}

    assert (faults, len(federation.exchanges)) == ({Fault.UNAVAILABLE}, 1)


@pytest.mark.parametrize(
    ("status", "body", "fault"),
    [
        (400, '{"error": "invalid_target"}', Fault.DENIED),
        (502, "<html>", Fault.UNAVAILABLE),
        (200, "<html>", Fault.UNAVAILABLE),
        (200, "[]", Fault.UNAVAILABLE),
        (200, "{}", Fault.UNAVAILABLE),
    ],
)
def test_a_refusal_is_told_from_an_outage_and_neither_lasts(compute, federation, status, body, fault):
    federation.override = lambda: (status, {}, body)
    assert failure_of(compute.list_negs, A).fault is fault
    federation.override = None
    assert compute.list_negs(A) == []


def test_a_missing_subject_token_is_named(compute, federation):
    federation.subject_file.unlink()
    assert str(federation.subject_file) in str(failure_of(compute.list_negs, A))


@pytest.mark.parametrize("by_redirect", [False, True])
def test_no_token_goes_to_a_plain_http_address(federation, tmp_path, clock, by_redirect):
    received = []
    with serving(lambda *request: received.append(request) or (500, {}, "")) as plain:
        if by_redirect:
            federation.override = lambda: (307, {"Location": plain}, "")
        else:
            federation.write_credentials(plain)
        assert "refusing to send a token" in str(failure_of(Credentials(clock).refresh))
    assert received == []


def test_the_library_calls_nothing_but_the_token_server(federation, clock):
    impersonation = f"{UNUSED_PORT}/v1/projects/-/serviceAccounts/a@b.example:generateAccessToken"
    federation.write_credentials(UNUSED_PORT, service_account_impersonation_url=impersonation)
    negs = f"{UNUSED_PORT}/compute/v1/projects/{PROJECT}/zones/{A}/networkEndpointGroups"
    before = set(threading.enumerate())
    # It records every request, to any host, and lets none out.
    with responses.RequestsMock() as mock:
        mock.post(f"{UNUSED_PORT}/v1/token", json={"access_token": "federated", "expires_in": 3600})
        mock.post(impersonation, json={"accessToken": "borrowed", "expireTime": "2999-01-01T00:00:00Z"})
        mock.post(negs, json={"name": "op-1"})
        compute_on(UNUSED_PORT, clock, credentials=Credentials(clock)).send(CREATE, lambda: True)

        assert not [each for each in set(threading.enumerate()) - before if "google" in type(each).__module__]
        requests = [call.request for call in mock.calls]
    assert [each.url.partition("?")[0] for each in requests] == [
        f"{UNUSED_PORT}/v1/token",
        impersonation,
        negs,
    ]
    assert requests[-1].headers["Authorization"] == "Bearer borrowed"


@pytest.mark.parametrize(
    "content", [None, "", "[]", "{}", '{"type": "external_account"}', '{"type": "service_account"}']
)
def test_an_unusable_credentials_file_is_one_line_that_names_it(tmp_path, monkeypatch, clock, content):
    path = tmp_path / "credentials.json"
    if content is not None:
        path.write_text(content)
    monkeypatch.setenv(VARIABLE, str(path))

    with pytest.raises(NegsyncError, match=rf"\Ano Google credentials: {path} is not usable: .*\Z"):
        Credentials(clock)


@pytest.mark.parametrize(("flag", "project"), [("", "of-the-key"), ("given", "given")])
def test_the_project_is_the_flags_or_else_the_credentials(tls, tmp_path, monkeypatch, clock, flag, project):
    key = {
        "type": "service_account",
        "project_id": "of-the-key",
        "client_email": "a@b.example",
        "token_uri": UNUSED_PORT,
        "private_key": tls[1].read_text(),
    }
    (tmp_path / "key.json").write_text(json.dumps(key))
    monkeypatch.setenv(VARIABLE, str(tmp_path / "key.json"))
    settings = Settings(compute_endpoint=UNUSED_PORT, project_id=flag)

    assert connect_compute(settings, clock, new_metrics()).client.project == project


def test_federation_has_no_project_so_the_flag_is_asked_for(federation, clock):
    with pytest.raises(NegsyncError, match="set --project-id"):
        connect_compute(Settings(compute_endpoint=UNUSED_PORT), clock, new_metrics())
    assert federation.exchanges == []


@pytest.fixture
def metadata_requests(monkeypatch):
    paths = []

    def answer(path, headers, body):
        paths.append(path)
        status = 200 if headers["Metadata-Flavor"] == "Google" else 403
        return status, {"Metadata-Flavor": "Google"}, f"projects/1/zones/{B}"

    with serving(answer) as url:
        monkeypatch.setenv("GCE_METADATA_HOST", url.removeprefix("http://"))
        yield paths


def test_with_no_zone_set_the_zones_are_those_of_its_own_region(secure_world, metadata_requests):
    secure_world.web()
    secure_world.start(neg_zones=None)

    secure_world.wait_for_ips({A: {POD_A}, B: {POD_B}, C: set()})
    assert metadata_requests == ["/computeMetadata/v1/instance/zone"]


def test_another_clouds_metadata_server_gives_no_zones(secure_world, monkeypatch):
    with serving(lambda *request: (200, {}, "us-east-1a")) as url:
        monkeypatch.setenv("GCE_METADATA_HOST", url.removeprefix("http://"))
        with pytest.raises(NegsyncError, match="no NEG zone is known"):
            secure_world.start(neg_zones=None)


def test_nothing_is_looked_up_or_sent_for_a_plain_http_endpoint(world, federation, metadata_requests):
    with pytest.raises(NegsyncError, match="no NEG zone is known"):
        world.start(neg_zones=None)
    world.web()
    world.start()
    world.wait_for_reason()

    assert set(world.server.authorizations) == {None}
    assert federation.exchanges == metadata_requests == []


def test_the_real_process_rides_out_rotation_and_shows_no_token(secure_world, federation, subprocess_env):
    world, cluster = secure_world, secure_world.cluster
    world.web()
    # The second is the Google libraries' own switch for debug logs.
    env = subprocess_env | {"NEGSYNC_LOG_LEVEL": "debug", "GOOGLE_SDK_PYTHON_LOGGING_SCOPE": "google"}
    controller = world.start_process(env=env)
    world.wait_for_reason()

    # The token server quotes the stale token in its refusal.
    federation.subject = "the one that the kubelet has yet to write"
    federation.accepted.clear()
    cluster.put_slice("web", [("10.0.0.2", A)])
    condition = world.wait_for_reason("PermissionDenied")
    assert "invalid_grant" in condition["message"]
    eventually(lambda: cluster.events("web", reason="PermissionDenied"))

    federation.rotate_subject()
    changes = itertools.count()

    # A call that was under way can still fail, and would then wait a minute or for the next change.
    def caught_up():
        cluster.patch_service("web", {"metadata": {"labels": {"change": str(next(changes))}}})
        assert world.ips() == {A: {"10.0.0.2"}, B: set()}

    eventually(caught_up, interval=0.3)

    lease = cluster.get("Lease", "negsync")
    assert keys.LEASE_SETTINGS in lease["metadata"]["annotations"]
    shown = [controller.child.log.read_text(), controller.scrape(), condition, cluster.events(), lease]
    assert re.findall(r".{0,300}SECRET", str(shown)) == []


def test_ssl_cert_file_is_trusted_by_the_token_exchange_and_by_reads_and_writes(
    server, federation, tls, tmp_path, monkeypatch, clock
):
    for variable in ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"):
        monkeypatch.delenv(variable, raising=False)
    assert "CERTIFICATE_VERIFY_FAILED" in str(failure_of(Credentials(clock).refresh))
    assert "SSL_CERT_FILE" in str(failure_of(compute_on(server.url, clock).list_negs, A))

    (tmp_path / "bundle.pem").write_bytes("# Főtanúsítvány\n".encode() + tls[0].read_bytes())
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "bundle.pem"))
    compute = compute_on(server.url, clock, credentials=Credentials(clock))
    compute.send(CREATE, lambda: True)
    assert len(compute.list_negs(A)) == 1


@pytest.mark.parametrize("file", ["missing", "subject", "ca.crt"])
def test_whatever_ssl_cert_file_holds_the_usual_cas_stay_trusted(server, tmp_path, monkeypatch, clock, file):
    old_style_certificates(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / file))
    assert compute_on(server.url, clock, credentials=Credentials(clock)).list_negs(A) == []


def test_google_is_reached_through_https_proxy_unless_no_proxy_says_otherwise(
    server, tls, monkeypatch, clock
):
    def list_negs():
        return compute_on(server.url, clock, credentials=Credentials(clock)).list_negs(A)

    monkeypatch.delenv("REQUESTS_CA_BUNDLE")
    monkeypatch.setenv("SSL_CERT_FILE", str(tls[0]))
    with tunnel(monkeypatch, "user:p%40ss@") as connects:
        assert list_negs() == []
        assert [credentials for _, credentials in connects] == ["user:p@ss"] * 2
        monkeypatch.setenv("NO_PROXY", "example.test, 127.0.0.0/8")
        assert list_negs() == []
        assert len(connects) == 2


def test_a_metadata_server_is_never_asked_through_a_proxy(federation, tmp_path, monkeypatch, clock):
    with serving(lambda *_: (200, {}, federation.subject)) as metadata:
        token_url = json.loads((tmp_path / "credentials.json").read_text())["token_url"]
        federation.write_credentials("", token_url=token_url, credential_source={"url": metadata})
        with tunnel(monkeypatch):
            monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:1")
            Credentials(clock).refresh()
    assert [form["subject_token"] for form in federation.exchanges] == [federation.subject]


@pytest.mark.parametrize(("status", "fault"), [(503, Fault.UNAVAILABLE), (403, Fault.DENIED)])
def test_an_outage_of_impersonation_is_not_taken_for_a_refusal(federation, clock, status, fault):
    impersonation = f"{UNUSED_PORT}/v1/projects/-/serviceAccounts/a@b.example:generateAccessToken"
    federation.write_credentials(UNUSED_PORT, service_account_impersonation_url=impersonation)
    with responses.RequestsMock() as mock:
        mock.post(f"{UNUSED_PORT}/v1/token", json={"access_token": "federated", "expires_in": 3600})
        mock.post(impersonation, status=status, json={"error": {"code": status}})
        assert failure_of(Credentials(clock).refresh).fault is fault


@pytest.mark.parametrize("permitted", [True, False])
def test_a_class_calls_with_the_token_of_its_service_account(tls, federation, clock, permitted):
    account, seen = "negsync@payments-prod.iam.gserviceaccount.com", []

    def google(path, headers, body):
        seen.append((path.partition("?")[0], headers["Authorization"]))
        if not path.endswith(":generateAccessToken"):
            return 200, {}, "{}"
        token = {"accessToken": "ya29.SECRET-payments", "expireTime": "2099-01-01T00:00:00Z"}
        return (200, {}, json.dumps(token)) if permitted else (403, {}, '{"error": {"code": 403}}')

    classes = json.dumps(
        [{"name": "a", "project-id": "payments-prod", "impersonate-service-account": account}]
    )
    with serving(google, tls) as url:
        settings = Settings(compute_endpoint=url, project_id=PROJECT, classes=parse_classes(classes))
        top = connect_compute(settings, clock, new_metrics())
        computes = connect_classes(
            ClusterConfig(settings, "id", "uid", PROJECT, (A,)), top, clock, new_metrics()
        )
        if permitted:
            computes["a"].list_negs(A)
        else:
            assert failure_of(computes["a"].list_negs, A).fault is Fault.DENIED
        computes[""].list_negs(A)

    negs = f"/compute/v1/projects/%s/zones/{A}/networkEndpointGroups"
    assert seen == [
        (f"/v1/projects/-/serviceAccounts/{account}:generateAccessToken", "Bearer ya29.SECRET-1"),
        *[(negs % "payments-prod", "Bearer ya29.SECRET-payments")] * permitted,
        (negs % PROJECT, "Bearer ya29.SECRET-2"),
    ]
