"""Sends the patches of Services on workers of their own, so that one which hangs holds up no endpoint."""

from collections.abc import Callable
from functools import partial

from negsync.controllers.service.record import Record
from negsync.kube.lease import Term
from negsync.model.errors import KubeError
from negsync.model.objects import Key, Service
from negsync.runtime.workqueue import WorkQueue

# Gets the patched Service or the error. It runs in the Service's next reconcile, and may change its record.
Outcome = Callable[[Service | KubeError], None]


class Patcher:
    def __init__(self, queue: WorkQueue[Key], wake: Callable[[Key], None], term: Term) -> None:
        self._queue = queue
        self._wake = wake
        self._term = term
        self._waiting: dict[Key, tuple[Record, Callable[[], Service], Outcome, bool]] = {}

    def send(
        self, record: Record, request: Callable[[], Service], outcome: Outcome, optional: bool = False
    ) -> None:
        """A Service has one patch under way at a time. It names its version, so a late one does no harm.

        RBAC may forbid an `optional` patch, and that is no error.
        """
        record.patching = True
        self._waiting[record.service.key] = (record, request, outcome, optional)
        self._queue.add(record.service.key)

    def run(self, key: Key) -> None:
        if key not in self._waiting or not self._term.is_leading():
            return
        record, request, outcome, optional = self._waiting.pop(key)
        result: Service | KubeError = KubeError(0, "negsync failed; see its log")
        try:
            result = request()
        except KubeError as error:
            result = error
            if error.status not in (404, 409) and not (optional and error.status == 403):
                raise
        finally:
            record.patch_outcome = partial(outcome, result)
            self._wake(key)
