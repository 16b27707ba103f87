import secrets

import pytest

from negsync.kube.client import STRATEGIC_PATCH
from negsync.model import keys
from negsync.sandbox import manifests
from tests.support.commands import (
    made_by_negsync,
    namespace_reader,
    negsync,
    pod_entry,
    put_lease,
    synced_once,
)
from tests.support.waiting import eventually
from tests.support.world import POD_A, POD_B, A, B

CHAIN = (
    "annotation,selector,slice,readiness,port,zone,ownership,attached,backend service,capacity,health,gate"
)
ADDRESS = (POD_A, 8080)


def serve(world, address=ADDRESS):
    made_by_negsync(world, ips=(address[0], None), port=address[1])
    world.by_hand.create_backend_service("lb", shows_health=True)
    for zone in (A, B):
        world.by_hand.put_backend("lb", zone, "web")


@pytest.fixture
def serving(world):
    """Pod web-0 gets traffic, and every link holds."""
    world.cluster.create_pod("web-0", ip=POD_A, labels={"app": "web"}, readiness_gates=[keys.GATE])
    world.cluster.set_pod_status("web-0", {keys.GATE: True, "Ready": True})
    world.web(endpoints=[pod_entry()])
    serve(world)
    return world


def explain(world, subject=None, **settings):
    result = negsync(world, "explain", subject or f"{world.namespace}/web-0", "-o", "json", **settings)
    assert result.out, result.err
    (trace,) = result.json["traces"]
    return result.code, trace


def detail(trace, link):
    return next(each["text"] for each in trace["links"] if each["link"] == link)


def assert_both_commands_map(world, port, ip, mapped):
    """The NEG holds `ip`, so with a map both must ask for `mapped` in its place."""
    assert negsync(world, "status", "-A").code == 0
    address_map = f"{ip}/32={mapped}/32"
    shown = negsync(world, "status", "-A", address_map=address_map).out
    assert f"not attached: {mapped}:{port}; not detached: {ip}:{port}" in shown
    _, trace = explain(world, f"{mapped}:{port}", address_map=address_map)
    assert trace["links"][-1]["text"] == f"{mapped}:{port} is not in NEG {A}/web"


def replace_neg(world, **options):
    world.by_hand.remove_backend("lb", A, "web")
    world.by_hand.delete_neg(A, "web")
    if options:
        world.by_hand.create_neg(A, "web", **options)


def close_gate(world):
    world.cluster.set_pod_status("web-0", {keys.GATE: False, "Ready": False})
    world.cluster.put_slice("web", [pod_entry(ready=False)])


def fail_probe(world):
    world.cluster.set_pod_status("web-0", {"ContainersReady": False, "Ready": False})
    world.cluster.put_slice("web", [pod_entry(ready=False)])


def pause_and_detach(world):
    world.cluster.annotate("web", {keys.PAUSED: "true"})
    world.by_hand.detach(A, "web", [ADDRESS])


def select_others(world):
    world.cluster.patch_service("web", {"spec": {"selector": {"app": "web", "track": "blue"}}})


BREAKS = [
    ("annotation", "asks for no NEG", lambda w: w.cluster.annotate("web", {keys.NEG: None})),
    ("annotation", "exposed_prots", lambda w: w.cluster.annotate("web", {keys.NEG: {"exposed_prots": {}}})),
    ("selector", "track=blue", select_others),
    ("slice", "lists the pod", lambda w: w.cluster.put_slice("web", [])),
    ("readiness", "the pod is not ready", fail_probe),
    ("readiness", "terminating", lambda w: w.cluster.put_slice("web", [pod_entry(terminating=True)])),
    ("port", "no port 81", lambda w: w.cluster.annotate("web", {keys.NEG: {"exposed_ports": {"81": {}}}})),
    ("port", "no port named", lambda w: w.cluster.put_slice("web", [pod_entry()], {"other": 9090})),
    ("port", "hostPort", lambda w: w.cluster.annotate("web", {keys.TARGET: "host-port"})),
    ("zone", f"does not exist in {A}", replace_neg),
    ("ownership", "--allow-adopt", lambda w: replace_neg(w, description="Terraform")),
    ("attached", f"{POD_A}:8080 is not in NEG", lambda w: w.by_hand.detach(A, "web", [ADDRESS])),
    ("attached", keys.PAUSED, pause_and_detach),
    ("backend service", "no backend service", lambda w: w.by_hand.remove_backend("lb", A, "web")),
    ("capacity", "is 0 in global/lb", lambda w: w.by_hand.put_backend("lb", A, "web", capacityScaler=0)),
    ("health", "UNHEALTHY", lambda w: w.by_hand.set_health(A, "web", ADDRESS, "UNHEALTHY")),
    ("gate", "the gate is closed", close_gate),
]


