"""doctor's checks of the classes. There may be 500, so only one with a finding gets a row of its own."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from negsync.compute.api import Compute
from negsync.config.cluster import ClusterConfig
from negsync.controllers.discovery import connect_classes
from negsync.controllers.preflight.checks import Check, Result
from negsync.controllers.preflight.cloud import CloudChecks, error_of, permission, probe, reading
from negsync.model.errors import Fault
from negsync.model.problems import some
from negsync.runtime.process import Process
from negsync.tools.doctor.iam import check_reads

_AT_ONCE = 16
_WORST_FIRST = (Result.FAILED, Result.WARNING, Result.UNCHECKED)


def check_classes(cloud: CloudChecks, process: Process) -> Iterator[Check]:
    config, top = cloud.config, cloud.compute
    if not config.settings.classes:
        return
    if isinstance(top, str):
        yield Check("classes", Result.UNCHECKED, top)
        return
    computes = connect_classes(config, top, process.clock, process.metrics)
    names = [each.name for each in config.settings.classes]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        found = list(pool.map(lambda name: _worst_finding(config.classes[name], computes[name], top), names))
    if sound := [name for name, finding in zip(names, found, strict=True) if not finding]:
        yield Check("classes", Result.OK, f"{len(sound)} of {len(names)} pass every check: {some(sound)}")
    yield from filter(None, found)


def _worst_finding(config: ClusterConfig, compute: Compute, top: Compute) -> Check | None:
    findings = []
    for check in _checks(config, compute, top):
        findings += [] if check.result is Result.OK else [check]
        # The rest would fail for the same reason, and in an outage each would wait for its timeout.
        if check.result is Result.FAILED:
            break
    if not findings:
        return None
    worst = min(findings, key=lambda each: _WORST_FIRST.index(each.result))
    return Check(f"class {config.neg_class.name}", worst.result, f"{worst.name}: {worst.detail}")


def _checks(config: ClusterConfig, compute: Compute, top: Compute) -> Iterator[Check]:
    refusal = error_of(compute.client.authorize)
    if refusal and refusal.fault is Fault.DENIED:
        # Few people may impersonate, but their own credentials show whether the zones and network exist.
        fix = "if these are the controller's credentials, grant them roles/iam.serviceAccountTokenCreator"
        account = config.neg_class.service_account
        yield Check("identity", Result.WARNING, f"cannot act as {account}: {refusal}; {fix}")
        client = top.client.for_class(config.project, "")
    else:
        client = compute.client
    for zone in config.zones:
        error = probe(client, f"zones/{zone}/networkEndpointGroups?maxResults=1")
        yield reading(f"zone {zone}", error, "", "check the class's project-id and zones")
        if not refusal:
            yield permission("networkEndpointGroups.list", error, f"no NEG can be found in {config.project}")
    yield reading("network", probe(client, config.network), "", f"check {config.setting('network')}")
    if config.zones and not refusal:
        yield from check_reads(client, config.zones[0], config.settings)
