"""The read-only calls on zones, regions and networks."""

from negsync.sandbox.emulator import errors
from negsync.sandbox.emulator.calls import Call, region_of
from negsync.sandbox.emulator.errors import Json
from negsync.sandbox.emulator.paging import list_body, page
from negsync.sandbox.emulator.state import Cloud, link


def get_zone(cloud: Cloud, call: Call) -> Json:
    if call.zone not in cloud.negs:
        raise errors.not_found(call.path)
    return _render_zone(cloud, call.zone)


def list_zones(cloud: Cloud, call: Call) -> Json:
    zones, token = page(cloud, call, _zones_of(cloud, call.region))
    return list_body("zoneList", [_render_zone(cloud, zone) for zone in zones], token)


def get_region(cloud: Cloud, call: Call) -> Json:
    zones = [link(f"projects/{cloud.project}/zones/{zone}") for zone in _zones_of(cloud, call.region)]
    quotas = [{"metric": "CPUS", "limit": 24.0, "usage": 0.0}]
    if (limit := cloud.behaviour.negs_per_region) is not None:
        usage = cloud.count_negs(call.region)
        quotas.append({"metric": "NETWORK_ENDPOINT_GROUPS", "limit": float(limit), "usage": float(usage)})
    return {"kind": "compute#region", "name": call.region, "zones": zones, "quotas": quotas}


def get_network(cloud: Cloud, call: Call) -> Json:
    if call.path not in cloud.networks:
        raise errors.not_found(call.path)
    return {
        "kind": "compute#network",
        "name": call.name,
        "selfLink": link(call.path),
        "routingConfig": {"routingMode": cloud.networks[call.path]},
    }


def _zones_of(cloud: Cloud, region: str) -> list[str]:
    if region not in cloud.regions:
        raise errors.invalid("region", region, "Unknown region.")
    return cloud.regions[region]


def _render_zone(cloud: Cloud, zone: str) -> Json:
    return {
        "kind": "compute#zone",
        "name": zone,
        "status": "DOWN" if zone in cloud.behaviour.unreachable_zones else "UP",
        "region": link(f"projects/{cloud.project}/regions/{region_of(zone)}"),
        "selfLink": link(f"projects/{cloud.project}/zones/{zone}"),
    }
