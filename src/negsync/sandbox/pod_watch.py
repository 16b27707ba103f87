"""The kubelet stand-in's view of pods. It shares no code with the informer that it helps to test."""

import json
import threading
from collections.abc import Callable
from contextlib import suppress

import urllib3

from negsync.kube.client import KubeClient
from negsync.model.errors import KubeError
from negsync.sandbox import manifests
from negsync.sandbox.manifests import Manifest

_WATCH_SECONDS = 60
_RETRY_SECONDS = 0.2


class PodWatch:
    """Calls `notify` with a pod's UID and its new state, or None once it is gone. "" is every namespace."""

    def __init__(self, client: KubeClient, namespace: str, notify: Callable[[str, Manifest | None], None]):
        self._client = client
        self._path = manifests.path("Pod", namespace)
        self._notify = notify
        self._listed: set[str] = set()
        self._response: urllib3.BaseHTTPResponse | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="kubelet-watch", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if response := self._response:
            # It raises if the response has ended by itself.
            with suppress(OSError, ValueError, RuntimeError):
                response.shutdown()
        self._thread.join(timeout=5)

    def _run(self) -> None:
        while True:
            # A TLS response that is shut down in mid-read ends in bytes that are no JSON.
            with suppress(KubeError, ValueError):
                self._watch(self._list())
            if self._stopping.wait(_RETRY_SECONDS):
                return

    def _list(self) -> str:
        listing = self._client.get(self._path)
        pods = {pod["metadata"]["uid"]: pod for pod in listing["items"] or []}
        for uid in pods.keys() | self._listed:
            self._notify(uid, pods.get(uid))
        self._listed = set(pods)
        return str(listing["metadata"]["resourceVersion"])

    def _watch(self, version: str) -> None:
        query = {"watch": "true", "resourceVersion": version, "timeoutSeconds": str(_WATCH_SECONDS)}
        with self._client.open("GET", self._path, query=query, timeout=_WATCH_SECONDS + 5) as response:
            self._response = response
            if self._stopping.is_set():
                return
            for event in map(json.loads, self._client.lines(response)):
                if event["type"] == "ERROR":
                    return
                uid = event["object"]["metadata"]["uid"]
                self._listed.add(uid)
                self._notify(uid, None if event["type"] == "DELETED" else event["object"])
