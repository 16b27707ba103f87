"""What can be wrong with a Service. The reasons appear in conditions, Events and metrics."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

MAX_MESSAGE = 1024
_CUT = " [...] "
# Fillers and variation selectors show as nothing, although Python counts them as printable.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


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
    HANDOVER_STALLED = "HandoverStalled"
    ENDPOINTS_REFUSED = "EndpointsRefused"
    TOO_MANY_ENDPOINTS = "TooManyEndpoints"
    BACKEND_SERVICE = "BackendServiceError"
    LAST_BACKEND = "LastBackend"
    SECOND_WRITER = "SecondWriter"
    ZONE_RETIRED = "ZoneRetired"
    ENDPOINTS_SKIPPED = "EndpointsSkipped"
    PROVISIONING = "Provisioning"

    # These reasons appear only in Events, because they do not mean that the NEGs are wrong.
    RENAME_PENDING = "RenamePending"
    UNKNOWN_KEY = "UnknownKey"
    NEG_IN_USE = "NegInUse"
    LEFT_BEHIND = "LeftBehind"
    NO_ENDPOINTS = "NoEndpoints"
    NO_HEALTHY_ENDPOINT = "NoHealthyEndpoint"
    CAPACITY_RESTORED = "CapacityRestored"
    BACKENDS_RESTORED = "BackendsRestored"
    WRITE_CONFLICT = "WriteConflict"
    UNSAFE_ROLLOUT = "UnsafeRollout"
    GATE_UNMANAGED = "GateUnmanaged"
    ANNOTATION_IGNORED = "AnnotationIgnored"


@dataclass(frozen=True, slots=True)
class Problem:
    reason: Reason
    # The message says what to do. It has no time or counter, so a lasting problem causes no further write.
    message: str
    # The problem often clears by itself, so it is reported only once it has lasted for a while.
    transient: bool = False


@dataclass(frozen=True, slots=True)
class Notice(Problem):
    """A problem that is only an Event, and leaves the Synced condition as it is."""


def printable(text: str) -> str:
    """Makes text from an annotation or from the cloud fit for a condition or an Event.

    Control codes and invisible characters become escapes. A long text loses its middle, because a message
    starts with what is wrong and ends with what to do. Doing this twice changes nothing more.
    """
    if not text.isprintable() or _BLANK.search(text):
        text = "".join(
            each if each.isprintable() and not _BLANK.match(each) else ascii(each)[1:-1] for each in text
        )
    if len(text) <= MAX_MESSAGE:
        return text
    tail = MAX_MESSAGE // 4
    return text[: MAX_MESSAGE - tail - len(_CUT)] + _CUT + text[-tail:]


def some(items: Iterable[object], most: int = 5) -> str:
    """Lists the first few items in sorted order, for use in a message."""
    names = sorted(map(str, items))
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
