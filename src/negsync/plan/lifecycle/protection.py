"""What `negsync.dev/protected` holds back, and how the Service is told."""

from collections.abc import Iterable, Iterator

from negsync.annotations.status import Binding, Phase
from negsync.model import keys
from negsync.model.cloud import BackendServiceRef
from negsync.model.objects import Service
from negsync.model.problems import Problem, Reason
from negsync.plan.inputs import ServiceInput


def report_unexposed(given: ServiceInput, bindings: Iterable[Binding]) -> Iterator[Problem]:
    for name, port, phase in bindings if given.protected and not given.spec.broken else ():
        if phase is not Phase.RELEASING and port not in given.spec.ports:
            yield _held_back(f"NEG {name} is kept, but port {port} is not exposed", "expose the port again")


def unknown_port(service: Service, name: str) -> Problem:
    return _held_back(
        f"NEG {name} is left as it is, and its port is not known", f"name it in {service.key_for(keys.NEG)}"
    )


def kept_in(given: ServiceInput, backend_service: BackendServiceRef, port: int) -> Problem:
    cause = f"the NEGs of port {port} stay in backend service {backend_service}, which is no longer named"
    undo = f"name it in {given.service.key_for(keys.BACKENDS)} again"
    if unread := given.spec.unread_backends:
        return Problem(
            Reason.INVALID_ANNOTATION,
            f"{cause}, because {unread} is not read; {undo}, or to leave it, remove {unread}",
        )
    return _held_back(cause, undo)


def _held_back(cause: str, undo: str) -> Problem:
    return Problem(Reason.PROTECTED, f"{cause}; {undo}, or if it needs no traffic, remove {keys.PROTECTED}")
