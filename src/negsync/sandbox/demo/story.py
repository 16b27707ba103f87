"""The demo's steps. Each compares the emulator's NEGs with the Pods, and trusts nothing that negsync says."""

import json
import math
import time
from collections.abc import Callable, Set
from functools import partial

from negsync.endpoints.readiness import is_ready, waits_at_gate
from negsync.kube.client import MERGE_PATCH
from negsync.kube.lease import read_lease
from negsync.kube.resources import PODS, SERVICES
from negsync.model import keys
from negsync.model.cloud import NegRef
from negsync.model.errors import NegsyncError
from negsync.model.objects import Pod
from negsync.model.problems import some
from negsync.sandbox import manifests
from negsync.sandbox.demo.screen import Negs, Screen
from negsync.sandbox.demo.stage import OPERATION_SECONDS, PRESTOP_SECONDS, Stage
from negsync.sandbox.emulator import Timing

# Seconds. A step takes a small part of this.
PATIENCE = 90.0

_SERVICE_PORTS = {"http": 80, "https": 443}
_BACKEND_SERVICES = [f"web-{name}" for name in _SERVICE_PORTS]
_POD_PORTS = {"http": 8080, "https": 8443}
_FIRST_REPLICAS, _REPLICAS, _GREEN_REPLICAS = 6, 12, 3
# These are shorter than the model's defaults, to keep the tour short.
_TIMING = Timing(propagation=0.5, health_check=1.0)
_REQUESTS_PER_SECOND = 100


class WrongError(Exception):
    """The NEGs, or the traffic, were not as they should be."""


