import json
import os
import pty
import signal
import subprocess
from contextlib import suppress

import pytest

from negsync.model import keys
from tests.support.commands import (
    LOCAL,
    command_line,
    made_by_negsync,
    namespace_reader,
    negsync,
    put_lease,
    synced_once,
)
from tests.support.waiting import eventually
from tests.support.world import POD_A, POD_B, A, B

HOSTILE = "[red]x[/red]:smile:\x1b]0;title\x07\u202e\nforged"


def status(world, *args, **settings):
    return negsync(world, "status", *(args or ["-A"]), "-o", "json", **settings)


def rows(result):
    assert result.out, result.err
    negs = [neg for service in result.json["services"] for neg in service["negs"]]
    return [(neg["zone"], neg["wanted"], neg["attached"], neg["trouble"]) for neg in negs]


IN_SYNC = [(A, 1, 1, ""), (B, 1, 1, "")]


@pytest.fixture
def web(world):
    world.web()
    made_by_negsync(world)
    return world


def test_what_a_retired_zone_keeps_is_shown_with_the_reason(web):
    (service,) = status(web, neg_zones=A).json["services"]
    ((held,),) = (neg["held"] for neg in service["negs"] if neg["zone"] == B)
    assert held["endpoints"] == [f"{POD_B}:8080"]
    assert held["reason"] == "it does not work in its new NEG yet"


def test_in_a_pipe_each_neg_is_one_plain_line(web):
    web.by_hand.create_backend_service("lb", shows_health=True)
    web.by_hand.put_backend("lb", A, "web")
    result = negsync(web, "status", f"{web.namespace}/web")
    assert result.code == 0
    *table, no_controller, unused = result.out.splitlines()
    assert unused.startswith(f"{web.namespace}/web: NoBackendService: NEG web in {B} gets no traffic")
    assert no_controller.startswith("NoController: ")
    assert [line.split() for line in table] == [
        ["SERVICE", "PORT", "ZONE", "NEG", "WANTED", "ATTACHED", "HEALTH", "TROUBLE"],
        [f"{web.namespace}/web", "80", A, "web", "1", "1", "1", "healthy", "-"],
        [f"{web.namespace}/web", "80", B, "web", "1", "1", "-", "-"],
    ]
    assert "context sandbox, project demo-project, cluster prod1; no controller has published" in result.err
    assert (len(web.cloud.requests("listEndpoints")), web.cloud.writes()) == (2, [])


def test_each_trouble_is_a_finding(web):
    web.cluster.put_slice("web", [(POD_A, A), ("10.0.0.2", A), (POD_B, B)])
    web.by_hand.attach(A, "web", [("10.0.0.9", 8080)])
    web.by_hand.delete_neg(B, "web")
    web.by_hand.create_backend_service("lb", shows_health=True, initial_health="UNHEALTHY")
    web.by_hand.put_backend("lb", A, "web")
    result = status(web)
    trouble = f"not attached: 10.0.0.2:8080; not detached: 10.0.0.9:8080; unhealthy: {POD_A}:8080"
    assert (result.code, rows(result)) == (1, [(A, 2, 2, trouble), (B, 1, None, "does not exist")])


def test_a_service_with_no_ready_endpoint_is_a_finding(world):
    world.web(endpoints=[])
    made_by_negsync(world, ips=(None, None))
    result = status(world)
    assert (result.code, rows(result)[0]) == (1, (A, 0, 0, "no ready endpoint in any zone"))


def test_a_paused_service_still_shows_its_negs(web):
    web.cluster.annotate("web", {keys.PAUSED: "true"})
    result = status(web)
    assert (result.code, rows(result)) == (1, IN_SYNC)
    assert [each["reason"] for each in result.json["services"][0]["problems"]] == ["Paused"]


def test_namespaces_are_chosen_as_with_kubectl(web, new_cluster, control_plane):
    other = new_cluster()
    other.create_service("api", annotations={keys.NEG: {"exposed_ports": {"80": {}}}})
    own, others = f"{web.namespace}/web", f"{other.namespace}/api"
    settings = {
        "namespaces": f"{web.namespace},{other.namespace}",
        "kubeconfig": control_plane.write_kubeconfig(namespace=other.namespace),
    }
    for args, expected in (
        (["--context", "sandbox"], {others}),
        (["api"], {others}),
        (["-n", web.namespace], {own}),
        ([own], {own}),
        (["-A"], {own, others}),
    ):
        assert {each["service"] for each in status(web, *args, **settings).json["services"]} == expected


def test_beside_a_namespace_a_name_may_have_its_kind(web):
    assert rows(status(web, "svc/web", "-n", web.namespace)) == IN_SYNC
    assert "is not in namespace" in status(web, "pod/web", "-n", web.namespace).err


def test_mistakes_are_errors_of_one_line(web):
    web.cluster.create_service("plain")
    for args, words in (
        ([f"{web.namespace}/none"], "there is no Service"),
        ([f"{web.namespace}/plain"], "no NEG annotation"),
        (["-A", "-n", "x"], "-A cannot"),
        (["a/web", "-n", "b"], "leave out -n"),
        (["-n", "../x"], "not the name of a namespace"),
        (["-n", "default"], "not in this controller's --namespaces"),
        (["--interval", "soon"], "not a duration"),
        (["--context", "none"], "--context"),
    ):
        result = status(web, *args)
        assert (result.code, result.out) == (2, "")
        assert words in result.err.splitlines()[-1]


