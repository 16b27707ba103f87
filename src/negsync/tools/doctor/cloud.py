"""doctor's checks of Google Cloud. They only read."""

from collections.abc import Callable, Iterator
from functools import partial

from negsync.compute.api import Compute
from negsync.compute.credentials import Credentials, own_region
from negsync.config.cluster import ClusterConfig
from negsync.config.settings import Settings
from negsync.controllers.discovery import connect_compute
from negsync.model.errors import CloudError, Fault, NegsyncError
from negsync.runtime.process import Process
from negsync.tools.doctor.checks import Check, Result

# Asked for something that does not exist, Google says "not found" only to those who may read it.
_ABSENT = "negsync-doctor-probe"
_NEG_WRITES = ("networkEndpointGroups.{create,delete,attachNetworkEndpoints,detachNetworkEndpoints}",)
_BACKEND_WRITES = (
    "networkEndpointGroups.use",
    "{backendServices,regionBackendServices}.update",
    "{healthChecks,regionHealthChecks}.useReadOnly",
)
_NO_SUCH_THING = (Fault.NOT_FOUND, Fault.INVALID)
_NO_ZONES = Check("zones", Result.FAILED, "no NEG zone is known; set --zone-mapping or --neg-zones")
_SLOWER = "writes are confirmed by reading their result, which is slower"


class CloudChecks:
    def __init__(self, settings: Settings, process: Process) -> None:
        self._settings = settings
        self._process = process
        self._is_google = settings.compute_endpoint.startswith("https:")
        # If the settings leave these two open, `run` fills them in.
        self.project = settings.project_id
        self.zones = settings.configured_zones

    def run(self) -> Iterator[Check]:
        credentials = self._credentials()
        yield credentials
        if credentials.result is not Result.OK:
            yield from self._unchecked(("project", "network", "zones", "iam"), "there are no credentials")
            return
        try:
            compute = connect_compute(self._settings, self._process.clock, self._process.metrics)
        except NegsyncError as error:
            yield Check("project", Result.FAILED, str(error))
            yield from self._unchecked(("network", "zones", "iam"), "the project is not known")
            return
        self.project = compute.client.project
        listing = _error_of(compute.list_all_negs)
        yield _reading("project", listing, self.project, "check --project-id")
        if listing and listing.fault in _NO_SUCH_THING:
            yield from self._unchecked(("network", "zones", "iam"), "the project was not found")
            return
        yield self._network(compute)
        zones = self._zones(compute)
        yield from zones.values()
        yield _permission("networkEndpointGroups.list", listing, "no NEG can be found")
        usable = [zone for zone, check in zones.items() if check.result is not Result.FAILED]
        if usable:
            yield from self._permissions(compute, usable[0])
        else:
            yield Check("iam", Result.UNCHECKED, "no zone answered")
        writes = (*_NEG_WRITES, *(_BACKEND_WRITES if self._settings.allow_backend_service.pairs else ()))
        yield Check("iam writes", Result.UNCHECKED, f"trying them would be a write: {', '.join(writes)}")

    def _unchecked(self, names: tuple[str, ...], because: str) -> Iterator[Check]:
        for name in names:
            if name == "zones" and not self.zones and not self._own_region():
                yield _NO_ZONES
            else:
                yield Check(name, Result.UNCHECKED, because)

    def _own_region(self) -> str | None:
        return own_region() if self._is_google else None

    def _credentials(self) -> Check:
        if not self._is_google:
            return Check("credentials", Result.OK, f"none are needed for {self._settings.compute_endpoint}")
        try:
            Credentials(self._process.clock).refresh()
        except NegsyncError as error:
            return Check("credentials", Result.FAILED, str(error))
        whose = "IAM is checked for them, which are the controller's only in its own pod"
        return Check("credentials", Result.OK, f"those found here give a token; {whose}")

    def _network(self, compute: Compute) -> Check:
        path = ClusterConfig(self._settings, "", "", self.project, self.zones).network
        error = _get(compute, path)
        if error and error.fault is Fault.DENIED:
            return Check("network", Result.UNCHECKED, f"may not read {path}, which negsync does not need to")
        return _reading("network", error, path, "check --network")

    def _zones(self, compute: Compute) -> dict[str, Check]:
        try:
            if not self.zones and (region := self._own_region()):
                self.zones = tuple(compute.list_zones(region))
        except CloudError as error:
            return {"": Check("zones", Result.FAILED, f"{error}; set --neg-zones")}
        return {zone: _zone(compute, zone) for zone in self.zones} or {"": _NO_ZONES}

    def _permissions(self, compute: Compute, zone: str) -> Iterator[Check]:
        def probe(permission: str, collection: str, otherwise: str, *, required: bool = False) -> Check:
            error = _get(compute, f"{collection}/{_ABSENT}")
            return _permission(permission, error, otherwise, required)

        negs = f"zones/{zone}/networkEndpointGroups"
        yield probe("networkEndpointGroups.get", negs, "no NEG's endpoints can be read", required=True)
        yield probe("zoneOperations.get", f"zones/{zone}/operations", _SLOWER)
        if self._settings.allow_backend_service.pairs:
            region, cannot = f"regions/{zone.rpartition('-')[0]}", "backend service can be joined"
            either = [
                probe("backendServices.get", "global/backendServices", f"no global {cannot}"),
                probe("regionBackendServices.get", f"{region}/backendServices", f"no regional {cannot}"),
            ]
            # The grants do not say which kind they are for, so one of the two may be enough.
            neither = all(check.result is Result.WARNING for check in either)
            yield from (Check(each.name, Result.FAILED, each.detail) if neither else each for each in either)
            yield probe("globalOperations.get", "global/operations", _SLOWER)
            yield probe("regionOperations.get", f"{region}/operations", _SLOWER)


def _zone(compute: Compute, zone: str) -> Check:
    """Lists the zone's NEGs, as the controller does. Reading the zone itself needs another permission."""
    error = _error_of(partial(compute.list_negs, zone))
    return _reading(f"zone {zone}", error, "its NEGs can be listed", "check --neg-zones and --zone-mapping")


def _reading(name: str, error: CloudError | None, detail: str, fix: str) -> Check:
    """A denial shows nothing about the thing that was read. Where it matters, an IAM check fails."""
    if error is None:
        return Check(name, Result.OK, detail)
    if error.fault is Fault.DENIED:
        return Check(name, Result.UNCHECKED, str(error))
    return Check(name, Result.FAILED, f"{error}; {fix}" if error.fault in _NO_SUCH_THING else str(error))


def _permission(permission: str, error: CloudError | None, otherwise: str, required: bool = True) -> Check:
    name = f"iam {permission}"
    if error is None or error.fault is Fault.NOT_FOUND:
        return Check(name, Result.OK, "granted")
    if error.fault is Fault.DENIED:
        return Check(name, Result.FAILED if required else Result.WARNING, f"denied, so {otherwise}: {error}")
    return Check(name, Result.UNCHECKED, str(error))


def _get(compute: Compute, path: str) -> CloudError | None:
    return _error_of(compute.client.authorize) or _error_of(partial(compute.client.call, dict, "GET", path))


def _error_of(call: Callable[[], object]) -> CloudError | None:
    try:
        call()
    except CloudError as error:
        return error
    return None
