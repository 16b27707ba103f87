"""Whether negsync could work here. Each check stands alone, so that one run shows all there is to fix."""

from dataclasses import dataclass

from negsync.config.settings import Settings
from negsync.controllers.preflight.checks import Check, Result
from negsync.controllers.preflight.cloud import CloudChecks
from negsync.kube.client import KubeClient
from negsync.kube.identity import read_cluster_id, read_cluster_uid
from negsync.model.errors import KubeError
from negsync.model.objects import Key
from negsync.runtime.process import Process
from negsync.tools.doctor.classes import check_classes
from negsync.tools.doctor.cluster import check_node_zones, check_other_controllers
from negsync.tools.doctor.iam import check_iam
from negsync.tools.doctor.project import check_project
from negsync.tools.doctor.rbac import check_rbac
from negsync.tools.doctor.reflectors import check_reflectors
from negsync.tools.doctor.webhook import check_webhooks


@dataclass(frozen=True)
class Diagnosis:
    checks: list[Check]
    # Empty where they could not be found.
    project: str
    cluster_id: str = ""


def diagnose(settings: Settings, kube: KubeClient, lease: Key, account: Key | None) -> Diagnosis:
    """RBAC is checked for the ServiceAccount `account`, or else for the caller."""
    process, cluster_id, uid = Process(), settings.cluster_id, ""
    try:
        uid = read_cluster_uid(kube)
        cluster_id = cluster_id or read_cluster_id(kube, uid)
        access = Check("cluster", Result.OK, f"{kube.host}, UID {uid}")
    except KubeError as error:
        if error.status != 403:
            return diagnose_without_cluster(settings, error)
        # The API server answered. The RBAC checks show whether the controller may read the UID.
        access = Check("cluster", Result.OK, f"{kube.host}; you may not read its UID")
    cloud = CloudChecks(settings, process, kube, cluster_id, uid)
    checks = [access, *check_rbac(kube, settings, lease, account)]
    checks.append(check_other_controllers(kube, settings, lease, process.clock.wall()))
    checks.append(check_reflectors(kube, cloud.config, process.clock))
    checks += check_webhooks(kube, settings)
    checks += [*cloud.run(), *check_iam(cloud), *check_project(cloud, kube), *check_classes(cloud, process)]
    checks.append(check_node_zones(kube, settings, cloud.zones))
    return Diagnosis(checks, cloud.project, cluster_id)


def diagnose_without_cluster(settings: Settings, error: KubeError) -> Diagnosis:
    process = Process()
    cloud = CloudChecks(settings, process, None, settings.cluster_id, "")
    checks = [Check("cluster", Result.FAILED, str(error))]
    for name in ("rbac", "other controllers", "reflectors", "node zones"):
        checks.append(Check(name, Result.UNCHECKED, "the cluster cannot be used"))
    checks += [*cloud.run(), *check_iam(cloud), *check_project(cloud, None), *check_classes(cloud, process)]
    return Diagnosis(checks, cloud.project, settings.cluster_id)
