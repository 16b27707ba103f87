import subprocess
import sys

import requests

from negsync.compute import sdk

CHECK = """
import sys
import negsync.compute.client
other = "google.cloud.compute_v1.services.disks"
assert other not in sys.modules
from google.cloud import compute_v1
assert compute_v1.DisksClient and other in sys.modules
assert not hasattr(compute_v1, "no_such_name")
"""


def test_other_services_clients_are_loaded_only_for_someone_who_asks_for_them():
    result = subprocess.run([sys.executable, "-c", CHECK], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_sdk_sends_its_requests_through_the_session_that_it_was_given():
    sent = []

    class Session(requests.Session):
        def send(self, request, **options):
            sent.append((request.method, request.url))
            reply = requests.Response()
            reply.status_code, reply._content, reply.request = 200, b'{"name": "operation-1"}', request
            return reply

    client = sdk.neg_client("http://127.0.0.1:1", Session())
    operation = client.delete_unary({"project": "p", "zone": "z", "network_endpoint_group": "web"})
    assert operation.name == "operation-1"
    assert sent == [("DELETE", "http://127.0.0.1:1/compute/v1/projects/p/zones/z/networkEndpointGroups/web")]
