"""Shares out something that is held for a while and cannot be taken back, such as a thread.

A holder is a path, such as a zone, a namespace in it, and a Service in that. For each slot that a group along
its path holds, the holder must leave a fraction of a slot free. So the more a group holds, the sooner it
stops, and whatever hangs in one group leaves slots for the others.
"""

from collections import Counter

from negsync.runtime.fair_queue import Path


class Slots:
    """It takes no lock of its own."""

    def __init__(self, size: int, *reserves: float) -> None:
        """`reserves` has that fraction for each level of a holder's path."""
        self.size = size
        self._reserves = reserves
        self._held = Counter[Path]()

    @property
    def used(self) -> int:
        return self._held[()]

    def has_room(self, holder: Path) -> bool:
        """For the beginning of a path, whether any holder below it may have room."""
        levels = enumerate(self._reserves[: len(holder)], 1)
        reserved = sum(reserve * self._held[holder[:depth]] for depth, reserve in levels)
        return self.used + reserved < self.size

    def take(self, holder: Path) -> None:
        self._held.update(self._groups(holder))

    def give_back(self, holder: Path) -> None:
        for group in self._groups(holder):
            self._held[group] -= 1
            if not self._held[group]:
                del self._held[group]

    def _groups(self, holder: Path) -> list[Path]:
        return [holder[:depth] for depth in range(len(self._reserves) + 1)]
