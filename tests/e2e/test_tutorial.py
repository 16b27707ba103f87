"""Follows docs/tutorial.md in the sandbox as a reader would, and then the manual's other commands for it."""

import json
import os
import re
import signal
import subprocess
import sys
from subprocess import PIPE, STDOUT

import pytest
from markdown_it import MarkdownIt

from negsync.sandbox.binaries import ensure_prefix, ensure_programs
from negsync.sandbox.demo import KUBECTL_PACKAGE
from tests.support.tools import ROOT, tool
from tests.support.waiting import eventually

NOT_IN_THE_SANDBOX = "# Google Cloud only\n"


def fences(page):
    return [each for each in MarkdownIt().parse((ROOT / "docs" / page).read_text()) if each.type == "fence"]


def steps(page="tutorial.md"):
    """Each block of commands that runs in the sandbox, with any output that the page shows for it."""
    blocks = fences(page)
    for block, following in zip(blocks, [*blocks[1:], None], strict=True):
        if block.info == "sh" and not block.content.startswith(NOT_IN_THE_SANDBOX):
            yield block.content, following.content if following and following.info == "text" else None


def without_names(output):
    """Pods' names, addresses and zones differ from run to run."""
    for pattern in (r"\d+(\.\d+){3}", r"\bweb(-\w{8,10})?-\w{5}\b", r"us-central1-\w"):
        output = re.sub(pattern, "*", output)
    return output.split()


@pytest.fixture
def shell(tmp_path):
    """Starts the sandbox with the tutorial's first step, and runs commands as in a second terminal."""
    # The pinned kubectl goes first, because the one on PATH may be a wrapper that calls out.
    programs = [ensure_prefix([KUBECTL_PACKAGE]) / "bin", ensure_programs({"curl": ["curl"]})["curl"].parent]
    env = os.environ | {"PATH": os.pathsep.join([*map(str, programs), os.environ["PATH"]])}
    start, _ = next(steps())
    command = [sys.executable, "-m", "negsync", *start.partition("/negsync ")[2].split()]
    with subprocess.Popen(command, stdout=PIPE, stderr=STDOUT, encoding="utf-8", env=env) as demo:
        try:
            printed = ""
            while "tail -f" not in printed:
                line = demo.stdout.readline()
                assert line, printed
                printed += line
            exports = "".join(re.findall(r"(?m)^ +export .*\n", printed))

            def run(script):
                command = ["bash", "-ec", exports + script]
                at_home = env | {"HOME": str(tmp_path)}
                done = subprocess.run(command, capture_output=True, text=True, env=at_home, timeout=150)
                assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
                return done.stdout

            yield run
            demo.send_signal(signal.SIGINT)
            assert "Traceback" not in demo.stdout.read()
            assert demo.wait() == 0
        finally:
            demo.kill()


def test_traffic_moves_from_blue_to_green_as_the_manual_says(shell):
    blocks = list(steps("moving-traffic.md"))
    # Each block gets a new shell, whereas a reader's keeps the function.
    function = re.search(r"(?ms)^capacity\(\).*?^}\n", blocks[0][0])[0]
    for script, shown in blocks:
        if shown is None:
            # `plan` exits with 1 when it finds a change.
            output = shell(function + re.sub(r"negsync plan.*", r"\g<0> || test $? = 1", script))
            continue

        def check(script=script, shown=shown):
            assert shell(f"{script.strip()} || true").split() == shown.split()

        eventually(check, timeout=60)
    assert "(capacity 50%)" in output
    assert "UnsafeRollout" not in shell("kubectl get events")


def test_the_tutorial_works_and_the_audit_log_says_why_a_pod_left(shell):
    for script, shown in list(steps())[1:]:
        output = shell(script)
        if shown is not None:
            assert without_names(output) == without_names(shown), output

    pod = shell("kubectl get pods -o jsonpath='{.items[0].metadata.name}'")
    shell(f"kubectl annotate pod {pod} sandbox.negsync.dev/failing=true")
    (command,) = (each.content for each in fences("metrics.md") if "jq " in each.content)
    program = re.search(r"jq -c '(.*)'", command)[1].replace("web-1", pod)

    def history():
        lines = map(json.loads, tool("jq", "-c", program, stdin=shell("cat $LOG")).splitlines())
        return [(line["service"], line["verb"], line["cause"], line["outcome"]) for line in lines]

    attached, detached = (
        ("default/web", "attach", "Starting", "ok"),
        ("default/web", "detach", "NotReady", "ok"),
    )
    eventually(lambda: history() == [attached, detached])