def test_the_settings_come_from_the_lease_wherever_none_is_given(world):
    world.web()
    synced_once(world, address_map="10.0.0.0/16=100.64.0.0/16")
    result = status(world, only=LOCAL)
    assert (result.code, rows(result)) == (0, IN_SYNC)
    assert f"cluster prod1; settings from Lease {world.namespace}/negsync" in result.err
    assert f"not attached: {POD_A}" in rows(status(world, only=LOCAL, address_map=""))[0][3]


def test_a_lease_cannot_redirect_the_command(web):
    forged = {"compute-endpoint": "http://127.0.0.1:1", "kubeconfig": "/none", "dry-run": "x", "new": "1"}
    put_lease(web, "negsync", web.flags() | forged | {"log-level": "x", "workers": 5})
    assert rows(status(web, only=LOCAL)) == IN_SYNC
    put_lease(web, "negsync", web.flags(project_id="../other"))
    assert f"project-id on Lease {web.namespace}/negsync" in status(web, only=LOCAL).err
    put_lease(web, "negsync", "[not JSON")
    assert "no controller has published" in status(web).err


def test_a_lease_in_another_namespace_is_pointed_out_and_never_used(web):
    put_lease(web, "negsync", web.flags(address_map="10.0.0.0/16=100.64.0.0/16"))
    result = status(web, leader_election_id=web.namespace, leader_election_namespace=None)
    assert rows(result) == IN_SYNC
    assert "set --leader-election-namespace" in result.err


def test_among_shards_the_one_that_serves_the_namespace_is_taken(web):
    put_lease(web, "one", web.flags())
    put_lease(web, "two", web.flags(namespaces="elsewhere", project_id="other"))
    assert rows(status(web, "-n", web.namespace, only=LOCAL)) == IN_SYNC
    result = status(web, only=LOCAL)
    assert result.code == 2
    assert "one, two; choose one with --leader-election-id" in result.err
    assert rows(status(web, only=LOCAL, leader_election_id="one")) == IN_SYNC


def test_with_no_google_credentials_the_kubernetes_side_is_checked(web):
    result = status(web, compute_endpoint="https://127.0.0.1:1")
    assert (result.code, rows(result)) == (2, [(A, 1, None, ""), (B, 1, None, "")])
    assert "Could not check anything in Google Cloud: no Google credentials" in result.err
    web.cluster.annotate("web", {keys.NEG: "{oops"})
    assert status(web, compute_endpoint="https://127.0.0.1:1").code == 1


def test_a_zone_that_is_down_hides_no_other(web):
    web.cloud.behaviour.unreachable_zones.add(B)
    result = status(web)
    assert (result.code, rows(result)) == (2, [(A, 1, 1, ""), (B, 1, None, "")])
    assert f"Could not check the NEGs in {B}" in result.err


@pytest.mark.parametrize("knows_uid", [True, False])
def test_one_namespace_needs_no_cluster_wide_list(web, control_plane, knows_uid):
    kubeconfig = namespace_reader(web, control_plane, knows_uid=knows_uid)

    def check():
        result = status(web, "web", kubeconfig=kubeconfig, namespaces=None)
        assert rows(result) == (IN_SYNC if knows_uid else [(A, 1, None, ""), (B, 1, None, "")])
        assert "you may not read Lease" in result.err
        assert ("default/kubernetes" in result.err) != knows_uid

    eventually(check)


@pytest.fixture
def hostile(world):
    world.web()
    marker = json.loads(world.marker(uid="another")) | {"cluster": HOSTILE}
    world.by_hand.create_neg(A, "web", description=json.dumps(marker))
    return world


def test_text_from_the_cloud_is_never_a_control_code(hostile):
    for command in ("status", "plan"):
        text = negsync(hostile, command, "-A").out
        assert r"[red]x[/red]:smile:\x1b]0;title\x07\u202e\nforged" in text
        assert text.replace("\n", "").isprintable()
    result = status(hostile)
    assert result.out.replace("\n", "").isprintable()
    assert HOSTILE in result.json["services"][0]["problems"][0]["message"]


def test_on_a_terminal_there_is_color_and_text_is_still_no_markup(hostile):
    ours, theirs = pty.openpty()
    command = command_line(hostile, "explain", f"{POD_A}:8080")
    env = {**os.environ, "COLUMNS": "300", "TERM": "xterm", "NO_COLOR": ""}
    with subprocess.Popen(command, stdout=theirs, env=env) as process, open(ours, "rb", 0) as terminal:
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while chunk := terminal.read(4096):
                shown += chunk
    assert process.returncode == 1
    assert b"\x1b[31mbroken" in shown
    assert rb"[red]x[/red]:smile:\x1b]0;title\x07" in shown


def test_watch_prints_again_only_on_a_change_until_interrupted(web):
    command = command_line(web, "status", "-n", web.namespace, "--watch", "--interval=100ms", "-o", "json")
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        try:
            assert not json.loads(process.stdout.readline())["troubled"]
            eventually(lambda: len(web.cloud.requests("aggregatedList")) >= 3)
            web.by_hand.detach(A, "web", [(POD_A, 8080)])
            assert json.loads(process.stdout.readline())["troubled"]
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()
