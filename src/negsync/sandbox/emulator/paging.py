"""Pages of a list. A token names the last key sent, so a change between pages skips nothing else."""

import base64
from bisect import bisect_right
from collections.abc import Iterable, Sequence

from negsync.sandbox.emulator import errors
from negsync.sandbox.emulator.behaviour import Lists
from negsync.sandbox.emulator.calls import Call
from negsync.sandbox.emulator.errors import Json
from negsync.sandbox.emulator.state import Cloud

_PAGE_SIZE = 500
_TOKEN_PREFIX = "after:"


def page(cloud: Cloud, call: Call, keys: Iterable[str]) -> tuple[list[str], str | None]:
    """Return the keys of the page that the call asks for, and the token of the next."""
    for option in ("filter", "orderBy"):
        if call.query.get(option):
            raise errors.invalid(option, call.query[option], "The emulator does not model this.")
    after = _decode(call.query.get("pageToken", ""))
    ordered = sorted(keys)
    rest = ordered[bisect_right(ordered, after) :]
    size = min(_max_results(call), len(rest))
    if cloud.behaviour.lists == Lists.SHORT_PAGES:
        size = cloud.random.randint(0, size)
    if size == len(rest):
        return rest, None
    last = rest[size - 1] if size else after
    return rest[:size], base64.b16encode(f"{_TOKEN_PREFIX}{last}".encode()).decode()


def require_partial_success(call: Call, unreachable: Sequence[str]) -> None:
    """One scope that does not answer fails a whole aggregated list, unless the caller accepts the rest."""
    if unreachable and str(call.query.get("returnPartialSuccess")).lower() != "true":
        raise errors.unavailable()


def list_body(kind: str, items: list[Json] | Json, token: str | None) -> Json:
    body: Json = {"kind": f"compute#{kind}"}
    if items:
        body["items"] = items
    if token:
        body["nextPageToken"] = token
    return body


def _max_results(call: Call) -> int:
    text = str(call.query.get("maxResults", 0))
    if not text.isdecimal() or int(text) > _PAGE_SIZE:
        raise errors.invalid("maxResults", text, f"Must be between 0 and {_PAGE_SIZE}.")
    return int(text) or _PAGE_SIZE


def _decode(token: str) -> str:
    try:
        text = base64.b16decode(token).decode()
    except ValueError:
        text = ""
    if token and not text.startswith(_TOKEN_PREFIX):
        raise errors.invalid("pageToken", token, "Not a token from an earlier page.")
    return text.removeprefix(_TOKEN_PREFIX)
