import subprocess
import sys
from types import SimpleNamespace

from negsync.compute import sdk
from negsync.compute.transport import Transport

CHECK = """
import sys
import negsync.controllers.run
assert "google.cloud.compute_v1" not in sys.modules
import negsync.compute.sdk
other = "google.cloud.compute_v1.services.disks"
assert other not in sys.modules
from google.cloud import compute_v1
assert compute_v1.DisksClient and other in sys.modules
assert not hasattr(compute_v1, "no_such_name")
"""


def test_the_sdk_and_its_other_clients_are_loaded_only_when_they_are_needed():
    result = subprocess.run([sys.executable, "-c", CHECK], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_sdk_sends_its_requests_through_the_session_that_it_was_given():
    sent = []

    def urlopen(method, path, *arguments, **options):
        sent.append((method, path))
        return SimpleNamespace(status=200, data=b'{"name": "operation-1"}')

    class Recording(Transport):
        _pool = SimpleNamespace(urlopen=urlopen)

    client = sdk.neg_client("http://127.0.0.1:1", Recording("http://127.0.0.1:1", None))
    operation = client.delete_unary({"project": "p", "zone": "z", "network_endpoint_group": "web"})
    assert operation.name == "operation-1"
    assert sent == [("DELETE", "/compute/v1/projects/p/zones/z/networkEndpointGroups/web")]
