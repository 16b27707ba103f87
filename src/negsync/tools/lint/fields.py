"""Mistakes in how a manifest is written: values that Kubernetes would refuse, and keys that do nothing."""

import difflib
import json
import re
from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple, cast

import msgspec

from negsync.annotations.lenient import shown
from negsync.config.manifests import FieldPath, Manifest
from negsync.config.values import DNS_LABEL
from negsync.kube.decode.objects import decode_service
from negsync.model import keys
from negsync.model.objects import Service
from negsync.model.spelling import misspelling

ANNOTATIONS = ("metadata", "annotations")
_STRING_MAPS = (ANNOTATIONS, ("metadata", "labels"), ("spec", "selector"))
# Other kinds, such as a Helm release, may hold a Service's annotations somewhere inside for good reason.
_SEARCHED_KINDS = ("Service", "Deployment", "StatefulSet", "DaemonSet", "Pod")


class Mistake(NamedTuple):
    path: FieldPath
    message: str
    # A warning is something that negsync would ignore, or that may be meant.
    severity: str = "error"
    # The warning changes the exit code only with `--strict`.
    strict_only: bool = False


def asks_for_anything(manifest: Manifest, reads_gke: bool) -> bool:
    return manifest.is_service and any((*ANNOTATIONS, key) in manifest.lines for key in _read_keys(reads_gke))


def _read_keys(reads_gke: bool) -> tuple[str, ...]:
    return (*keys.USER_KEYS, *keys.STAND_INS.values()) if reads_gke else keys.USER_KEYS


def stray_keys(manifest: Manifest, reads_gke: bool) -> Iterator[Mistake]:
    kind, version = manifest.body.get("kind"), manifest.body.get("apiVersion")
    for path in manifest.lines:
        key = path[-1] if path else ""
        if manifest.is_service and path[:-1] == ANNOTATIONS:
            if message := misspelling(str(key), reads_gke):
                yield Mistake(path, message)
        elif key in _read_keys(reads_gke) and path[:-1] == ANNOTATIONS:
            found = f"kind {kind!r} of apiVersion {version!r}"
            yield Mistake(path, f"{key} has no effect here: it needs kind 'Service' of 'v1', not {found}")
        elif key in _read_keys(reads_gke) and kind in _SEARCHED_KINDS:
            yield Mistake(path, f"{key} has no effect here; put it under a Service's metadata.annotations")


def misspelt_gates(manifest: Manifest) -> Iterator[Mistake]:
    """Any kind may hold a pod template, so the whole object is searched."""
    for path in manifest.lines:
        if path[-3::2] == ("readinessGates", "conditionType"):
            gate = reduce(getitem, path, cast(Any, manifest.body))
            if isinstance(gate, str) and gate != keys.GATE and _is_meant_as_our_gate(gate):
                cause = (
                    f"negsync does not open the readiness gate {shown(gate)}, so pods would never be ready"
                )
                yield Mistake(path, f"{cause}; did you mean {keys.GATE}?", "warning", strict_only=True)


def _is_meant_as_our_gate(gate: str) -> bool:
    gate = gate.lower().replace("_", "-")
    spellings = (keys.GATE, keys.GATE.removeprefix(keys.PREFIX))
    return gate.startswith("negsync") or bool(difflib.get_close_matches(gate, spellings, 1, 0.86))


def read_service(manifest: Manifest, reads_gke: bool) -> tuple[Service | None, list[Mistake]]:
    """The Service as it was probably meant, so that one run shows every mistake. None if that is unclear."""
    mistakes = [
        Mistake(path, f"{path[-1]} is given twice, and the first is lost") for path in manifest.repeated
    ]
    body = _without_nulls(manifest.body)
    mistakes += _make_strings(manifest, body, reads_gke)
    try:
        service = decode_service(json.dumps(body).encode(), reads_gke)
    except msgspec.DecodeError as error:
        cause, _, place = str(error).replace("`", "").partition(" - at $.")
        path = tuple(int(part) if part.isdigit() else part for part in re.findall(r"\w+", place))
        return None, [*mistakes, Mistake(path, f"Kubernetes would refuse {place or 'it'}: {cause}")]
    if not service.key.name:
        return None, [*mistakes, Mistake(("metadata",), "the Service has no metadata.name")]
    for field, text in service.key._asdict().items():
        if text and not re.fullmatch(DNS_LABEL, text):
            rule = "up to 63 lower-case letters, digits and inner dashes"
            mistakes.append(Mistake(("metadata", field), f"Kubernetes would refuse this {field}; use {rule}"))
    return service, mistakes


def _make_strings(manifest: Manifest, body: dict[str, Any], reads_gke: bool) -> Iterator[Mistake]:
    """Reports each annotation, label or selector value that is not a string, and corrects it in `body`."""
    for section, name in _STRING_MAPS:
        written = manifest.body.get(section)
        if isinstance(written, dict) and isinstance(written.get(name), dict):
            for key, value in written[name].items():
                if value is None and key in _read_keys(reads_gke):
                    yield Mistake((section, name, key), f"{key} has no value")
                elif not isinstance(value, str | None):
                    yield Mistake((section, name, key), _not_a_string(key, value))
                    body[section][name][key] = json.dumps(value)


def _not_a_string(key: str, value: object) -> str:
    if isinstance(value, dict | list):
        what, fix = "a map" if isinstance(value, dict) else "a list", "write JSON, in single quotes"
    else:
        what, fix = "a boolean" if isinstance(value, bool) else "a number", "put it in quotes"
    return f"{key} is {what}, and Kubernetes takes only a string; {fix}"


def _without_nulls(value: Any) -> Any:
    """To Kubernetes, a field that is null is absent."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value
