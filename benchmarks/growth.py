"""The rows that compare a small piece of work with a larger one of the same kind."""

import json
import time
from collections.abc import Iterator, Sequence

from benchmarks.controllers import THIS, Bench, Controller
from benchmarks.figures import Figure, minus, ratio
from benchmarks.latency import arrivals
from benchmarks.population import Population, in_parallel
from benchmarks.rig import UNLIMITED, fresh_rig, of_method, wait_until, writes_in
from negsync.model import keys
from negsync.sandbox.manifests import ZONES

_GATES = UNLIMITED | {"NEGSYNC_READINESS_GATES": "true"}
# Two of the periods in which a stalled handover reads health once.
_REST = 60
_PROJECTS = (1, 40, 400)
# Four drift periods.
_PROJECTS_REST = 100


def large_service(bench: Bench) -> Iterator[Figure]:
    def measure(controller: Controller) -> Sequence[float]:
        changes, cpu = 15, []
        with rig.running(controller) as running:
            rig.until_settled()
            for name in names:
                before, added = running.cpu(), set()
                for _ in range(changes):
                    added.add(population.change(name, add=1)[0])
                    # Each of the three zones then has its change more than a second after the last.
                    time.sleep(0.4)
                cpu.append((running.cpu() - before) / changes * 1000)
                rig.collect(lambda found, added=added: arrivals(found).keys() >= added, "the attaches")
        return cpu

    with fresh_rig() as rig:
        population = Population(rig)
        names = [*population.add("small", 1, 100), *population.add("large", 1, 10_000)]
        population.fill_cloud()
        rig.operations_take(0.02)
        small, large = bench.best(measure)
    yield Figure("One endpoint changes in a Service of 10,000: CPU", large, "ms", 3 * small[0], small[0])


def ports(bench: Bench) -> Iterator[Figure]:
    def measure(controller: Controller) -> Sequence[float]:
        cpu = []
        with rig.running(controller, UNLIMITED) as running:
            rig.until_settled()
            for name, count in services.items():
                before = running.cpu()
                for _ in ZONES:
                    population.change(name, add=1)
                    rig.collect(
                        lambda found, count=count: len(of_method("wait", found)) >= count, "the waits"
                    )
                    running.until_idle()
                cpu.append((running.cpu() - before) / len(ZONES) * 1000)
        return cpu

    with fresh_rig() as rig:
        population = Population(rig)
        services = {population.add(f"p{count}", 1, 30, ports=count)[0]: count for count in (10, 100)}
        population.fill_cloud()
        rig.operations_take(0.02)
        few, many = bench.best(measure)
    yield Figure("One pod is added to a Service with 100 ports: CPU", many, "ms")
    yield Figure("  against 10 ports", ratio(many, few), "x", 12)


def waiting_pods(bench: Bench) -> Iterator[Figure]:
    def measure(controller: Controller) -> Sequence[float]:
        with rig.running(controller, _GATES) as running:
            before = running.cpu()
            time.sleep(15)
            return [(running.cpu() - before) * 1000]

    costs = []
    for count in (200, 2000):
        with fresh_rig() as rig:
            population = Population(rig)
            population.add_waiting_pods("web", count)
            population.fill_cloud(_GATES)
            rig.emulator("POST", "backendServices", name="lb", shows_health=True, initial_health="UNHEALTHY")
            for zone in ZONES:
                rig.emulator("POST", "backends", service="lb", zone=zone, neg="web")
            # This run tells each pod what it waits for, so that the measured runs all start alike.
            measure(bench.controllers[0])
            costs += bench.best(measure)
    few, many = costs
    yield Figure("2,000 pods wait at a gate: CPU in a leader's first 15 s", many, "ms")
    yield Figure("  against 200 pods", ratio(many, few), "x", 12)


def stalled_handovers(bench: Bench) -> Iterator[Figure]:
    """Only this checkout takes part, because a release that gives up on a handover has none that stall."""
    others = (None,) * (len(bench.controllers) - 1)
    few, many = ((_cpu_while_stalled(count), *others) for count in (20, 200))
    yield Figure("200 handovers are stalled: CPU at rest", many, "%", 5)
    yield Figure("  20 handovers", few, "%")
    yield Figure("  200 against 20", ratio(many, few), "x", 12)


