"""The status annotations. They can be copied or forged, so on their own they never prove ownership."""

import json
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from negsync.annotations.gke import status_for_gke
from negsync.annotations.names import RESOURCE_NAME
from negsync.config import values
from negsync.model import keys
from negsync.model.cloud import BackendServiceRef, NegRef
from negsync.model.objects import Service

_UNREADABLE = (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError)


class Phase(StrEnum):
    ACTIVE = "Active"
    # The old name in a rename. It is kept in sync until it can be deleted.
    REPLACED = "Replaced"
    RELEASING = "Releasing"


class Binding(NamedTuple):
    """Ties a NEG name to a Service port. The port is 0 if it is not known."""

    name: str
    port: int
    phase: Phase


class Status(Struct, frozen=True):
    # The NEG name of each port, and the zones in which they exist. Other tools read these two fields.
    names: Mapping[int, str] = {}
    zones: tuple[str, ...] = ()
    joined: frozenset[BackendServiceRef] = frozenset()
    # Zonal NEGs that the Service writes and that `names` and `zones` cannot show, each with its port.
    unlisted: Mapping[NegRef, int] = {}
    # By NEG name. An active name that is in `names` needs no stored entry, so usually none is stored.
    bindings: Mapping[str, Binding] = {}
    # For each NEG name that the Go controller made, the UID of the cluster whose endpoints were found there.
    # The UID keeps a copy of the Service in another cluster from claiming the NEG.
    claims: Mapping[str, str] = {}
    # The zone of the endpoints whose own zone is not mapped, once it is no longer the first NEG zone.
    default_zone: str = ""
    # The project that the fields above are about. It is empty in a status that an earlier release wrote.
    project: str = ""
    # The status in each other project that has NEGs of the Service, while it moves between projects.
    others: Mapping[str, "Status"] = {}

    @classmethod
    def combined(cls, by_project: Mapping[str, "Status"], listed_first: Sequence[str]) -> "Status":
        """Joins the parts that `of` returns. Other tools see the first project that has NEG names."""
        statuses = {project: status for project, status in by_project.items() if status}
        choices = [project for project in (*listed_first, *statuses) if project in statuses]
        if not choices:
            return Status()
        project = next((each for each in choices if statuses[each].names), choices[0])
        return replace(statuses.pop(project), project=project, others=statuses)

    def of(self, project: str) -> "Status":
        """The part about one project. A status that names no project may be about any."""
        if self.project in ("", project):
            return replace(self, project="", others={}) if self.project else self
        return self.others.get(project) or Status()

    @property
    def projects(self) -> Set[str]:
        return {self.project, *self.others} - {""}

    @property
    def zones_in_order(self) -> tuple[str, ...]:
        """The zones, with the one for endpoints that are not mapped first."""
        # A rename shortens `zones` as it deletes the former NEGs, and the new ones are not listed yet.
        return (self.default_zone, *sorted({*self.zones, *(ref.zone for ref in self.unlisted)}))

    def __bool__(self) -> bool:
        return bool(self.names or self.joined or self.unlisted or self.bindings or self.others)

    def over(self, stored: "Status") -> "Status":
        """Merges this status, which is in memory, with the one on the Service. This one wins a conflict."""
        extra = {port: name for port, name in stored.names.items() if name not in self.names.values()}
        # A release starts only once it is stored, so one that is only in memory does not win.
        in_use = {name: each for name, each in self.bindings.items() if each.phase is not Phase.RELEASING}
        return Status(
            {**extra, **self.names},
            self.zones if self.names else stored.zones,
            self.joined | stored.joined,
            {**stored.unlisted, **self.unlisted},
            {**self.bindings, **stored.bindings, **in_use},
            {**stored.claims, **self.claims},
            self.default_zone if self.names else stored.default_zone,
        )

    def on_record(self) -> list[tuple[int, str]]:
        """The port and name of every NEG that the Service writes, including unfinished releases."""
        return [*self.names.items(), *((port, ref.name) for ref, port in self.unlisted.items())]

    def in_use(self) -> list[tuple[int, str]]:
        """The port and name of every NEG that is kept in sync with the Service's endpoints."""
        return [(port, name) for port, name in self.on_record() if not self.is_releasing(name)]

    def is_releasing(self, name: str) -> bool:
        return name in self.bindings and self.bindings[name].phase is Phase.RELEASING

    def shows(self, ref: NegRef) -> bool:
        return ref.zone in self.zones and ref.name in self.names.values()

    def annotations(self) -> dict[str, str | None]:
        """None stands for an annotation that is absent."""
        groups = {str(port): name for port, name in sorted(self.names.items())}
        joined = [
            {"name": ref.name, **({"region": ref.region} if ref.region else {})}
            for ref in sorted(self.joined)
        ]
        negs = [{**ref._asdict(), "port": port} for ref, port in sorted(self.unlisted.items())]
        implied = {Binding(name, port, Phase.ACTIVE) for port, name in self.names.items()}
        bindings = [each._asdict() for each in sorted({*self.bindings.values()} - implied)]
        optional = {"claims": dict(sorted(self.claims.items())), "default_zone": self.default_zone}
        more = {key: value for key, value in optional.items() if value}
        unlisted = _compact(negs=negs, bindings=bindings, **more) if negs or bindings or more else None
        others = {project: each._as_json() for project, each in sorted(self.others.items())}
        projects = {"project": self.project, **({"others": others} if others else {})}
        return {
            keys.NEG_STATUS: _compact(network_endpoint_groups=groups, zones=self.zones) if groups else None,
            keys.BACKENDS_STATUS: _compact(backend_services=joined) if joined else None,
            keys.UNLISTED_STATUS: unlisted,
            keys.PROJECT_STATUS: _compact(**projects) if self.project else None,
        }

    def _as_json(self) -> dict[str, object]:
        return {key: json.loads(text) for key, text in self.annotations().items() if text}

    def changes_to(self, service: Service) -> dict[str, str | None]:
        """What to patch. A stored value that says the same in another spelling is left alone."""
        annotations, wanted = service.annotations, self.annotations()
        wanted |= status_for_gke(service, wanted)
        return {
            key: value
            for key, value in wanted.items()
            if value != annotations.get(key)
            and (value is None or _load(value) != _load(annotations.get(key, "")))
        }


