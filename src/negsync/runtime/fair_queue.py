"""A queue that takes turns.

Items are filed under a path, such as namespace, Service and item. At each level of the path the branches
are served round robin, so a branch with many items cannot delay one with few. It takes no lock of its own.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Path = tuple[Hashable, ...]


class FairQueue(Generic[T]):
    def __init__(self) -> None:
        self._items: dict[Path, T] = {}
        # Each level maps a part of the path to the next level. The last level is empty.
        self._tree: OrderedDict[Hashable, Any] = OrderedDict()

    def __len__(self) -> int:
        return len(self._items)

    def __contains__(self, path: Path) -> bool:
        return path in self._items

    def put(self, path: Path, item: T) -> None:
        """An item that replaces another under the same path keeps its place in the queue."""
        self._items[path] = item
        level = self._tree
        for part in path:
            level = level.setdefault(part, OrderedDict())

    def remove(self, path: Path) -> T:
        levels = self._levels(path)
        for level, part in reversed(levels):
            if not level[part]:
                del level[part]
        return self._items.pop(path)

    def pop(self, admits: Callable[[Path], bool] = lambda prefix: True) -> T | None:
        """The item whose turn it is. A branch that `admits` refuses is skipped, and keeps its turn."""
        path = self._find(self._tree, (), admits)
        if path is None:
            return None
        for level, part in self._levels(path):
            level.move_to_end(part)
        return self.remove(path)

    def _levels(self, path: Path) -> list[tuple[OrderedDict[Hashable, Any], Hashable]]:
        level, levels = self._tree, []
        for part in path:
            levels.append((level, part))
            level = level[part]
        return levels

    def _find(
        self, level: OrderedDict[Hashable, Any], prefix: Path, admits: Callable[[Path], bool]
    ) -> Path | None:
        for part, below in level.items():
            path = (*prefix, part)
            if admits(path) and (found := self._find(below, path, admits) if below else path):
                return found
        return None
