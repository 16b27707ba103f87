"""Keeps one scope of a store equal to the API server.

It has two states. Listing: read every page, then swap the store. Watching: apply events, and resume from
the last version when the server ends the watch. Any failure leads back to listing, after a backoff, and the
scope is not synced until that list is whole. Resuming after a failure would be cheaper, but nothing would
say when the missed events have been caught up with.
"""

import math
import threading
from contextlib import suppress
from typing import Generic

import msgspec
import urllib3

from negsync.kube.client import KubeClient
from negsync.kube.resources import Kind
from negsync.model.errors import KubeError
from negsync.model.objects import Key
from negsync.runtime.clock import Backoff, Clock
from negsync.runtime.logs import log
from negsync.runtime.store import Store, T

_BACKOFF_CAP = 10.0
# This is longer than any request's deadline.
_STUCK_MARGIN = 120.0


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Failure(msgspec.Struct):
    code: int = 500
    message: str = ""


class _Identity(msgspec.Struct, rename={"version": "resourceVersion"}):
    """The fields that can be read of any object, even one whose other fields cannot be decoded."""

    namespace: str = ""
    name: str = ""
    version: str = ""

    @property
    def key(self) -> Key:
        return Key(self.namespace, self.name)


class _Identified(msgspec.Struct):
    metadata: _Identity


def _identify(raw: msgspec.Raw) -> _Identity:
    return msgspec.json.decode(raw, type=_Identified).metadata


class Informer(Generic[T]):
    def __init__(
        self, client: KubeClient, kind: Kind[T], store: Store[T], scope: str, clock: Clock, timeout: float
    ) -> None:
        self.kind = kind
        # Why the scope is not synced, if a request failed.
        self.error: KubeError | None = None
        # Whether the first list has ended, in success or failure.
        self.tried = False
        self._client = client
        self._store = store
        self._scope = scope
        self._clock = clock
        self._timeout = math.ceil(timeout)
        self._stopped = threading.Event()
        self._response: urllib3.BaseHTTPResponse | None = None
        self._backoff = Backoff()
        self._last_step = self._last_answer = clock.now()

    def start(self) -> None:
        threading.Thread(target=self._run, name=f"{self.kind.plural} informer", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        if response := self._response:
            with suppress(OSError, ValueError, RuntimeError):
                response.shutdown()

    def age(self) -> float:
        return self._clock.now() - self._last_answer

    def trouble(self) -> str | None:
        """An unreachable API server does not count, because restarting this process would not fix it."""
        if self._clock.now() - self._last_step > self._timeout + _STUCK_MARGIN:
            return f"the watch of {self.kind.plural} is stuck"
        return None

    def list_once(self) -> str:
        """Fills the store, and returns the version to watch from."""
        objects, version = [], ""
        query = {"labelSelector": self.kind.label_selector}
        for items, page_version in self._client.pages(self.kind.path(self._scope), query):
            self._last_step = self._clock.now()
            version = page_version
            for new in filter(None, map(self._decode, items)):
                # Keeping the stored copy means that a second list does not double the memory.
                old = self._store.get(new.key)
                objects.append(old if old is not None and old == new else new)
        self.error = None
        self._last_answer = self._clock.now()
        self._store.replace(self._scope, objects)
        self.tried = True
        return version

    def _run(self) -> None:
        while not self._stopped.is_set():
            try:
                version = self.list_once()
                while not self._stopped.is_set():
                    version = self._watch(version)
            except Exception as error:  # A thread that died would leave a stale scope marked as synced.
                if self._stopped.is_set():
                    return
                self._store.set_synced(self._scope, False)
                self.error = error if isinstance(error, KubeError) else KubeError(0, str(error))
                self.tried = True
                report = log.info if self.error.status == 410 else log.warning
                report("Listing again", resource=self.kind.plural, namespace=self._scope, error=str(error))
                self._pause()

    def _pause(self) -> None:
        self._backoff = self._backoff.failed(self._clock, _BACKOFF_CAP)
        self._last_step = self._clock.now()
        self._stopped.wait(self._backoff.left(self._clock))

    def _watch(self, version: str) -> str:
        query: dict[str, str | int] = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": self._timeout,
            "labelSelector": self.kind.label_selector,
        }
        # The server ends a healthy watch first, so our own deadline is only met on a dead connection.
        deadline = self._timeout + min(self._timeout + 1, 5)
        response = self._client.open("GET", self.kind.path(self._scope), query=query, timeout=deadline)
        self._response = response
        opened = self._last_step = self._last_answer = self._clock.now()
        try:
            if not self._stopped.is_set():
                for line in self._client.lines(response):
                    version = self._apply(msgspec.json.decode(line, type=_Event)) or version
                    self._last_step = self._last_answer = self._clock.now()
        finally:
            self._response = None
            response.close()
            lasted = self._clock.now() - opened >= min(self._timeout / 2, 5)
            if lasted:
                self._backoff = Backoff()
        # A server that ends every watch at once must not be asked in a tight loop.
        if not lasted:
            self._pause()
        return version

    def _apply(self, event: _Event) -> str:
        if event.type == "ERROR":
            failure = msgspec.json.decode(event.object, type=_Failure)
            raise KubeError(failure.code, failure.message)
        meta = _identify(event.object)
        if event.type == "DELETED":
            self._store.remove(meta.key)
        elif event.type != "BOOKMARK" and (decoded := self._decode(event.object)):
            self._store.put(decoded)
        return meta.version

    def _decode(self, raw: msgspec.Raw) -> T | None:
        try:
            return self.kind.decode(raw)
        except (msgspec.ValidationError, ValueError, OverflowError) as error:
            key = _identify(raw).key
            log.warning("An object is unreadable", resource=self.kind.plural, key=str(key), error=str(error))
            return self._store.get(key)