def read_status(annotations: Mapping[str, str]) -> Status:
    """A part that does not parse counts as lost."""
    return _parse(*(annotations.get(key, "") for key in keys.STATUS_KEYS))


@lru_cache(maxsize=4096)
def _parse(neg_text: str, backend_text: str, unlisted_text: str, project_text: str) -> Status:
    names: dict[int, str] = {}
    zones: list[str] = []
    joined = frozenset[BackendServiceRef]()
    unlisted: dict[NegRef, int] = {}
    default_zone = ""
    claims: dict[str, str] = {}
    with suppress(*_UNREADABLE):
        stored = json.loads(neg_text)
        zones = sorted(set(filter(_valid, stored.get("zones") or ())))
        names = {int(port): name for port, name in stored["network_endpoint_groups"].items() if _valid(name)}
    with suppress(*_UNREADABLE):
        entries = json.loads(backend_text)["backend_services"]
        refs = (BackendServiceRef(entry["name"], entry.get("region", "")) for entry in entries)
        joined = frozenset(ref for ref in refs if _valid(ref.name, ref.region or "global"))
    with suppress(*_UNREADABLE):
        negs = json.loads(unlisted_text)["negs"]
        ports = {NegRef(neg["zone"], neg["name"]): int(neg["port"]) for neg in negs}
        unlisted = {ref: port for ref, port in ports.items() if _valid(*ref)}
        default_zone = next(filter(_valid, [json.loads(unlisted_text)["default_zone"]]), "")
    with suppress(*_UNREADABLE):
        claims = {name: str(uid) for name, uid in json.loads(unlisted_text)["claims"].items()}
    bindings = _bindings(names, unlisted, unlisted_text)
    return Status(
        names, tuple(zones), joined, unlisted, bindings, claims, default_zone, *_projects(project_text)
    )


def _projects(text: str) -> tuple[str, dict[str, Status]]:
    with suppress(*_UNREADABLE):
        stored = json.loads(text)
        others = {
            values.project(project): read_status({key: json.dumps(each[key]) for key in each}).of(project)
            for project, each in stored.get("others", {}).items()
        }
        return values.project(stored["project"]), others
    return "", {}


def _bindings(names: Mapping[int, str], unlisted: Mapping[NegRef, int], text: str) -> dict[str, Binding]:
    """A name with no stored phase is kept in sync, because the first release stored no phases."""
    found = {ref.name: Binding(ref.name, port, Phase.REPLACED) for ref, port in unlisted.items()}
    found |= {name: Binding(name, port, Phase.ACTIVE) for port, name in names.items()}
    with suppress(*_UNREADABLE):
        entries = json.loads(text)["bindings"]
        stored = (Binding(each["name"], int(each["port"]), Phase(each["phase"])) for each in entries)
        found |= {each.name: each for each in stored if _valid(each.name)}
    return found


def _valid(*names: str) -> bool:
    return all(map(RESOURCE_NAME.fullmatch, names))


def _compact(**fields: object) -> str:
    return json.dumps(fields, separators=(",", ":"))


def _load(text: str) -> object:
    try:
        return json.loads(text)
    except _UNREADABLE:
        return None
