"""A release with the default values: the API server reaches its webhook through the chart's Service."""

import base64
import json
from datetime import UTC, datetime

import pytest

from negsync.kube.access import is_allowed
from negsync.model import keys
from negsync.model.objects import Key
from negsync.sandbox import manifests
from negsync.webhook.keypair import KeyPair
from tests.support.commands import negsync
from tests.support.installed import *  # noqa: F403
from tests.support.tools import HOME_NAMESPACE, helm, tool
from tests.support.waiting import consistently, eventually
from tests.support.world import WEB

pytestmark = pytest.mark.xdist_group("defaults")

APP = {"app": "web"}
BOTH, SLEEP_ONLY, NEITHER = (True, 60), (False, 60), (False, None)


def protections(cluster, labels=APP):
    """Whether a new pod would get the gate, and the length of its sleep."""
    body = manifests.pod("new", labels=labels)
    spec = json.loads(cluster.kube.request("POST", cluster.path("Pod"), body=body, query={"dryRun": "All"}))[
        "spec"
    ]
    hook = spec["containers"][0].get("lifecycle", {}).get("preStop", {})
    return "readinessGates" in spec, hook.get("sleep", {}).get("seconds")


def annotate_a_service(cluster):
    cluster.create_service(selector=APP, annotations={keys.NEG: WEB})
    # The replicas take turns, and each has a cache of its own.
    eventually(lambda: [protections(cluster) for _ in range(4)] == [BOTH] * 4)


def doctor(world, release):
    """The checks of the webhook and of RBAC, with the settings that are on the Lease."""
    eventually(release.leader)
    account = f"--service-account={HOME_NAMESPACE}/{release.name}"
    result = negsync(world, "doctor", "--output=json", account, only=("kubeconfig", "compute-endpoint"))
    return {check["name"]: check["result"] for check in result.json["checks"]}


def requests_of(replica):
    return replica.metric("negsync_webhook_requests_total", resource="pods")


def test_one_annotation_protects_new_pods_until_they_opt_out(world, install):
    release, cluster = install(running=2), world.cluster
    assert [requests_of(each) for each in release.replicas] == [0, 0]
    annotate_a_service(cluster)
    assert all(map(requests_of, release.replicas))
    assert protections(cluster, {"app": "green"}) == NEITHER
    assert protections(cluster, {"app": "green", keys.INJECT: "true"}) == SLEEP_ONLY

    # The selectors keep these from the webhook altogether.
    before = sum(map(requests_of, release.replicas))
    assert protections(cluster, APP | {keys.INJECT: "false"}) == NEITHER
    assert sum(map(requests_of, release.replicas)) == before
    for value, expected in (("false", NEITHER), (None, BOTH)):
        cluster.patch("Namespace", cluster.namespace, {"metadata": {"labels": {keys.INJECT: value}}})
        eventually(lambda expected=expected: protections(cluster) == expected)

    checks = doctor(world, release)
    assert (checks["webhook pods"], checks["webhook services"]) == ("ok", "ok")
    assert checks[f"rbac secrets {release.name}-webhook-tls"] == "ok"
    assert {result for name, result in checks.items() if name.startswith("rbac")} == {"ok"}

    eventually(release.leader).child.kill()
    assert protections(cluster) == BOTH
    for replica in release.replicas:
        replica.child.kill()
    assert protections(cluster) == NEITHER
    checks = doctor(world, release)
    assert (checks["webhook pods"], checks["webhook services"]) == ("warning", "warning")


def test_neither_a_renewal_nor_another_render_skips_a_request(world, install, home):
    release = install(running=2)
    annotate_a_service(world.cluster)
    bundles = release.ca_bundles()

    release.upgrade()
    rendered = helm("template", release.values, release=release.name)
    tool("kubectl", "--kubeconfig", release.access.kubeconfig, "apply", "--filename=-", stdin=rendered)
    assert release.ca_bundles() == bundles
    consistently(lambda: protections(world.cluster) == BOTH)

    def renewed():
        if protections(world.cluster) != BOTH:
            pytest.fail("a request skipped the webhook")
        logs = (each.child.log.read_text() for each in release.replicas)
        return all(log.count("The webhook has a new certificate") == 2 for log in logs)

    home.patch("Secret", f"{release.name}-webhook-tls", {"data": None})
    eventually(renewed, timeout=90, interval=0.2)
    consistently(lambda: protections(world.cluster) == BOTH)
    assert release.ca_bundles() != bundles


def test_the_certificate_that_an_earlier_chart_generated_stays_trusted(install, home):
    release = install(running=0)
    former = KeyPair.issue(["former"], datetime.now(UTC)).certificate
    data = {"ca.crt": base64.b64encode(former).decode()}
    home.create({"kind": "Secret", "metadata": {"name": f"{release.name}-webhook"}, "data": data})
    release.upgrade()
    assert release.ca_bundles() == [former] * 2
    home.delete("Secret", f"{release.name}-webhook")
    release.start()
    release.upgrade()
    assert [(each.count(b"BEGIN"), former in each) for each in release.ca_bundles()] == [(2, True)] * 2


def test_the_old_leader_keeps_its_lease_when_an_upgrade_renames_it(world, install, home):
    release = install(leaseName="first")
    eventually(lambda: home.get("Lease", "first"))
    for values in ({"leaseName": "second"}, {"leaseName": "", "namespaces": [world.namespace]}):
        release.upgrade(**values)
    account, lease = Key(HOME_NAMESPACE, release.name), Key(HOME_NAMESPACE, "first")
    consistently(lambda: is_allowed(home.kube, account, "update", "leases.coordination.k8s.io", lease))
    renewed = home.get("Lease", "first")["spec"]["renewTime"]
    eventually(lambda: home.get("Lease", "first")["spec"]["renewTime"] != renewed)
    assert release.account.refused() == set()