class Story:
    def __init__(self, stage: Stage, screen: Screen) -> None:
        self._stage = stage
        self._screen = screen
        self._zones = {node.name: node.zone for node in stage.kubelet.nodes}

    def wait_for_controller(self) -> None:
        kube, lease = self._stage.kube, self._stage.lease
        with self._screen.busy("Starting negsync"):
            self._wait(lambda: None if read_lease(kube, lease) else "negsync has not taken its Lease")

    def deploy(self) -> None:
        exposed = {str(port): {"name": f"web-{name}"} for name, port in _SERVICE_PORTS.items()}
        backends = {port: [{**neg, "max_rate_per_endpoint": 100}] for port, neg in exposed.items()}
        annotations = {
            keys.NEG: json.dumps({"exposed_ports": exposed}, separators=(",", ":")),
            keys.BACKENDS: json.dumps({"backend_services": backends}),
        }
        self._screen.step(
            f"Deploy {_FIRST_REPLICAS} pods over three zones, and a Service with two ports",
            f"{keys.NEG}:",
            f"  {annotations[keys.NEG]}",
            "The Deployment has no readiness gate and no preStop hook. negsync's webhook adds both."
            if self._stage.has_webhook
            else "The demo runs no webhook in this cluster, so the Deployment has a gate and a preStop hook.",
        )
        for neg in exposed.values():
            self._stage.cloud.by_hand.create_backend_service(neg["name"], shows_health=True, traffic=_TIMING)
        service = manifests.service("web", _SERVICE_PORTS, selector={"app": "web"}, annotations=annotations)
        self._stage.kube.request("POST", self._path("Service"), body=service)
        # The webhook protects only the pods of a Service that it has seen.
        self._wait(lambda: None if self._negs() else "there is no NEG")
        deployment = manifests.deployment(
            "web",
            _FIRST_REPLICAS,
            _POD_PORTS,
            readiness_gates=[] if self._stage.has_webhook else [keys.GATE],
            pre_stop_seconds=0 if self._stage.has_webhook else PRESTOP_SECONDS,
        )
        del deployment["spec"]["strategy"]
        self._stage.kube.request("POST", self._path("Deployment"), body=deployment)
        self._show_when(lambda: self._mismatch(_FIRST_REPLICAS) or self._unserved(_FIRST_REPLICAS))
        self._start_counting()
        requests = self._requests(fewest=_FIRST_REPLICAS)
        self._screen.passed(f"Each zone's NEGs have exactly that zone's pods. Since then, {requests}")

    def scale(self) -> None:
        self._scale("up", _REPLICAS)

    def scale_down(self) -> None:
        self._scale("down", _FIRST_REPLICAS)

    def _scale(self, direction: str, replicas: int) -> None:
        self._screen.step(
            f"Scale {direction} to {replicas} pods", f"kubectl scale deployment web --replicas {replicas}"
        )
        self._start_counting()
        self._change("Deployment", {"replicas": replicas})
        self._show_when(lambda: self._mismatch(replicas))
        self._screen.passed(self._requests(fewest=_FIRST_REPLICAS))

    def roll(self) -> None:
        self._screen.step(
            "Replace every pod, and drop no traffic",
            "kubectl rollout restart deployment web",
            f"Here an attach takes {OPERATION_SECONDS:g} s, and {_TIMING.propagation:g} s more to reach the"
            f" proxies. A health check takes {_TIMING.health_check:g} s.",
            "A new pod waits at its readiness gate until it is HEALTHY.",
            f"An old pod is detached during its preStop sleep, which is {PRESTOP_SECONDS} s here.",
        )
        old = self._stage.kubelet.alive_ips()

        def unfinished() -> str | None:
            if left := sum(not old.isdisjoint(pod.ips) for pod in self._pods()):
                return f"{left} old pods have not stopped"
            return self._mismatch(_REPLICAS)

        restarted = {"kubectl.kubernetes.io/restartedAt": manifests.timestamp()}
        edit = {"template": {"metadata": {"annotations": restarted}}}
        # The default strategy lets a quarter of the pods be unavailable.
        fewest = _REPLICAS - _REPLICAS // 4
        requests = self._change_under_traffic("Deployment", edit, old, unfinished, fewest=fewest)
        self._screen.passed(f"{requests}, with always {fewest} live pods or more")

    def swap(self) -> None:
        self._screen.step(
            f"Swap the Service's selector to {_GREEN_REPLICAS} other pods, and drop no traffic",
            "kubectl set selector service web app=green",
            "Kubernetes replaces every endpoint at once, and these pods have no readiness gate.",
            "negsync keeps the old endpoints until the load balancer finds a new one HEALTHY.",
        )
        old = self._stage.kubelet.alive_ips()
        green = manifests.deployment("green", _GREEN_REPLICAS, _POD_PORTS)
        self._stage.kube.request("POST", self._path("Deployment"), body=green)

        def starting() -> str | None:
            ready = sum(map(is_ready, self._pods("green")))
            return None if ready == _GREEN_REPLICAS else f"{ready} of the green pods are ready"

        self._wait(starting)
        swapped = partial(self._mismatch, _GREEN_REPLICAS, "green")
        requests = self._change_under_traffic(
            "Service", {"selector": {"app": "green"}}, old, swapped, fewest=1
        )
        self._screen.passed(requests)

    def delete(self) -> None:
        self._screen.step("Delete the Service", "kubectl delete service web", "No more requests are sent.")
        self._stage.kube.request("DELETE", self._path("Service", "web"))

        def leftovers() -> str | None:
            if negs := self._negs():
                return f"{len(negs)} NEGs are left"
            services = list(SERVICES.list(self._stage.kube, self._stage.namespace))
            return "the Service still has its finalizer" if services else None

        self._show_when(leftovers)
        self._screen.passed("The NEGs left their backend services and were deleted")

    def _change_under_traffic(
        self,
        kind: str,
        spec: manifests.Manifest,
        old: Set[str],
        unfinished: Callable[[], str | None],
        *,
        fewest: int,
    ) -> str:
        cloud, kubelet = self._stage.cloud.by_hand, self._stage.kubelet
        shown = None

        def follow() -> str | None:
            nonlocal shown
            found = unfinished()
            targets = {ip for ip, _ in cloud.serving(_BACKEND_SERVICES[0])}
            live = targets & kubelet.alive_ips()
            state = (len(live & old), len(live - old), len(targets - live))
            if state != shown:
                self._screen.traffic(sum(map(waits_at_gate, self._pods())), *state)
                shown = state
            return found or (None if targets.isdisjoint(old) else "old pods still get requests")

        self._screen.traffic_legend()
        self._start_counting()
        self._change(kind, spec)
        self._show_when(follow)
        return self._requests(fewest=fewest)

    def _start_counting(self) -> None:
        for service in _BACKEND_SERVICES:
            self._stage.cloud.by_hand.clear_traffic(service)

    def _requests(self, *, fewest: int) -> str:
        """Each port must have kept `fewest` live pods, and lost no request. Returns the count, in words."""
        # The last detach can still lose requests when it reaches the proxies.
        time.sleep(_TIMING.propagation)
        counts = [self._stage.cloud.by_hand.traffic(service) for service in _BACKEND_SERVICES]
        sent = round(sum(each.seconds for each in counts) * _REQUESTS_PER_SECOND)
        lost = math.ceil(sum(each.lost_seconds for each in counts) * _REQUESTS_PER_SECOND)
        requests = f"{sent} requests sent, {lost} lost"
        if lost:
            raise WrongError(requests)
        if (live := min(each.fewest_live or 0 for each in counts)) < fewest:
            raise WrongError(f"a port had only {live} of {fewest} live pods to send to")
        return requests

    def _unserved(self, replicas: int) -> str | None:
        fewest = min(len(self._stage.cloud.by_hand.serving(service)) for service in _BACKEND_SERVICES)
        return None if fewest == replicas else f"only {fewest} of {replicas} pods get requests"

    def _mismatch(self, replicas: int, app: str = "web") -> str | None:
        pods, negs = self._pods(app), self._negs()
        running = [pod for pod in pods if pod.containers_ready.holds and not pod.terminating]
        for name, port in _POD_PORTS.items():
            for zone in manifests.ZONES:
                ref = NegRef(zone, f"web-{name}")
                wanted = {(pod.ips[0], port) for pod in running if self._zones[pod.node] == zone}
                if ref not in negs:
                    return f"there is no NEG {ref}"
                for verb, odd in (("lacks", wanted - negs[ref]), ("should not hold", negs[ref] - wanted)):
                    if odd:
                        return f"NEG {ref} {verb} {some(ip for ip, _ in odd)}"
        if len(negs) > len(_POD_PORTS) * len(manifests.ZONES):
            return "there are NEGs that the Service did not ask for"
        ready = sum(map(is_ready, pods))
        return None if ready == len(pods) == replicas else f"{ready} of {replicas} pods are ready"

    def _show_when(self, trouble: Callable[[], str | None]) -> None:
        """Shows the NEGs once nothing is wrong, or as they are when the time is up."""
        try:
            with self._screen.busy("Waiting for the pods and the NEGs"):
                self._wait(trouble)
        except WrongError:
            self._screen.negs(self._negs())
            raise
        self._screen.negs(self._negs())

    def _wait(self, trouble: Callable[[], str | None]) -> None:
        deadline = time.monotonic() + PATIENCE
        while found := trouble():
            if not self._stage.controller.running:
                raise NegsyncError(f"the demo's controller ended: {self._stage.controller.last_output()}")
            if time.monotonic() > deadline:
                raise WrongError(f"after {PATIENCE:g} s, {found}")
            time.sleep(0.15)

    def _negs(self) -> Negs:
        return {NegRef(neg.zone, neg.name): neg.endpoints for neg in self._stage.cloud.by_hand.negs()}

    def _pods(self, app: str = "web") -> list[Pod]:
        pods = PODS.list(self._stage.kube, self._stage.namespace)
        return [pod for pod in pods if pod.labels.get("app") == app]

    def _change(self, kind: str, spec: manifests.Manifest) -> None:
        path = self._path(kind, "web")
        self._stage.kube.request("PATCH", path, body={"spec": spec}, content_type=MERGE_PATCH)

    def _path(self, kind: str, name: str = "") -> str:
        return manifests.path(kind, self._stage.namespace, name)
