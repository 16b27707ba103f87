"""The wiring of `negsync reflect` on a thread. Two namespaces stand for the clusters, each behind a proxy."""

import threading
from contextlib import ExitStack

import pytest

from negsync.controllers.reflect.run import run
from negsync.controllers.reflect.settings import ReflectSettings
from negsync.controllers.reflect.slices import SOURCE_SLICE
from negsync.model import keys
from negsync.model.errors import NegsyncError
from negsync.runtime.process import Process
from negsync.sandbox import manifests
from negsync.sandbox.proxy import Proxy
from tests.support.subscribers import legacy_endpoints, subset
from tests.support.waiting import eventually

ONE, TWO, THREE = "10.0.0.1", "10.0.0.2", "10.0.0.3"
MANAGED_BY = "endpointslice.kubernetes.io/managed-by"


class Link:
    def __init__(self, stack, control_plane, edge, hub):
        self._stack = stack
        self.edge, self.hub = edge, hub
        self.to_edge, self.to_hub = (stack.enter_context(Proxy(control_plane)) for _ in range(2))

    def settings(self, edge=None, cluster_id="edge1", **options):
        namespace = (edge or self.edge).namespace
        return ReflectSettings(
            cluster_id=cluster_id,
            source_kubeconfig=str(self.to_edge.kubeconfig),
            target_kubeconfig=str(self.to_hub.kubeconfig),
            namespace_map={namespace: self.hub.namespace},
            leader_election_namespace=namespace,
            reconcile_requeue_delay_seconds=1,
            **{"namespaces": (namespace,), "leader_elect": False, **options},
        )

    def start(self, wait=True, **options):
        """Returns the way to stop it."""
        process = Process()
        thread = threading.Thread(target=run, args=(self.settings(**options), process))
        thread.start()

        def stop():
            process.stop.set()
            thread.join(30)

        self._stack.callback(stop)
        if wait:
            eventually(lambda: not process.readiness.troubles(), interval=0.01)
        return stop

    def offer(self, endpoints=(ONE,), name="web", accepted="edge1"):
        self.hub.create_service(name, annotations={keys.ACCEPT_FROM: accepted})
        if endpoints is not None:
            self.edge.put_slice(name, endpoints)
        self.edge.create_service(name, annotations={keys.REFLECT: "true"})

    def slices(self, service="web"):
        selector = f"{MANAGED_BY}=reflect.negsync.dev,kubernetes.io/service-name={service}"
        return self.hub.list("EndpointSlice", labelSelector=selector)

    def ips(self, service="web"):
        return {each["addresses"][0] for slice in self.slices(service) for each in slice["endpoints"] or []}

    def wait_for(self, *ips, service="web"):
        def check():
            assert self.ips(service) == set(ips)

        eventually(check)

    def wait_until_told(self, reason):
        return eventually(lambda: self.edge.events("web", reason=reason))[0]["message"]

    def writes(self):
        return self.to_hub.requests(when=lambda request: request.method != "GET")


@pytest.fixture
def link(control_plane, new_cluster, monkeypatch):
    monkeypatch.setattr("negsync.controllers.reflect.reflector._KEEP_SECONDS", 0.1)
    with ExitStack() as stack:
        yield Link(stack, control_plane, new_cluster(), new_cluster())


def test_endpoints_are_followed_by_server_side_apply_under_a_lease_of_its_own(link):
    link.offer([manifests.endpoint(ONE, node="n1", pod="web-1"), manifests.endpoint(TWO, node="virtual")])
    link.start(leader_elect=True, skip_node=("virtual",))
    link.wait_for(ONE)
    (stored,) = link.slices()
    assert stored["endpoints"] == [
        {"addresses": [ONE], "conditions": {"ready": True}, "zone": "us-central1-a"}
    ]
    (manager,) = stored["metadata"]["managedFields"]
    assert (manager["manager"], manager["operation"]) == ("negsync-reflect", "Apply")
    assert link.edge.get("Lease", "negsync-reflect")["spec"]["holderIdentity"]
    link.wait_until_told("Reflected")

    link.edge.put_slice("web", [THREE], name="web-2")
    link.wait_for(ONE, THREE)
    link.edge.delete_slice("web-1")
    link.wait_for(THREE)
    link.edge.put_slice("web", [], name="web-2")
    link.wait_for()


