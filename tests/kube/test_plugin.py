"""A kubeconfig's exec credential plugin runs once for each token, and with a deadline."""

import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from negsync.kube import client, plugin
from negsync.kube.client import KubeClient
from negsync.kube.credentials import load_configuration
from negsync.kube.identity import read_cluster_uid
from negsync.model.errors import KubeError

# It runs in the kubeconfig's folder.
SCRIPT = """
import os, pathlib, time
with open("runs", "a") as runs:
    print(os.environ["KUBERNETES_EXEC_INFO"], file=runs)
if os.path.exists("hang"):
    time.sleep(30)
print(pathlib.Path("reply").read_text())
"""


class Plugin:
    def __init__(self, folder, control_plane):
        self.folder, self.token = folder, control_plane.token
        self.kubeconfig = str(folder / "config")
        command = {"command": sys.executable, "args": ["-c", SCRIPT], "provideClusterInfo": True}
        user = {"exec": {"apiVersion": "client.authentication.k8s.io/v1", **command}}
        document = json.loads(control_plane.kubeconfig.read_text())
        (folder / "config").write_text(json.dumps(document | {"users": [{"name": "sandbox", "user": user}]}))

    def gives(self, **status):
        (self.folder / "reply").write_text(json.dumps({"kind": "ExecCredential", "status": status}))

    def gives_token_for(self, seconds):
        expiry = datetime.fromtimestamp(time.time() + seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        self.gives(token=self.token, expirationTimestamp=expiry)

    def runs(self):
        return [json.loads(line) for line in (self.folder / "runs").read_text().splitlines()]


@pytest.fixture
def login(tmp_path, control_plane):
    return Plugin(tmp_path, control_plane)


def move_time_on(monkeypatch, seconds):
    later = SimpleNamespace(time=lambda: time.time() + seconds, monotonic=time.monotonic)
    monkeypatch.setattr(client, "time", later)


@pytest.mark.parametrize("lifetime", [120, -60], ids=["near its end", "expired by our clock"])
def test_a_token_is_used_until_its_end_and_then_renewed_once(login, monkeypatch, lifetime):
    login.gives_token_for(lifetime)
    kube = KubeClient(login.kubeconfig)
    assert all(read_cluster_uid(kube) for _ in range(3))
    assert len(login.runs()) == 1

    login.gives_token_for(3600)
    move_time_on(monkeypatch, 121)
    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(read_cluster_uid, [kube, kube.without_waiting()] * 3))
    assert len(login.runs()) == 2


def test_threads_share_the_deadline_of_a_hanging_plugin_and_a_later_request_tries_again(login, monkeypatch):
    login.gives_token_for(120)
    kube, together = KubeClient(login.kubeconfig), threading.Barrier(6, timeout=60)
    move_time_on(monkeypatch, 121)
    (login.folder / "hang").touch()

    def fail(_):
        together.wait()
        with pytest.raises(KubeError, match="did not answer within 3 s"):
            kube.get("/version")

    with monkeypatch.context() as patch, ThreadPoolExecutor(6) as pool:
        patch.setattr(plugin, "_TIMEOUT", 3)
        list(pool.map(fail, range(6)))
    assert len(login.runs()) == 2

    (login.folder / "hang").unlink()
    assert read_cluster_uid(kube)


def test_a_plugin_is_told_of_the_cluster_and_may_give_a_certificate(login, control_plane):
    login.gives(clientCertificateData="the certificate", clientKeyData="the key")
    loaded = load_configuration(login.kubeconfig, None).configuration
    assert [Path(each).read_text() for each in (loaded.cert_file, loaded.key_file)] == [
        "the certificate",
        "the key",
    ]
    [request] = login.runs()
    assert (request["kind"], request["spec"]["cluster"]["server"]) == ("ExecCredential", control_plane.url)


@pytest.mark.parametrize(
    "reply", ["s3cret", "[]", '{"status": null}', '{"status": {"clientKeyData": "s3cret"}}']
)
def test_a_reply_without_credentials_is_an_error_that_does_not_quote_it(login, reply):
    (login.folder / "reply").write_text(reply)
    with pytest.raises(
        KubeError, match=r"^the credential plugin of kubeconfig user sandbox failed; log in again$"
    ):
        KubeClient(login.kubeconfig)
