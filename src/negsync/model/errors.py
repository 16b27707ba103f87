"""The errors that cross layers, so that no caller has to know an SDK's exceptions."""

from contextlib import suppress
from enum import StrEnum


class NegsyncError(Exception):
    """A failure that a person can fix. Its text is one line and says what to do."""


class KubeError(NegsyncError):
    """A failed Kubernetes request. `status` is the HTTP status, or 0 when there was no reply."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class suppress_status(suppress):
    """Like `contextlib.suppress`, for a `KubeError` that has one of these HTTP statuses."""

    def __init__(self, *statuses: int) -> None:
        self._statuses = statuses

    def __exit__(self, kind: object, error: object, traceback: object) -> bool:
        return isinstance(error, KubeError) and error.status in self._statuses


class Fault(StrEnum):
    """Why a Compute call failed, in the terms that decide what happens next."""

    NOT_FOUND = "not_found"
    EXISTS = "exists"
    IN_USE = "in_use"
    BUSY = "busy"
    THROTTLED = "throttled"
    QUOTA = "quota"
    DENIED = "denied"
    INVALID = "invalid"
    CONFLICT = "conflict"
    # No usable reply, so a write may or may not have been applied.
    UNAVAILABLE = "error"


class CloudError(NegsyncError):
    def __init__(self, fault: Fault, message: str) -> None:
        super().__init__(message)
        self.fault = fault
