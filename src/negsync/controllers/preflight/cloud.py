"""Checks the credentials, the project, the zones and the network. It only reads.

A check fails conclusively only where the controller could not work either, because that stops a rollout.
"""

from collections.abc import Callable, Iterator
from functools import partial

from negsync.compute.api import Compute
from negsync.compute.client import ComputeClient
from negsync.compute.credentials import Credentials, own_region
from negsync.config.cluster import ClusterConfig
from negsync.config.settings import Settings
from negsync.controllers.discovery import connect_compute
from negsync.controllers.preflight.checks import Check, Inconclusive, Result
from negsync.controllers.preflight.cluster import negs_in_use
from negsync.kube.client import KubeClient
from negsync.model.cloud import Neg, NegRef
from negsync.model.errors import CloudError, Fault, KubeError, NegsyncError
from negsync.model.problems import some
from negsync.runtime.process import Process

_NO_SUCH_THING = (Fault.NOT_FOUND, Fault.INVALID)
_NO_ZONES = Check("zones", Result.FAILED, "no NEG zone is known; set --zone-mapping or --neg-zones")


class CloudChecks:
    """One round of checks. `run` yields each as soon as it is known, and fills in the attributes."""

    def __init__(
        self, settings: Settings, process: Process, kube: KubeClient | None, cluster_id: str, cluster_uid: str
    ) -> None:
        self._settings = settings
        self._process = process
        self._kube = kube
        self._identity = cluster_id, cluster_uid
        self._is_google = settings.compute_endpoint.startswith("https:")
        self.project = settings.project_id
        self.zones = settings.configured_zones
        # Or why the cloud cannot be asked.
        self.compute: Compute | str = "it was not tried"
        self.negs: dict[NegRef, Neg] = {}
        # The zones that have not failed their check, and those of them whose NEGs are in `negs`.
        self.usable_zones: list[str] = []
        self.listed_zones: list[str] = []

    @property
    def config(self) -> ClusterConfig:
        return ClusterConfig(self._settings, *self._identity, self.project, self.zones)

    def run(self) -> Iterator[Check]:
        credentials = self._credentials()
        yield credentials
        if credentials.result is not Result.OK:
            yield from self._skip(("project", "zones", "network"), "there are no credentials")
            return
        try:
            compute = connect_compute(self._settings, self._process.clock, self._process.metrics)
        except NegsyncError as error:
            yield Check("project", Result.FAILED, str(error))
            yield from self._skip(("zones", "network"), "the project is not known")
            return
        self.project = compute.client.project
        # One NEG is enough. Listing a large project could use up the time that the other checks need.
        listing = probe(
            compute.client, "aggregated/networkEndpointGroups?maxResults=1&returnPartialSuccess=true"
        )
        yield reading("project", listing, self.project, "check --project-id")
        if listing and listing.fault in _NO_SUCH_THING:
            yield from self._skip(("zones", "network"), "the project was not found")
            return
        self.compute = compute
        yield from self._zones(compute)
        yield self._network(compute)
        # Google also answers 403 for a project that is someone else's. Listing the zones alone is enough.
        otherwise = "no NEG can be found; check --project-id, and the IAM roles of these credentials"
        yield permission("networkEndpointGroups.list", None if self.listed_zones else listing, otherwise)

    def _skip(self, names: tuple[str, ...], because: str) -> Iterator[Check]:
        self.compute = because
        for name in names:
            if name == "zones" and not self.zones and not self._own_region():
                yield _NO_ZONES
            else:
                yield Inconclusive(name, Result.UNCHECKED, because)

    def _own_region(self) -> str | None:
        return own_region() if self._is_google else None

    def collect(self, list_negs: Callable[[], list[Neg]]) -> CloudError | None:
        """Adds the listed NEGs to `negs`."""
        return error_of(lambda: self.negs.update((neg.ref, neg) for neg in list_negs()))

    def _credentials(self) -> Check:
        if not self._is_google:
            return Check("credentials", Result.OK, f"none are needed for {self._settings.compute_endpoint}")
        try:
            Credentials(self._process.clock).refresh()
        except NegsyncError as error:
            return _failure("credentials", error, str(error))
        whose = "IAM is checked for them, which are the controller's only in its own pod"
        return Check("credentials", Result.OK, f"those found here give a token; {whose}")

    def _zones(self, compute: Compute) -> Iterator[Check]:
        if not self.zones:
            yield self._discover_zones(compute)
        for zone in self.zones:
            # This is what the controller does. Reading the zone itself needs another permission.
            error = self.collect(partial(compute.list_negs, zone))
            fix = "check --neg-zones and --zone-mapping"
            check = reading(f"zone {zone}", error, "its NEGs can be listed", fix)
            self.listed_zones += [] if error else [zone]
            self.usable_zones += [] if check.result is Result.FAILED else [zone]
            yield check

    def _discover_zones(self, compute: Compute) -> Check:
        region = self._own_region()
        try:
            self.zones = tuple(compute.list_zones(region)) if region else ()
        except CloudError as error:
            return _failure("zones", error, f"{error}; set --neg-zones")
        return Check("zones", Result.OK, f"those of region {region}") if self.zones else _NO_ZONES

    def _network(self, compute: Compute) -> Check:
        """The NEGs in use come first: they need no further permission,
        and show a network that is real but wrong.
        """
        config, complete = self.config, len(self.listed_zones) == len(self.zones)
        try:
            in_use = negs_in_use(self._kube, config, self.negs.values()) if self._kube else []
        except KubeError:
            in_use, complete = [], False
        networks = {neg.network for neg in in_use}
        if any(map(config.is_network, networks)):
            return Check("network", Result.OK, config.network)
        if networks:
            detail = (
                f"the Services' NEGs are in {some(networks)}, not {config.network}, so none would be updated;"
                f" set --network={min(networks)}"
            )
            return Check("network", Result.FAILED, detail)
        error = probe(compute.client, config.network)
        check = reading("network", error, config.network, "check --network")
        if complete or check.result is Result.FAILED:
            return check
        return Inconclusive(check.name, check.result, check.detail)


def permission(name: str, error: CloudError | None, otherwise: str, *, required: bool = True) -> Check:
    """Judges a permission by the outcome of a read that needs it."""
    name = f"iam {name}"
    if error is None or error.fault is Fault.NOT_FOUND:
        return Check(name, Result.OK, "granted")
    if error.fault is Fault.DENIED:
        return Check(name, Result.FAILED if required else Result.WARNING, f"denied, so {otherwise}: {error}")
    return Inconclusive(name, Result.UNCHECKED, str(error))


def probe(client: ComputeClient, path: str) -> CloudError | None:
    return error_of(client.authorize) or error_of(partial(client.call, dict, "GET", path))


def reading(name: str, error: CloudError | None, detail: str, fix: str) -> Check:
    """A denial shows nothing about the thing that was read. Where it matters, an IAM check fails."""
    if error is None:
        return Check(name, Result.OK, detail)
    if error.fault is Fault.DENIED:
        return Check(name, Result.UNCHECKED, str(error))
    return _failure(name, error, f"{error}; {fix}" if error.fault in _NO_SUCH_THING else str(error))


def _failure(name: str, error: NegsyncError, detail: str) -> Check:
    is_outage = isinstance(error, CloudError) and error.fault not in (*_NO_SUCH_THING, Fault.DENIED)
    return (Inconclusive if is_outage else Check)(name, Result.FAILED, detail)


def error_of(call: Callable[[], object]) -> CloudError | None:
    try:
        call()
    except CloudError as error:
        return error
    return None
