"""Shares out something that is in use for a while and cannot be taken back, such as a thread.

Whoever takes a slot belongs to one group of each kind, such as a project, a zone and a namespace. For each
slot that one of those groups has in use, it must leave a fraction of a slot free. So the more a group uses,
the sooner it stops, and whatever hangs in one group leaves slots for the others.

Many groups that hang could still take one slot each. So all the targets whose last call hung share a limit.
"""

from collections import Counter
from collections.abc import Hashable
from typing import Any

# The groups of whoever takes a slot. The first two, such as a project and a zone, are the target of its call.
Holder = tuple[Hashable, ...]

# A call that keeps its thread for this many seconds counts as having hung.
HANG_SECONDS = 5.0
_SHARE_OF_HUNG_TARGETS = 0.75


class Slots:
    """It is not thread-safe."""

    def __init__(self, size: int, *reserves: float) -> None:
        """`reserves` has that fraction for each kind of group. Any further groups are not counted."""
        self.size = size
        self.used = 0
        self._reserves = reserves
        self._by_group = Counter[tuple[int, Hashable]]()
        self._by_target = Counter[Holder]()
        self._hung_targets: set[Holder] = set()

    def has_room(self, holder: Holder) -> bool:
        """`holder` may list only its first few groups. False then means that nobody in them has room."""
        if holder[:2] in self._hung_targets:
            used = sum(count for target, count in self._by_target.items() if target in self._hung_targets)
            if used >= self.size * _SHARE_OF_HUNG_TARGETS:
                return False
        if not self.used:
            return True
        groups = self._groups(holder)
        reserved = sum(self._reserves[kind] * self._by_group[kind, group] for kind, group in groups)
        return self.used + reserved < self.size

    def take(self, holder: Holder) -> None:
        self.used += 1
        for group in self._groups(holder):
            self._by_group[group] += 1
        self._by_target[holder[:2]] += 1

    def give_back(self, holder: Holder, hung: bool = False) -> None:
        self.used -= 1
        for group in self._groups(holder):
            _count_down(self._by_group, group)
        _count_down(self._by_target, holder[:2])
        if hung:
            self._hung_targets.add(holder[:2])
        else:
            self._hung_targets.discard(holder[:2])

    def _groups(self, holder: Holder) -> list[tuple[int, Hashable]]:
        return list(enumerate(holder[: len(self._reserves)]))


def _count_down(counts: Counter[Any], key: Hashable) -> None:
    counts[key] -= 1
    if not counts[key]:
        del counts[key]
