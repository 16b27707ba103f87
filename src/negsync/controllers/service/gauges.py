"""The series of each Service, read from the reconciler at each scrape."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Set

from negsync.cloudcache.cache import CloudCache
from negsync.cloudcache.inventory import Inventory
from negsync.controllers.inputs import Inputs
from negsync.controllers.service.record import Record
from negsync.model.cloud import Verb
from negsync.model.objects import Key
from negsync.model.problems import Reason
from negsync.plan.endpoints.table import Serving
from negsync.runtime.clock import Clock
from negsync.runtime.metrics import Metrics, Samples


def export_services(
    metrics: Metrics,
    inputs: Inputs,
    inventories: Mapping[str, Inventory],
    records: Mapping[Key, Record],
    clock: Clock,
) -> Callable[[], None]:
    """Returns the function that withdraws the series, because only the leader exports them."""

    def each_record() -> Iterator[tuple[Key, Record]]:
        return ((key, record) for key, record in list(records.items()) if record.condition or record.negs)

    def out_of_sync() -> Samples:
        return ((key, record.out_of_sync_for(clock.now())) for key, record in each_record())

    def synced() -> Samples:
        conditions = ((key, record.condition or record.service.synced) for key, record in each_record())
        return (((*key, each.reason), each.holds) for key, each in conditions if each)

    def serving() -> Samples:
        for key, record in each_record():
            for port, verdict in record.serving.items():
                if verdict in (Serving.YES, Serving.NO):
                    yield (*key, str(port)), verdict is Serving.YES

    def warnings() -> Samples:
        found = ((*key, each.reason) for key, record in each_record() for each in record.announced)
        return Counter(found).items()

    def unpatched() -> Samples:
        for key, record in list(records.items()):
            seconds = record.metadata_patches.troubled_for(clock.now())
            # Storing a condition is optional, so a refusal counts only if it leaves a wrong one.
            if record.service.synced or not record.condition_patches.refused:
                seconds = max(seconds, record.condition_patches.troubled_for(clock.now()))
            if seconds:
                yield key, seconds

    def endpoints() -> Samples:
        for key, record in each_record():
            # A NEG that is being released is emptied on purpose, which must not look like an outage.
            counts = _count_endpoints(
                inputs.caches[record.project], record, inputs.wanted_names(record.service)
            )
            yield from (((*key, *labels), count) for labels, count in counts.items())

    def classes() -> Samples:
        reasons = ((record.service, each.reason) for _, record in each_record() for each in record.announced)
        found = (
            inputs.config.class_of(service) for service, why in reasons if why is Reason.PERMISSION_DENIED
        )
        denied = {each.neg_class.name for each in found if each}
        for name, config in inputs.config.classes.items():
            listed = config.project in inventories and inventories[config.project].failing().isdisjoint(
                config.zones
            )
            yield (name, config.project), listed and name not in denied

    sources = {
        metrics.class_up: classes,
        metrics.out_of_sync: out_of_sync,
        metrics.service_synced: synced,
        metrics.serving: serving,
        metrics.service_warnings: warnings,
        metrics.unpatched: unpatched,
        metrics.endpoints: endpoints,
    }
    for gauge, source in sources.items():
        gauge.source = source

    def withdraw() -> None:
        for gauge in sources:
            gauge.source = tuple

    return withdraw


def _count_endpoints(cache: CloudCache, record: Record, names: Set[str]) -> dict[tuple[str, str, str], int]:
    counts: dict[tuple[str, str, str], int] = {}
    for port, ref in record.negs:
        state = cache.neg(ref)
        if state.neg is None or ref.name not in names:
            continue
        found = {
            "attached": state.size if state.endpoints is None else len(state.staying()),
            "attaching": len(state.in_flight(Verb.ATTACH)),
            "detaching": len(state.in_flight(Verb.DETACH)),
            "refused": sum(len(batch.refused) for batch in state.batches.values()),
        }
        for name, count in found.items():
            # During a rename, two NEGs hold the same endpoints.
            labels = (str(port), ref.zone, name)
            counts[labels] = max(count, counts.get(labels, 0))
    return counts
