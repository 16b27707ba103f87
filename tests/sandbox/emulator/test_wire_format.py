"""Replies parse as google-cloud-compute's own types, which refuse unknown fields here."""

import json

from google.auth.credentials import AnonymousCredentials
from google.cloud import compute_v1

from negsync.sandbox.emulator import EmulatorServer, ErrorKind, OperationError

A = ("10.0.0.1", 80)


def test_every_reply_parses(cloud):
    cloud.hold(shows_health=True)
    cloud.by_hand.create_backend_service("lb", region="us-central1")
    cloud.by_hand.create_neg(cloud.zone, "api", description="text", default_port=80)
    cloud.by_hand.attach(cloud.zone, "web", [A])
    cloud.by_hand.create_subnet("us-central1", "vms", "10.128.0.0/20", "10.4.0.0/14")
    cloud.behaviour.negs_per_region = 100
    cloud.behaviour.unreachable_regions.add("us-east4")
    cloud.behaviour.unreachable_zones.add("us-central1-c")
    cloud.faults.add(OperationError(ErrorKind.QUOTA), "insert")
    regional = "regions/us-central1/backendServices/lb"
    writes = [
        cloud.insert("new"),
        cloud.attach(("10.0.0.2", 80), requestId="11111111-1111-4111-8111-111111111111"),
        cloud.call("PATCH", regional, cloud.call("GET", regional).body),
    ]
    cloud.now += 1
    replies = [
        *((compute_v1.Operation, reply) for write in writes for reply in (write, cloud.poll(write, "/wait"))),
        (compute_v1.NetworkEndpointGroup, cloud.call("GET", f"{cloud.negs}/web")),
        (compute_v1.NetworkEndpointGroupList, cloud.call("GET", cloud.negs, maxResults="1")),
        (
            compute_v1.NetworkEndpointGroupAggregatedList,
            cloud.call("GET", "aggregated/networkEndpointGroups", returnPartialSuccess="true"),
        ),
        (
            compute_v1.NetworkEndpointGroupsListNetworkEndpoints,
            cloud.call("POST", f"{cloud.negs}/web/listNetworkEndpoints", {"healthStatus": "SHOW"}),
        ),
        (compute_v1.BackendService, cloud.call("GET", "global/backendServices/lb")),
        (compute_v1.BackendService, cloud.call("GET", regional)),
        (compute_v1.ZoneList, cloud.call("GET", "regions/us-central1/zones")),
        (compute_v1.Zone, cloud.call("GET", f"zones/{cloud.zone}")),
        (compute_v1.Network, cloud.call("GET", "global/networks/default")),
        (compute_v1.Region, cloud.call("GET", "regions/us-central1")),
        (
            compute_v1.SubnetworkAggregatedList,
            cloud.call("GET", "aggregated/subnetworks", returnPartialSuccess="true"),
        ),
        (
            compute_v1.BackendServiceAggregatedList,
            cloud.call("GET", "aggregated/backendServices", returnPartialSuccess="true"),
        ),
    ]
    for message_type, reply in replies:
        assert reply.status == 200
        assert message_type.from_json(json.dumps(reply.body), ignore_unknown_fields=False).kind


def test_the_sdk_can_drive_it():
    with EmulatorServer() as server:
        options = {"credentials": AnonymousCredentials(), "client_options": {"api_endpoint": server.url}}
        where = {"project": server.emulator.project, "zone": server.emulator.zones[0], "timeout": 10}
        negs = compute_v1.NetworkEndpointGroupsClient(**options)
        resource = {"name": "web", "network_endpoint_type": "NON_GCP_PRIVATE_IP_PORT"}
        negs.insert_unary(network_endpoint_group_resource=resource, **where)
        operation = negs.attach_network_endpoints_unary(
            network_endpoint_group="web",
            network_endpoint_groups_attach_endpoints_request_resource={
                "network_endpoints": [{"ip_address": A[0], "port": A[1]}]
            },
            **where,
        )
        done = compute_v1.ZoneOperationsClient(**options).wait(operation=operation.name, **where)
        assert done.status == compute_v1.Operation.Status.DONE
        listed = negs.list_network_endpoints(network_endpoint_group="web", **where)
        assert [(item.network_endpoint.ip_address, item.network_endpoint.port) for item in listed] == [A]
