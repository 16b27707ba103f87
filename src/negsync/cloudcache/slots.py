"""Shares out something that is held for a while and cannot be taken back, such as a thread.

A group of holders gets another slot only while it holds less than a multiple of the slots that are free.
So a group may use most of the slots while nobody else needs them, and still never takes the last ones.
Many namespaces could still take them all between them, so the last eighth goes only to a namespace that
holds less than half as many as the average.
"""

from collections import Counter
from collections.abc import Hashable

from negsync.model.objects import Key

# Each group's multiple is larger than that of any group inside it,
# so an inner group cannot fill an outer one.
_SERVICE, _NAMESPACE_IN_SCOPE, _NAMESPACE, _SCOPE = 1, 2, 4, 6
_LARGE = 160
_RESERVED_SHARE = 1 / 8


class Slots:
    """The dispatcher's lock guards these. A scope is a zone, a region, or the project."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.used = 0
        self._held = Counter[Hashable]()
        # How many namespaces hold any slot.
        self._namespaces = 0

    def has_room(self, service: Key, scope: str) -> bool:
        free = self.size - self.used
        if self.used < free:
            return True
        if free <= self.size * _RESERVED_SHARE and 2 * self._held_by(service) * self._namespaces >= self.used:
            return False
        # A large pool needs to keep a smaller share free.
        free *= max(1, self.size // _LARGE)
        return all(self._held[group] < multiple * free for group, multiple in _groups(service, scope))

    def take(self, service: Key, scope: str) -> None:
        self.used += 1
        self._namespaces += not self._held_by(service)
        self._held.update(group for group, _ in _groups(service, scope))

    def give_back(self, service: Key, scope: str) -> None:
        self.used -= 1
        for group, _ in _groups(service, scope):
            self._held[group] -= 1
            if not self._held[group]:
                del self._held[group]
        self._namespaces -= not self._held_by(service)

    def _held_by(self, service: Key) -> int:
        """The slots of the Service's whole namespace."""
        return self._held[service.namespace, None, None]


def _groups(service: Key, scope: str) -> tuple[tuple[Hashable, int], ...]:
    namespace, name = service
    return (
        ((namespace, name, None), _SERVICE),
        ((namespace, None, scope), _NAMESPACE_IN_SCOPE),
        ((namespace, None, None), _NAMESPACE),
        ((None, None, scope), _SCOPE),
    )
