"""Lists each zone's NEGs again and again. One call shows the existence, marker and size of 500."""

from collections.abc import Callable, Iterable
from functools import partial

from negsync.annotations.marker import read_marker
from negsync.cloudcache.cache import SLOW_RETRY, CloudCache
from negsync.cloudcache.reader import Reader
from negsync.compute.api import Compute
from negsync.model.cloud import HYBRID, Neg, Verb
from negsync.model.errors import CloudError, Fault
from negsync.plan.known import LIST_LAG, NegState
from negsync.runtime.clock import Clock
from negsync.runtime.logs import log
from negsync.runtime.scheduler import Scheduler

# The whole project is listed this much less often. It only finds our NEGs in zones that are not configured.
_PERIODS_PER_SURVEY = 12
# At the start, plans wait this long for a slow zone, so that they are first made in a useful order.
_FIRST_ANSWERS = 2.0
_SURVEY = ""


class Inventory:
    def __init__(
        self,
        ledger: CloudCache,
        reader: Reader,
        compute: Compute,
        scheduler: Scheduler,
        clock: Clock,
        wake_all: Callable[[], None],
    ) -> None:
        self._ledger = ledger
        self._reader = reader
        self._compute = compute
        self._scheduler = scheduler
        self._clock = clock
        self._wake_all = wake_all
        self._polled: set[str] = set()
        self._unanswered = {_SURVEY, *ledger.config.zones}

    def start(self) -> None:
        self._scheduler.later(_FIRST_ANSWERS, self._stop_waiting)
        for scope in sorted(self._unanswered):
            self._keep_listing(scope)

    def list_zone(self, zone: str) -> None:
        started = self._clock.now()
        negs = self._compute.list_negs(zone)
        with self._ledger.lock:
            self._merge(negs, lambda each: each == zone, started)
            self._ledger.known.listed.add(zone)
            self._ledger.known.list_errors.pop(zone, None)

    def survey(self) -> set[str]:
        """Returns the zones that are not configured and hold NEGs that concern this cluster."""
        ledger, started = self._ledger, self._clock.now()
        found, complete = self._compute.list_all_negs()
        with ledger.lock:
            own_list = {*ledger.config.zones, *ledger.known.listed}
            negs = [neg for neg in found if neg.type == HYBRID and neg.ref.zone not in own_list]
            self._merge(negs, lambda zone: complete and zone not in own_list, started)
            ledger.known.surveyed |= complete
            return {
                neg.ref.zone
                for neg in negs
                if ledger.is_claimed(neg.ref.name)
                or ((marker := read_marker(neg.description)) and ledger.config.is_own_uid(marker.uid))
            }

    def _keep_listing(self, scope: str) -> None:
        if scope not in self._polled:
            self._polled.add(scope)
            self._scheduler.spawn(partial(self._poll, scope, 0))

    def _poll(self, scope: str, failures: int) -> None:
        ledger, known, settings = self._ledger, self._ledger.known, self._ledger.config.settings
        before, started = self._standing(scope), self._clock.now()
        delay = settings.drift_period * (_PERIODS_PER_SURVEY if scope == _SURVEY else 1)
        try:
            if scope == _SURVEY:
                for zone in sorted(self.survey()):
                    self._keep_listing(zone)
            else:
                self.list_zone(scope)
            failures, delay = 0, max(0.0, started + delay - self._clock.now())
        except CloudError as error:
            log.warning("NEGs could not be listed", zone=scope or "all", error=str(error))
            failures += 1
            cap = SLOW_RETRY if error.fault is Fault.DENIED else settings.reconcile_requeue_delay_seconds
            delay = self._clock.backoff(failures, cap, first=1.0)
            with ledger.lock:
                if scope != _SURVEY and scope not in known.listed and error.fault is not Fault.THROTTLED:
                    known.list_errors[scope] = error
        finally:
            self._scheduler.later(delay, partial(self._poll, scope, failures))
        with ledger.lock:
            known.survey_tried |= scope == _SURVEY
            news = self._standing(scope) != before or scope in self._unanswered
            self._unanswered.discard(scope)
            if news and not self._unanswered:
                self._wake_all()

    def _standing(self, scope: str) -> object:
        known = self._ledger.known
        if scope == _SURVEY:
            return known.surveyed, known.survey_tried
        return scope in known.listed, scope in known.list_errors

    def _stop_waiting(self) -> None:
        with self._ledger.lock:
            if self._unanswered:
                self._unanswered.clear()
                self._wake_all()

    def _merge(self, negs: Iterable[Neg], covers: Callable[[str], bool], started: float) -> None:
        """`covers` says of which zones `negs` is the whole list."""
        known = self._ledger.known
        listed = {neg.ref: neg for neg in negs}
        unlisted = [
            state
            for zones in known.negs.values()
            for state in zones.values()
            if state.ref not in listed and covers(state.ref.zone)
        ]
        for state in unlisted:
            self._compare(state, None, started)
        for neg in listed.values():
            self._compare(known.find(neg.ref), neg, started)

    def _compare(self, state: NegState | None, neg: Neg | None, started: float) -> None:
        ledger = self._ledger
        if state is None:
            assert neg is not None
            state = ledger.known.neg_state(neg.ref)
            # While the first lists are awaited, no one is woken.
            (ledger.known.set_neg if self._unanswered else ledger.replace_neg)(state, neg)
            ledger.wake(neg.ref.name)
        elif state.flights and (state.flying(Verb.CREATE) or state.flying(Verb.DELETE)):
            return
        elif neg == state.neg:
            if neg is not None:
                self._compare_size(state, neg.size, started)
        elif ledger.is_followed(state.ref.name):
            # The list may be older than what we did last, so the NEG itself is asked.
            ledger.doubt(state, existence=True)
            self._reader.request({state.ref: True})
        else:
            state.unsure = False
            ledger.replace_neg(state, neg)
            ledger.changed(state.ref)

    def _compare_size(self, state: NegState, size: int, started: float) -> None:
        resized, state.size = size != state.size, size
        if state.recent and not state.listing:
            state.recent = tuple(each for each in state.recent if each[0] > started - LIST_LAG)
        if state.endpoints is None:
            if resized:
                self._ledger.wake(state.ref.name)
            return
        # Whether the size counts draining endpoints is not documented.
        if size == len(state.endpoints) or size == len(state.staying()):
            state.size_excused = False
        elif (state.recent or state.flights) and not state.size_excused:
            state.size_excused = True
        else:
            self._reader.request({state.ref: True})
