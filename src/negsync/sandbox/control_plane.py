"""A real etcd, kube-apiserver and kube-controller-manager on loopback. There is no scheduler or kubelet."""

import http.client
import json
import os
import secrets
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, Self

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from negsync.kube.client import MERGE_PATCH
from negsync.model.errors import KubeError, NegsyncError
from negsync.sandbox.access import Access
from negsync.sandbox.binaries import control_plane_programs
from negsync.sandbox.processes import Child, reserved_port, scratch_directory

_CONTROLLERS = (
    "deployment-controller",
    "endpoints-controller",
    "endpointslice-controller",
    "garbage-collector-controller",
    "namespace-controller",
    "replicaset-controller",
)
_START_SECONDS = 90


class ControlPlane:
    """Ready on entry, but for the controller manager, which catches up about a second later."""

    access: Access

    def __init__(self, *, controller_manager: bool = True) -> None:
        self._with_controller_manager = controller_manager
        self._children: dict[str, Child] = {}

    def __enter__(self) -> Self:
        self._programs = control_plane_programs()
        with ExitStack() as stack:
            directory = stack.enter_context(scratch_directory("negsync-sandbox-"))
            self._api_port, self._etcd_port, peer_port = (
                stack.enter_context(reserved_port()) for _ in range(3)
            )
            stack.callback(self._kill_children)
            self.access = Access(f"https://127.0.0.1:{self._api_port}", secrets.token_hex(16), directory)
            self._write_credentials()
            self._start_etcd(peer_port)
            self.start_api_server()
            if self._with_controller_manager:
                self._children["kube-controller-manager"] = self.access.start_controller_manager(
                    "--leader-elect=false",
                    f"--controllers={','.join(_CONTROLLERS)}",
                    "--kube-api-qps=1000",
                    "--kube-api-burst=2000",
                )
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def url(self) -> str:
        return self.access.url

    @property
    def kubeconfig(self) -> Path:
        return self.access.kubeconfig

    @property
    def pids(self) -> dict[str, int]:
        return {name: child.pid for name, child in self._children.items()}

    def start_api_server(self) -> None:
        directory = self.access.directory
        key = directory / "service-account.key"
        self._start(
            "kube-apiserver",
            self._api_server_is_ready,
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self._api_port}",
            # The default reconciler refuses a loopback address.
            "--endpoint-reconciler-type=none",
            f"--cert-dir={self.access.ca_file.parent}",
            f"--token-auth-file={directory / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=10.96.0.0/16",
            # Both wait for controllers that do not run here.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--profiling=false",
        )

    def stop_api_server(self) -> None:
        self._children.pop("kube-apiserver").kill()

    def compact(self) -> None:
        """Makes every resource version and continue token handed out so far answer 410.

        The API server is restarted, because its watch cache would go on serving what etcd has dropped.
        """
        client = self.access.client()
        # Two writes, because a watch from one revision needs only the history from the next one on.
        for _ in range(2):
            body = {"metadata": {"annotations": {"sandbox.negsync.dev/compaction": secrets.token_hex(4)}}}
            reply = client.request(
                "PATCH", "/api/v1/namespaces/kube-system", body=body, content_type=MERGE_PATCH
            )
        self.stop_api_server()
        revision = json.loads(reply)["metadata"]["resourceVersion"]
        self._ask_etcd("POST", "/v3/kv/compaction", {"revision": revision, "physical": True})
        self.start_api_server()

    def _write_credentials(self) -> None:
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (self.access.directory / "service-account.key").write_bytes(key)
        (self.access.directory / "tokens.csv").write_text(f"{self.access.token},admin,admin,system:masters\n")
        self.access.write_kubeconfig(self.kubeconfig)

    def _start_etcd(self, peer_port: int) -> None:
        client_url, peer_url = (f"http://127.0.0.1:{port}" for port in (self._etcd_port, peer_port))
        self._start(
            "etcd",
            lambda: self._ask_etcd("GET", "/health")["health"] == "true",
            f"--data-dir={self.access.directory / 'etcd'}",
            f"--listen-client-urls={client_url}",
            f"--advertise-client-urls={client_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            "--unsafe-no-fsync",
            # A lone member still waits out an election before it serves.
            "--heartbeat-interval=20",
            "--election-timeout=200",
            # A benchmark that rewrites large slices fills the default 2 GiB between two compactions.
            f"--quota-backend-bytes={8 << 30}",
            "--snapshot-count=10000",
        )

    def _start(self, name: str, is_ready: Callable[[], bool], *flags: str) -> None:
        # etcd reads its settings from the environment too, and refuses those that a flag also sets.
        env = {key: value for key, value in os.environ.items() if not key.startswith("ETCD_")}
        child = Child([self._programs[name], *flags], self.access.directory / f"{name}.log", env)
        self._children[name] = child
        deadline = time.monotonic() + _START_SECONDS
        while child.running and time.monotonic() < deadline:
            with suppress(NegsyncError):
                if is_ready():
                    return
            time.sleep(0.05)
        outcome = f"was not ready in {_START_SECONDS} s" if child.running else "exited"
        raise NegsyncError(f"{self._programs[name]} {outcome}; its last output: {child.last_output()}")

    def _api_server_is_ready(self) -> bool:
        client = self.access.client()
        try:
            client.request("GET", "/readyz", timeout=5)
            # The built-in namespaces are made in the background.
            for namespace in ("kube-system", "default"):
                client.get(f"/api/v1/namespaces/{namespace}")
            # So is the Service whose UID names the cluster.
            client.get("/api/v1/namespaces/default/services/kubernetes")
        except KubeError:
            return False
        return True

    def _ask_etcd(self, method: str, path: str, body: object = None) -> Any:
        try:
            with closing(http.client.HTTPConnection("127.0.0.1", self._etcd_port, timeout=30)) as connection:
                connection.request(method, path, json.dumps(body) if body else None)
                response = connection.getresponse()
                if response.status != 200:
                    raise NegsyncError(f"the sandbox's etcd answered {response.status} to {path}")
                return json.load(response)
        except (OSError, http.client.HTTPException) as error:
            raise NegsyncError(f"cannot reach the sandbox's etcd: {error}") from error

    def _kill_children(self) -> None:
        # Their data is about to be removed, so a graceful stop would only cost time.
        while self._children:
            self._children.popitem()[1].kill()