def _cpu_while_stalled(count: int) -> float:
    """As a percentage of one core."""
    with fresh_rig() as rig:
        population = Population(rig)
        names = population.add("svc", count, 6)
        population.fill_cloud()
        for name in names:
            rig.emulator("POST", "backendServices", name=name, shows_health=True)
            for zone in ZONES:
                rig.emulator("POST", "backends", service=name, zone=zone, neg=name)
        with rig.running(THIS, UNLIMITED) as running:
            # The calls never stop, because health is read for the Serving condition.
            rig.collect(lambda found: len(of_method("listEndpoints", found)) >= 3 * count, "the start")
            running.until_idle()
            in_parallel(population.swap_to_unready, names)
            wait_until(lambda: population.count_with_reason("HandoverStalled") == count, "stalls", interval=2)
            running.until_idle()
            before = running.cpu()
            time.sleep(_REST)
            cpu = running.cpu() - before
            assert not writes_in(rig.requests()), "a handover has ended"
    return 100 * cpu / _REST


def projects(bench: Bench) -> Iterator[Figure]:
    """Only this checkout takes part, because an earlier release has no classes."""
    others = (None,) * (len(bench.controllers) - 1)
    memory, threads, cpu = (
        [(each, *others) for each in column]
        for column in zip(*map(_cost_of_projects, _PROJECTS), strict=True)
    )
    _, few, many = _PROJECTS
    yield Figure("1 project with one Service: memory", memory[0], "MiB")
    yield Figure(f"  {few} such projects: more memory", minus(memory[1], memory[0]), "MiB", 30)
    yield Figure(f"  {few} projects: threads", threads[1], "", 100)
    yield Figure(f"  {many} projects: threads", threads[2], "", 100)
    yield Figure(f"  {many} projects: CPU at rest", cpu[2], "%")
    for name, (one, some, most) in (("memory", memory), ("CPU", cpu)):
        growth = ratio(minus(most, one), minus(some, one))
        yield Figure(f"  {many} against {few}: {name} above that of 1 project", growth, "x", 12)


def _cost_of_projects(count: int) -> tuple[float, int, float]:
    """The peak memory, the most threads seen, and the percentage of one core that is used at rest."""
    with fresh_rig() as rig:
        population = Population(rig)
        names = population.add("team", count, 3)
        # The first Service stays in the top-level project.
        classes = [{"name": name, "project-id": f"{name}-prod", "open-to": ["*"]} for name in names[1:]]
        for each in classes:
            rig.emulator("POST", "projects", project=each["project-id"])
        in_parallel(lambda name: population.annotate(name, {keys.CLASS: name}), names[1:])
        with rig.running(THIS, {"NEGSYNC_CLASSES": json.dumps(classes)}) as running:
            threads = []

            def synced() -> bool:
                threads.append(running.threads())
                return population.count_with_reason("Synced") == count

            wait_until(synced, "syncing every project", interval=1)
            rig.until_settled()
            before = running.cpu()
            time.sleep(_PROJECTS_REST)
            cpu = 100 * (running.cpu() - before) / _PROJECTS_REST
            return running.memory(), max(*threads, running.threads()), cpu


def backends(bench: Bench) -> Iterator[Figure]:
    """In one zone, because a backend service has room for only 50 zonal NEGs."""

    def join(count: int) -> float:
        service = f"lb-{time.monotonic_ns()}"
        rig.emulator("POST", "backendServices", name=service)
        names = population.add(service, count, 3)
        rig.until_quiet()
        joins = json.dumps({"backend_services": {"80": [{"name": service, "max_rate_per_endpoint": 10}]}})
        started = time.monotonic()
        in_parallel(lambda name: population.annotate(name, {keys.BACKENDS: joins}), names)
        patches = of_method("patchBackendService", rig.until_quiet())
        joined = [neg for neg in rig.emulator("GET", "negs")["items"] if service in neg["held_by"]]
        assert len(joined) == count, f"only {len(joined)} of {count} Services joined"
        return patches[-1]["time"] + 0.05 - started

    def measure(controller: Controller) -> Sequence[float]:
        with rig.running(controller, UNLIMITED | {"NEGSYNC_ALLOW_BACKEND_SERVICE": "*=*"}, ZONES[:1]):
            return [join(12), join(48)]

    with fresh_rig() as rig:
        population = Population(rig)
        rig.operations_take(0.05)
        few, many = bench.best(measure)
    yield Figure("48 Services join one backend service", many, "s")
    yield Figure("  against 12 Services", ratio(many, few), "x", 5)
