import json
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest
from click.testing import CliRunner

from negsync.cli import negsync as root_command
from negsync.model.errors import NegsyncError
from negsync.sandbox.manifests import endpoint

IP = "10.0.0.1"


@pytest.fixture
def watch(control_plane):
    with ExitStack() as stack:

        def start(*args, python=()):
            command = [sys.executable, *python, "-m", "negsync", "watch", *args]
            process = subprocess.Popen(
                [*command, f"--kubeconfig={control_plane.kubeconfig}"],
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                # A suite that runs in the background would hand down an ignored SIGINT.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def test_a_service_is_streamed_as_json_until_ctrl_c(cluster, namespace, watch):
    cluster.create_service()
    cluster.create_pod("web-0", ip=IP)
    # The garbage collector would delete a pod whose owner does not exist.
    made = cluster.create({"kind": "ConfigMap", "metadata": {"name": "owner"}})
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": made["metadata"]["uid"]}
    cluster.patch("Pod", "web-0", {"metadata": {"ownerReferences": [owner]}})
    hinted = endpoint(IP, "z1", pod="web-0", hostname="web-0") | {"hints": {"forZones": [{"name": "z2"}]}}
    cluster.put_slice("web", [hinted, endpoint("10.0.0.2", hostname="web-1")])

    process = watch(f"{namespace}/web:http", "--hostname=web-0", "-o", "json")
    address = {
        "ip": IP,
        "port": 8080,
        "zone": "z1",
        "zone_hints": ["z2"],
        "hostname": "web-0",
        "pod": f"{namespace}/web-0",
        "owner": "ConfigMap/owner",
        "identity": "",
        "authority": "",
        "opaque": False,
    }
    assert json.loads(process.stdout.readline()) == {"event": "add", "addresses": [address]}
    cluster.delete_service()
    assert [json.loads(process.stdout.readline()) for _ in range(2)] == [
        {"event": "remove", "addresses": [address]},
        {"event": "no-endpoints", "addresses": [], "exists": False, "conflict": []},
    ]
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60) == ("", "")
    assert process.returncode == 130


def test_a_pods_address_is_streamed_as_text_until_the_pipe_closes(cluster, namespace, watch):
    cluster.put_slice("db", [endpoint(IP, "z1", pod="db")])
    process = watch(f"{IP}:5432", "-n", namespace)
    assert process.stdout.readline() == "no-endpoints  (no pod has this address)\n"
    cluster.create_pod("db", ip=IP)
    details = f"{IP}:5432  zone=z1  pod={namespace}/db  opaque\n"
    assert process.stdout.readline() == f"add           {details}"
    cluster.set_pod_status("db", {"Ready": False})
    assert process.stdout.readline() == f"remove        {details}"
    assert process.stdout.readline() == "no-endpoints  (none is ready)\n"
    process.stdout.close()
    assert process.wait(60) == 0
    assert process.stderr.read() == ""


def test_beside_a_namespace_a_service_needs_only_its_name(cluster, namespace, watch):
    cluster.create_service()
    cluster.put_slice("web", [IP])
    assert watch("web:80", "-n", namespace).stdout.readline().split()[:2] == ["add", f"{IP}:8080"]


def test_text_from_the_cluster_stays_text(cluster, namespace, watch):
    cluster.create_service()
    cluster.put_slice("web", [(IP, "z\x1b[2J\nadd")])
    annotations = {"mirror.linkerd.io/remote-gateway-identity": "a\u202e  pod=forged"}
    cluster.patch("EndpointSlice", "web-1", {"metadata": {"annotations": annotations}})
    line = watch(f"{namespace}/web:80").stdout.readline()
    assert line == rf'add           {IP}:8080  zone=z\x1b[2J\nadd  identity="a\u202e  pod=forged"' + "\n"


def test_an_external_name_is_one_line_of_error_and_the_google_sdk_is_not_imported(cluster, namespace, watch):
    cluster.create_service(type="ExternalName", externalName="example.invalid")
    process = watch(f"{namespace}/web:80", python=["-X", "importtime"])
    _, errors = process.communicate(timeout=120)
    assert process.returncode == 2
    assert [line for line in errors.splitlines() if not line.startswith("import time:")] == [
        f"negsync: {namespace}/web is an ExternalName Service, which has no endpoints"
    ]
    assert " negsync.endpoints.library.cluster" in errors
    assert " google.cloud" not in errors
    assert " negsync.compute" not in errors


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        ("shop/web", "not a target"),
        ("shop/web:", "not a target"),
        ("web:80", "not a target"),
        ("10.0.0.1:http", "not a target"),
        ("10.0.0.1:80 --hostname a", "--hostname is for a Service"),
        ("svc/Web:80 -n shop", "'Web' is not"),
        ("shop/web:80 -n other", "not in namespace other"),
    ],
)
def test_a_bad_target_is_refused_before_the_cluster_is_asked(args, complaint):
    with pytest.raises(NegsyncError, match=complaint):
        CliRunner().invoke(root_command, ["watch", *args.split()], catch_exceptions=False)
