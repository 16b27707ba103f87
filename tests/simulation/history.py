"""One random history: turmoil, then calm, then the removal of everything."""

from functools import partial

from negsync.model import keys
from negsync.sandbox import emulator
from tests.simulation import oracle, rules
from tests.simulation.moves import Moves
from tests.simulation.signals import watch_signals
from tests.simulation.stage import PORTS, SERVICES

_QUIET = 150.0
# Without permission to read operations, each step of isolating a refusal takes a whole timeout.
_SETTLING_ROUNDS = 20


class History(Moves):
    def __init__(self, seed, trace=None):
        super().__init__(seed, trace)
        for key in SERVICES:
            self.trace("move churn", key, self.churn(key), self._edit(key))

    def run(self):
        random = self.random
        self.start()
        watch_signals(self)
        self._watch_traffic()
        # Most histories begin with traffic to lose. In half of those, a handover has time to run its course.
        most, seconds = 40, 120
        if random.random() < 0.7:
            self._serve()
            most, seconds = random.choice(((most, seconds), (20, 240)))
        moves, weights = zip(*self._moves().items(), strict=True)
        for _ in range(random.randint(10, most)):
            (move,) = random.choices(moves, weights)
            self.timeline.later(random.uniform(0, seconds), partial(self._play, move, random.random()))
        self.timeline.advance(seconds + 6)
        self._calm()
        self._settle()
        self._tear_down()
        self._settle()

    def _watch_traffic(self):
        self.pods.follow_slices()
        for project in self.projects.values():
            project.judge.check_traffic()
        self.timeline.later(5, self._watch_traffic)

    def _serve(self):
        for key in SERVICES:
            self.trace("move _serve", key, self._rename(key), self._join(key))
        self.timeline.advance(30)
        for project in self.projects.values():
            for service in project.services():
                if service.zones and keys.BACKENDS not in service.annotations:
                    project.hold(oracle.current_names(service)[80])
        self.timeline.advance(40)

    def _calm(self):
        self.pods.repair()
        for key in SERVICES:
            self.change(key, {keys.PAUSED: None})
            service = self.cluster.services.objects.get(key)
            if service and service.ports[0] != PORTS[0]:
                self.change(key, ports=PORTS)
            self._lose_slices(key)
            self.trace("move churn", key, self.churn(key, terminating=False))
        self.pods.follow_slices()
        self.timeline.advance(90)
        for project in self.projects.values():
            project.cloud.faults.clear()
            project.cloud.behaviour.transport = emulator.Transport.RELIABLE
        self.trace("calm")

    def _tear_down(self):
        for key in SERVICES:
            self._delete(key)
        self.timeline.advance(self.random.uniform(0, 60))
        for project in self.projects.values():
            for balancer in project.held_since:
                project.judge.forget(balancer)
                project.by_hand.set_backends(balancer, [])
        self.trace("torn down")

    def _settle(self):
        """Waits for a stretch in which all is right and nothing is written but deletes that are refused."""
        trouble, clouds = "it never came to rest", [each.cloud for each in self.projects.values()]
        for round in range(_SETTLING_ROUNDS):
            before, patches = rules.divergence(self), self.cluster.patches
            for cloud in clouds:
                cloud.clear_requests()
            self.timeline.advance(50 + 10 * round if before else _QUIET)
            writes = [each for cloud in clouds for each in cloud.writes() if each.method != "delete"]
            trouble = before or rules.divergence(self) or writes or self.cluster.patches - patches
            if not trouble:
                return
        for each in (
            *self.cluster.services.objects.values(),
            *self.cluster.slices.objects.values(),
            *((cloud.project, neg) for cloud in clouds for neg in cloud.by_hand.negs()),
        ):
            self.trace("at the end", each)
        rules.require(False, "the NEGs converge, and nothing leaks", trouble)
