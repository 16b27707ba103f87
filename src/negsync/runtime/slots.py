"""Shares out something that is held for a while and cannot be taken back, such as a thread.

A holder belongs to one group of each kind, such as a project, a zone and a namespace. For each slot that one
of its groups holds, the holder must leave a fraction of a slot free. So the more a group holds, the sooner it
stops, and whatever hangs in one group leaves slots for the others.
"""

from collections import Counter
from collections.abc import Hashable, Sequence

Holder = Sequence[Hashable]


class Slots:
    """It takes no lock of its own."""

    def __init__(self, size: int, *reserves: float) -> None:
        """`reserves` has that fraction for each kind of group. Any further groups are not counted."""
        self.size = size
        self.used = 0
        self._reserves = reserves
        self._held = Counter[tuple[int, Hashable]]()

    def has_room(self, holder: Holder) -> bool:
        """Given only its first few groups, whether any holder that is in them may have room."""
        reserved = sum(self._reserves[kind] * self._held[kind, group] for kind, group in self._groups(holder))
        return self.used + reserved < self.size

    def take(self, holder: Holder) -> None:
        self.used += 1
        self._held.update(self._groups(holder))

    def give_back(self, holder: Holder) -> None:
        self.used -= 1
        for group in self._groups(holder):
            self._held[group] -= 1
            if not self._held[group]:
                del self._held[group]

    def _groups(self, holder: Holder) -> list[tuple[int, Hashable]]:
        return list(enumerate(holder[: len(self._reserves)]))
