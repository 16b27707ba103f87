"""The certificate that negsync issues itself, in a real API server and on a manual clock."""

import base64
import ssl
from contextlib import suppress

import pytest

from negsync.kube.client import STRATEGIC_PATCH
from negsync.model.errors import KubeError
from negsync.model.objects import Key
from negsync.runtime.process import Process
from negsync.webhook.issuer import Issuer
from tests.support.manual_clock import ManualClock
from tests.support.waiting import eventually

DAY = 86400


class Rig:
    """Its webhooks have no rules, so they get no other test's requests."""

    def __init__(self, cluster):
        self.cluster, self.kube, self.name = cluster, cluster.kube, cluster.namespace
        self.clock = ManualClock()
        api = "/apis/admissionregistration.k8s.io/v1"
        self.paths = [f"{api}/{kind}webhookconfigurations/{self.name}" for kind in ("mutating", "validating")]
        hook = {
            "name": "test.negsync.dev",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"service": {"name": "webhook", "namespace": self.name}},
        }
        for path in self.paths:
            body = {"metadata": {"name": self.name}, "webhooks": [hook]}
            self.kube.request("POST", path.rpartition("/")[0], body=body)
        self.create_secret()

    def create_secret(self):
        self.cluster.create({"kind": "Secret", "metadata": {"name": "tls"}})

    def replica(self, kube=None):
        return Issuer(kube or self.kube, Key(self.name, "tls"), self.name, self.clock)

    def set_client_config(self, **fields):
        body = {"webhooks": [{"name": "test.negsync.dev", "clientConfig": fields}]}
        for path in self.paths:
            self.kube.request("PATCH", path, body=body, content_type=STRATEGIC_PATCH)

    def bundles(self):
        configs = (self.kube.get(path)["webhooks"][0]["clientConfig"] for path in self.paths)
        return [base64.b64decode(each.get("caBundle", "")).decode() for each in configs]

    def stored(self):
        return base64.b64decode(self.cluster.get("Secret", "tls")["data"]["tls.crt"]).decode()

    def versions(self):
        objects = [*map(self.kube.get, self.paths), self.cluster.get("Secret", "tls")]
        return [each["metadata"]["resourceVersion"] for each in objects]

    def sync_and_check(self, replicas):
        """An API server that is a round behind still trusts what each replica serves."""
        earlier = self.bundles()
        for replica in replicas:
            replica.sync()
            for bundle in (*earlier, *self.bundles()):
                assert all(served(each) in bundle for each in replicas)


def served(replica):
    """The certificate that a handshake gets."""
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client, server = trusting.wrap_bio(down, up), replica.current().wrap_bio(up, down, server_side=True)
    for side in (client, server) * 3:
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    return ssl.DER_cert_to_PEM_cert(client.getpeercert(binary_form=True))


@pytest.fixture
def rig(cluster):
    rig = Rig(cluster)
    yield rig
    for path in rig.paths:
        with suppress(KubeError):
            rig.kube.request("DELETE", path)


@pytest.fixture
def replicas(rig):
    replicas = [rig.replica(), rig.replica()]
    for replica in replicas:
        replica.sync()
    return replicas


class Overtaken:
    """A client whose first write is preceded by something else."""

    def __init__(self, kube, before):
        self.read, self._kube, self._before = kube.read, kube, [before]

    def request(self, *args, **options):
        while self._before:
            self._before.pop()()
        return self._kube.request(*args, **options)


def test_replicas_that_start_together_agree_and_then_write_nothing(rig):
    first = rig.replica()
    second = rig.replica(Overtaken(rig.kube, first.sync))
    with pytest.raises(KubeError) as conflict:
        second.sync()
    assert conflict.value.status == 409
    versions = rig.versions()
    for replica in (second, first, second):
        replica.sync()
    assert {served(first), served(second), *rig.bundles()} == {rig.stored()}
    assert rig.versions() == versions


CAUSES = {
    "age": lambda rig: rig.clock.sleep(250 * DAY),
    "emptied": lambda rig: rig.cluster.patch("Secret", "tls", {"data": None}),
    "damaged key": lambda rig: rig.cluster.patch("Secret", "tls", {"stringData": {"tls.key": "junk"}}),
    "another Service": lambda rig: rig.set_client_config(service={"name": "other"}),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_what_is_served_is_trusted_throughout_a_renewal(rig, replicas, cause):
    old = rig.stored()
    rig.clock.sleep(DAY)
    rig.sync_and_check(replicas)
    assert rig.stored() == old

    CAUSES[cause](rig)
    for _ in range(3):
        rig.sync_and_check(replicas)
    new = rig.stored()
    assert new != old
    assert [served(each) for each in replicas] == [new, new]
    assert rig.bundles() == [new + old] * 2

    rig.clock.sleep(3601)
    rig.sync_and_check(replicas)
    assert rig.bundles() == [new] * 2


def test_a_bundle_that_is_wiped_is_restored(rig, replicas):
    rig.set_client_config(caBundle=None)
    replicas[1].sync()
    assert rig.bundles() == [served(replicas[0])] * 2


def test_the_certificate_outlasts_its_secret_and_its_configurations(rig, replicas):
    before = served(replicas[0])
    rig.cluster.delete("Secret", "tls")
    with pytest.raises(KubeError, match="not found"):
        replicas[0].sync()
    for path in rig.paths:
        rig.kube.request("DELETE", path)
    replicas[0].sync()
    assert served(replicas[0]) == before


def test_a_replica_is_unready_until_it_has_a_certificate_and_says_why(rig):
    rig.cluster.delete("Secret", "tls")
    process, replica = Process(), rig.replica()
    process.readiness.remove("caches")
    with replica.running(process):
        eventually(lambda: process.readiness.troubles() == ['webhook certificate: secrets "tls" not found'])
        assert process.health.troubles() == []
        with pytest.raises(OSError):
            replica.current()
        rig.create_secret()
        eventually(lambda: process.readiness.troubles() == [])
        assert served(replica) == rig.stored()