@pytest.mark.parametrize(("link", "words", "break_it"), BREAKS, ids=[each[1] for each in BREAKS])
def test_a_broken_link_is_named_with_its_fix(serving, link, words, break_it):
    break_it(serving)
    code, trace = explain(serving, readiness_gates=True)
    *sound, last = trace["links"]
    assert (code, last["link"], last["verdict"]) == (1, link, "broken")
    assert last["mend"] and words in last["text"] + last["mend"]
    chain = CHAIN.split(",")
    assert [(each["link"], each["verdict"]) for each in sound] == [
        (x, "ok") for x in chain[: chain.index(link)]
    ]


def test_every_link_is_broken_by_some_test():
    assert {link for link, _, _ in BREAKS} == set(CHAIN.split(","))


def test_a_pod_that_gets_traffic_passes_every_link_and_nothing_is_written(serving):
    code, trace = explain(serving)
    assert code == 0
    assert [(each["link"], each["verdict"]) for each in trace["links"]] == [
        (x, "ok") for x in CHAIN.split(",")
    ]
    for subject in (f"{POD_A}:8080", POD_A, f"svc/{serving.namespace}/web"):
        assert explain(serving, subject) == (0, trace)
    assert serving.cloud.writes() == []


def test_the_text_ends_with_the_break_and_the_fix(serving):
    close_gate(serving)
    result = negsync(serving, "explain", "web-0", "-n", serving.namespace)
    *_, broken, fix = result.out.splitlines()
    assert broken.split()[:2] == ["readiness", "broken"]
    assert fix.startswith("Fix: run the controller with --readiness-gates")


def test_an_address_is_translated_back_through_the_address_map(world):
    world.cluster.create_pod("web-0", ip=POD_A)
    world.web(endpoints=[pod_entry()])
    serve(world, ("100.64.0.1", 8080))
    for subject in ("100.64.0.1:8080", f"{POD_A}:8080", "100.64.0.1", POD_A):
        code, trace = explain(world, subject, address_map="10.0.0.0/16=100.64.0.0/16")
        assert (code, trace["pod"], trace["endpoint"]) == (0, f"{world.namespace}/web-0", "100.64.0.1:8080")


def test_a_host_port_leads_to_its_pod(world):
    container = {
        "name": "app",
        "image": "example.invalid/a",
        "ports": [{"containerPort": 8080, "hostPort": 30}],
    }
    world.cluster.create_pod("web-0", ip=POD_A, containers=[container])
    world.cluster.set_pod_status("web-0", hostIP="192.168.0.7", hostIPs=[{"ip": "192.168.0.7"}])
    world.web(endpoints=[pod_entry()], annotations={keys.TARGET: "host-port"})
    serve(world, ("192.168.0.7", 30))
    code, trace = explain(world, "192.168.0.7:30")
    assert (code, trace["pod"]) == (0, f"{world.namespace}/web-0")
    assert_both_commands_map(world, 30, "192.168.0.7", "100.64.0.7")


def test_a_node_port_leads_to_its_node_and_a_pod_to_its_node_port(world):
    name, ip = f"node-{secrets.token_hex(4)}", "192.168.77.1"
    world.cluster.create(manifests.node(name, A, ip))
    world.cluster.create_pod("web-0", ip=POD_A)
    service = world.web(
        endpoints=[pod_entry(node=name)],
        annotations={keys.TARGET: "node-port"},
        type="NodePort",
        externalTrafficPolicy="Local",
    )
    port = service["spec"]["ports"][0]["nodePort"]
    serve(world, (ip, port))
    code, trace = explain(world)
    assert (code, trace["endpoint"]) == (0, f"{ip}:{port}")
    assert explain(world, f"{ip}:{port}")[0] == 0
    assert_both_commands_map(world, port, ip, "100.64.77.1")

    world.cluster.put_slice("web", [pod_entry(node="another")])
    code, trace = explain(world, f"{ip}:{port}")
    assert (code, trace["links"][-1]["text"]) == (1, f"node {name} has no ready pod of the Service")


