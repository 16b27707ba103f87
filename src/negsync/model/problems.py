"""What can be wrong with a Service. The reasons appear in conditions, Events and metrics."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum


class Reason(StrEnum):
    """When a Service has several problems, its condition gives the reason that comes first here."""

    NAMESPACE_EXCLUDED = "NamespaceExcluded"
    PAUSED = "Paused"
    INVALID_ANNOTATION = "InvalidAnnotation"
    UNSUPPORTED_SERVICE = "UnsupportedService"
    PROTECTED = "Protected"
    NOT_ALLOWED = "NotAllowed"
    LIMIT_EXCEEDED = "LimitExceeded"
    CONFLICT = "Conflict"
    PERMISSION_DENIED = "PermissionDenied"
    QUOTA_EXCEEDED = "QuotaExceeded"
    CLOUD_ERROR = "CloudError"
    PORT_NOT_FOUND = "PortNotFound"
    ENDPOINTS_UNKNOWN = "EndpointsUnknown"
    ENDPOINTS_REFUSED = "EndpointsRefused"
    TOO_MANY_ENDPOINTS = "TooManyEndpoints"
    BACKEND_SERVICE = "BackendServiceError"
    SECOND_WRITER = "SecondWriter"
    ZONE_RETIRED = "ZoneRetired"
    PROVISIONING = "Provisioning"

    # These are only ever Events: the NEGs are as right as they can be.
    RENAME_PENDING = "RenamePending"
    UNKNOWN_KEY = "UnknownKey"
    ENDPOINTS_SKIPPED = "EndpointsSkipped"
    NEG_IN_USE = "NegInUse"
    LEFT_BEHIND = "LeftBehind"
    NO_ENDPOINTS = "NoEndpoints"
    CAPACITY_RESTORED = "CapacityRestored"
    WRITE_CONFLICT = "WriteConflict"


@dataclass(frozen=True, slots=True)
class Problem:
    reason: Reason
    # The message says what to do. It has no time or counter, so a lasting problem causes no further write.
    message: str
    # The problem often clears by itself, so it is reported only once it has lasted for a while.
    patient: bool = False


@dataclass(frozen=True, slots=True)
class Notice(Problem):
    """A problem that is only an Event, and leaves the Synced condition as it is."""


def some(items: Iterable[object], most: int = 5) -> str:
    """Lists the first few items in sorted order, for use in a message."""
    names = sorted(map(str, items))
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
