"""The chain from a Service's annotation to a load balancer's traffic, walked as far as its first break."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import StrEnum


class Link(StrEnum):
    ANNOTATION = "annotation"
    SELECTOR = "selector"
    SLICE = "slice"
    READINESS = "readiness"
    PORT = "port"
    ZONE = "zone"
    OWNERSHIP = "ownership"
    ATTACHED = "attached"
    BACKEND_SERVICE = "backend service"
    CAPACITY = "capacity"
    HEALTH = "health"
    GATE = "gate"


class Verdict(StrEnum):
    OK = "ok"
    BROKEN = "broken"
    UNCHECKED = "unchecked"


@dataclass(frozen=True)
class Finding:
    link: Link
    verdict: Verdict
    text: str
    mend: str = ""


@dataclass
class Trace:
    service: str | None
    port: int | str | None = None
    pod: str | None = None
    # As the load balancer sees it.
    endpoint: str | None = None
    links: list[Finding] = field(default_factory=list)

    def has(self, verdict: Verdict) -> bool:
        return any(each.verdict is verdict for each in self.links)


class BrokenError(Exception):
    def __init__(self, text: str, mend: str) -> None:
        self.text, self.mend = text, mend


class UncheckedError(Exception):
    """Its text says why. The walk goes on."""


# Returns what it saw, if the link holds.
Check = Callable[[], str]


def walk(checks: Iterable[tuple[Link, Check]]) -> list[Finding]:
    findings = []
    for link, check in checks:
        try:
            findings.append(Finding(link, Verdict.OK, check()))
        except UncheckedError as error:
            findings.append(Finding(link, Verdict.UNCHECKED, str(error)))
        except BrokenError as error:
            return [*findings, Finding(link, Verdict.BROKEN, error.text, error.mend)]
    return findings
