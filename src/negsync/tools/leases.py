"""The controllers' Leases: the settings published there, and whether anyone still holds them."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from negsync.config.options import shareable
from negsync.config.settings import DEFAULT_LEASE, Settings
from negsync.kube.client import KubeClient
from negsync.kube.leadership import campaigning
from negsync.kube.lease import LEASES_API, Elector, LeaseTimings, Term, read_lease
from negsync.kube.resources import Kind
from negsync.model import keys
from negsync.model.errors import NegsyncError, suppress_status
from negsync.model.objects import Key
from negsync.runtime.clock import Clock


@dataclass(frozen=True)
class Lease:
    key: Key
    spec: dict[str, Any]
    # The published settings. Anyone who may write a Lease can forge them, so `local` ones are left out.
    settings: dict[str, str]

    @property
    def holder(self) -> str:
        return str(self.spec.get("holderIdentity") or "")

    def is_live(self, wall: float) -> bool:
        renewed = datetime.fromisoformat(self.spec.get("renewTime") or "1970-01-01T00:00:00Z").timestamp()
        return bool(self.holder) and wall < renewed + (self.spec.get("leaseDurationSeconds") or 0)

    def serves(self, namespace: str) -> bool:
        named = self.settings.get("namespaces", "").replace(",", " ").split()
        return not named or not namespace or namespace in named


def get_lease(kube: KubeClient, key: Key) -> Lease | None:
    found = read_lease(kube, key)
    return _lease(found) if found else None


def list_leases(kube: KubeClient, namespace: str) -> list[Lease]:
    """The Leases that have published settings, in that namespace or, if it is empty, in all."""
    found = _LEASES.list(kube, namespace, "metadata.namespace!=kube-node-lease")
    return [lease for lease in found if lease.settings]


def leases_with_settings(kube: KubeClient, namespace: str = "") -> list[Lease]:
    """Like `list_leases`, but the result is empty if the user may not list Leases."""
    with suppress_status(403):
        return list_leases(kube, namespace)
    return []


def controller_leases(kube: KubeClient, own: Key) -> tuple[list[Lease], bool]:
    """Finds the Go controller's Leases by their name, and negsync's by their published settings.

    Also returns whether every namespace could be searched.
    """
    named, everywhere = [], False
    with suppress_status(403):
        named, everywhere = list(_LEASES.list(kube, "", f"metadata.name={DEFAULT_LEASE}")), True
    published = leases_with_settings(kube, "" if everywhere else own.namespace)
    return [*published, *filter(None, [*named, get_lease(kube, own)])], everywhere


def _lease(raw: dict[str, Any]) -> Lease:
    metadata = raw["metadata"]
    try:
        published = json.loads((metadata.get("annotations") or {}).get(keys.LEASE_SETTINGS, "{}"))
        texts = {name: text for name, text in published.items() if isinstance(text, str)}
    except (ValueError, AttributeError, RecursionError):
        texts = {}
    key = Key(metadata["namespace"], metadata["name"])
    return Lease(key, raw.get("spec") or {}, shareable(Settings, texts))


_LEASES = Kind(LEASES_API, "leases", lambda raw: _lease(json.loads(bytes(raw))))


def refuse_if_live(kube: KubeClient, key: Key, namespaces: Sequence[str], clock: Clock) -> None:
    """Raises if the Lease `key` is live, or if a controller on another Lease serves one of `namespaces`."""
    leases, everywhere = controller_leases(kube, key)
    own = next((each for each in leases if each.key == key), None)
    if own is None and not everywhere:
        raise NegsyncError(
            f"cannot tell whether a controller runs: there is no Lease {key}, and you may not list those of"
            " all namespaces; set --leader-election-namespace and --leader-election-id, or get that right"
        )
    if own and own.settings:
        # The Go controller would be on this Lease, which negsync took over from it.
        leases = [each for each in leases if each.settings]
    for lease in leases:
        if (lease.key == key or any(map(lease.serves, namespaces or [""]))) and lease.is_live(clock.wall()):
            raise _live(lease)


def refuse_if_inherited(kube: KubeClient, uid: str) -> None:
    """A marker cannot be edited, so the NEGs that a cluster took over keep the former cluster's UID."""
    for lease in leases_with_settings(kube):
        if uid.lower() in lease.settings.get("take-over", "").lower():
            raise NegsyncError(
                f"those NEGs now belong to {kube.context}, by --take-over on Lease {lease.key};"
                " its garbage collector deletes those that no Service wants;"
                " to uninstall it, leave out --cluster-uid"
            )


@contextmanager
def holding(kube: KubeClient, key: Key, clock: Clock) -> Iterator[Term]:
    """Takes the Lease, if there is one, so that a controller which starts meanwhile waits.

    This machine's clock may be wrong, so a holder that did not give the Lease up is watched until it expires.
    """
    first = get_lease(kube, key)
    if first is None:
        yield Term(clock)
        return
    elector = Elector(kube, key, clock, LeaseTimings(), {})
    elector.attempt()
    while elector.term is None:
        clock.sleep(elector.next_attempt_in())
        if (latest := get_lease(kube, key)) and latest.holder and latest.spec != first.spec:
            raise _live(latest)
        elector.attempt()
    with campaigning(elector, clock):
        yield elector.term


def _live(lease: Lease) -> NegsyncError:
    return NegsyncError(
        f"Lease {lease.key} is live, held by {lease.holder}; if you are uninstalling that controller, stop it"
        " first; if it is to stay, name your own with --leader-election-id, and give only --namespaces"
        " that it does not serve"
    )
