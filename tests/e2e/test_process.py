"""The process as an operator sees it: its start, probes, metrics, logs, end and errors."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import pytest
import requests

from negsync.sandbox.processes import reserved_port
from tests.support.shared_process import FILLED
from tests.support.waiting import eventually
from tests.support.world import POD_A, POD_B, A, B


def command(flags):
    quiet = {"metrics-bind-address": "0", "health-probe-bind-address": "0"}
    return [sys.executable, "-m", "negsync", "run", *(f"--{k}={v}" for k, v in (quiet | flags).items())]


def test_from_start_to_sigterm(world, proxy, tmp_path, subprocess_env):
    world.web()
    config = tmp_path / "negsync.yaml"
    config.write_text(f"neg-zones: [{A}, {B}]\n")
    env = subprocess_env | {"CLUSTER_ID": "prod1", "NEGSYNC_CONFIG": str(config)}

    with reserved_port() as metrics_port, proxy.delay(90, path="endpointslices") as slow_list:
        process = world.start_process(
            *("-v=2", "-logtostderr"),
            env=env,
            wait=False,
            kubeconfig=proxy.kubeconfig,
            neg_zones=None,
            cluster_id=None,
            metrics_bind_address=f"127.0.0.1:{metrics_port}",
        )
        eventually(lambda: slow_list.hits, timeout=90)
        assert [process.probe(path) for path in ("/healthz", "/readyz", "/metrics")] == [200, 503, 404]
        assert world.cloud.writes() == []
    eventually(process.ready)
    world.wait_for_reason("Synced")
    world.wait_for_ips(FILLED)
    assert world.by_hand.neg(A, "web").description == world.marker()

    process.scrape = lambda: requests.get(f"http://127.0.0.1:{metrics_port}/metrics", timeout=10).text
    web = {"namespace": world.namespace, "service": "web"}
    assert process.samples("negsync_service_synced", **web, reason="Synced") == [1]
    eventually(lambda: process.samples("negsync_out_of_sync_seconds", **web) == [0])
    assert process.samples("negsync_endpoints", **web, port="80", state="attached") == [1, 1]
    eventually(lambda: process.metric("negsync_programming_seconds_count", operation="attach") == 2)
    assert process.metric("negsync_compute_requests_total", result="ok") >= 4
    assert 'leader_election_master_status{name="negsync"} 1.0' in process.scrape()
    assert process.metric("workqueue_adds_total") > 0
    assert process.metric("controller_runtime_reconcile_total") > 0

    process.stop()
    logs = process.logs()
    assert all({"timestamp", "level", "message"} <= set(line) for line in logs)
    assert logs[-1]["message"] == "Stopped"
    assert {line["level"] for line in logs}.isdisjoint({"debug", "error"})
    assert {
        line["endpoints"][0]["address"] for line in logs if line.get("audit") and line["verb"] == "attach"
    } == {
        f"{POD_A}:8080",
        f"{POD_B}:8080",
    }
    assert world.cluster.get("Lease", "negsync")["spec"]["holderIdentity"] == ""
    assert world.ips() == FILLED


def test_a_signal_ends_it_with_0_while_an_operation_is_open(world):
    world.cloud.behaviour.operation_latency = 600
    world.web()
    with subprocess.Popen(command(world.flags()), stderr=subprocess.PIPE, text=True) as process:
        try:
            eventually(lambda: world.cloud.requests("wait"), timeout=90)
            process.send_signal(signal.SIGTERM)
            log = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 0
    assert "Stopped" in log.splitlines()[-1]


def test_a_write_that_is_in_flight_when_the_process_is_killed_has_its_intent_line(world):
    world.cloud.behaviour.operation_latency = 600
    world.web()
    with subprocess.Popen(command(world.flags()), stderr=subprocess.PIPE, text=True) as process:
        try:
            eventually(world.cloud.writes, timeout=90)
        finally:
            process.kill()
        lines = [json.loads(line) for line in process.stderr]
    intents = [(line["verb"], line["service"]) for line in lines if line.get("intent")]
    assert intents.count(("create", f"{world.namespace}/web")) >= len(world.cloud.writes()) > 0
    assert not any(line.get("audit") for line in lines)


def test_it_syncs_and_stops_while_nobody_reads_its_output(world):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with suppress(BlockingIOError):
        for _ in range(1 << 21):
            os.write(writer, b"\n")
    os.set_blocking(writer, True)
    world.web()
    with open(reader), open(writer, "w"), subprocess.Popen(command(world.flags()), stderr=writer) as process:
        try:
            eventually(world.cloud.writes, timeout=90)
            world.wait_for_ips(FILLED)
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()
    assert world.cluster.get("Lease", "negsync")["spec"]["holderIdentity"] == ""


def complaint(world, **settings):
    """The one line with which the process refuses to start."""
    done = subprocess.run(command(world.flags(**settings)), capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1), done.stderr
    assert done.stderr.startswith("negsync: ")
    assert world.cloud.writes() == []
    return done.stderr


def test_a_bad_setting_is_one_line(world):
    assert "--resync-period: '15' is not a duration such as" in complaint(world, resync_period=15)


def test_an_unreachable_cluster_is_one_line(world, control_plane):
    with reserved_port() as port:
        line = complaint(world, kubeconfig=control_plane.write_kubeconfig(server=f"https://127.0.0.1:{port}"))
    assert f"cannot reach the Kubernetes API at https://127.0.0.1:{port}" in line
    assert "--kubeconfig" in line


def test_missing_google_credentials_are_one_line(world):
    line = complaint(world, compute_endpoint=world.server.url.replace("http:", "https:"))
    assert "no Google credentials" in line
    assert "GOOGLE_APPLICATION_CREDENTIALS" in line


@pytest.mark.parametrize("flag", ["metrics-bind-address", "health-probe-bind-address"])
def test_a_busy_port_is_one_line(world, flag):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        address = f"127.0.0.1:{busy.getsockname()[1]}"
        line = complaint(world, **{flag: address})
    assert f"cannot listen on {address}" in line
    assert f"--{flag}" in line
