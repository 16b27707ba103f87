"""A queue that takes turns.

Items are filed under a path, such as priority, namespace, Service and item. Higher priorities go first, but a
lower one that keeps being passed over gets a turn. At each further level, two turns in three go to the branch
that has had the fewest turns lately, so a quiet branch goes ahead of any number of busy ones. The third goes
round robin, so a busy branch is never shut out. It is not thread-safe.
"""

import itertools
import math
from bisect import bisect_left, insort
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterable
from enum import IntEnum
from typing import Generic, TypeVar, cast

from msgspec import Struct, field

from negsync.runtime.clock import Clock

T = TypeVar("T")
Path = tuple[Hashable, ...]

_ROUND_ROBIN_EVERY = 3
# After this many seconds, a turn counts half as much.
_HALF_LIFE = 60.0


class Priority(IntEnum):
    """Each value is how often that priority may be passed over before it goes first."""

    URGENT = 0
    NORMAL = 2
    LOW = 9
    BACKGROUND = 10

    @property
    def can_wait(self) -> bool:
        return self > Priority.NORMAL


class _Rank(Struct, frozen=True, order=True):
    # A branch's count of turns halves every `_HALF_LIFE`, and this is when it reaches 1. Ranking by that time
    # gives the same order as ranking by the count, and needs no update as time passes.
    faded_at: float
    order: int
    part: Hashable


class _Branch(Struct):
    rank: _Rank
    # The same branches twice: in round-robin order, and sorted by rank. An item's branch has none.
    below: OrderedDict[Hashable, "_Branch"] = field(default_factory=OrderedDict)
    ranks: list[_Rank] = []

    def add(self, branch: "_Branch") -> None:
        self.below[branch.rank.part] = branch
        insort(self.ranks, branch.rank)

    def drop(self, branch: "_Branch") -> None:
        del self.below[branch.rank.part]
        del self.ranks[bisect_left(self.ranks, branch.rank)]


class FairQueue(Generic[T]):
    def __init__(self, clock: Clock, grouping_level: int | None = None) -> None:
        """The branches at `grouping_level`, counted from 0, exist only so that `pop` can skip many at once.

        Each ranks as the first branch in it does, so that a busy group does not delay a quiet branch in it.
        """
        self._clock = clock
        self._grouping_level = grouping_level
        self._items: dict[Path, T] = {}
        self._root = _Branch(_Rank(0.0, 0, None))
        self._order = itertools.count()
        self._turns = Counter[Hashable]()
        self._passed_over = Counter[Priority]()
        # These times are kept after their branch has gone, because a busy branch may be empty for a moment.
        self._faded_at: dict[Path, float] = {}
        self._swept_at = clock.now()

    def __len__(self) -> int:
        return len(self._items)

    def __contains__(self, path: Path) -> bool:
        return path in self._items

    def put(self, path: Path, item: T) -> None:
        """An item that replaces another under the same path keeps its place in the queue."""
        if path not in self._items:
            branch, now = self._root, self._clock.now()
            for depth, part in enumerate(path, 1):
                if part not in branch.below:
                    faded_at = max(now, self._faded_at.get(path[:depth], now))
                    branch.add(_Branch(_Rank(faded_at, next(self._order), part)))
                branch = branch.below[part]
        self._items[path] = item

    def remove(self, path: Path) -> T:
        for parent, branch in reversed(self._along(path)):
            if not branch.below:
                parent.drop(branch)
        return self._items.pop(path)

    def pop(self, admits: Callable[[Path], bool] = lambda prefix: True) -> T | None:
        """The item whose turn it is. A branch that `admits` refuses is skipped, and keeps its turn."""
        waiting = sorted(cast(Iterable[Priority], self._root.below))
        for priority in (*filter(self.is_overdue, reversed(waiting[1:])), *waiting):
            round_robin = (self._turns[priority] + 1) % _ROUND_ROBIN_EVERY == 0
            branch, prefix = self._root.below[priority], (priority,)
            if admits(prefix) and (path := self._find(branch, prefix, admits, round_robin)):
                for lower in waiting[waiting.index(priority) + 1 :]:
                    self._passed_over[lower] += 1
                self._passed_over[priority] = 0
                self._count_turn(path)
                return self.remove(path)
        return None

    def is_overdue(self, priority: Priority) -> bool:
        return self._passed_over[priority] >= priority

    def _count_turn(self, path: Path) -> None:
        self._turns[path[0]] += 1
        now = self._clock.now()
        for depth, (parent, branch) in enumerate(self._along(path[:-1]), 1):
            turns = 1 + 2 ** ((branch.rank.faded_at - now) / _HALF_LIFE)
            self._faded_at[path[:depth]] = faded_at = now + _HALF_LIFE * math.log2(turns)
            parent.drop(branch)
            branch.rank = _Rank(faded_at, next(self._order), branch.rank.part)
            parent.add(branch)
        if now > self._swept_at + _HALF_LIFE:
            self._faded_at = {prefix: time for prefix, time in self._faded_at.items() if time > now}
            self._swept_at = now

    def _along(self, path: Path) -> list[tuple[_Branch, _Branch]]:
        """The pairs of a parent and its child along the path, from the root down."""
        pairs, parent = [], self._root
        for part in path:
            pairs.append((parent, child := parent.below[part]))
            parent = child
        return pairs

    def _find(
        self, branch: _Branch, prefix: Path, admits: Callable[[Path], bool], round_robin: bool
    ) -> Path | None:
        parts: Iterable[Hashable]
        if round_robin:
            parts = branch.below
        elif len(prefix) == self._grouping_level:
            parts = sorted(branch.below, key=lambda part: branch.below[part].ranks[0])
        else:
            parts = (rank.part for rank in branch.ranks)
        for part in parts:
            path, child = (*prefix, part), branch.below[part]
            if admits(path) and (
                found := self._find(child, path, admits, round_robin) if child.below else path
            ):
                return found
        return None
