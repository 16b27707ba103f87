"""A control plane, an emulator in another process, and the controller under test."""

import json
import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import requests
import urllib3

from benchmarks.controllers import Controller
from negsync.sandbox.control_plane import ControlPlane
from negsync.sandbox.emulator.core import DEFAULT_PROJECT
from negsync.sandbox.manifests import ZONES
from negsync.sandbox.processes import Child, reserved_port, scratch_directory

# For filling the cloud before a row, and for rows in which the rate limit must not be what is measured.
UNLIMITED = {"NEGSYNC_COMPUTE_READS_PER_MINUTE": "1000000", "NEGSYNC_COMPUTE_WRITES_PER_MINUTE": "1000000"}

# The drift checks, which go on whatever else happens.
PERIODIC = ("list", "aggregatedList")

# A little over the default of --gate-settle.
_SETTLE = 32

Request = dict[str, Any]


def of_method(method: str, requests: list[Request]) -> list[Request]:
    return [each for each in requests if each["method"] == method]


def writes_in(requests: list[Request]) -> list[Request]:
    return [each for each in requests if each["is_write"]]


def wait_until(
    condition: Callable[[], object], what: str, timeout: float = 300, interval: float = 0.2
) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{what} took over {timeout} s")
        time.sleep(interval)


def cpu_of(pid: int) -> float:
    """Seconds, of all the process's threads, living and dead."""
    # The ID that clock_getcpuclockid(3) gives. /proc counts only in hundredths.
    return time.clock_gettime((~pid << 3) | 2)


@dataclass
class Running:
    pid: int
    started: float
    ready: float

    def cpu(self) -> float:
        return cpu_of(self.pid)

    def until_idle(self) -> None:
        """Waits for a tenth of a second in which it uses next to no CPU."""
        before = -1.0
        while (used := self.cpu()) - before > 0.002:
            before = used
            time.sleep(0.1)

    def memory(self) -> float:
        """The peak, in MiB."""
        return self._status("VmHWM") / 1024

    def threads(self) -> int:
        return self._status("Threads")

    def _status(self, field: str) -> int:
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return int(dict(line.split(":", 1) for line in lines)[field].split()[0])


class Rig:
    def __init__(self, stack: ExitStack) -> None:
        self.folder = stack.enter_context(scratch_directory("negsync-bench-"))
        self.plane = stack.enter_context(ControlPlane(controller_manager=False))
        self.kube = self.plane.access.client()
        self._api = urllib3.PoolManager(maxsize=4, ca_certs=str(self.plane.access.ca_file))
        log = self.folder / "emulator.log"
        stack.enter_context(Child([sys.executable, "-m", "negsync.sandbox.emulator"], log))
        wait_until(lambda: log.read_text().endswith("\n"), "starting the emulator")
        self.endpoint = log.read_text().strip()
        self._session = stack.enter_context(requests.Session())

    def write(self, method: str, path: str, body: object, content_type: str = "application/json") -> float:
        """Returns when it was sent. The SDK is left out, because its time would pad each floor."""
        headers = {"Authorization": f"Bearer {self.plane.access.token}", "Content-Type": content_type}
        data, sent = msgspec.json.encode(body), time.monotonic()
        reply = self._api.request(method, self.plane.url + path, body=data, headers=headers, timeout=60)
        if reply.status >= 300:
            raise RuntimeError(reply.data.decode())
        return sent

    def watch(self, path: str) -> Iterator[Any]:
        """Each version of each object, until the API server stops."""
        headers = {"Authorization": f"Bearer {self.plane.access.token}"}
        url = f"{self.plane.url}{path}?watch=true"
        with suppress(urllib3.exceptions.ProtocolError):
            for line in self._api.request("GET", url, headers=headers, preload_content=False):
                yield json.loads(line)["object"]

    def emulator(self, method: str, route: str, **body: object) -> Any:
        reply = self._session.request(
            method, f"{self.endpoint}/emulator/{route}", json=body or None, timeout=60
        )
        reply.raise_for_status()
        return json.loads(reply.content)

    def operations_take(self, seconds: float) -> None:
        self.emulator("PATCH", "behaviour", operation_latency=seconds)

    def requests(self) -> list[Request]:
        """Those since the last call. Their times are on the machine's monotonic clock, as ours are."""
        found: list[Request] = self.emulator("DELETE", "requests")["items"]
        return found

    def collect(
        self, enough: Callable[[list[Request]], object], what: str, timeout: float = 300
    ) -> list[Request]:
        found: list[Request] = []
        wait_until(lambda: found.extend(self.requests()) or enough(found), what, timeout, interval=0.5)
        return found

    def until_quiet(self, seconds: float = 1.5) -> list[Request]:
        """Waits until no call comes but the periodic lists of zones."""
        found: list[Request] = []

        def is_quiet() -> bool:
            time.sleep(seconds)
            found.extend(latest := self.requests())
            return all(each["method"] in PERIODIC for each in latest)

        wait_until(is_quiet, "waiting for the calls to stop", interval=0)
        return found

    def until_settled(self) -> list[Request]:
        """Where no health is shown, an endpoint works only after --gate-settle, also for a new leader.

        Until then detaches wait, and each Service has another plan to come.
        """
        found = self.until_quiet()
        time.sleep(_SETTLE)
        return found + self.until_quiet()

    @contextmanager
    def running(
        self, controller: Controller, environment: dict[str, str] | None = None, zones: Sequence[str] = ZONES
    ) -> Iterator[Running]:
        """Enters as soon as /readyz answers. The requests of earlier runs are dropped."""
        self.requests()
        with reserved_port() as port:
            health = f"127.0.0.1:{port}"
            values = {"kubeconfig": self.plane.kubeconfig, "endpoint": self.endpoint, "health": health}
            command = shlex.split(
                controller.command.format(project=DEFAULT_PROJECT, zones=",".join(zones), **values)
            )
            # As the image sets it.
            environment = {**os.environ, "MALLOC_ARENA_MAX": "2", **(environment or {})}
            started = time.monotonic()
            with Child(command, self.folder / "controller.log", environment) as child:

                def is_ready() -> bool:
                    if not child.running:
                        raise RuntimeError(f"the controller ended: {child.last_output()}")
                    with suppress(requests.ConnectionError):
                        return requests.get(f"http://{health}/readyz", timeout=30).ok
                    return False

                wait_until(is_ready, "starting the controller", interval=0.02)
                yield Running(child.pid, started, time.monotonic())
                child.terminate()
                wait_until(lambda: not child.running, "stopping the controller")
        # Not every controller gives up its Lease, and the next one would have to wait for it.
        self.write("DELETE", "/apis/coordination.k8s.io/v1/namespaces/default/leases", {})


@contextmanager
def fresh_rig() -> Iterator[Rig]:
    with ExitStack() as stack:
        yield Rig(stack)
