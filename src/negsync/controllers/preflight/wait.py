"""`--preflight`: keeps a replica unready and out of the election while a check shows that it cannot work."""

import threading
from collections.abc import Callable, Iterable

from negsync.controllers.preflight.checks import Check, Inconclusive, Result
from negsync.runtime.logs import log
from negsync.runtime.process import Process

# How long a round of checks that has found nothing wrong is waited for.
_FIRST_ROUND_TIMEOUT = 10.0
_POLL = 0.02


def pass_preflight(checks: Callable[[], Iterable[Check]], process: Process, period: float) -> bool:
    """Returns once no check fails, or with False once the process is told to stop."""
    rounds = _Rounds(checks, process, period)
    process.readiness.set("preflight", lambda: "; ".join(rounds.failures.values()) or "checking")
    # The calls may hang, so they run on a thread that nothing has to wait for.
    thread = threading.Thread(target=rounds.run, name="preflight", daemon=True)
    thread.start()
    try:
        while thread.is_alive() and not rounds.is_overdue():
            if process.stop.wait(_POLL):
                return False
        log.info("Preflight found nothing wrong", all_checks_ended=not thread.is_alive())
    finally:
        rounds.abandoned.set()
    process.readiness.remove("preflight")
    return True


class _Rounds:
    def __init__(self, checks: Callable[[], Iterable[Check]], process: Process, period: float) -> None:
        self._checks = checks
        self._clock = process.clock
        self._period = period
        self._started = self._clock.now()
        # By the check's name. It is replaced, not changed, because other threads read it.
        self.failures: dict[str, str] = {}
        self.abandoned = threading.Event()

    def is_overdue(self) -> bool:
        return not self.failures and self._clock.now() > self._started + _FIRST_ROUND_TIMEOUT

    def run(self) -> None:
        while True:
            self._started = self._clock.now()
            try:
                for check in self._checks():
                    if self.abandoned.is_set():
                        return
                    self._record(check)
            except Exception as error:  # A thread that died would pass for one that found nothing wrong.
                log.warning("The preflight checks broke off", error=repr(error))
            if not self.failures or self.abandoned.wait(self._period):
                return

    def _record(self, check: Check) -> None:
        if isinstance(check, Inconclusive):
            # An earlier failure stands. Otherwise one throttled call would let a stopped rollout go on.
            log.info("A preflight check was inconclusive", check=check.name, detail=check.detail)
        elif check.result is Result.FAILED:
            self.failures = self.failures | {check.name: f"{check.name}: {check.detail}"}
            log.error(
                "Preflight failed, so this replica stays unready", check=check.name, detail=check.detail
            )
        elif check.name in self.failures:
            # The checks that this failure kept from running get their full time.
            self._started = self._clock.now()
            self.failures = {name: text for name, text in self.failures.items() if name != check.name}
