"""The settings that tests change. Each enum is a question that Google's documentation leaves open."""

from dataclasses import dataclass, field, fields
from enum import StrEnum, auto
from random import Random


class Redundant(StrEnum):
    """Attaching what is attached, or detaching what is absent."""

    REFUSED = auto()
    NO_OP = auto()
    FAILED_OPERATION = auto()


class BadEndpoint(StrEnum):
    """An attach that holds one of `Behaviour.refused_ips`."""

    REFUSED = auto()
    FAILED_OPERATION = auto()
    PARTLY_APPLIED = auto()  # The rest are attached, and the operation fails.


class Drain(StrEnum):
    """A detach from a NEG whose backend service drains connections."""

    LISTED_UNTIL_DRAINED = auto()  # The operation stays open as long.
    UNLISTED_OPERATION_OPEN = auto()
    UNLISTED_AT_ONCE = auto()  # The operation does not wait for the drain.


class AttachDuringDrain(StrEnum):
    """Attaching an endpoint whose detach is still open."""

    CANCELS_DRAIN = auto()
    REFUSED = auto()
    STILL_REMOVED = auto()


class Overlap(StrEnum):
    """A write to a NEG that has an operation open, its insert included."""

    CONCURRENT = auto()
    NOT_READY = auto()


class Lists(StrEnum):
    FULL_PAGES = auto()
    SHORT_PAGES = auto()  # Some are empty, and still have a token.
    STALE = auto()  # Lists and `size` lag by `Behaviour.stale_seconds`.


class Annotations(StrEnum):
    """A NEG's `annotations` on a read."""

    RETURNED = auto()
    ABSENT = auto()


class Transport(StrEnum):
    """What happens to the share of calls given by `Behaviour.transport_fault_rate`."""

    RELIABLE = auto()
    REPLY_LOST = auto()
    NOT_JSON = auto()  # A 502 after the call was applied, or a 503 before.


class InUse(StrEnum):
    """Deleting a NEG that a backend service holds."""

    REFUSED = auto()
    FAILED_OPERATION = auto()


@dataclass(slots=True)
class Behaviour:
    """Any field may change at any time. An operation keeps the settings it was accepted under."""

    # Seconds. Even at 0, a write's own reply is an unfinished operation.
    operation_latency: float = 0.0
    # A finished operation, and its requestId, are forgotten after this long.
    operation_retention: float = 900.0
    wait_returns_at_once: bool = False
    wait_timeout: float = 120.0

    redundant: Redundant = Redundant.REFUSED
    bad_endpoint: BadEndpoint = BadEndpoint.REFUSED
    drain: Drain = Drain.LISTED_UNTIL_DRAINED
    attach_during_drain: AttachDuringDrain = AttachDuringDrain.CANCELS_DRAIN
    overlap: Overlap = Overlap.CONCURRENT
    lists: Lists = Lists.FULL_PAGES
    stale_seconds: float = 2.0
    annotations: Annotations = Annotations.RETURNED
    transport: Transport = Transport.RELIABLE
    transport_fault_rate: float = 0.2
    in_use: InUse = InUse.REFUSED

    refused_ips: set[str] = field(default_factory=set)
    names_refused_ip: bool = True
    # Full names, such as "compute.zoneOperations.get".
    denied_permissions: set[str] = field(default_factory=set)
    unreachable_zones: set[str] = field(default_factory=set)
    # Their regional resources, such as backend services, cannot be read. Their zones still answer.
    unreachable_regions: set[str] = field(default_factory=set)
    # Every call gets 503. Operations that were accepted still finish.
    down: bool = False

    # None is no limit.
    negs_per_region: int | None = None
    operations_per_region: int | None = None
    reads_per_minute: int | None = None
    writes_per_minute: int | None = None

    def shuffle(self, random: Random) -> None:
        """Pick an answer to every open question."""
        for setting in fields(self):
            value = getattr(self, setting.name)
            if isinstance(value, StrEnum):
                setattr(self, setting.name, random.choice(list(type(value))))
        self.wait_returns_at_once = random.random() < 0.5
        self.names_refused_ip = random.random() < 0.5