def test_an_address_that_is_stale_on_the_wrong_port_or_unknown_is_told_apart(serving):
    serving.by_hand.attach(B, "web", [("10.9.9.9", 8080)])
    code, stale = explain(serving, "10.9.9.9:8080")
    assert (code, stale["service"], stale["links"][-1]["link"]) == (1, f"{serving.namespace}/web", "slice")
    assert f"goes to {POD_A}:8080, not to" in detail(explain(serving, f"{POD_A}:9")[1], "port")
    code, unknown = explain(serving, "10.8.8.8:8080")
    assert (code, unknown["service"]) == (1, None)


def test_an_unmapped_zone_goes_to_the_default_and_is_no_break(serving):
    serving.cluster.put_slice("web", [pod_entry(zone="rack-9")])
    code, trace = explain(serving)
    assert (code, detail(trace, "zone")) == (0, f"rack-9 is not mapped, so it goes to the default, {A}")


def test_a_service_of_another_shard_is_named_as_such(serving):
    for shard, words in (
        ({"service_selector": "team=a"}, "--service-selector"),
        ({"namespaces": "a"}, "--namesp"),
    ):
        code, trace = explain(serving, **shard)
        assert code == 1
        assert words in detail(trace, "annotation")


def test_what_only_the_controller_can_know_becomes_the_fix(world):
    world.cloud.behaviour.refused_ips.add(POD_A)
    world.cluster.create_pod("web-0", ip=POD_A)
    world.web(endpoints=[pod_entry()])
    controller = world.start()
    world.wait_for_reason("EndpointsRefused")
    eventually(world.status)
    controller.stop()
    last = explain(world)[1]["links"][-1]
    assert last["link"] == "attached"
    assert "refuses to attach" in last["mend"]


def test_without_the_cloud_the_kubernetes_side_is_still_checked(serving):
    serving.cloud.behaviour.down = True
    code, trace = explain(serving)
    unchecked = [each["link"] for each in trace["links"] if each["verdict"] == "unchecked"]
    assert (code, unchecked) == (2, ["ownership", "attached", "backend service", "capacity", "health"])
    fail_probe(serving)
    code, trace = explain(serving)
    assert (code, trace["links"][-1]["link"]) == (1, "readiness")


@pytest.mark.parametrize(
    ("trouble", "what"),
    [("denied_permissions", "compute.backendServices.list"), ("unreachable_regions", "us-central1")],
)
def test_backend_services_that_cannot_be_listed_do_not_pass_for_none(serving, trouble, what):
    getattr(serving.cloud.behaviour, trouble).add(what)
    code, trace = explain(serving)
    assert [each["link"] for each in trace["links"] if each["verdict"] != "ok"] == [
        "backend service",
        "capacity",
    ]
    assert code == 2


@pytest.mark.parametrize(
    "subject",
    [
        "10.0.0",
        "10.0.0.1:",
        "svc/",
        "svc/none",
        "svc/a/b/c",
        "10.0.0.1:0",
        "[::1]:80",
        "a/b/c",
        "Web",
        "",
        "default/none",
    ],
)
def test_a_bad_subject_is_a_one_line_error(world, subject):
    result = negsync(world, "explain", subject)
    assert (result.code, result.out) == (2, "")
    assert result.err.splitlines()[-1].startswith("negsync: ")


def test_a_pod_that_is_kept_unready_by_its_gate_gets_the_gates_own_explanation(serving):
    close_gate(serving)
    waiting = {"type": keys.GATE, "status": "False", "message": "It is not attached to NEG other yet."}
    serving.cluster.patch("Pod", "web-0/status", {"status": {"conditions": [waiting]}}, STRATEGIC_PATCH)
    serving.cluster.put_slice("web", [pod_entry(ready=False)])
    last = explain(serving)[1]["links"][-1]
    assert last["link"] == "readiness" and "NEG other" in last["text"]


def last_link(world, subject, **settings):
    code, trace = explain(world, subject, **settings)
    assert code == 1
    return trace["links"][-1]


