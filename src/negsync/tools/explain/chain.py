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


class LinkState(StrEnum):
    OK = "ok"
    BROKEN = "broken"
    UNCHECKED = "unchecked"


@dataclass(frozen=True)
class Finding:
    """The field names are keys of the JSON output, so they stay as they were released."""

    link: Link
    verdict: LinkState
    text: str
    mend: str = ""


@dataclass
class Trace:
    service: str | None
    port: int | str | None = None
    pod: str | None = None
    # The address as the load balancer sees it.
    endpoint: str | None = None
    links: list[Finding] = field(default_factory=list)
    # For a node port, the Node whose address was followed.
    node: str | None = None
    # Why the endpoint stays attached for now, although a link before `attached` is broken.
    held: str | None = None
    # The project of the NEG that was followed, or else of the Service's class.
    project: str | None = None

    def has(self, state: LinkState) -> bool:
        return any(each.verdict is state for each in self.links)


class BrokenError(Exception):
    def __init__(self, text: str, fix: str) -> None:
        self.text, self.fix = text, fix


class UncheckedError(Exception):
    """A link could not be checked, for the reason in the message. The later links are still checked."""


# A check describes its link if the link holds, and otherwise raises one of the two errors above.
Check = Callable[[], str]


def walk(checks: Iterable[tuple[Link, Check]]) -> list[Finding]:
    findings = []
    for link, check in checks:
        try:
            findings.append(Finding(link, LinkState.OK, check()))
        except UncheckedError as error:
            findings.append(Finding(link, LinkState.UNCHECKED, str(error)))
        except BrokenError as error:
            return [*findings, Finding(link, LinkState.BROKEN, error.text, error.fix)]
    return findings
