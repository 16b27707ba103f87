"""`negsync demo`: the real controller, between a real Kubernetes API server and an emulated cloud."""

import os
import shlex
import shutil
import sysconfig
import time
from contextlib import ExitStack, suppress

from negsync.sandbox.binaries import ensure_programs
from negsync.sandbox.demo.load_balancer import LoadBalancer, serve
from negsync.sandbox.demo.screen import Screen
from negsync.sandbox.demo.stage import Stage, set_stage
from negsync.sandbox.demo.story import Story, WrongError

KUBECTL_PACKAGE = "kubernetes-client==1.34.3"


def run_demo(
    kubeconfig: str | None, context: str | None, *, keep: bool, tour: bool, with_class: bool
) -> bool:
    """Whether the NEGs were right after every step. With `keep`, it returns only once interrupted."""
    screen = Screen()
    folders = [sysconfig.get_path("scripts")]
    # Whoever has a cluster of their own has kubectl too, and may lack the extra that downloads it.
    if keep and kubeconfig is None and not shutil.which("kubectl"):
        folders.append(str(ensure_programs({KUBECTL_PACKAGE: ["kubectl"]})["kubectl"].parent))
    with ExitStack() as stack:
        stage = set_stage(stack, screen, kubeconfig, context, with_class)
        story = Story(stage, screen)
        right = True
        try:
            story.wait_for_controller()
            if tour:
                story.deploy()
                story.scale()
                story.roll()
                story.scale_down()
                story.swap()
                if not keep:
                    story.delete()
                screen.success()
        except WrongError as error:
            screen.failure(str(error), stage.controller.log.read_text(errors="replace"))
            right = False
        if keep:
            _stay_up(stage, screen, folders, tour)
        return right


def _stay_up(stage: Stage, screen: Screen, folders: list[str], toured: bool) -> None:
    kubectl = f"kubectl{f' --context {stage.context}' if stage.context else ''}"
    with serve(LoadBalancer(stage.cloud, stage.kubelet.who_answers)) as url, suppress(KeyboardInterrupt):
        screen.instructions(
            "It stays up until Ctrl-C. Paste this into another terminal:",
            f"export PATH={shlex.quote(os.pathsep.join(folders))}:$PATH",
            f"export KUBECONFIG={shlex.quote(str(stage.kubeconfig))}",
            f"export NEGSYNC_CONFIG={shlex.quote(str(stage.settings_file))}",
            f"export LOG={shlex.quote(str(stage.controller.log))}",
            f"export LB={url}",
        )
        screen.instructions(
            "Then follow docs/tutorial.md, or try:",
            f"{kubectl} -n {stage.namespace} get pods -o wide",
            f"negsync status -n {stage.namespace}",
            *(["curl $LB/web-http"] if toured else []),
            f"curl http://{stage.metrics_address}/metrics",
            "tail -f $LOG",
        )
        # A signal that comes just before a sleep, or to another thread, is handled only when the sleep ends.
        while True:
            time.sleep(0.2)
