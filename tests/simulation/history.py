"""One random history: turmoil, then calm, then the removal of everything."""

from negsync.model import keys
from negsync.sandbox import emulator
from tests.simulation import rules
from tests.simulation.moves import Moves
from tests.simulation.signals import watch_signals
from tests.simulation.stage import SERVICES

_QUIET = 150.0
# Without permission to read operations, each step of isolating a refusal takes a whole timeout.
_SETTLING_ROUNDS = 20


class History(Moves):
    def __init__(self, seed, trace=None):
        super().__init__(seed, trace)
        for key in SERVICES:
            self.churn(key)
            self._edit(key)

    def run(self):
        random = self.random
        self.start()
        watch_signals(self)
        moves, weights = zip(*self._moves().items(), strict=True)
        for _ in range(random.randint(10, 40)):
            (move,) = random.choices(moves, weights)
            self.timeline.later(random.uniform(0, 120), lambda move=move: self._play(move))
        self.timeline.advance(126)
        self._calm()
        self._settle()
        self._tear_down()
        self._settle()

    def _calm(self):
        for key in SERVICES:
            self.change(key, {keys.PAUSED: None})
            self._lose_slices(key)
            self.churn(key, terminating=False)
        self.timeline.advance(90)
        self.cloud.faults.clear()
        self.cloud.behaviour.transport = emulator.Transport.RELIABLE
        self.trace("calm")

    def _tear_down(self):
        for key in SERVICES:
            self._delete(key)
        self.timeline.advance(self.random.uniform(0, 60))
        self.by_hand.set_backends("by-hand", [])
        self.trace("torn down")

    def _settle(self):
        """Waits for a stretch in which all is right and nothing is written but deletes that are refused."""
        trouble = "it never came to rest"
        for round in range(_SETTLING_ROUNDS):
            before, patches = rules.divergence(self), self.cluster.patches
            self.cloud.clear_requests()
            self.timeline.advance(50 + 10 * round if before else _QUIET)
            writes = [request for request in self.cloud.writes() if request.method != "delete"]
            trouble = before or rules.divergence(self) or writes or self.cluster.patches - patches
            if not trouble:
                return
        for each in (
            *self.cluster.services.objects.values(),
            *self.cluster.slices.objects.values(),
            *self.by_hand.negs(),
        ):
            self.trace("at the end", each)
        rules.require(False, "the NEGs converge, and nothing leaks", trouble)
