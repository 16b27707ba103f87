"""Decides when a Service may be patched again, after a patch was refused or was undone by someone else."""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

from negsync.model.errors import KubeError
from negsync.plan.observed import LONG_AGO
from negsync.runtime.clock import Backoff

V = TypeVar("V")

# The least time between two patches, by how many were undone in a row. A single wipe is repaired at once.
_PAUSES = (0.0, 0.0, 1.0, 5.0, 30.0)
_UNDONE_IN_A_CONFLICT = 3
# The count of undone patches starts again once a patch has stayed in place for this long.
_STAYED = 60.0
_FAILURES_THAT_BLOCK = 3


@dataclass(slots=True)
class PatchState(Generic[V]):
    """The state of one kind of patch: that of the finalizer and annotations, or that of the condition."""

    # The last value that the API server accepted, or that the Service was found to have already.
    accepted: V | None = None
    # Whether the Service still had that value when it was last seen.
    intact: bool = False
    patched_at: float = LONG_AGO
    undone: int = 0
    # The first error of the current run of failures is kept, so that the message stays the same.
    error: KubeError | None = None
    backoff: Backoff = field(default_factory=Backoff)
    failed_version: str = ""
    troubled_since: float = 0.0

    @property
    def lost_race(self) -> bool:
        """The last patch failed only because the Service had changed or gone."""
        return self.error is not None and self.error.status in (404, 409)

    @property
    def refused(self) -> bool:
        return self.error is not None and (
            not self.lost_race or self.backoff.failures >= _FAILURES_THAT_BLOCK
        )

    def in_conflict(self, now: float) -> bool:
        return self.undone >= _UNDONE_IN_A_CONFLICT and (not self.intact or now < self.patched_at + _STAYED)

    def troubled_for(self, now: float) -> float:
        return now - self.troubled_since if self.refused or self.in_conflict(now) else 0.0

    def due_at(self, version: str) -> float:
        """A failed patch is tried again at once if the Service has changed since."""
        pause = 0.0 if self.intact else _PAUSES[min(self.undone, len(_PAUSES) - 1)]
        failed = self.error is not None and version == self.failed_version
        return max(self.patched_at + pause, self.backoff.until if failed else LONG_AGO)

    def found(self, value: V) -> None:
        self.accepted, self.intact, self.error, self.backoff = value, True, None, Backoff()

    def patched(self, value: V, now: float) -> None:
        self.found(value)
        self.patched_at = now

    def found_undone(self, now: float) -> None:
        if self.intact:
            self.intact = False
            self.undone = 1 + (self.undone if now < self.patched_at + _STAYED else 0)
            if self.undone == 1:
                self.troubled_since = now

    def failed(self, error: KubeError, version: str, now: float, backoff: Backoff) -> None:
        if self.error is None and not self.in_conflict(now):
            self.troubled_since = now
        if self.error is None or self.error.status != error.status:
            self.error = error
        self.failed_version, self.backoff = version, backoff