def test_another_controllers_gate_is_named(world):
    world.cluster.create_pod("web-0", ip=POD_A, readiness_gates=[keys.GATE, "example.com/warm"])
    world.cluster.set_pod_status("web-0", {"Ready": False})
    world.web(endpoints=[pod_entry(ready=False)])
    last = last_link(world, None, readiness_gates=True)
    assert last["link"] == "readiness" and last["text"].endswith("is not True: example.com/warm")


def test_a_service_is_explained_by_its_endpoints_and_those_that_end_alike_are_shown_once(serving):
    more = [manifests.endpoint(ip, B) for ip in (POD_B, "10.0.1.2")]
    serving.cluster.put_slice("web", [pod_entry(), *more, manifests.endpoint("10.0.1.3", terminating=True)])
    result = negsync(serving, "explain", "service/web", "-n", serving.namespace)
    headings = [
        line for line in result.out.splitlines() if line.startswith(("Pod", "Endpoint", "The result"))
    ]
    through = f"through Service {serving.namespace}/web, port 80"
    assert result.code == 1
    assert headings == [
        f"Pod {serving.namespace}/web-0, {through}",
        f"Endpoint {POD_B}:8080, {through}",
        "The result is the same for 1 more: 10.0.1.2:8080",
    ]

    serving.cluster.put_slice("web", [])
    assert "has no endpoints" in last_link(serving, f"services/{serving.namespace}/web")["text"]
    serving.cluster.patch_service("web", {"spec": {"selector": {"app": "web"}}})
    assert explain(serving, f"svc/{serving.namespace}/web")[1]["pod"] == f"{serving.namespace}/web-0"


def test_a_pod_in_a_namespace_that_is_named_like_a_kind_is_still_found(world):
    world.cluster.kube.request("POST", manifests.path("Namespace"), body=manifests.namespace("services"))
    world.cluster.kube.request("POST", manifests.path("Pod", "services"), body=manifests.pod("web-0"))
    assert explain(world, "services/web-0")[1]["pod"] == "services/web-0"


def test_a_bare_ip_shows_each_of_its_matches(serving):
    serving.cluster.put_slice("admin", [pod_entry()], {"http": 9090})
    serving.cluster.create_service("admin", annotations={keys.NEG: {"exposed_ports": {"80": {}}}})
    result, here = negsync(serving, "explain", POD_A), serving.namespace
    warning, count, *_ = result.out.splitlines()
    assert (
        result.code == 1 and warning.startswith("NoController") and count.startswith(f"{POD_A} has 2 matches")
    )
    assert [line for line in result.out.splitlines() if line.startswith("Pod")] == [
        f"Pod {here}/web-0 at {POD_A}:9090, through Service {here}/admin, port 80",
        f"Pod {here}/web-0 at {POD_A}:8080, through Service {here}/web, port 80",
    ]
    serving.by_hand.attach(B, "web", [("10.9.9.9", 8080)])
    assert "lists 10.9.9.9:8080" in last_link(serving, "10.9.9.9")["text"]


