"""The rows in which much happens at once, and those that need no large cluster."""

import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from functools import partial

from benchmarks.controllers import Bench, Controller
from benchmarks.figures import Figure
from benchmarks.latency import arrivals, sample
from benchmarks.population import Population, in_parallel
from benchmarks.rig import PERIODIC, UNLIMITED, fresh_rig, of_method, writes_in
from negsync.sandbox.manifests import ZONES

_OPERATION = 2.0
_RATE_WINDOW = 61


def new_services(bench: Bench) -> Iterator[Figure]:
    def measure(environment: dict[str, str], controller: Controller) -> Sequence[float]:
        with fresh_rig() as rig:
            population = Population(rig)
            names = population.add_slices("svc", 100, 6)
            with rig.running(controller, environment):
                rig.until_quiet()
                rig.operations_take(_OPERATION)
                population.add_services(names)
                made = time.monotonic()
                requests = rig.collect(lambda found: len(of_method("attach", found)) >= 300, "the attaches")
        return [of_method("attach", requests)[-1]["time"] + _OPERATION - made]

    (unlimited,), (paced,) = (bench.best(partial(measure, each)) for each in (UNLIMITED, {}))
    floor = 2 * _OPERATION
    yield Figure("100 new Services, 3 zones: after the last is made", unlimited, "s", 1.5 * floor, floor)
    yield Figure("  at the default rate limit, whose burst is 450 calls", paced, "s", None, floor)


def many_changes(bench: Bench) -> Iterator[Figure]:
    def change_all(remove: int) -> tuple[float, int]:
        in_parallel(lambda name: population.change(name, add=1, remove=remove), names)
        changed, expected = time.monotonic(), len(names) * (1 + remove)
        requests = rig.collect(lambda found: len(writes_in(found)) >= expected, "the writes", 1800)
        calls = [each for each in requests + rig.until_quiet(4) if each["method"] not in PERIODIC]
        return writes_in(requests)[-1]["time"] + _OPERATION - changed, len(calls)

    def measure(controller: Controller) -> Sequence[float | None]:
        with rig.running(controller):
            # The start-up checks have to leave the rate limit's window first.
            rig.until_quiet()
            time.sleep(_RATE_WINDOW)
            rig.requests()
            # A controller that does one operation at a time needs over ten minutes for the first half alone.
            return [*change_all(remove=0), change_all(remove=1)[0] if controller.negsync else None]

    with fresh_rig() as rig:
        population = Population(rig)
        names = population.add("svc", 200, 6)
        population.fill_cloud()
        rig.operations_take(_OPERATION)
        added, calls, replaced = bench.best(measure, once=True, anyone=True)
    yield Figure(
        "200 Services change at once: after the last change", added, "s", 1.5 * _OPERATION, _OPERATION
    )
    yield Figure("  calls", calls, "", 400, 400)
    yield Figure("  the same, with two writes for each (a pod is replaced)", replaced, "s", None, _OPERATION)


def noisy_neighbour(bench: Bench) -> Iterator[Figure]:
    def measure(controller: Controller) -> Sequence[float]:
        with fresh_rig() as rig:
            noisy, quiet = Population(rig, "noisy"), Population(rig, "quiet")
            names, (web,) = noisy.add("noisy", 30, 6), quiet.add("web", 1, 6)
            noisy.fill_cloud()
            rig.operations_take(0.5)
            with rig.running(controller, {"NEGSYNC_COMPUTE_WRITES_PER_MINUTE": "300"}):
                rig.until_settled()
                started, sent = time.monotonic(), {}
                for round in range(20):
                    time.sleep(max(0.0, started + 2 * round - time.monotonic()))
                    in_parallel(lambda name: noisy.change(name, add=1, remove=1), names)
                    if round % 2:
                        ip, sent[ip] = quiet.change(web, add=1)
                arrived = arrivals(rig.collect(lambda found: arrivals(found).keys() >= sent.keys(), "web"))
        return [max(arrived[ip] - at for ip, at in sent.items())]

    yield Figure(
        "A quiet Service beside a noisy one: slowest change", *bench.best(measure, once=True), "s", 5
    )


def drains(bench: Bench) -> Iterator[Figure]:
    def measure(controller: Controller) -> Sequence[float]:
        with fresh_rig() as rig:
            population = Population(rig)
            draining, others = population.add("old", 100, 6), population.add("svc", 100, 100)
            population.fill_cloud()
            rig.operations_take(0.02)
            for name in draining:
                rig.emulator("POST", "backendServices", name=name, drain_seconds=120)
                for zone in ZONES:
                    rig.emulator("POST", "backends", service=name, zone=zone, neg=name)
            with rig.running(controller, UNLIMITED) as running:
                rig.until_settled()
                calm = statistics.median(sample(rig, population, others)[0])
                for _ in range(3):
                    in_parallel(lambda name: population.change(name, remove=1), draining)
                    time.sleep(1.5)
                rig.collect(lambda found: len(of_method("detach", found)) >= 300, "the detaches", timeout=20)
                return [calm, statistics.median(sample(rig, population, others)[0]), running.threads()]

    calm, busy, threads = bench.best(measure, once=True)
    yield Figure("One attach while 300 detaches drain: median", busy, "ms", 2 * calm[0], calm[0])
    yield Figure("  threads", threads, "", 100)


def storm(bench: Bench) -> Iterator[Figure]:
    def measure(controller: Controller) -> Sequence[float]:
        with rig.running(controller):
            rig.until_settled()
            started = time.monotonic()
            for index in range(500):
                time.sleep(max(0.0, started + index * 0.0098 - time.monotonic()))
                last, _ = population.change(name, add=1, remove=1)
            requests = rig.collect(lambda found: last in arrivals(found), "the last change")
            return [len(writes_in(requests + rig.until_settled()))]

    with fresh_rig() as rig:
        population = Population(rig)
        (name,) = population.add("svc", 1, 30)
        population.fill_cloud()
        rig.operations_take(0.1)
        yield Figure("500 changes to one Service in 5 s: writes", *bench.best(measure, once=True), "", 60)


def help_time(bench: Bench) -> Iterator[Figure]:
    def median(*command: str) -> float:
        times = []
        for _ in range(5):
            started = time.monotonic()
            subprocess.run(command, check=True, capture_output=True)
            times.append(time.monotonic() - started)
        return statistics.median(times)

    (took,) = bench.best(lambda controller: [median(*shlex.split(controller.negsync), "--help")])
    yield Figure("negsync --help", took, "s", 0.3, median(sys.executable, "-c", ""))
