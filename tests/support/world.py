"""One test's namespace on the real API server, its emulated cloud, and the controllers between them."""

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
from negsync.runtime.process import Process
from negsync.sandbox.emulator import EmulatorServer
from negsync.sandbox.processes import Child, reserved_port
from tests.harness.base import CLUSTER_ID, POD_A, POD_B, A, B, BaseController, BaseWorld, C
from tests.support.waiting import consistently, eventually

__all__ = ["CLUSTER_ID", "POD_A", "POD_B", "WEB", "A", "B", "C", "World"]

WEB = {"exposed_ports": {"80": {"name": "web"}}}


class Controller(BaseController):
    def families(self):
        return text_string_to_metric_families(self.scrape())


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


class World(BaseWorld):
    eventually = staticmethod(eventually)
    consistently = staticmethod(consistently)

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
        self.defaults = {
            "kubeconfig": kubeconfig,
            "compute_endpoint": self.server.url,
            "project_id": self.cloud.project,
            "neg_zones": f"{A},{B}",
            "cluster_id": CLUSTER_ID,
            "namespaces": self.namespace,
            "leader_election_id": "negsync",
            "leader_election_namespace": self.namespace,
            "reconcile_requeue_delay_seconds": 1,
            "gate_settle": "0.5s",
        }

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._stack.close()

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
