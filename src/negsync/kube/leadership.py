"""Runs a piece of work for each term as the leader, and stands by in between."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from negsync.kube.lease import Elector, Term
from negsync.model.errors import KubeError, NegsyncError
from negsync.runtime.clock import Clock
from negsync.runtime.logs import log
from negsync.runtime.process import Process

Work = Callable[[Term], AbstractContextManager[object]]

_POLL = 0.1
# This pause lets a write that has just passed its Lease check leave before the next leader starts.
_RELEASE_PAUSE = 0.2


def lead(elector: Elector | None, work: Work, process: Process) -> None:
    """Returns once the process is told to stop. With no elector there is one endless term."""
    stop = process.stop
    if stop.is_set():
        return
    if elector is None:
        _serve_term(Term(process.clock), work, stop)
        return

    leading = process.metrics.leader.labels(elector.key.name)
    leading.set_function(lambda: bool(elector.term and elector.term.is_leading()))
    _first_attempt(elector)
    with campaigning(elector, process.clock):
        while not stop.is_set():
            if (term := elector.term) and term.is_leading():
                log.info("Leading", lease=str(elector.key), identity=elector.identity)
                _serve_term(term, work, stop)
                log.info("No longer leading", lease=str(elector.key))
            stop.wait(_POLL)


@contextmanager
def campaigning(elector: Elector, clock: Clock) -> Iterator[None]:
    """Takes and renews the Lease on a thread, and releases it at the end."""
    finished = threading.Event()
    campaign = threading.Thread(target=_campaign, args=(elector, finished), name="elector", daemon=True)
    campaign.start()
    try:
        yield
    finally:
        finished.set()
        campaign.join()
        clock.sleep(_RELEASE_PAUSE if elector.term else 0)
        elector.release()


def _serve_term(term: Term, work: Work, stop: threading.Event) -> None:
    with work(term):
        while term.is_leading() and not stop.wait(_POLL):
            pass
        term.end()


def _first_attempt(elector: Elector) -> None:
    """A Lease that can never be taken is a bad setting, and must not look like standing by."""
    try:
        elector.attempt()
    except KubeError as error:
        if error.status in (403, 404):
            raise NegsyncError(
                f"cannot use the Lease {elector.key}: {error}; check --leader-election-namespace and the RBAC"
            ) from error
    if elector.term is None:
        log.info("Standing by", lease=str(elector.key))


def _campaign(elector: Elector, finished: threading.Event) -> None:
    while not finished.wait(elector.next_attempt_in()):
        try:
            elector.attempt()
        except NegsyncError as error:
            if not (isinstance(error, KubeError) and error.status == 409):
                log.warning("The Lease could not be read or written", error=str(error))
