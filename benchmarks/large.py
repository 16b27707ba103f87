"""The rows that need a large cluster: latency, start-up, memory, restart and rest."""

import itertools
import statistics
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from benchmarks.controllers import Bench, Controller
from benchmarks.figures import Figure, combine, minus, ratio
from benchmarks.latency import arrivals, sample, sample_floor
from benchmarks.population import Population
from benchmarks.rig import PERIODIC, UNLIMITED, Rig, fresh_rig, writes_in

_RESYNC_PERIOD = 0.9 * 900
_REST = 50
_CHANGES = 200
# The Event for a change is recorded 5 s after it, and is part of its cost.
_LAST_EVENT = 6


def one_change(bench: Bench) -> Iterator[Figure]:
    def measure(controller: Controller) -> Sequence[float]:
        with rig.running(controller, UNLIMITED) as running:
            rig.collect(lambda found: len(found) >= 3000, "the start-up checks")
            rig.until_settled()
            before = running.cpu()
            latencies, requests = sample(rig, population, list(itertools.islice(in_turn, _CHANGES)))
            calls = Counter(each["method"] for each in requests + rig.until_quiet(_LAST_EVENT))
            cpu = (running.cpu() - before) * 1000
        of_changes = calls.total() - sum(calls[method] for method in PERIODIC)
        slow = statistics.quantiles(latencies, n=100)[-1]
        return [statistics.median(latencies), slow, of_changes / _CHANGES, cpu / _CHANGES]

    with fresh_rig() as rig:
        population = Population(rig)
        in_turn = itertools.cycle(population.add("svc", 1000, 100))
        population.fill_cloud()
        latencies, floor_cpu = sample_floor(rig, population, list(itertools.islice(in_turn, _CHANGES)))
        floor = statistics.median(latencies)
        # The bare watcher has attached nothing to the real NEGs. Operations go on taking no time, because a
        # controller that does one at a time would otherwise be measured by its queue.
        population.fill_cloud()
        median, slow, calls, cpu = bench.best(measure, anyone=True)
    yield Figure("One endpoint changes, among 1,000 Services: median", median, "ms", 2 * floor, floor)
    yield Figure("  99th percentile", slow, "ms", 100)
    yield Figure("  calls for each change", calls, "", 2, 2)
    yield Figure("  CPU for each change", cpu, "ms", bench.of_baseline(cpu, 1.2), floor_cpu * 1000 / _CHANGES)


def start_up(bench: Bench) -> Iterator[Figure]:
    costs = []
    for services, endpoints in ((0, 0), (100, 100), (1000, 100), (100, 1000)):
        with fresh_rig() as rig:
            population = Population(rig)
            population.add("svc", services, endpoints)
            population.fill_cloud()
            costs.append(bench.best(partial(_start_up, rig, 3 * services), anyone=True))
    (ready, empty_cpu, empty_memory), (_, cpu, memory), *larger = costs
    _, full_cpu, full_memory = larger[0]
    yield Figure("Start to ready, in an empty cluster", ready, "s")
    work = "Start with 1,000 Services and 100,000 endpoints: CPU"
    yield Figure(work, full_cpu, "s", None, empty_cpu[0])
    yield Figure("  peak memory", full_memory, "MiB", 256, empty_memory[0])
    for what, (_, more_cpu, more_memory) in zip(("Services", "endpoints"), larger, strict=True):
        cpu_growth = ratio(minus(more_cpu, empty_cpu), minus(cpu, empty_cpu))
        yield Figure(f"10x the {what}: start-up CPU above an empty cluster's", cpu_growth, "x", 12)
        memory_growth = ratio(minus(more_memory, empty_memory), minus(memory, empty_memory))
        yield Figure("  memory above an empty cluster's", memory_growth, "x", 12)


