"""How release 0.1.0 reads status annotations and markers. Frozen: it must not follow later code."""

import json
import re
from contextlib import suppress

_UNREADABLE = (ValueError, TypeError, KeyError, AttributeError, RecursionError)
_NAME = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")


def read_status(annotations):
    """What does not parse counts as lost."""
    status = {"names": {}, "zones": [], "joined": set(), "unlisted": {}}
    with suppress(*_UNREADABLE):
        stored = json.loads(annotations.get("solutions.cloud.google.com/hybrid-neg-status", ""))
        names = {int(port): name for port, name in stored["network_endpoint_groups"].items() if _valid(name)}
        status |= {"names": names, "zones": sorted(set(filter(_valid, stored.get("zones") or ())))}
    with suppress(*_UNREADABLE):
        entries = json.loads(annotations.get("negsync.dev/backend-services-status", ""))["backend_services"]
        refs = ((entry["name"], entry.get("region", "")) for entry in entries)
        status["joined"] = {(name, region) for name, region in refs if _valid(name, region or "global")}
    with suppress(*_UNREADABLE):
        negs = json.loads(annotations.get("negsync.dev/unlisted-negs-status", ""))["negs"]
        ports = {(neg["zone"], neg["name"]): int(neg["port"]) for neg in negs}
        status["unlisted"] = {ref: port for ref, port in ports.items() if _valid(*ref)}
    return status


def read_marker(description):
    """The cluster's ID, its UID and the Service. The UID is empty for a damaged or later marker."""
    try:
        fields = json.loads(description)
    except (ValueError, RecursionError):
        return None
    if not isinstance(fields, dict) or fields.get("managed-by") != "negsync":
        return None
    namespace, _, name = str(fields.get("service", "")).rpartition("/")
    understood = fields.get("v") == 1 and namespace and name
    return str(fields.get("cluster", "")), str(fields.get("uid", "")) if understood else "", (namespace, name)


def _valid(*names):
    return all(map(_NAME.fullmatch, names))
