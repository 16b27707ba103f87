"""The status annotations. Anyone who can edit a Service can forge them, so they never prove ownership."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache

from negsync.annotations.names import RESOURCE_NAME
from negsync.model import keys
from negsync.model.cloud import BackendServiceRef, NegRef

_UNREADABLE = (ValueError, TypeError, KeyError, AttributeError, RecursionError)


@dataclass(frozen=True, slots=True)
class Status:
    # NEG names by port number.
    names: Mapping[int, str] = field(default_factory=dict)
    zones: tuple[str, ...] = ()
    joined: frozenset[BackendServiceRef] = frozenset()
    # With their ports, NEGs that the above cannot show, and that are in a rename or not marked as its own.
    unlisted: Mapping[NegRef, int] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.names or self.joined or self.unlisted)

    def over(self, other: "Status") -> "Status":
        """This status, with what only `other` has."""
        extra = {port: name for port, name in other.names.items() if name not in self.names.values()}
        zones = self.zones if self.names else other.zones
        return Status(
            {**extra, **self.names}, zones, self.joined | other.joined, {**other.unlisted, **self.unlisted}
        )

    def on_record(self) -> list[tuple[int, str]]:
        """Every name, with its port."""
        return [*self.names.items(), *((port, ref.name) for ref, port in self.unlisted.items())]

    def shows(self, ref: NegRef) -> bool:
        return ref.zone in self.zones and ref.name in self.names.values()

    def annotations(self) -> dict[str, str | None]:
        """None stands for an annotation that is absent."""
        groups = {str(port): name for port, name in sorted(self.names.items())}
        joined = [
            {"name": ref.name, **({"region": ref.region} if ref.region else {})}
            for ref in sorted(self.joined)
        ]
        unlisted = [{**ref._asdict(), "port": port} for ref, port in sorted(self.unlisted.items())]
        return {
            keys.NEG_STATUS: _compact(network_endpoint_groups=groups, zones=self.zones) if groups else None,
            keys.BACKENDS_STATUS: _compact(backend_services=joined) if joined else None,
            keys.UNLISTED_STATUS: _compact(negs=unlisted) if unlisted else None,
        }

    def changes_from(self, annotations: Mapping[str, str]) -> dict[str, str | None]:
        """What to patch. A value that says the same in another spelling stays."""
        return {
            key: value
            for key, value in self.annotations().items()
            if value != annotations.get(key)
            and (value is None or _load(value) != _load(annotations.get(key, "")))
        }


def read_status(annotations: Mapping[str, str]) -> Status:
    """What does not parse counts as lost."""
    return _parse(*(annotations.get(key, "") for key in keys.STATUS_KEYS))


@lru_cache(maxsize=4096)
def _parse(neg_text: str, backend_text: str, unlisted_text: str) -> Status:
    status = Status()
    with suppress(*_UNREADABLE):
        stored = json.loads(neg_text)
        groups = stored["network_endpoint_groups"].items()
        names = {int(port): name for port, name in groups if _valid(name)}
        status = Status(names, tuple(sorted(set(filter(_valid, stored.get("zones") or ())))))
    with suppress(*_UNREADABLE):
        entries = json.loads(backend_text)["backend_services"]
        refs = (BackendServiceRef(entry["name"], entry.get("region", "")) for entry in entries)
        status = replace(
            status, joined=frozenset(ref for ref in refs if _valid(ref.name, ref.region or "global"))
        )
    with suppress(*_UNREADABLE):
        ports = {
            NegRef(neg["zone"], neg["name"]): int(neg["port"]) for neg in json.loads(unlisted_text)["negs"]
        }
        status = replace(status, unlisted={ref: port for ref, port in ports.items() if _valid(*ref)})
    return status


def _valid(*names: str) -> bool:
    return all(map(RESOURCE_NAME.fullmatch, names))


def _compact(**fields: object) -> str:
    return json.dumps(fields, separators=(",", ":"))


def _load(text: str) -> object:
    try:
        return json.loads(text)
    except _UNREADABLE:
        return None
