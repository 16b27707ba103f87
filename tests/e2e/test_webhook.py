"""The real API server calls one real process, with the chart's webhook configurations and its RBAC."""

import base64
import copy
import json
import secrets
import shutil
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from negsync.kube.client import MERGE_PATCH, KubeClient
from negsync.kube.identity import read_cluster_uid
from negsync.model import keys
from negsync.model.errors import KubeError
from negsync.sandbox import manifests
from negsync.sandbox.processes import reserved_port
from negsync.tools.leases import get_lease, leases_with_settings
from tests.support import gated
from tests.support.google import certificate_of
from tests.support.shared_process import Subject, module_world, new_namespace
from tests.support.tools import LEAST_VALUES, by_kind_and_name, helm, tool
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("webhook")

GATE = {"conditionType": keys.GATE}
GENERATED = {"exposed_ports": {"80": {}}}
# The release's own configurations name its Service, which has no loopback address. So they cover only a
# namespace that does not exist, and copies of them cover the test's namespaces.
VALUES = LEAST_VALUES | {
    "webhook": {"enabled": True, "timeoutSeconds": 30},
    "namespaces": ["nowhere"],
    "leaseName": "negsync",
    "readinessGates": True,
    "replicas": 0,
}


@pytest.fixture(scope="module")
def rig(control_plane, tmp_path_factory):
    folder, kube = tmp_path_factory.mktemp("webhook"), control_plane.client()
    with ExitStack() as stack:
        world = stack.enter_context(module_world(control_plane, folder))
        release = f"negsync-{secrets.token_hex(4)}"
        home, doomed = (new_namespace(kube, f"{release}-{role}") for role in ("home", "doomed"))
        stack.callback(home.clean_up)
        where = ["--kubeconfig", control_plane.kubeconfig, "--namespace", home.namespace]
        tenant = {"kind": "ServiceAccount", "name": "tenant", "namespace": world.namespace}
        values = VALUES | {"settingsReaders": [tenant]}
        helm("install", values, *where, release=release)
        stack.callback(tool, "helm", "uninstall", release, *where)

        for source, name in zip(certificate_of(control_plane), ("tls.crt", "tls.key"), strict=True):
            shutil.copy(source, folder / name)
        address = f"127.0.0.1:{stack.enter_context(reserved_port())}"
        token = control_plane.service_account_token(home.namespace, release)
        world.start_process(
            kubeconfig=control_plane.write_kubeconfig(token=token),
            namespaces=f"{world.namespace},{doomed.namespace}",
            leader_election_namespace=home.namespace,
            webhook_bind_address=address,
            webhook_cert_dir=folder,
            readiness_gates=True,
            gate_settle="1s",
            allow_neg_name="*=web-*",
        )

        objects = by_kind_and_name(tool("helm", "get", "manifest", release, *where))
        for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"):
            configuration = copy.deepcopy(objects[f"{kind}/{release}-webhook"])
            configuration["metadata"] = {"name": f"{release}-loopback"}
            (hook,) = configuration["webhooks"]
            hook["namespaceSelector"]["matchExpressions"][0]["values"] = [world.namespace, doomed.namespace]
            hook["clientConfig"] = {
                "url": f"https://{address}{hook['clientConfig']['service']['path']}",
                "caBundle": base64.b64encode(control_plane.ca_file.read_bytes()).decode(),
            }
            # Otherwise a webhook that failed would pass for one that allowed the request.
            hook["failurePolicy"] = "Fail"
            path = f"/apis/admissionregistration.k8s.io/v1/{kind.lower()}s"
            kube.request("POST", path, body=configuration)
            stack.callback(kube.request, "DELETE", f"{path}/{release}-loopback")
        eventually(
            lambda: refusal(try_out, world.cluster, manifests.service("x", annotations={keys.NEG: "{"}))
        )
        yield SimpleNamespace(world=world, home=home, doomed=doomed)


def refusal(action, *arguments, **options):
    """The webhook's message, or None if the request went through."""
    try:
        action(*arguments, **options)
    except KubeError as error:
        assert "denied the request" in str(error)
        return str(error).partition("denied the request: ")[2]
    return None


def try_out(cluster, manifest):
    """What the API server would store."""
    path = cluster.path(manifest["kind"])
    return json.loads(cluster.kube.request("POST", path, body=manifest, query={"dryRun": "All"}))