def test_nothing_is_reflected_without_consent_and_the_source_is_told_why(link):
    link.edge.put_slice("web", [ONE])
    link.edge.create_service(annotations={keys.REFLECT: "yes please"})
    link.start()
    assert '"true"' in link.wait_until_told("InvalidAnnotation")
    link.edge.annotate("web", {keys.REFLECT: "true"})
    assert f"{link.hub.namespace}/web" in link.wait_until_told("NoHubService")
    link.hub.create_service(ports={"other": 80}, annotations={keys.ACCEPT_FROM: "edge10,edge"})
    assert "add edge1 to" in link.wait_until_told("NotAccepted")
    assert link.writes() == []

    link.hub.annotate("web", {keys.ACCEPT_FROM: "edge10, edge1"})
    link.wait_for(ONE)
    assert "'http'" in link.wait_until_told("PortNotFound")


@pytest.mark.parametrize(
    "withdraw",
    [
        pytest.param(lambda link: link.hub.annotate("web", {keys.ACCEPT_FROM: None}), id="consent"),
        pytest.param(lambda link: link.edge.annotate("web", {keys.REFLECT: None}), id="annotation"),
        pytest.param(lambda link: link.edge.annotate("web", {keys.REFLECT: "false"}), id="false"),
        pytest.param(lambda link: link.edge.delete_service(), id="source"),
    ],
)
def test_a_withdrawal_removes_the_slices(link, withdraw):
    link.offer()
    link.start()
    link.wait_for(ONE)
    withdraw(link)
    eventually(lambda: link.slices() == [])


def test_a_typo_in_the_annotation_stops_nothing(link):
    link.offer()
    link.start()
    link.wait_for(ONE)
    link.edge.annotate("web", {keys.REFLECT: "ture"})
    link.wait_until_told("InvalidAnnotation")
    link.edge.put_slice("web", [ONE, TWO])
    link.wait_for(ONE, TWO)


@pytest.mark.parametrize("second_id", ["edge2", "edge1"], ids=["another cluster", "another shard"])
def test_several_sources_feed_one_service_beside_its_own_slices(link, new_cluster, second_id):
    other = new_cluster()
    other.put_slice("web", [TWO])
    other.create_service(annotations={keys.REFLECT: "true"})
    link.offer(accepted="edge1,edge2")
    own = link.hub.put_slice("web", [THREE])
    link.start()
    link.start(edge=other, cluster_id=second_id)
    link.wait_for(ONE, TWO)
    link.edge.delete_service()
    link.wait_for(TWO)
    assert len({request.path for request in link.to_hub.requests(method="DELETE")}) == 1
    assert link.hub.get("EndpointSlice", "web-1") == own


def test_a_slice_that_it_does_not_manage_is_never_touched(link):
    link.offer()
    link.start()
    link.wait_for(ONE)
    name = link.slices()[0]["metadata"]["name"]
    taken = link.hub.patch("EndpointSlice", name, {"metadata": {"labels": {MANAGED_BY: "someone-else"}}})
    link.edge.put_slice("web", [TWO])
    link.edge.put_slice("web", [THREE], name="web-2")
    assert name in link.wait_until_told("ReflectFailed")
    link.wait_for(THREE)
    link.edge.delete_service()
    link.wait_for()
    assert link.hub.get("EndpointSlice", name) == taken


def test_a_refused_write_strands_no_endpoint_and_holds_up_no_other_slice(link):
    link.offer()
    link.edge.put_slice("web", [TWO], name="web-2")
    stop = link.start()
    link.wait_for(ONE, TWO)
    stop()
    link.edge.put_slice("web", [ONE], name="web-3")
    link.edge.delete_slice("web-1")
    link.edge.delete_slice("web-2")
    with link.to_hub.fail(500, method="PATCH"):
        link.start()
        link.wait_until_told("ReflectFailed")
        link.wait_for(ONE)
    eventually(lambda: [each["metadata"]["annotations"][SOURCE_SLICE] for each in link.slices()] == ["web-3"])


