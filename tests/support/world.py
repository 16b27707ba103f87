"""One test's namespace and emulated cloud, and the controllers that run between them.

The usual start is Service `web`, port 80 to 8080, NEG `web`, zones A and B, and one ready pod in each.
"""

import json
import sys
import threading
from contextlib import ExitStack

import requests
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from negsync.config.options import build, shareable
from negsync.config.settings import Settings
from negsync.controllers.run import run
from negsync.kube.identity import read_cluster_uid
from negsync.kube.lease import LeaseTimings
from negsync.model import keys
from negsync.runtime.process import Process
from negsync.sandbox.emulator import EmulatorServer
from negsync.sandbox.processes import Child, reserved_port
from tests.support.waiting import eventually

A, B, C = "us-central1-a", "us-central1-b", "us-central1-c"
POD_A, POD_B = "10.0.0.1", "10.0.1.1"
WEB = {"exposed_ports": {"80": {"name": "web"}}}
CLUSTER_ID = "prod1"


class Controller:
    """What both ways of running it offer."""

    def samples(self, name, **labels):
        """The values of the series with those labels."""
        return [
            sample.value
            for family in text_string_to_metric_families(self.scrape())
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]

    def metric(self, name, **labels):
        return sum(self.samples(name, **labels))


class ThreadController(Controller):
    """The wiring of `negsync run` on a thread. It starts in milliseconds."""

    def __init__(self, flags, timings):
        self.process = Process()
        self.error = None
        settings = build(Settings, {name: (text, f"--{name}") for name, text in flags.items()})
        self._arguments = (settings, shareable(Settings, flags), self.process, timings)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self):
        try:
            run(*self._arguments)
        except Exception as error:
            self.error = error

    def ready(self):
        if self.error:
            raise self.error
        return not self.process.readiness.troubles()

    def scrape(self):
        return generate_latest(self.process.metrics.registry).decode()

    def stop(self):
        self.process.stop.set()
        self._thread.join(30)
        assert not self._thread.is_alive()


class ProcessController(Controller):
    """The real process, with its log in a file."""

    def __init__(self, flags, stack, log, env=None, args=()):
        self.address = f"127.0.0.1:{stack.enter_context(reserved_port())}"
        flags = {"metrics-bind-address": self.address, "health-probe-bind-address": self.address, **flags}
        command = [sys.executable, "-m", "negsync", "run", *(f"--{k}={v}" for k, v in flags.items()), *args]
        self.child = stack.enter_context(Child(command, log, env))

    def probe(self, path):
        """The status, or 0 if nothing answers."""
        try:
            return requests.get(f"http://{self.address}{path}", timeout=10).status_code
        except requests.ConnectionError:
            return 0

    def ready(self):
        if not self.child.running:
            raise RuntimeError(f"negsync ended: {self.child.log.read_text()}")
        return self.probe("/readyz") == 200

    def scrape(self):
        return requests.get(f"http://{self.address}/metrics", timeout=10).text

    def logs(self):
        return [json.loads(line) for line in self.child.log.read_text().splitlines()]

    def stop(self):
        self.child.terminate()
        eventually(lambda: not self.child.running)


class World:
    def __init__(self, cluster, kubeconfig, folder, server=None):
        """Given another world's `server`, the two clusters share a cloud."""
        self.cluster = cluster
        self.namespace = cluster.namespace
        self._folder = folder
        self._stack = ExitStack()
        self.server = server or self._stack.enter_context(EmulatorServer())
        self.cloud = self.server.emulator
        self.by_hand = self.cloud.by_hand
        self.uid = read_cluster_uid(cluster.kube)
        self._started = 0
        self._defaults = {
            "kubeconfig": kubeconfig,
            "compute_endpoint": self.server.url,
            "project_id": self.cloud.project,
            "neg_zones": f"{A},{B}",
            "cluster_id": CLUSTER_ID,
            "namespaces": self.namespace,
            "leader_election_id": "negsync",
            "leader_election_namespace": self.namespace,
            "reconcile_requeue_delay_seconds": 1,
        }

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._stack.close()

    def flags(self, **settings):
        """This world's settings by flag name. None leaves one out."""
        merged = {**self._defaults, **settings}
        return {name.replace("_", "-"): str(value) for name, value in merged.items() if value is not None}

    def start(self, *, timings=None, wait=True, **settings):
        controller = ThreadController(self.flags(**settings), timings or LeaseTimings())
        self._stack.callback(controller.stop)
        if wait:
            eventually(controller.ready, interval=0.01)
        return controller

    def start_process(self, *args, env=None, wait=True, **settings):
        self._started += 1
        log = self._folder / f"negsync-{self.namespace}-{self._started}.log"
        # Shown when a test fails.
        self._stack.callback(lambda: print(log.read_text()))
        controller = ProcessController(self.flags(**settings), self._stack, log, env, args)
        if wait:
            eventually(controller.ready, timeout=90)
        return controller

    def web(
        self, name="web", annotation=None, endpoints=((POD_A, A), (POD_B, B)), annotations=None, **options
    ):
        """A Service with one slice. Its NEG has its name."""
        self.cluster.put_slice(name, endpoints)
        annotation = {"exposed_ports": {"80": {"name": name}}} if annotation is None else annotation
        return self.cluster.create_service(
            name, annotations={keys.NEG: annotation, **(annotations or {})}, **options
        )

    def marker(self, service="web", uid=None):
        fields = {"cluster": CLUSTER_ID, "uid": uid or self.uid, "service": f"{self.namespace}/{service}"}
        return json.dumps({"managed-by": "negsync", "v": 1, **fields}, separators=(",", ":"))

    def ips(self, name="web"):
        """The NEG's IPs, by each zone in which it exists."""
        return {neg.zone: {ip for ip, _ in neg.endpoints} for neg in self.by_hand.negs() if neg.name == name}

    def status(self, service="web"):
        return json.loads(self.cluster.annotations(service).get(keys.NEG_STATUS, "null"))

    def wait_for_ips(self, expected, name="web", timeout=30):
        def check():
            assert self.ips(name) == expected

        eventually(check, timeout)

    def wait_for_reason(self, reason="Synced", service="web", timeout=30):
        """Returns the Synced condition once it has that reason."""

        def check():
            condition = self.cluster.condition(service)
            assert condition.get("reason") == reason, condition
            return condition

        return eventually(check, timeout)