def test_errors_and_broken_limits_are_refused_and_warnings_reach_the_client(rig):
    web = Subject(rig.world).synced()
    assert "the Service has no port 81" in refusal(web.annotate, {"exposed_ports": {"81": {}}})
    assert "--allow-neg-name" in refusal(web.annotate, {"exposed_ports": {"80": {"name": "theirs"}}})

    patch = {"metadata": {"annotations": {keys.NEG: '{"exposed_ports":{"80":{}},"colour":1}'}}}
    path = web.cluster.path("Service", web.name)
    reply = web.cluster.kube.open("PATCH", path, body=patch, content_type=MERGE_PATCH, timeout=60)
    reply.drain_conn()
    assert "colour" in reply.headers["Warning"]


def test_a_service_that_got_in_with_an_error_can_be_edited_and_deleted(rig):
    web = Subject(rig.world).synced()
    # The webhook is not asked about the status subresource, which takes annotations too.
    web.cluster.patch_service(f"{web.name}/status", {"metadata": {"annotations": {keys.NEG: "{"}}})
    web.wait_for_reason("InvalidAnnotation")
    web.cluster.remove_finalizers(web.name, {"example.com/note": "unrelated"})
    eventually(lambda: web.cluster.finalizers(web.name) == [keys.FINALIZER])
    web.cluster.delete_service(web.name)
    eventually(lambda: web.cluster.service(web.name) is None)


def test_a_deployments_pod_gets_the_sleep_and_a_gate_that_opens(rig):
    cluster, app = rig.world.cluster, {"app": "chart"}
    cluster.create_service("chart", selector=app, annotations={keys.NEG: GENERATED})
    rig.world.wait_for_reason("Synced", "chart", timeout=60)
    assert "readinessGates" not in try_out(cluster, manifests.pod("other", labels={"app": "other"}))["spec"]

    cluster.create(manifests.deployment("chart", 1, nodeName=gated.node(rig.world)))
    (pod,) = eventually(lambda: cluster.list("Pod", labelSelector="app=chart"), timeout=60)
    assert pod["spec"]["readinessGates"] == [GATE]
    assert pod["spec"]["containers"][0]["lifecycle"] == {"preStop": {"sleep": {"seconds": 60}}}
    assert pod["spec"]["terminationGracePeriodSeconds"] == 90

    name, ip = pod["metadata"]["name"], "10.0.0.9"
    cluster.set_pod_status(name, {"ContainersReady": True}, phase="Running", podIP=ip, podIPs=[{"ip": ip}])
    eventually(lambda: cluster.pod_condition(name, keys.GATE).get("reason") == "Attached", timeout=60)


def test_a_protected_service_goes_only_with_its_namespace(rig):
    cluster, app = rig.doomed, {"app": "web"}
    cluster.create_service(selector=app, annotations={keys.NEG: GENERATED, keys.PROTECTED: "true"})
    eventually(cluster.finalizers)
    assert keys.PROTECTED in refusal(cluster.delete_service)
    assert keys.PROTECTED in refusal(cluster.delete, "Service", "")
    # This is the patch that `negsync cleanup` makes.
    assert refusal(cluster.remove_finalizers, "web") is None

    cluster.delete("Namespace", cluster.namespace)
    eventually(lambda: cluster.service() is None, timeout=90)


def test_a_settings_reader_finds_the_settings_and_can_read_no_secret(rig, control_plane):
    tokens = {
        name: control_plane.service_account_token(rig.world.namespace, name) for name in ("tenant", "x")
    }
    reader, stranger = (
        KubeClient(str(control_plane.write_kubeconfig(token=each))) for each in tokens.values()
    )
    (lease,) = eventually(lambda: leases_with_settings(reader, rig.home.namespace))
    assert get_lease(reader, lease.key).settings["allow-neg-name"] == "*=web-*"
    assert read_cluster_uid(reader) == rig.world.uid
    assert leases_with_settings(stranger, rig.home.namespace) == []
    with pytest.raises(KubeError, match="forbidden"):
        reader.get(rig.home.path("Secret"))


def test_a_missing_certificate_stops_the_start(world, tmp_path):
    process = world.start_process(wait=False, webhook_bind_address="127.0.0.1:0", webhook_cert_dir=tmp_path)
    eventually(lambda: not process.child.running, timeout=60)
    complaint = (
        f"negsync: cannot read {tmp_path}/tls.crt: No such file or directory; check --webhook-cert-dir\n"
    )
    assert process.child.log.read_text() == complaint


def test_a_webhook_with_no_source_of_a_certificate_stops_the_start(world):
    process = world.start_process(wait=False, webhook_bind_address="127.0.0.1:0", webhook_secret="tls")
    eventually(lambda: not process.child.running, timeout=60)
    assert "needs --webhook-secret and --webhook-configuration" in process.child.log.read_text()