def test_each_reason_for_leaving_out_a_node_is_explained(world):
    here, pool = world.namespace, {"pool": world.namespace}
    nodes = {
        "is about to be removed": {"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]},
        "is virtual": {"labels": pool | {"type": "virtual-kubelet"}},
        "is labelled": {"labels": pool | {"node.kubernetes.io/exclude-from-external-load-balancers": ""}},
        "is not matched by": {"labels": {}},
        "is not Ready": {"ready": False},
    }
    world.cluster.create(manifests.node(f"{here}-good", A, "192.168.78.100", labels=pool))
    annotations = {keys.TARGET: "node-port", keys.NODE_SELECTOR: f"pool={here}"}
    service = world.web(annotations=annotations, type="NodePort")
    serve(world, ("192.168.78.100", service["spec"]["ports"][0]["nodePort"]))
    for index, (words, options) in enumerate(nodes.items(), 1):
        name, ip = f"{here}-{index}", f"192.168.78.{index}"
        world.cluster.create(manifests.node(name, A, ip, **{"labels": pool, **options}))
        last = last_link(world, ip)
        assert last["text"].startswith(f"node {name} {words}") and last["mend"]

    traces = negsync(world, "explain", f"svc/{here}/web", "-o", "json").json["traces"]
    assert {each["node"]: each["links"][-1]["verdict"] for each in traces} == {
        f"{here}-good": "ok",
        f"{here}-5": "broken",
    }
    world.cluster.annotate("web", {keys.NODE_SELECTOR: "pool=none"})
    assert "no Node is eligible" in last_link(world, f"svc/{here}/web")["text"]
    world.cluster.annotate("web", {keys.NODE_SELECTOR: "pool: none"})
    assert "is not a label selector" in last_link(world, f"svc/{here}/web")["text"]


def test_a_tenant_gets_a_true_answer_or_hears_what_was_not_checked(serving, control_plane):
    tenant = {"kubeconfig": namespace_reader(serving, control_plane, knows_uid=False), "only": ()}
    tenant |= {"compute_endpoint": serving.server.url, "project_id": serving.cloud.project}
    cloud_links = ["zone", "ownership", "attached", "backend service", "capacity", "health"]

    def unchecked(subject):
        code, trace = explain(serving, subject, **tenant)
        assert code == 2
        return [each["link"] for each in trace["links"] if each["verdict"] != "ok"]

    eventually(lambda: unchecked("svc/web") == cloud_links)
    assert unchecked(POD_A) == cloud_links
    assert unchecked("10.8.8.8") == ["slice"]
    assert f"any namespace but {serving.namespace}" in negsync(serving, "explain", POD_A, **tenant).err

    reported = {"type": keys.SYNCED, "status": "False", "reason": "NotAllowed", "message": "ask for a grant"}
    status = {"conditions": [reported | {"lastTransitionTime": manifests.timestamp()}]}
    serving.cluster.patch("Service", "web/status", {"status": status})
    assert "NotAllowed: the controller reports: ask for" in negsync(serving, "explain", "web-0", **tenant).out

    serving.cluster.patch_service("web", {"spec": {"type": "NodePort"}})
    serving.cluster.annotate("web", {keys.TARGET: "node-port"})
    assert unchecked(POD_A) == ["port", *cloud_links]
    fail_probe(serving)
    assert last_link(serving, "web-0", **tenant)["link"] == "readiness"


def test_a_limit_is_named_as_the_cause(world):
    world.cluster.create_pod("web-0", ip=POD_A)
    world.web(endpoints=[pod_entry()])
    for flag, value in (("allow-neg-name", "other=x"), ("allow-address-range", "*=10.9.0.0/16")):
        answer = negsync(world, "explain", POD_A, "-o", "json", **{flag: value}).json
        ((trace,), (service,)) = answer["traces"], answer["services"]
        (limit,) = service["problems"] + service["notices"]
        assert f"--{flag}" in limit["message"] and trace["links"][-1]["mend"] == limit["message"]
        if not world.by_hand.negs():
            made_by_negsync(world, ips=(None, None))


def test_the_negs_that_a_protected_service_keeps_are_traced(serving):
    status = {"network_endpoint_groups": {"80": "web"}, "zones": [A, B]}
    serving.cluster.annotate("web", {keys.NEG: None, keys.PROTECTED: "true", keys.NEG_STATUS: status})
    for subject in (None, f"{POD_A}:8080"):
        _, trace = explain(serving, subject)
        assert f"{keys.PROTECTED} keeps its NEG" in detail(trace, "annotation")
        assert ",".join(each["link"] for each in trace["links"]) == CHAIN


def test_a_deletion_that_waits_for_a_controller_says_so_as_status_does(world):
    world.web()
    synced_once(world)
    world.cluster.delete_service()
    subject = f"svc/{world.namespace}/web"
    warnings = negsync(world, "status", "-n", world.namespace, "-o", "json").json["warnings"]
    (expected,) = [each for each in warnings if each["reason"] == "NoController"]
    result = negsync(world, "explain", subject)
    assert result.code == 1
    assert "is being deleted" in result.out
    assert f"NoController: {expected['message']}" in result.out

    renewed = {"holderIdentity": "a", "renewTime": "2999-01-01T00:00:00.000000Z"}
    put_lease(world, "negsync", world.flags(), **renewed)
    assert negsync(world, "explain", subject, "-o", "json").json["warnings"] == []
