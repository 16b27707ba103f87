"""A cluster's nodes are replaced: both gated pods of every Service are evicted, one after the other."""

import sched
import statistics
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.controllers import Bench, Controller
from benchmarks.figures import Figure
from benchmarks.population import Population
from benchmarks.rig import Request, Rig, fresh_rig, of_method, wait_until
from negsync.model import keys
from negsync.sandbox.manifests import ZONES

_GATES = {"NEGSYNC_READINESS_GATES": "true"}
_OPERATION, _HEALTH, _DRAIN = 2.5, 5, 30
# From its eviction, the seconds until a pod stops, and until its replacement's containers are ready.
_GRACE, _STARTS = 30, 2


def node_upgrade(bench: Bench) -> Iterator[Figure]:
    floor = _OPERATION + _HEALTH
    late, median, slowest, early, reads, warnings, _ = bench.best(partial(measure, 300), once=True)
    yield Figure("Node upgrade, 600 pods: stopped before their detach was sent", late, "", 0, 0)
    yield Figure("  from containers ready to gate open: median", median, "s", 20, floor)
    yield Figure("  slowest", slowest, "s", 45, floor)
    yield Figure("  gates that opened too early", early, "", 0, 0)
    yield Figure("  reads for each pod", reads, "", 4.5, 3)
    yield Figure("  Warnings", warnings, "", 0, 0)
    late, median, slowest, early, _, _, told = bench.best(partial(measure, 450), once=True)
    yield Figure("Node upgrade, 900 pods: stopped before their detach was sent", late, "", 0, 0)
    yield Figure("  from containers ready to gate open: median", median, "s", None, floor)
    yield Figure("  slowest", slowest, "s", None, floor)
    yield Figure("  gates that opened too early", early, "", 0, 0)
    yield Figure("  gates that named the rate limit", told, "")


def measure(services: int, controller: Controller, seconds: float = 120, rest: float = 61) -> Sequence[float]:
    """The evictions take `seconds`. They begin after `rest`, when the rate limit has forgotten the start."""
    with fresh_rig() as rig:
        upgrade = _Upgrade(rig, services)
        with rig.running(controller, _GATES):
            rig.collect(lambda found: len(of_method("listEndpoints", found)) >= 3 * services, "the start")
            time.sleep(rest)
            rig.operations_take(_OPERATION)
            rig.requests()
            return upgrade.figures(upgrade.run(seconds))


class _Upgrade:
    def __init__(self, rig: Rig, services: int) -> None:
        self._rig = rig
        self._homes: dict[str, Population] = {}
        for team in range(services // 10):
            population = Population(rig, f"team-{team}")
            self._homes |= dict.fromkeys(population.add(f"svc-{team}", 10, 2), population)
        population.fill_cloud(others=2 * (services - 10))
        for name in self._homes:
            self._add_load_balancer(name)
        # By IP.
        self._evicted_at: dict[str, float] = {}
        self._ready_at: dict[str, float] = {}
        self._opened_at: dict[str, float] = {}
        self._told: set[str] = set()

    def run(self, seconds: float) -> list[Request]:
        """Returns the requests up to the end of the last drain."""
        threading.Thread(target=self._watch_gates, daemon=True).start()
        names, timetable = [*self._homes, *self._homes], sched.scheduler()
        with ThreadPoolExecutor(8) as pool:
            jobs = []
            for index, name in enumerate(names):
                steps = ((0, self._evict), (_STARTS, self._replace), (_GRACE, self._stop))
                for delay, step in steps:
                    job = partial(pool.submit, step, name)
                    timetable.enter(
                        seconds * index / len(names) + delay, 0, lambda job=job: jobs.append(job())
                    )
            timetable.run()
        for each in jobs:
            each.result()
        wait_until(lambda: len(self._opened_at) == len(names), "opening the gates", 900)
        # The calls never stop, because health is read for the Serving condition.
        time.sleep(_DRAIN / 2)
        return self._rig.requests()

    def figures(self, requests: list[Request]) -> list[float]:
        attached, detached = (
            {
                ip: each["time"]
                for each in reversed(of_method(method, requests))
                for ip, _ in each["endpoints"]
            }
            for method in ("attach", "detach")
        )
        waits = [at - self._ready_at[ip] for ip, at in self._opened_at.items()]
        events = self._rig.kube.get("/api/v1/events", {"fieldSelector": "type=Warning"})["items"]
        return [
            sum(detached.get(ip, float("inf")) > at + _GRACE for ip, at in self._evicted_at.items()),
            statistics.median(waits),
            max(waits),
            sum(at < attached[ip] + _OPERATION + _HEALTH for ip, at in self._opened_at.items()),
            sum(not each["is_write"] for each in requests) / len(waits),
            sum(each["involvedObject"].get("namespace", "").startswith("team-") for each in events),
            len(self._told),
        ]

    def _add_load_balancer(self, name: str) -> None:
        options = {"shows_health": True, "health_delay": _HEALTH, "drain_seconds": _DRAIN}
        self._rig.emulator("POST", "backendServices", name=name, **options)
        for zone in ZONES:
            self._rig.emulator("POST", "backends", service=name, zone=zone, neg=name)

    def _evict(self, name: str) -> None:
        now = time.monotonic()
        self._evicted_at[self._homes[name].evict_oldest(name)] = now

    def _replace(self, name: str) -> None:
        ip, at = self._homes[name].add_waiting_pod(name)
        self._ready_at[ip] = at

    def _stop(self, name: str) -> None:
        self._homes[name].change(name, remove=1)

    def _watch_gates(self) -> None:
        """Stands in for the kubelet, which makes a pod ready once its gate has opened."""
        for pod in self._rig.watch("/api/v1/pods"):
            ip, name = pod["status"].get("podIP"), pod["metadata"]["labels"]["app"]
            for gate in (each for each in pod["status"].get("conditions", ()) if each["type"] == keys.GATE):
                if "--compute-reads-per-minute" in gate.get("message", ""):
                    self._told.add(ip)
                if gate["status"] == "True" and ip not in self._opened_at:
                    self._opened_at[ip] = time.monotonic()
                    self._homes[name].make_ready(name, ip)