def test_a_reflection_is_never_reflected(link):
    link.edge.put_slice("web", [TWO], name="from-elsewhere", labels={MANAGED_BY: "reflect.negsync.dev"})
    link.offer()
    link.start()
    link.wait_until_told("Reflected")
    assert link.ips() == {ONE}


def test_an_edit_in_the_hub_is_repaired(link):
    link.offer()
    link.start()
    link.wait_for(ONE)
    name = link.slices()[0]["metadata"]["name"]
    link.hub.patch("EndpointSlice", name, {"endpoints": [{"addresses": [TWO]}]})
    link.wait_for(ONE)
    link.hub.delete_slice(name)
    link.wait_for(ONE)


def test_a_restart_removes_what_is_stale_and_writes_nothing_else(link):
    link.offer([manifests.endpoint(ONE, None, ready=None)])
    link.edge.put_slice("web", [], [], name="web-empty")
    link.offer([TWO], "gone")
    stop = link.start()
    link.wait_for(TWO, service="gone")
    link.wait_until_told("Reflected")
    stop()
    link.edge.delete_service("gone")
    link.to_hub.forget_requests()

    link.start()
    link.wait_for(service="gone")
    eventually(lambda: len(link.edge.events("web", reason="Reflected")) == 2)
    assert {request.method for request in link.writes()} == {"DELETE"}
    assert len(link.slices()) == 2


def test_a_changed_address_type_is_deleted_and_created(link):
    link.offer()
    stop = link.start()
    link.wait_for(ONE)
    stop()
    link.edge.delete_slice("web-1")
    link.edge.put_slice("web", ["fd00::1"], address_type="IPv6")
    link.start()
    link.wait_for("fd00::1")
    assert [each["addressType"] for each in link.slices()] == ["IPv6"]


def test_an_unreachable_source_changes_nothing(link):
    link.offer()
    stop = link.start()
    link.wait_for(ONE)
    stop()
    link.to_hub.forget_requests()
    link.edge.put_slice("web", [TWO])
    # The Services can be listed, and the slices cannot.
    with link.to_edge.cut_off(path="endpointslices") as outage:
        link.start(wait=False)
        eventually(lambda: outage.hits >= 3)
        assert link.writes() == []
    link.wait_for(TWO)


def test_an_unreachable_hub_is_reported_and_caught_up_with(link):
    link.offer()
    link.start()
    link.wait_until_told("Reflected")
    with link.to_hub.cut_off() as outage:
        eventually(lambda: outage.hits >= 2)
        link.edge.put_slice("web", [TWO])
        link.wait_until_told("HubUnreachable")
    link.wait_for(TWO)


def test_a_truncated_source_removes_nothing(link):
    link.offer(None)
    link.edge.put(legacy_endpoints("web", subset([ONE]), subset([TWO], ports={"http": 8081})))
    link.start(endpoint_source="endpoints")
    link.wait_for(ONE, TWO)
    truncated = {"endpoints.kubernetes.io/over-capacity": "truncated"}
    link.edge.put(legacy_endpoints("web", subset([THREE]), annotations=truncated))
    link.wait_until_told("EndpointsUnknown")
    assert link.ips() == {ONE, TWO, THREE}
    link.edge.put(legacy_endpoints("web", subset([THREE])))
    link.wait_for(THREE)


def test_a_namespace_whose_namesake_is_given_to_another_is_not_reflected(link):
    link.offer()
    link.hub.put_slice("web", [TWO])
    link.hub.annotate("web", {keys.REFLECT: "true"})
    link.start(namespaces=(link.edge.namespace, link.hub.namespace))
    eventually(lambda: link.hub.events("web", reason="NamespaceTaken"))
    assert link.ips() == {ONE}


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        (lambda link: link.to_edge.cut_off(), "the source cluster: cannot reach .* --source-kubeconfig"),
        (lambda link: link.to_hub.fail(401), "the target cluster: .* --target-kubeconfig"),
        (lambda link: link.to_hub.fail(403, path="endpointslices"), "in the hub: "),
    ],
    ids=["source", "credentials", "permission"],
)
def test_a_failure_at_the_start_names_its_cluster(link, fault, complaint):
    fault(link)
    with pytest.raises(NegsyncError, match=complaint):
        run(link.settings(), Process())
