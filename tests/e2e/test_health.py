"""/healthz fails for what a restart would mend, and for nothing else."""

import sys
import threading

import pytest

from negsync.kube.informer import Informer
from negsync.kube.lease import Elector, LeaseTimings
from negsync.runtime.workers import Workers
from negsync.sandbox.emulator import Delay
from tests.support.stepped import jump
from tests.support.waiting import eventually
from tests.support.world import A


def healthz(controller):
    status, _, body = controller.process.health.route()
    return status, body.decode()


def start_healthy(world, **settings):
    world.web()
    controller = world.start(**settings)
    world.wait_for_reason()
    assert healthz(controller) == (200, "ok\n")
    return controller


def wait_for_failure(controller, words):
    eventually(lambda: words in healthz(controller)[1])
    assert healthz(controller)[0] == 503


@pytest.mark.parametrize(
    ("part", "step", "words"),
    [
        (Informer, "_apply", "endpointslices informer: its thread has died"),
        (Workers, "process", "service workers: its thread has died"),
        (Elector, "attempt", "elector: its thread has died"),
    ],
)
def test_a_dead_thread_fails_it(world, monkeypatch, part, step, words):
    controller = start_healthy(world, timings=LeaseTimings(retry=0.2))
    monkeypatch.setattr(threading, "excepthook", controller.process.on_thread_death)
    monkeypatch.setattr(part, step, lambda *arguments: sys.exit())
    world.cluster.put_slice("web", [])

    wait_for_failure(controller, words)


def test_a_stuck_watch_fails_it(world, monkeypatch):
    controller = start_healthy(world, leader_elect=False)
    stuck, over = threading.Event(), threading.Event()
    monkeypatch.setattr(Informer, "_apply", lambda *arguments: stuck.set() or (over.wait(60) and ""))
    world.cluster.annotate("web", {"any": "change"})
    assert stuck.wait(30)

    jump(controller, 200)

    wait_for_failure(controller, "the watch of services is stuck")
    over.set()


def test_a_stuck_worker_fails_it_until_it_moves_again(world, proxy):
    controller = start_healthy(world, leader_elect=False, kubeconfig=proxy.kubeconfig)
    with proxy.delay(60, method="PATCH", path="/services") as held:
        world.web("another")
        eventually(lambda: held.hits)
        jump(controller, 301)
        wait_for_failure(controller, "a worker is stuck")

    eventually(lambda: "worker" not in healthz(controller)[1])


@pytest.mark.parametrize("down", ["cloud", "API server"])
def test_an_outage_does_not_fail_it(world, proxy, down):
    controller = start_healthy(world, leader_elect=False, kubeconfig=proxy.kubeconfig, watch_timeout="1s")
    if down == "cloud":
        world.cloud.faults.add(Delay(120))
    else:
        controller.process.clock.jitter = lambda seconds: seconds / 50
        proxy.cut_off()
    world.cluster.put_slice("web", [("10.0.0.2", A)])

    # Longer in all than any thread may be stuck for.
    for _ in range(3):
        jump(controller, 105)
        proxy.forget_requests()
        eventually(lambda: all(len(proxy.requests(path=kind)) > 1 for kind in ("/services$", "slices$")))
        assert healthz(controller) == (200, "ok\n")
        assert controller.ready()


def test_it_answers_while_the_sdks_are_being_imported(world, tmp_path, subprocess_env):
    slow = tmp_path / "slow"
    slow.mkdir()
    for sdk in ("google", "kubernetes"):
        (slow / f"{sdk}.py").write_text("import time\nprint('importing', flush=True)\ntime.sleep(120)\n")
    env = subprocess_env | {"PYTHONPATH": f"{slow}:{subprocess_env['PYTHONPATH']}"}

    controller = world.start_process(env=env, wait=False)

    eventually(lambda: "importing" in controller.child.log.read_text(), timeout=90)
    assert (controller.probe("/healthz"), controller.probe("/readyz")) == (200, 503)
