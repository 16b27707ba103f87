"""The `classes` setting. A class says where NEGs go: a project, a network, zones and an identity."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from negsync.config import values
from negsync.model.errors import NegsyncError

MOST_CLASSES = 500
_ZONE_KEYS: Mapping[str, Any] = {"zone_mapping": {}, "neg_zones": (), "default_neg_zone": ""}

_globs = values.list_of(values.matching(r"[-a-z0-9*?!\[\]]+", "a namespace, or a glob such as team-*"))
_PARSERS: Mapping[str, Callable[[str], Any]] = {
    "name": values.matching(values.DNS_LABEL, "a name of lower-case letters, digits and dashes"),
    "default-for": _globs,
    "open-to": _globs,
    "project-id": values.project,
    "network": values.network,
    "zone-mapping": values.zone_mapping,
    "neg-zones": values.list_of(values.zone),
    "default-neg-zone": values.zone,
    "impersonate-service-account": values.matching(
        r"[-a-z0-9]+@[-a-z0-9.]+\.gserviceaccount\.com", "the email address of a Google service account"
    ),
}
CLASS_KEYS = tuple(_PARSERS)


@dataclass(frozen=True)
class NegClass:
    name: str
    # The top-level settings that the class replaces, by their field names.
    overrides: Mapping[str, Any]
    # Globs of namespaces.
    default_for: tuple[str, ...] = ()
    open_to: tuple[str, ...] = ()
    # Empty if negsync uses its own identity.
    service_account: str = ""

    def is_default_for(self, namespace: str) -> bool:
        return any(fnmatchcase(namespace, glob) for glob in self.default_for)

    def is_open_to(self, namespace: str) -> bool:
        return self.is_default_for(namespace) or any(fnmatchcase(namespace, glob) for glob in self.open_to)


def parse_classes(text: str) -> tuple[NegClass, ...]:
    if not text:
        return ()
    # Importing the YAML parser would be a noticeable part of the time that `--help` takes.
    from negsync.config.settings_file import read_list_of_maps

    entries = read_list_of_maps(text)
    if len(entries) > MOST_CLASSES:
        raise ValueError(f"there are {len(entries)} classes, and negsync takes at most {MOST_CLASSES}")
    classes: dict[str, NegClass] = {}
    for number, entry in enumerate(entries, 1):
        try:
            parsed = _parse_class(entry)
        except (ValueError, NegsyncError) as error:
            raise ValueError(f"class {entry.get('name') or f'number {number}'!r}: {error}") from None
        if classes.setdefault(parsed.name, parsed) is not parsed:
            raise ValueError(f"two classes are named {parsed.name!r}")
    return tuple(classes.values())


def _parse_class(entry: Mapping[str, str]) -> NegClass:
    fields = {}
    for key, text in entry.items():
        if key not in _PARSERS:
            raise ValueError(f"a class has no key {key[:70]!r}{values.did_you_mean(key, CLASS_KEYS)}")
        fields[key.replace("-", "_")] = values.checked(_PARSERS[key], text, f"{key}: ")
    if "name" not in fields:
        raise ValueError("it has no name")
    if fields.keys() & _ZONE_KEYS.keys():
        fields = {**_ZONE_KEYS, **fields}
        if not (fields["zone_mapping"] or fields["neg_zones"]):
            raise ValueError("a class that sets any zone inherits none, so give it zone-mapping or neg-zones")
    return NegClass(
        fields.pop("name"),
        default_for=fields.pop("default_for", ()),
        open_to=fields.pop("open_to", ()),
        service_account=fields.pop("impersonate_service_account", ""),
        overrides=fields,
    )
