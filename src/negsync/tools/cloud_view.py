"""The controller's ledger, filled once: list, plan, do the reads that the plans ask for, and plan again."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

from negsync.cloudcache.cache import CloudCache
from negsync.cloudcache.inventory import Inventory
from negsync.cloudcache.reader import Reader
from negsync.compute.api import Compute
from negsync.config.cluster import ClusterConfig
from negsync.model.cloud import Endpoint, Neg, NegRef, Resource, Verb
from negsync.model.errors import CloudError
from negsync.plan.plan import Plan
from negsync.runtime.process import Process
from negsync.runtime.scheduler import ThreadScheduler

P = TypeVar("P", bound=Hashable)

# A NEG that keeps changing under the reads is given up on.
_MOST_READS = 4
POLL = 0.02


class _ComputeWithHealth(Compute):
    """Keeps the health that comes with a NEG's list, which saves listing it a second time."""

    def __init__(self, compute: Compute, process: Process) -> None:
        super().__init__(compute.client, compute.budget, process.clock, process.metrics)
        self.healths: dict[NegRef, dict[Endpoint, tuple[str, ...]]] = {}

    def list_endpoints(
        self, neg: Neg, *, health: bool = False, urgent: bool = True
    ) -> dict[Endpoint, tuple[str, ...]]:
        self.healths[neg.ref] = found = super().list_endpoints(neg, health=True, urgent=urgent)
        return found


class CloudView:
    def __init__(self, config: ClusterConfig, compute: Compute | str, process: Process) -> None:
        """In place of `compute` may be why there is none. Then nothing is known of the cloud."""
        self.config = config
        self.process = process
        self.ledger = CloudCache(config, process.clock, process.metrics, lambda party: None)
        self.known = self.ledger.known
        self.scheduler = ThreadScheduler(process.clock)
        # What could not be read, and why.
        self.gaps = [f"anything in Google Cloud: {compute}"] if isinstance(compute, str) else []
        # Why zones that are not configured could not be searched. The controller goes on without that too.
        self.survey_gap = ""
        self.compute = None if isinstance(compute, str) else _ComputeWithHealth(compute, process)
        self.reader = (
            Reader(self.ledger, self.compute, self.scheduler, process.clock) if self.compute else None
        )

    def __enter__(self) -> Self:
        if self.compute and self.reader:
            clock = self.process.clock
            self._list(Inventory(self.ledger, self.reader, self.compute, self.scheduler, clock, lambda: None))
        self.known.survey_tried = True
        return self

    def __exit__(self, *error: object) -> None:
        self.scheduler.stop()

    def unchecked(self) -> list[str]:
        return self.gaps or list(filter(None, [self.survey_gap]))

    def health_of(self, ref: NegRef) -> Mapping[Endpoint, tuple[str, ...]]:
        return self.compute.healths.get(ref, {}) if self.compute else {}

    def contents_of(self, ref: NegRef) -> set[Endpoint] | None:
        state = self.known.find(ref)
        return state.endpoints if state else None

    def is_missing(self, ref: NegRef) -> bool:
        state = self.known.find(ref)
        return ref.zone in self.known.listed and not (state and state.neg)

    def settle(self, parties: Iterable[P], plan: Callable[[P, float], Plan]) -> dict[P, Plan]:
        """Each party's plan, once it asks for no further read. `plan` also gets the time."""
        # Time stands still, so that neither a failed read nor a routine one falls due again.
        now = self.process.clock.now()
        plans: dict[P, Plan] = {}
        reads = Counter[Resource]()
        pending = list(parties)
        while pending:
            with self.ledger.lock:
                for party in pending:
                    plans[party] = made = plan(party, now)
                    self.ledger.follow(party, made.interests, made.memory.claims.keys())
            asked = {each for party in pending for each in plans[party].reads if self.reader}
            self._note(f"{each}: it keeps changing" for each in asked if reads[each] >= _MOST_READS)
            asked = {each for each in asked if reads[each] < _MOST_READS}
            reads.update(asked)
            self._read(asked)
            pending = [party for party in pending if not asked.isdisjoint(plans[party].reads)]
        return plans

    def read_contents(self, refs: Iterable[NegRef]) -> None:
        """Of NEGs that a settled plan names, and had no need to look into."""
        states = filter(None, map(self.known.find, refs))
        self._read(each.ref for each in states if each.neg and each.endpoints is None and not each.failures)

    def _read(self, resources: Iterable[Resource]) -> None:
        if self.reader is None:
            return
        urgent = dict.fromkeys(resources, True)
        with self.ledger.lock:
            self.reader.request(urgent)
        while not self._idle(self.reader):
            self.process.clock.sleep(POLL)
        failures = {each: self.known.state(each).failures.get(Verb.READ) for each in urgent}
        self._note(f"{each}: {failure.error}" for each, failure in failures.items() if failure)

    def _idle(self, reader: Reader) -> bool:
        with self.ledger.lock:
            return reader.idle

    def _note(self, gaps: Iterable[str]) -> None:
        self.gaps += sorted(set(gaps) - set(self.gaps))

    def _list(self, inventory: Inventory) -> None:
        with ThreadPoolExecutor() as pool:
            survey = pool.submit(inventory.survey)
            lists = {zone: pool.submit(inventory.list_zone, zone) for zone in self.config.zones}
        # The order of the answers must not show in the output.
        self.known.negs = {name: dict(sorted(zones.items())) for name, zones in self.known.negs.items()}
        for zone, listing in lists.items():
            try:
                listing.result()
            except CloudError as error:
                self.gaps.append(f"the NEGs in {zone}: {error}")
        try:
            survey.result()
            cause = "" if self.known.surveyed else "some did not answer"
        except CloudError as error:
            cause = str(error)
            if not self.config.zones:
                self.gaps.append(f"the project's NEGs: {error}")
        self.survey_gap = cause and f"zones that are not configured: {cause}"
