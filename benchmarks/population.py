"""The Services, slices and pods of a benchmark. Their addresses are data: nothing connects to them."""

import itertools
import json
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address
from typing import TypeVar

from benchmarks.controllers import THIS
from benchmarks.rig import UNLIMITED, Rig, wait_until, writes_in
from negsync.kube.client import MERGE_PATCH
from negsync.model import keys
from negsync.sandbox import manifests
from negsync.sandbox.manifests import ZONES, Manifest

T = TypeVar("T")

# As the EndpointSlice controller fills them.
_SLICE_SIZE = 100
_NUMBERS = itertools.count(1)


class Population:
    def __init__(self, rig: Rig, namespace: str = "default") -> None:
        self._rig = rig
        self._namespace = namespace
        # The first slice of each Service, which is the one that changes.
        self._first: dict[str, list[Manifest]] = {}
        self._ports: dict[str, dict[str, int]] = {}
        self._annotated_endpoints = 0
        # One write of a slice at a time, so that an older one cannot land last.
        self._locks = defaultdict(threading.RLock)
        if namespace != "default":
            rig.write("POST", manifests.path("Namespace"), manifests.namespace(namespace))

    def add(
        self, prefix: str, count: int, endpoints: int, *, ports: int = 1, annotated: bool = True
    ) -> list[str]:
        names = self.add_slices(prefix, count, endpoints, ports)
        self.add_services(names, annotated=annotated)
        self._annotated_endpoints += annotated * count * endpoints * ports
        return names

    def add_slices(self, prefix: str, count: int, endpoints: int, ports: int = 1) -> list[str]:
        names = [f"{prefix}-{index}" for index in range(count)]
        in_parallel(
            lambda name: self._add_slices(name, [self._endpoint(name) for _ in range(endpoints)], ports),
            names,
        )
        return names

    def add_services(self, names: list[str], *, annotated: bool = True) -> None:
        def add(name: str) -> None:
            ports = {key: number - 8000 for key, number in self._ports[name].items()}
            exposed = {port: {"name": name if port == 80 else f"{name}-{port}"} for port in ports.values()}
            annotations = {keys.NEG: json.dumps({"exposed_ports": exposed})} if annotated else {}
            self._create(
                manifests.service(
                    name, ports, selector={"app": name}, annotations=annotations, clusterIP="None"
                )
            )

        in_parallel(add, names)

    def annotate(self, name: str, annotations: dict[str, str]) -> None:
        path = manifests.path("Service", self._namespace, name)
        self._rig.write("PATCH", path, {"metadata": {"annotations": annotations}}, MERGE_PATCH)

    def add_pods(self, count: int) -> None:
        """Ready ones, 100 to a workload, whose gates are open."""
        apps = (f"app-{index // 100}" for index in range(count))
        in_parallel(lambda app: self._add_pod(app, self._endpoint(app), "Ready", keys.GATE), apps)

    def add_waiting_pods(self, service: str, count: int) -> None:
        """A Service whose pods have ready containers, and wait at their gate until they are healthy."""
        entries = [self._endpoint(service, ready=False) for _ in range(count)]
        in_parallel(lambda entry: self._add_pod(service, entry), entries)
        self._add_slices(service, entries, 1)
        self.add_services([service])
        self.annotate(service, {keys.READINESS: "healthy"})
        self._annotated_endpoints += count

    def fill_cloud(self, environment: dict[str, str] = UNLIMITED, others: int = 0) -> None:
        """Lets the controller fill the NEGs, with no rate limit. `others` counts endpoints elsewhere."""
        self._rig.operations_take(0)
        with self._rig.running(THIS, environment):
            wait_until(
                lambda: self.attached() >= self._annotated_endpoints + others, "filling the NEGs", interval=2
            )
            # With gates, health is polled for ever, so only writes show that work is left.
            while writes_in(self._rig.requests()):
                time.sleep(3)

    def attached(self) -> int:
        return sum(len(neg["endpoints"]) for neg in self._rig.emulator("GET", "negs")["items"])

    def change(self, name: str, *, add: int = 0, remove: int = 0) -> tuple[str, float]:
        """Returns the last endpoint's IP, and when the write was sent."""
        with self._locks[name]:
            entries = self._first[name][remove:] + [self._endpoint(name) for _ in range(add)]
            self._first[name] = entries
            self._annotated_endpoints += (add - remove) * len(self._ports[name])
            body = manifests.endpoint_slice(f"{name}-0", name, entries, self._ports[name])
            sent = self._rig.write("PUT", manifests.path("EndpointSlice", self._namespace, f"{name}-0"), body)
        return entries[-1]["addresses"][0], sent

    def evict_oldest(self, name: str) -> str:
        """Returns its IP. It goes on serving."""
        with self._locks[name]:
            entry = next(each for each in self._first[name] if not each["conditions"]["terminating"])
            entry["conditions"] |= {"ready": False, "terminating": True}
            self.change(name)
        return entry["addresses"][0]

    def add_waiting_pod(self, name: str) -> tuple[str, float]:
        """Returns its IP, and when its containers were ready."""
        self._add_pod(name, entry := self._endpoint(name, ready=False))
        ready_at = time.monotonic()
        with self._locks[name]:
            self._first[name].append(entry)
            self.change(name)
        return entry["addresses"][0], ready_at

    def make_ready(self, name: str, ip: str) -> None:
        with self._locks[name]:
            entry = next(each for each in self._first[name] if each["addresses"] == [ip])
            entry["conditions"] |= {"ready": True, "serving": True}
            self.change(name)

    def swap_to_unready(self, name: str) -> None:
        """As when the selector is changed to pods that never become ready."""
        self._first[name] = [self._endpoint(name, ready=False) for _ in self._first[name]]
        self.change(name)

    def count_with_reason(self, reason: str) -> int:
        services = self._rig.kube.get(manifests.path("Service", self._namespace))["items"]
        conditions = (each for service in services for each in service["status"].get("conditions", ()))
        return sum(each["reason"] == reason for each in conditions)

    def _add_slices(self, service: str, entries: list[Manifest], ports: int) -> None:
        self._first[service] = entries[:_SLICE_SIZE]
        self._ports[service] = numbers = {f"port-{index}": 8080 + index for index in range(ports)}
        for index, start in enumerate(range(0, len(entries), _SLICE_SIZE)):
            part = entries[start : start + _SLICE_SIZE]
            self._create(manifests.endpoint_slice(f"{service}-{index}", service, part, numbers))

    def _add_pod(self, app: str, entry: Manifest, *conditions: str) -> None:
        name, labels = (
            entry["targetRef"]["name"],
            {"app": app, "pod-template-hash": "7d4b9c6f58", "team": "shop"},
        )
        self._create(
            manifests.pod(
                name, {"port-0": 8080}, labels=labels, readiness_gates=[keys.GATE], nodeName=entry["nodeName"]
            )
        )
        status = {
            "phase": "Running",
            "podIP": entry["addresses"][0],
            "hostIP": "192.0.2.1",
            "conditions": [
                {"type": type, "status": "True", "lastTransitionTime": manifests.timestamp()}
                for type in ("ContainersReady", *conditions)
            ],
        }
        path = manifests.path("Pod", self._namespace, f"{name}/status")
        self._rig.write("PATCH", path, {"status": status}, MERGE_PATCH)

    def _endpoint(self, service: str, ready: bool = True) -> Manifest:
        number = next(_NUMBERS)
        return manifests.endpoint(
            str(IPv4Address("10.0.0.0") + number),
            ZONES[number % len(ZONES)],
            ready=ready,
            serving=ready,
            terminating=False,
            node=f"node-{number % 1000}",
            pod=f"{service}-7d4b9c6f58-{number:06}",
        )

    def _create(self, manifest: Manifest) -> None:
        self._rig.write("POST", manifests.path(manifest["kind"], self._namespace), manifest)


def in_parallel(job: Callable[[T], object], items: Iterable[T]) -> None:
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(job, items))
