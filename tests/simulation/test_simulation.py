import os
import subprocess
import sys

import pytest

from tests.simulation.traffic import CUT, DUPLICATED, LOST


def simulate(*arguments):
    command = [sys.executable, "-m", "tests.simulation", *arguments]
    env = os.environ | {"PYTHONHASHSEED": "0"}
    return subprocess.run(command, capture_output=True, text=True, check=False, env=env)


def test_random_histories_keep_every_rule_and_converge():
    result = simulate("--histories", "25")
    assert result.stdout == "25 histories, 0 failed\n", result.stdout + result.stderr


# Each search begins at a seed that is known to show the fault. If a change shifts that, it only takes longer.
@pytest.mark.parametrize(
    ("sabotage", "first", "rule"),
    [
        ("partial-knowledge", 0, "nothing is removed on partial knowledge"),
        ("ownership", 5, "no write without ownership"),
        ("lease", 5, "no write without the Lease"),
        ("stale-writes", 67, "nothing is removed on partial knowledge"),
        ("garbage-collector", 0, "nothing leaks"),
        ("signals", 1, "a Service that stays out of sync is not reported as fine"),
        ("life-cycle", 0, "a released NEG stays released"),
        ("move", 54, "no wanted endpoint is detached"),
        ("handover", 3, LOST),
        ("drain", 2, CUT),
        ("all-at-once", 2, DUPLICATED),
    ],
)
def test_a_rule_that_is_broken_on_purpose_is_caught(sabotage, first, rule):
    result = simulate("--sabotage", sabotage, "--first", str(first), "--until", rule)
    assert result.returncode == 1
    assert result.stdout.startswith("seed ") and rule in result.stdout