def at_scale(bench: Bench) -> Iterator[Figure]:
    def rest(controller: Controller) -> Sequence[float]:
        with rig.running(controller, UNLIMITED) as running:
            checks = rig.collect(lambda found: len(found) >= 3000, "the start-up checks")
            checks += rig.until_settled()
            before = running.cpu()
            time.sleep(_REST)
            cpu, reads = (running.cpu() - before) / _REST, len(rig.requests()) * 60 / _REST
            # Only a create loads the Compute SDK, and the peak has to include it.
            population.add(f"new-{time.monotonic_ns()}", 1, 3)
            rig.until_quiet(3)
            memory = running.memory()
        cpu += _resync_cpu(rig, controller) / _RESYNC_PERIOD
        return [memory, 100 * cpu, reads + 3000 * 60 / _RESYNC_PERIOD, len(writes_in(checks))]

    def restart(controller: Controller) -> Sequence[float]:
        # A swap leaves the size as it was, so only a list of that very NEG shows it.
        earlier, _ = population.change(services[700], add=3, remove=3)
        with rig.running(controller) as running:
            later, _ = population.change(services[300], add=3, remove=3)
            requests = rig.collect(lambda found: arrivals(found).keys() >= {earlier, later}, "the attaches")
            time.sleep(2)
        moments = running.ready, arrivals(requests)[earlier], arrivals(requests)[later]
        others = [each for each in writes_in(requests) if each["name"] not in (services[700], services[300])]
        return [*(each - running.started for each in moments), len(others)]

    with fresh_rig() as rig:
        population = Population(rig)
        services = population.add("svc", 1000, 100)
        population.add("plain", 5000, 2, annotated=False)
        population.fill_cloud()
        memory, cpu, reads, writes = bench.best(rest, once=True)
        ready, earlier, later, more_writes = bench.best(restart, once=True)
    yield Figure("100,000 endpoints, 5,000 other Services, a create: peak memory", memory, "MiB", 256)
    yield Figure("  at rest, with the resync spread over its period: CPU", cpu, "%", 3)
    yield Figure("  at rest: reads a minute", reads, "", 1000)
    yield Figure("Restart at that size: ready after", ready, "s")
    yield Figure("  a change from just before is attached after", earlier, "s", 10)
    yield Figure("  a change as it turns ready is attached after", later, "s", 10)
    yield Figure("  other writes", combine(lambda a, b: a + b, writes, more_writes), "", 0, 0)


def gates(bench: Bench) -> Iterator[Figure]:
    pods = 20_000
    with fresh_rig() as rig:
        population = Population(rig)
        population.add_pods(pods)
        # The first Service with an endpoint makes the leader index every pod by its address.
        population.add("svc", 1, 1)
        population.fill_cloud()
        (_, cpu, memory), (_, gated_cpu, gated_memory) = (
            bench.best(partial(_start_up, rig, 3, NEGSYNC_READINESS_GATES=setting), once=True)
            for setting in ("false", "true")
        )
    for_each = combine(lambda more: more * 2**20 / pods / 1000, minus(gated_memory, memory))
    yield Figure("--readiness-gates with 20,000 pods: memory for each pod", for_each, "KB", 2)
    yield Figure("  added start-up CPU", minus(gated_cpu, cpu), "s")


def _start_up(rig: Rig, negs: int, controller: Controller, **environment: str) -> Sequence[float]:
    """The seconds until it is ready, and its CPU seconds and peak MiB once every NEG has been checked."""
    with rig.running(controller, UNLIMITED | environment) as running:
        rig.collect(lambda found: len(found) >= negs, "the start-up checks")
        rig.until_quiet()
        return [running.ready - running.started, running.cpu(), running.memory()]


def _resync_cpu(rig: Rig, controller: Controller) -> float:
    """Of reading all 3,000 NEGs once more."""
    with rig.running(controller, UNLIMITED | {"NEGSYNC_RESYNC_PERIOD": "20s"}) as running:
        rig.collect(lambda found: len(found) >= 3000, "the start-up checks")
        rig.until_quiet(0.5)
        before = running.cpu()
        lists = rig.collect(lambda found: len(found) >= 3000, "the resync")
        return (running.cpu() - before) * 3000 / len(lists)
