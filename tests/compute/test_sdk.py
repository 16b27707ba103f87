"""Which calls go through google-cloud-compute, when it is loaded, and what projects share."""

import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
import responses

from negsync.compute.client import ComputeClient, Operation, Transport
from negsync.model.cloud import BackendServiceRef, Change, Create, Delete, Endpoint, Neg, NegRef, Verb
from negsync.model.errors import CloudError, Fault
from tests.support.stepped import SteppedClock, compute_on

HOST = "http://127.0.0.1:1"
REF = NegRef("us-central1-a", "web")
ATTACH = Change(Verb.ATTACH, REF, frozenset({Endpoint("10.0.0.1", 8080)}))
SDK_CALLS = {
    "create": lambda compute: compute.send(Create(Neg(REF)), lambda: True),
    "delete": lambda compute: compute.send(Delete(Neg(REF)), lambda: True),
    "attach": lambda compute: compute.send(ATTACH, lambda: True),
    "detach": lambda compute: compute.send(Change(Verb.DETACH, REF, ATTACH.endpoints), lambda: True),
    "get": lambda compute: compute.get_neg(REF),
    "wait": lambda compute: compute.wait(Operation("op-1", REF, False)),
    "zonal operation": lambda compute: compute.get_operation(Operation("op-1", REF, False)),
    "regional": lambda compute: compute.get_operation(Operation("op-1", BackendServiceRef("lb", "r"), False)),
    "global": lambda compute: compute.get_operation(Operation("op-1", BackendServiceRef("lb"), False)),
}

RUN = """
import sys
import negsync.controllers.run
assert "negsync.compute.sdk" in sys.modules
other = "google.cloud.compute_v1.services.disks"
assert other not in sys.modules
from google.cloud import compute_v1
assert compute_v1.DisksClient and other in sys.modules
assert not hasattr(compute_v1, "no_such_name")
"""
COMMAND = """
import sys
import negsync.cli, negsync.cli.session, negsync.tools.status, negsync.tools.cleanup.release
from negsync.model.cloud import Create, Neg, NegRef
from negsync.sandbox.emulator import EmulatorServer
from tests.support.stepped import PROJECT, SteppedClock, compute_on

with EmulatorServer() as server:
    compute = compute_on(server.url, SteppedClock())
    assert compute.list_negs("us-central1-a") == []
    assert "google.cloud.compute_v1" not in sys.modules
    neg = Neg(NegRef("us-central1-a", "web"), network=f"projects/{PROJECT}/global/networks/default")
    # The guard lets the write through only if the slow import is already over.
    compute.send(Create(neg), lambda: "google.cloud.compute_v1" in sys.modules)
"""


@pytest.mark.parametrize("script", [RUN, COMMAND], ids=["run", "another command"])
def test_run_loads_the_sdk_at_once_and_other_commands_only_when_they_need_it(script, pytestconfig):
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    assert result.returncode == 0, result.stderr


@pytest.fixture
def api():
    with responses.RequestsMock(assert_all_requests_are_fired=False) as mock:
        yield mock


def answer_everything(api, **reply):
    for method in ("GET", "POST", "DELETE"):
        api.add(method, re.compile(f"{HOST}/.*"), **reply)


@pytest.mark.parametrize("call", SDK_CALLS.values(), ids=SDK_CALLS)
def test_single_calls_use_the_sdk_and_lists_do_not_and_both_use_one_api_version(api, call):
    answer_everything(api, json={"name": "op-1"})
    compute = compute_on(HOST, SteppedClock())

    call(compute)
    compute.list_negs(REF.zone)

    single, bulk = (each.request.headers for each in api.calls)
    assert "gapic/" in single["x-goog-api-client"]
    assert "x-goog-api-client" not in bulk
    assert single.get("x-goog-api-version") == bulk.get("x-goog-api-version")


@pytest.mark.parametrize("name", SDK_CALLS)
def test_a_call_asks_only_for_fields_that_the_api_has(api, name):
    """Google refuses a request that names any other."""
    from negsync.compute.sdk import compute

    answer_everything(api, json={"name": "op-1"})

    SDK_CALLS[name](compute_on(HOST, SteppedClock()))

    reply = compute.NetworkEndpointGroup if name == "get" else compute.Operation
    asked = set(api.calls[0].request.params["fields"].split(","))
    assert {"name"} < asked <= {field.json_name for field in reply.pb().DESCRIPTOR.fields}


@pytest.mark.parametrize("call", SDK_CALLS.values(), ids=SDK_CALLS)
@pytest.mark.parametrize(
    "body", ["", "<html>", "null", "[1]", "{}", '{"name": {}}', b"\xff", requests.Timeout()]
)
def test_a_reply_that_the_sdk_cannot_use_is_an_outage_and_only_negsync_retries(api, call, body):
    answer_everything(api, body=body)
    with pytest.raises(CloudError) as caught:
        call(compute_on(HOST, SteppedClock()))
    assert (caught.value.fault, len(api.calls)) == (Fault.UNAVAILABLE, 3)


class Token(str):
    def apply(self, headers):
        headers["Authorization"] = str(self)


def test_projects_that_share_a_transport_each_send_their_own_credentials(api):
    transport, together = Transport(HOST), threading.Barrier(3, timeout=60)
    tokens = {"one": Token("first"), "two": Token("second"), "three": None}
    clients = [ComputeClient(transport, project, token) for project, token in tokens.items()]

    def answer(request):
        together.wait()
        return 200, {}, '{"name": "op-1"}'

    def use_each(first):
        for client in clients[first:] + clients[:first]:
            client.prepare(ATTACH, "id")()
            client.call(dict, "POST", "raw")

    api.add_callback("POST", re.compile(f"{HOST}/.*"), answer)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(use_each, range(3)))

    sent = {(each.request.url.split("/")[6], each.request.headers.get("Authorization")) for each in api.calls}
    assert sent == set(tokens.items())
