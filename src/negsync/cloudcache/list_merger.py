"""Merges lists of NEGs into the cache's entries, although a list may lag. The cache's lock guards it."""

from collections.abc import Callable, Iterable

from negsync.cloudcache import after_reads
from negsync.cloudcache.after_writes import doubted
from negsync.cloudcache.entries import Entries
from negsync.model.cloud import Neg, NegRef, Verb
from negsync.plan.observed import LIST_LAG, LONG_AGO, Freshness, NegState

_DELETE_REMEMBERED = 60.0


class ListMerger:
    def __init__(self, entries: Entries) -> None:
        self._entries = entries
        # When each of our latest deletes ended. This cannot be in the entry, which is dropped with its NEG.
        self._deleted_at: dict[NegRef, float] = {}

    def note_delete(self, ref: NegRef, now: float) -> None:
        latest = {each: at for each, at in self._deleted_at.items() if at > now - _DELETE_REMEMBERED}
        self._deleted_at = latest | {ref: now}

    def merge(self, negs: Iterable[Neg], covers: Callable[[str], bool], started: float) -> None:
        """`covers` says for which zones `negs` is the whole list, and `started` is when the list began."""
        listed: dict[NegRef, Neg | None] = {
            state.ref: None for state in self._entries.all_negs() if covers(state.ref.zone)
        }
        for ref, neg in (listed | {neg.ref: neg for neg in negs}).items():
            state, watched = self._entries.neg(ref), ref.name in self._entries.subscribers
            if self._is_ahead_of_list(state, started):
                continue
            if neg == state.neg and (watched or not state.unconfirmed):
                self._resize(state, neg.size if neg else 0, started)
            elif watched and state.revision:
                # The list may be older than our last write, so the NEG itself is read before it is believed.
                self._entries.publish(doubted(state, Freshness.UNCONFIRMED))
            else:
                self._entries.publish(after_reads.with_neg(state, neg))

    def _is_ahead_of_list(self, state: NegState, started: float) -> bool:
        """Whether we are creating or deleting the NEG, or deleted it too recently for the list to show."""
        if state.neg is None and started < self._deleted_at.get(state.ref, LONG_AGO) + LIST_LAG:
            return True
        return bool(state.pending and (state.operations(Verb.CREATE) or state.operations(Verb.DELETE)))

    def _resize(self, before: NegState, size: int, started: float) -> None:
        state = after_reads.with_size(before, size, started)
        newly_suspect = state.freshness is Freshness.SUSPECT and before.freshness is not Freshness.SUSPECT
        if newly_suspect or (state.endpoints is None and size != before.size):
            self._entries.publish(state)
        elif state != before:
            self._entries.put(state)
