"""Samples where an emulated load balancer would send requests, and whether a pod would answer them."""

import threading
from collections.abc import Callable, Set
from dataclasses import dataclass
from typing import Self

from negsync.sandbox.emulator import Emulator

_SAMPLE_SECONDS = 0.02


@dataclass(frozen=True)
class Sample:
    """The IPs that get traffic."""

    live: frozenset[str]
    dead: frozenset[str]

    @property
    def fails(self) -> bool:
        """Whether a request could fail: it has nowhere to go, or may be sent where nothing answers."""
        return bool(self.dead) or not self.live


class Traffic:
    """Samples one backend service in the background while it is entered."""

    def __init__(self, emulator: Emulator, alive_ips: Callable[[], Set[str]], backend_service: str) -> None:
        """`alive_ips` returns the addresses at which something would answer now."""
        self._emulator = emulator
        self._alive_ips = alive_ips
        self._backend_service = backend_service
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="traffic", daemon=True)
        self.samples = [self.sample()]

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()

    def sample(self) -> Sample:
        # Before and after, so that a pod which starts or stops in between is not taken for dead.
        alive = self._alive_ips()
        targets = frozenset(ip for ip, _ in self._emulator.by_hand.serving(self._backend_service))
        alive |= self._alive_ips()
        return Sample(targets & alive, targets - alive)

    def faults(self, replicas: int) -> list[str]:
        """Empty if it has always had that many live pods to send to, and never a dead one."""
        faults = []
        if (fewest := min(len(each.live) for each in self.samples)) < replicas:
            faults.append(f"{self._backend_service} had only {fewest} of {replicas} live pods to send to")
        if dead := frozenset[str]().union(*(each.dead for each in self.samples)):
            faults.append(f"{self._backend_service} sent traffic to dead pods: {', '.join(sorted(dead))}")
        return faults

    def _run(self) -> None:
        while not self._stopping.wait(_SAMPLE_SECONDS):
            self.samples.append(self.sample())
