"""Records Events on Services, in the background.

A repeat only raises the count of the first Event. Each Service has one rate limit for Warnings and another
for Normal Events. Each namespace has its own backlog, in which Warnings go first. Namespaces take turns, and
none gets more than one thread.
"""

import hashlib
import threading
import uuid
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from negsync.kube.client import MERGE_PATCH, KubeClient
from negsync.model.errors import KubeError, suppress_status
from negsync.model.objects import Key, Service
from negsync.model.problems import Reason, printable
from negsync.runtime.clock import Clock
from negsync.runtime.logs import log
from negsync.runtime.scheduler import Scheduler

_BURST = 25
_SECONDS_PER_EVENT = 60.0
_MAX_BACKLOG = 2000
_MAX_HISTORIES = 4000
# With a second thread, a namespace whose requests hang does not block the others.
_THREADS = 2
# The API server counts a message's length in bytes.
_MAX_MESSAGE_BYTES = 1024
_TYPES = ("Warning", "Normal")


@dataclass
class _History:
    refilled: float
    tokens: float = _BURST
    # The Event's path and count, by reason and message.
    posted: OrderedDict[tuple[str, str], tuple[str, int]] = field(default_factory=OrderedDict)


class _Event(NamedTuple):
    service: Service
    type: str
    reason: str
    message: str
    history: _History


class Events:
    def __init__(self, client: KubeClient, scheduler: Scheduler, clock: Clock, own_namespace: str) -> None:
        self._client = client
        self._scheduler = scheduler
        self._clock = clock
        self._own_namespace = own_namespace
        self._lock = threading.Lock()
        # By namespace, then by type. Each namespace is either in `_waiting` or being posted by one thread.
        self._backlogs: dict[str, dict[str, deque[_Event]]] = {}
        self._waiting: deque[str] = deque()
        self._threads = 0
        self._histories: OrderedDict[tuple[Key, str], _History] = OrderedDict()

    def record(self, service: Service, reason: str, message: str, *, warning: bool = False) -> None:
        """This never blocks or fails. An Event that is dropped is still in the log."""
        type = "Warning" if warning else "Normal"
        namespace, message = service.key.namespace, printable(message)
        report = log.warning if warning else log.info
        report("Event", service=str(service.key), reason=str(reason), detail=message)
        with self._lock:
            history = self._history(service.key, type)
            if history.tokens < 1:
                return
            history.tokens -= 1
            if namespace not in self._backlogs:
                self._backlogs[namespace] = {each: deque(maxlen=_MAX_BACKLOG) for each in _TYPES}
                self._waiting.append(namespace)
                if self._threads < _THREADS:
                    self._threads += 1
                    self._scheduler.spawn(self._post_backlogs)
            self._backlogs[namespace][type].append(_Event(service, type, str(reason), message, history))

    def _post_backlogs(self) -> None:
        event = None
        while event := self._next(after=event):
            try:
                self._post(*event)
            except Exception as error:  # Leaving this loop early would end the namespace's posting.
                log.warning("An Event was not recorded", service=str(event.service.key), error=str(error))

    def _next(self, after: _Event | None) -> _Event | None:
        """Gives back the namespace of the Event that this thread has just posted, and takes the next one."""
        with self._lock:
            if after:
                namespace = after.service.key.namespace
                if any(self._backlogs[namespace].values()):
                    self._waiting.append(namespace)
                else:
                    del self._backlogs[namespace]
            if not self._waiting:
                self._threads -= 1
                return None
            return next(filter(None, self._backlogs[self._waiting.popleft()].values())).popleft()

    def _post(self, service: Service, type: str, reason: str, message: str, history: _History) -> None:
        now = datetime.fromtimestamp(self._clock.wall(), UTC)
        identity = (service.uid + reason, message)
        path, count = history.posted.pop(identity, ("", 0))
        if not path or not self._count_repeat(path, count + 1, now):
            path, count = self._create(service, type, reason, message, now), 0
        history.posted[identity] = (path, count + 1)
        if len(history.posted) > _BURST:
            history.posted.popitem(last=False)

    def _history(self, key: Key, type: str) -> _History:
        now = self._clock.now()
        history = self._histories.setdefault((key, type), _History(now))
        self._histories.move_to_end((key, type))
        if len(self._histories) > _MAX_HISTORIES:
            self._histories.popitem(last=False)
        history.tokens = min(_BURST, history.tokens + (now - history.refilled) / _SECONDS_PER_EVENT)
        history.refilled = now
        return history

    def _count_repeat(self, path: str, count: int, now: datetime) -> bool:
        patch = {"count": count, "lastTimestamp": f"{now:%Y-%m-%dT%H:%M:%SZ}"}
        with suppress_status(404):
            self._client.request("PATCH", path, body=patch, content_type=MERGE_PATCH)
            return True
        return False

    def _create(self, service: Service, type: str, reason: str, message: str, now: datetime) -> str:
        namespace, name = service.key
        subject = {"apiVersion": "v1", "kind": "Service", "namespace": namespace, "name": name}
        body: dict[str, Any] = {
            "metadata": {"name": f"{name}.{_suffix(service, reason, message)[:16]}"},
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
            return self._store(namespace, body)
        except KubeError as error:
            if error.status not in (403, 404):
                raise
        # A namespace that is being deleted takes no Event. With these fields, our own namespace can.
        body |= {
            "eventTime": f"{now:%Y-%m-%dT%H:%M:%S.%fZ}",
            "action": reason,
            "reportingInstance": "negsync",
        }
        return self._store(self._own_namespace, body)

    def _store(self, namespace: str, body: dict[str, Any]) -> str:
        """Returns the Event's path. A 409 means that another leader has stored the same Event."""
        path = f"/api/v1/namespaces/{namespace}/events"
        with suppress_status(409):
            self._client.request("POST", path, body=body)
        return f"{path}/{body['metadata']['name']}"


def _suffix(service: Service, reason: str, message: str) -> str:
    """Nothing on a Service records that it has had an AnnotationIgnored Event.

    So every leader gives that Event the same name, and the API server refuses the repeat.
    """
    if reason == Reason.ANNOTATION_IGNORED:
        return hashlib.sha256((service.uid + message).encode()).hexdigest()
    return uuid.uuid4().hex
