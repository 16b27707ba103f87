"""Connects to Google Cloud, and looks up what the settings leave open."""

import os
from dataclasses import replace

from negsync.compute.api import Compute
from negsync.compute.client import ComputeClient, Transport
from negsync.compute.credentials import Credentials, own_region
from negsync.compute.rate_limiter import RateLimiter
from negsync.config.cluster import ClusterConfig
from negsync.config.settings import Settings
from negsync.kube.client import KubeClient
from negsync.kube.identity import read_cluster_id, read_cluster_uid
from negsync.model.errors import NegsyncError
from negsync.runtime.clock import Clock
from negsync.runtime.metrics import Metrics


def connect_compute(settings: Settings, clock: Clock, metrics: Metrics) -> Compute:
    """Makes no call yet. For a plain-HTTP endpoint, credentials are not even looked up."""
    credentials = None if _is_emulated(settings) else Credentials(clock)
    project = (
        settings.project_id or (credentials and credentials.project) or os.environ.get("GOOGLE_CLOUD_PROJECT")
    )
    if not project:
        raise NegsyncError("the Google Cloud project is not known; set --project-id")
    # The classes are checked again, now that the top-level project is known.
    settings = replace(settings, project_id=project)
    client = ComputeClient(Transport(settings.compute_endpoint), project, credentials)
    return Compute(client, _new_limiter(settings, clock, metrics), clock, metrics)


def connect_classes(
    config: ClusterConfig, top: Compute, clock: Clock, metrics: Metrics
) -> dict[str, Compute]:
    """By class name. Google's quotas are for each project, so the classes of one share a rate limiter."""
    computes = {}
    for project, classes in config.projects.items():
        limiter = top.limiter if project == config.project else _new_limiter(config.settings, clock, metrics)
        for each in classes:
            client = top.client.for_class(project, each.neg_class.service_account)
            computes[each.neg_class.name] = Compute(client, limiter, clock, metrics)
    return computes


def _new_limiter(settings: Settings, clock: Clock, metrics: Metrics) -> RateLimiter:
    limits = settings.compute_reads_per_minute, settings.compute_writes_per_minute
    return RateLimiter(*limits, settings.reconcile_requeue_delay_seconds, clock, metrics)


def discover_config(settings: Settings, kube: KubeClient, compute: Compute) -> ClusterConfig:
    zones = settings.configured_zones
    if not zones and not _is_emulated(settings) and (region := own_region()):
        zones = tuple(compute.list_zones(region))
    if not zones:
        raise NegsyncError(
            "no NEG zone is known; set --zone-mapping, such as us-east-1a=us-east4-a, or --neg-zones"
        )
    if settings.default_neg_zone not in ("", *zones):
        raise NegsyncError(f"--default-neg-zone: {settings.default_neg_zone} is not among the NEG zones")
    uid = read_cluster_uid(kube)
    return ClusterConfig(
        settings, settings.cluster_id or read_cluster_id(kube, uid), uid, compute.client.project, zones
    )


def _is_emulated(settings: Settings) -> bool:
    return not settings.compute_endpoint.startswith("https:")
