"""doctor's checks of the IAM permissions that can be tried without a write."""

from collections.abc import Iterator

from negsync.compute.client import ComputeClient
from negsync.config.settings import Settings
from negsync.controllers.preflight.checks import Check, Result
from negsync.controllers.preflight.cloud import CloudChecks, permission, probe

# Asked for something that does not exist, Google says "not found" only to those who may read it.
_ABSENT = "negsync-doctor-probe"
_NEG_WRITES = (
    "networkEndpointGroups.{create,delete,attachNetworkEndpoints,detachNetworkEndpoints}",
    "networks.use",
)
_BACKEND_WRITES = (
    "networkEndpointGroups.use",
    "{backendServices,regionBackendServices}.update",
    "{healthChecks,regionHealthChecks}.useReadOnly",
)
_SLOWER = "writes are confirmed by reading their result, which is slower"
_UNSEEN = "a new leader may rely on endpoints that are still draining"


def check_iam(cloud: CloudChecks) -> Iterator[Check]:
    if isinstance(cloud.compute, str):
        yield Check("iam", Result.UNCHECKED, cloud.compute)
        return
    settings = cloud.config.settings
    if cloud.usable_zones:
        yield from check_reads(cloud.compute.client, cloud.usable_zones[0], settings)
    else:
        yield Check("iam", Result.UNCHECKED, "no zone answered")
    writes = (*_NEG_WRITES, *(_BACKEND_WRITES if _may_join(settings) else ()))
    yield Check("iam writes", Result.UNCHECKED, f"trying them would be a write: {', '.join(writes)}")


def _may_join(settings: Settings) -> bool:
    return any(glob for _, glob in settings.allow_backend_service.pairs)


def check_reads(client: ComputeClient, zone: str, settings: Settings) -> Iterator[Check]:
    def read(name: str, collection: str, otherwise: str, *, required: bool = False) -> Check:
        return permission(name, probe(client, f"{collection}/{_ABSENT}"), otherwise, required=required)

    negs, operations = f"zones/{zone}/networkEndpointGroups", f"zones/{zone}/operations"
    yield read("networkEndpointGroups.get", negs, "no NEG's endpoints can be read", required=True)
    yield read("zoneOperations.get", operations, _SLOWER)
    yield permission("zoneOperations.list", probe(client, operations), _UNSEEN, required=False)
    if _may_join(settings):
        region, cannot = f"regions/{zone.rpartition('-')[0]}", "backend service can be joined"
        either = [
            read("backendServices.get", "global/backendServices", f"no global {cannot}"),
            read("regionBackendServices.get", f"{region}/backendServices", f"no regional {cannot}"),
        ]
        # The grants do not say whether a backend service is global or regional, so one may be enough.
        neither = all(check.result is Result.WARNING for check in either)
        yield from (Check(each.name, Result.FAILED, each.detail) if neither else each for each in either)
        yield read("globalOperations.get", "global/operations", _SLOWER)
        yield read("regionOperations.get", f"{region}/operations", _SLOWER)
