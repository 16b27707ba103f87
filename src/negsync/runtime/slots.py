"""Shares out something that is in use for a while and cannot be taken back, such as a thread.

Whoever takes a slot belongs to one group of each kind, such as a project, a zone and a namespace. For each
slot that one of those groups has in use, it must leave a fraction of a slot free. So the more a group uses,
the sooner it stops, and whatever hangs in one group leaves slots for the others.
"""

from collections import Counter
from collections.abc import Hashable, Sequence

Holder = Sequence[Hashable]


class Slots:
    """It is not thread-safe."""

    def __init__(self, size: int, *reserves: float) -> None:
        """`reserves` has that fraction for each kind of group. Any further groups are not counted."""
        self.size = size
        self.used = 0
        self._reserves = reserves
        self._uses = Counter[tuple[int, Hashable]]()

    def has_room(self, holder: Holder) -> bool:
        """`holder` may list only its first few groups. False then means that nobody in them has room."""
        reserved = sum(self._reserves[kind] * self._uses[kind, group] for kind, group in self._groups(holder))
        return self.used + reserved < self.size

    def take(self, holder: Holder) -> None:
        self.used += 1
        self._uses.update(self._groups(holder))

    def give_back(self, holder: Holder) -> None:
        self.used -= 1
        for group in self._groups(holder):
            self._uses[group] -= 1
            if not self._uses[group]:
                del self._uses[group]

    def _groups(self, holder: Holder) -> list[tuple[int, Hashable]]:
        return list(enumerate(holder[: len(self._reserves)]))
