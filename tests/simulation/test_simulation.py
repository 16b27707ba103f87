import os
import subprocess
import sys

import pytest


def simulate(*arguments):
    command = [sys.executable, "-m", "tests.simulation", *arguments]
    env = os.environ | {"PYTHONHASHSEED": "0"}
    return subprocess.run(command, capture_output=True, text=True, check=False, env=env)


def test_random_histories_keep_every_rule_and_converge():
    result = simulate("--histories", "25")
    assert result.stdout == "25 histories, 0 failed\n", result.stdout + result.stderr


@pytest.mark.parametrize(
    ("sabotage", "rule"),
    [
        ("partial-knowledge", "nothing is removed on partial knowledge"),
        ("ownership", "no write without ownership"),
        ("lease", "no write without the Lease"),
        ("stale-writes", "no wanted endpoint is detached"),
        ("garbage-collector", "nothing leaks"),
        ("signals", "a Service that stays out of sync is not reported as fine"),
        ("handover", "the last working endpoints leave only after their replacement works"),
        ("life-cycle", "a released NEG stays released"),
    ],
)
def test_a_rule_that_is_broken_on_purpose_is_caught(sabotage, rule):
    result = simulate("--sabotage", sabotage, "--until", rule)
    assert result.returncode == 1
    assert result.stdout.startswith("seed ") and rule in result.stdout
