"""Records Events on Services, in the background. Repeats are folded, and each Service has a rate limit."""

import threading
import uuid
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from negsync.kube.client import MERGE_PATCH, KubeClient
from negsync.model.errors import KubeError, suppress_status
from negsync.model.objects import Key, Service
from negsync.runtime.clock import Clock
from negsync.runtime.logs import log
from negsync.runtime.scheduler import Scheduler

_BURST = 25
_SECONDS_PER_EVENT = 60.0
_MAX_BACKLOG = 2000
_MAX_SERVICES = 2000
_MAX_MESSAGE_BYTES = 1024


@dataclass
class _History:
    refilled: float
    tokens: float = _BURST
    # The Event's path and count, by reason and message.
    posted: OrderedDict[tuple[str, str], tuple[str, int]] = field(default_factory=OrderedDict)


class Events:
    def __init__(self, client: KubeClient, scheduler: Scheduler, clock: Clock, own_namespace: str) -> None:
        self._client = client
        self._scheduler = scheduler
        self._clock = clock
        self._own_namespace = own_namespace
        self._lock = threading.Lock()
        self._backlog: deque[tuple[Service, str, str, str]] = deque(maxlen=_MAX_BACKLOG)
        self._posting = False
        self._histories: OrderedDict[Key, _History] = OrderedDict()

    def record(self, service: Service, reason: str, message: str, *, warning: bool = False) -> None:
        """Never blocks or fails: the log line stands in for an Event that is dropped."""
        report = log.warning if warning else log.info
        report("Event", service=str(service.key), reason=str(reason), detail=message)
        with self._lock:
            self._backlog.append((service, "Warning" if warning else "Normal", str(reason), message))
            if not self._posting:
                self._posting = True
                self._scheduler.spawn(self._post_backlog)

    def _post_backlog(self) -> None:
        while True:
            with self._lock:
                self._posting = bool(self._backlog)
                if not self._posting:
                    return
                event = self._backlog.popleft()
            try:
                self._post(*event)
            except Exception as error:  # Leaving this loop early would end all posting.
                log.warning("An Event was not recorded", service=str(event[0].key), error=str(error))

    def _post(self, service: Service, type: str, reason: str, message: str) -> None:
        history = self._history(service.key)
        if history.tokens < 1:
            return
        history.tokens -= 1
        now = datetime.fromtimestamp(self._clock.wall(), UTC)
        identity = (service.uid + reason, message)
        path, count = history.posted.pop(identity, ("", 0))
        if not path or not self._fold(path, count + 1, now):
            path, count = self._create(service, type, reason, message, now), 0
        history.posted[identity] = (path, count + 1)
        if len(history.posted) > _BURST:
            history.posted.popitem(last=False)

    def _history(self, key: Key) -> _History:
        now = self._clock.now()
        history = self._histories.setdefault(key, _History(now))
        self._histories.move_to_end(key)
        if len(self._histories) > _MAX_SERVICES:
            self._histories.popitem(last=False)
        history.tokens = min(_BURST, history.tokens + (now - history.refilled) / _SECONDS_PER_EVENT)
        history.refilled = now
        return history

    def _fold(self, path: str, count: int, now: datetime) -> bool:
        patch = {"count": count, "lastTimestamp": f"{now:%Y-%m-%dT%H:%M:%SZ}"}
        with suppress_status(404):
            self._client.request("PATCH", path, body=patch, content_type=MERGE_PATCH)
            return True
        return False

    def _create(self, service: Service, type: str, reason: str, message: str, now: datetime) -> str:
        namespace, name = service.key
        event_name = f"{name}.{uuid.uuid4().hex[:16]}"
        subject = {"apiVersion": "v1", "kind": "Service", "namespace": namespace, "name": name}
        body: dict[str, Any] = {
            "metadata": {"name": event_name},
            "involvedObject": {**subject, "uid": service.uid},
            "type": type,
            "reason": reason,
            "message": message.encode()[:_MAX_MESSAGE_BYTES].decode(errors="ignore"),
            "source": {"component": "negsync"},
            "reportingComponent": "negsync",
            "count": 1,
            **dict.fromkeys(("firstTimestamp", "lastTimestamp"), f"{now:%Y-%m-%dT%H:%M:%SZ}"),
        }
        try:
            self._client.request("POST", f"/api/v1/namespaces/{namespace}/events", body=body)
        except KubeError as error:
            if error.status not in (403, 404):
                raise
            # A namespace that is being deleted takes no Event. With these fields, our own namespace can.
            namespace = self._own_namespace
            body |= {
                "eventTime": f"{now:%Y-%m-%dT%H:%M:%S.%fZ}",
                "action": reason,
                "reportingInstance": "negsync",
            }
            self._client.request("POST", f"/api/v1/namespaces/{namespace}/events", body=body)
        return f"/api/v1/namespaces/{namespace}/events/{event_name}"
