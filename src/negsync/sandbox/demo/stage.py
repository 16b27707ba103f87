"""Starts what the demo needs, and takes all of it down again."""

import json
import os
import secrets
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from negsync.config.options import options_of, variable_of
from negsync.config.settings import Settings
from negsync.kube.client import KubeClient
from negsync.model.objects import Key
from negsync.sandbox import manifests
from negsync.sandbox.binaries import control_plane_programs
from negsync.sandbox.control_plane import ControlPlane
from negsync.sandbox.demo.borrowed_cluster import refuse_live_controller, remove_namespace
from negsync.sandbox.demo.screen import Screen
from negsync.sandbox.demo.webhook import register_webhook
from negsync.sandbox.emulator import Emulator, EmulatorServer
from negsync.sandbox.kubelet import Kubelet
from negsync.sandbox.processes import Child, reserved_port, scratch_directory

OPERATION_SECONDS = 0.6
SECOND_PROJECT = "payments-prod"
CLASS = {"name": "payments", "open-to": ["*"], "project-id": SECOND_PROJECT}
# The default of 60 s would make the tour long.
PRESTOP_SECONDS = 8


@dataclass(frozen=True)
class Stage:
    kube: KubeClient
    kubeconfig: Path
    context: str | None
    namespace: str
    lease: Key
    cloud: Emulator
    kubelet: Kubelet
    controller: Child
    settings_file: Path
    metrics_address: str
    has_webhook: bool


def set_stage(
    stack: ExitStack, screen: Screen, kubeconfig: str | None, context: str | None, with_class: bool
) -> Stage:
    """With no `kubeconfig`, it starts a control plane. Closing `stack` leaves nothing behind."""
    if kubeconfig is None:
        # A download shows its own progress, which a spinner would draw over.
        control_plane_programs()
        with screen.busy("Starting etcd, kube-apiserver and kube-controller-manager"):
            path = stack.enter_context(ControlPlane()).kubeconfig
        kube, namespace = KubeClient(str(path)), "shop"
        # Apart from the pods, so that a reader may delete their namespace.
        lease = Key("hybrid-neg-system", "negsync-demo")
    else:
        path = Path(kubeconfig).absolute()
        kube, namespace = KubeClient(str(path), context), f"negsync-demo-{secrets.token_hex(3)}"
        lease = Key(namespace, "negsync-demo")
        refuse_live_controller(kube)
        # Before it exists, because Ctrl-C may come while the reply is on its way.
        stack.callback(_leave, screen, kube, namespace)
    for name in {namespace, lease.namespace}:
        kube.request("POST", manifests.path("Namespace"), body=manifests.namespace(name))
    # In a cluster that is not its own, the demo must touch nothing outside its namespace.
    borrowed = kubeconfig is not None

    server = stack.enter_context(EmulatorServer())
    server.emulator.behaviour.operation_latency = OPERATION_SECONDS
    server.emulator.add_project(SECOND_PROJECT).behaviour.operation_latency = OPERATION_SECONDS
    folder = stack.enter_context(scratch_directory("negsync-demo-"))
    metrics_address = f"127.0.0.1:{stack.enter_context(reserved_port())}"
    # Another cluster's API server may not reach this machine's loopback address.
    webhook = {} if borrowed else register_webhook(kube, stack.enter_context(reserved_port()), folder)
    settings = {
        "kubeconfig": str(path),
        **({"context": context} if context else {}),
        "compute-endpoint": server.url,
        "project-id": server.emulator.project,
        "neg-zones": list(manifests.ZONES),
        **({"classes": [CLASS]} if with_class else {}),
        "cluster-id": "demo",
        **({"namespaces": [namespace]} if borrowed else {}),
        "leader-election-id": lease.name,
        "leader-election-namespace": lease.namespace,
        "allow-backend-service": ["*=*"],
        "readiness-gates": True,
        "gate-settle": "2s",
        "prestop-seconds": PRESTOP_SECONDS,
        **webhook,
        "metrics-bind-address": metrics_address,
        "health-probe-bind-address": metrics_address,
        "log-format": "json",
    }
    settings_file = folder / "negsync.yaml"
    settings_file.write_text(json.dumps(settings, indent=2))
    command = [sys.executable, "-m", "negsync", "run", f"--config={settings_file}"]
    controller = stack.enter_context(Child(command, folder / "negsync.log", _without_settings()))
    cloud = server.emulator
    kubelet = stack.enter_context(
        Kubelet(kube, namespace, all_namespaces=not borrowed, on_answering=cloud.by_hand.set_answering)
    )

    screen.introduce(
        {
            "Kubernetes": f"a real API server at {kube.host}, namespace {namespace}",
            "Nodes": f"{len(kubelet.nodes)} stand-ins, one a zone; they run no container",
            "Google Cloud": f"an emulator at {server.url}; no account is used",
            "Controller": f"negsync run, process {controller.pid}",
        }
    )
    return Stage(
        kube,
        path,
        context,
        namespace,
        lease,
        cloud,
        kubelet,
        controller,
        settings_file,
        metrics_address,
        not borrowed,
    )


def _leave(screen: Screen, kube: KubeClient, namespace: str) -> None:
    with screen.busy(f"Removing namespace {namespace}"):
        remove_namespace(kube, namespace)


def _without_settings() -> dict[str, str]:
    """A variable that is meant for a real negsync would override the file, and could name a real cloud."""
    options = options_of(Settings)
    bare = {variable_of(name).removeprefix("NEGSYNC_") for name, each in options.items() if each.from_go}
    return {
        key: value for key, value in os.environ.items() if not key.startswith("NEGSYNC_") and key not in bare
    }
