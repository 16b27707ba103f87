"""Parsers for the values of settings. Each takes text, and raises a ValueError that shows the right form."""

import difflib
import ipaddress
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar
from urllib.parse import urlsplit

import durationpy

from negsync.model.address_map import AddressMap
from negsync.model.errors import NegsyncError

V = TypeVar("V")

_BOOLEANS = dict.fromkeys(("true", "t", "1", "yes", "on"), True) | dict.fromkeys(
    ("false", "f", "0", "no", "off"), False
)
DNS_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"


def how_to_add(entry: str, flag: str) -> str:
    """A hint must not read `--flag entry`. That would replace the list, and take away every other entry."""
    return f"add {entry} to the {flag} list"


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(typed[:70], list(known), n=1)
    return f"; did you mean {close[0]}?" if close else ""


def checked(parse: Callable[[str], V], text: str, prefix: str = "") -> V:
    """Parses a user's text. A failure becomes a `NegsyncError`, whose `prefix` says where the text was."""
    try:
        return parse(text)
    except ValueError as error:
        # The message starts with the value, which may be of any length, and ends with the right form.
        message = str(error)
        shortened = message if len(message) <= 300 else f"{message[:100]}...{message[-200:]}"
        raise NegsyncError(prefix + shortened) from None


def boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise ValueError(f"{text!r} is not true or false")
    return _BOOLEANS[text.lower()]


def count(text: str, least: int = 1, most: int = 1_000_000) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or not least <= int(text) <= most:
        raise ValueError(f"{text!r} is not a whole number from {least} to {most}")
    return int(text)


port = partial(count, most=65535)
prestop_seconds = partial(count, least=0, most=3600)


def capacity(text: str) -> float:
    """From 0 to 1. Google takes no capacity between 0 and 10%."""
    if not re.fullmatch(r"(0|[1-9][0-9]|100)%?", text):
        raise ValueError(f"{text!r} is not a percentage: 0, or 10 to 100")
    return int(text.removesuffix("%")) / 100


def count_or_none(text: str) -> int | None:
    return count(text, least=0) if text else None


def duration(text: str) -> float:
    try:
        seconds: float | None = durationpy.from_str(text).total_seconds()
    except ValueError as error:
        seconds = float("inf") if isinstance(error.__cause__, OverflowError) else None
    # The library reads `mm` as months, but whoever types that means minutes.
    if seconds is None or text.startswith("-") or "mm" in text:
        raise ValueError(f"{text!r} is not a duration such as 500ms, 30s or 5m")
    if seconds > 365 * 86400:
        raise ValueError(f"{text!r} is more than a year")
    return seconds


def period(text: str) -> float:
    if (seconds := duration(text)) < 0.1:
        raise ValueError(f"{text!r} is shorter than 100ms")
    return seconds


def duration_or_never(text: str) -> float | None:
    return None if text == "never" else duration(text) or None


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"{text!r} is not one of {', '.join(choices)}")
        return text.lower()

    return parse


def matching(pattern: str, what: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} is not {what}")
        return text

    return parse


zone = matching(r"[a-z]+(-[a-z0-9]+)+-[a-z0-9]+", "a Compute Engine zone such as us-west1-a")
namespace = matching(DNS_LABEL, "the name of a namespace")
object_name = matching(
    rf"{DNS_LABEL}(\.{DNS_LABEL})*", "a name of lower-case letters, digits, dashes and dots"
)
label_value = matching(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?", "the value of a label")
project = matching(r"[a-z0-9][-a-z0-9.:]*", "a project ID")
cluster_id = matching(r"[a-z0-9][-a-z0-9]{0,62}", "an ID of lower-case letters, digits and dashes")
uid = matching(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "a cluster's UID, as a NEG's description has it")
network = matching(
    rf"((https://\S+/|/)?projects/[^/\s]+/global/networks/|global/networks/)?{DNS_LABEL}",
    "a network's name, or a path such as projects/HOST/global/networks/NAME",
)


def list_of(parse: Callable[[str], str]) -> Callable[[str], tuple[str, ...]]:
    def parse_list(text: str) -> tuple[str, ...]:
        items = [item.strip() for item in re.split("[,\n]", text) if item.strip()]
        # `$A,$B` with neither variable set gives a lone comma, which must not read as an empty setting.
        if text.strip() and not items:
            raise ValueError(f"{text!r} has no entry")
        return tuple(dict.fromkeys(map(parse, items)))

    return parse_list


def pairs_of(text: str, example: str, *, empty_values: bool = False) -> list[tuple[str, str]]:
    pairs = []
    for item in list_of(str)(text):
        match = re.fullmatch(r"([^=\s]+)\s*=\s*([^=\s]*)", item)
        if match is None or not (match[2] or empty_values):
            raise ValueError(f"{item!r} is not a pair such as {example}")
        pairs.append((match[1], match[2]))
    return pairs


def mapping(example: str, parse: Callable[[str], str]) -> Callable[[str], dict[str, str]]:
    def parse_mapping(text: str) -> dict[str, str]:
        result: dict[str, str] = {}
        for key, value in pairs_of(text, example):
            if result.setdefault(key, parse(value)) != value:
                raise ValueError(f"{key} is mapped twice")
        return result

    return parse_mapping


zone_mapping = mapping("us-east-1a=us-east4-a", zone)


def address_map(text: str) -> AddressMap:
    return AddressMap.of(pairs_of(text, "10.244.0.0/16=100.64.0.0/16"))


def bind_address(text: str) -> tuple[str, int] | None:
    if text == "0":
        return None
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:]+)\]|([-\w.]*)):([0-9]{1,5})", text, re.ASCII)
    if match is None or int(match[3]) > 65535:
        raise ValueError(f"{text!r} is not an address such as :8080 or 127.0.0.1:8080, or 0 for off")
    return match[1] or match[2], int(match[3])


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def api_endpoint(text: str) -> str:
    url = urlsplit(text)
    if url.scheme not in ("http", "https") or not url.hostname or url.username or url.query or url.port == 0:
        raise ValueError("it is not a URL such as https://compute.googleapis.com")
    if url.scheme == "http" and not is_loopback(url.hostname):
        raise ValueError(f"plain HTTP is for loopback only; use https://{url.netloc}")
    return f"{url.scheme}://{url.netloc}{url.path.rstrip('/').removesuffix('/compute/v1')}"
