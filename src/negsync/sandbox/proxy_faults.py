"""The faults that the proxy can be told to inject, and its log of requests."""

import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TypedDict, Unpack


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    body: bytes = field(default=b"", repr=False)
    status: int | None = None  # None until the client is answered.
    time: float = field(default_factory=time.monotonic)

    @property
    def is_watch(self) -> bool:
        return self.query.get("watch", "").lower() in ("1", "true")


class Match(TypedDict, total=False):
    """Picks requests. All that is given must hold."""

    method: str
    path: str  # A regular expression, found anywhere in the path.
    query: Mapping[str, str | bool]  # A value, or whether it is there: {"continue": True} is a later page.
    watch: bool
    when: Callable[[Request], bool]


def _matches(request: Request, match: Match) -> bool:
    return (
        match.get("method", request.method) == request.method
        and re.search(match.get("path", ""), request.path) is not None
        and match.get("watch", request.is_watch) == request.is_watch
        and all(
            (name in request.query if isinstance(wanted, bool) else request.query.get(name)) == wanted
            for name, wanted in match.get("query", {}).items()
        )
        and ("when" not in match or match["when"](request))
    )


class Action(Enum):
    FAIL = auto()
    DELAY = auto()
    EXPIRE = auto()
    HANG = auto()
    HANG_UP = auto()
    LOSE_REPLY = auto()


@dataclass
class Rule:
    """Applies to `times` requests, or until it is cleared. As a context manager, it is cleared on exit."""

    action: Action
    match: Match
    times: int | None = None
    status: int = 0
    message: str = ""
    retry_after: str | None = None
    seconds: float = 0
    hits: int = 0
    cleared: threading.Event = field(default_factory=threading.Event, repr=False)

    def __enter__(self) -> "Rule":
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def clear(self) -> None:
        self.cleared.set()


@dataclass(eq=False)
class Watch:
    request: Request
    fault: Action | None = None


class Faults:
    """Safe to use from any thread. Of the rules that match a request, the newest applies."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._rules: list[Rule] = []
        self._log: list[Request] = []
        self._watches: list[Watch] = []

    def requests(self, **match: Unpack[Match]) -> list[Request]:
        with self._lock:
            return [request for request in self._log if _matches(request, match)]

    def open_watches(self, **match: Unpack[Match]) -> list[Request]:
        """The watches that still pass events on."""
        with self._lock:
            healthy = [watch.request for watch in self._watches if watch.request.status and not watch.fault]
            return [request for request in healthy if _matches(request, match)]

    def forget_requests(self) -> None:
        with self._lock:
            self._log.clear()

    def fail(
        self,
        status: int,
        *,
        times: int | None = None,
        message: str = "injected fault",
        retry_after: str | None = None,
        **match: Unpack[Match],
    ) -> Rule:
        return self._add(
            Rule(Action.FAIL, match, times, status=status, message=message, retry_after=retry_after)
        )

    def delay(self, seconds: float, *, times: int | None = None, **match: Unpack[Match]) -> Rule:
        """Holds requests before passing them on. Clearing the rule lets them go at once."""
        return self._add(Rule(Action.DELAY, match, times, seconds=seconds))

    def lose_reply(self, *, times: int | None = None, **match: Unpack[Match]) -> Rule:
        """The server acts on the request, but the client's connection closes with no reply."""
        return self._add(Rule(Action.LOSE_REPLY, {**match, "watch": False}, times))

    def expire_next_watches(self, *, times: int | None = 1, **match: Unpack[Match]) -> Rule:
        """Answers new watches with a 410 ERROR event."""
        return self._add(Rule(Action.EXPIRE, {**match, "watch": True}, times))

    def cut_off(self, **match: Unpack[Match]) -> Rule:
        """Closes open watches, and the connection of each new request."""
        with self._lock:
            self.drop_watches(**match)
            return self._add(Rule(Action.HANG_UP, match))

    def black_hole(self, **match: Unpack[Match]) -> Rule:
        """Silences open watches and never answers new requests. Clearing it closes only the latter."""
        with self._lock:
            self.silence_watches(**match)
            return self._add(Rule(Action.HANG, match))

    def silence_watches(self, **match: Unpack[Match]) -> int:
        """Open watches keep their sockets, but never send again. Returns how many there were."""
        return self._disturb_watches(Action.HANG, match)

    def drop_watches(self, **match: Unpack[Match]) -> int:
        """Closes open watches in mid-stream, silenced ones too."""
        return self._disturb_watches(Action.HANG_UP, match)

    def expire_watches(self, **match: Unpack[Match]) -> int:
        """Ends open watches, silenced ones too, with a 410 ERROR event."""
        return self._disturb_watches(Action.EXPIRE, match)

    def clear(self) -> None:
        """Removes every rule. A silenced watch stays silent, like a connection that a firewall forgot."""
        with self._lock:
            while self._rules:
                self._rules.pop().clear()

    def admit(self, request: Request) -> Rule | None:
        """Logs a request, and returns the rule that applies to it."""
        with self._lock:
            self._log.append(request)
            for rule in reversed(self._rules):
                if not rule.cleared.is_set() and rule.hits != rule.times and _matches(request, rule.match):
                    rule.hits += 1
                    return rule
            return None

    @contextmanager
    def track(self, request: Request) -> Iterator[Watch]:
        watch = Watch(request)
        with self._lock:
            self._watches.append(watch)
        try:
            yield watch
        finally:
            with self._lock:
                self._watches.remove(watch)

    def _add(self, rule: Rule) -> Rule:
        with self._lock:
            self._rules.append(rule)
        return rule

    def _disturb_watches(self, fault: Action, match: Match) -> int:
        with self._lock:
            watches = [
                watch
                for watch in self._watches
                if watch.fault in (None, Action.HANG) and _matches(watch.request, match)
            ]
            for watch in watches:
                watch.fault = fault
            return len(watches)
