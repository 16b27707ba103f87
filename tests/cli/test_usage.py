"""What the command line offers before any command runs: help, completion and use through kubectl."""

import os
import re
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from negsync.cli import negsync
from negsync.config.options import options_of
from negsync.config.settings import Settings
from tests.support.tools import ROOT, tool


def test_runs_help_starts_with_the_installation_and_ends_with_the_go_time_outs():
    sections = re.split(r"(?m)^\S.*:$", CliRunner().invoke(negsync, ["run", "--help"]).output)
    _own, first, *between, last = (re.findall(r"(?m)^  --([-a-z]+)", each) for each in sections[1:])
    assert set(first) == {"config", "project-id", "zone-mapping", "network", "cluster-id"}
    assert [name.split("-")[0] for name in last] == ["timeout"] * 4
    listed = [name for section in (first, *between, last) for name in section]
    assert sorted(listed) == sorted(["config", *options_of(Settings)])


def test_traffics_help_lists_only_the_settings_that_bear_on_it():
    shown = CliRunner().invoke(negsync, ["traffic", "--help"]).output
    assert "--project-id" in shown and "--leader-election-id" in shown
    assert "--gate-settle" not in shown and "time-outs" not in shown


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("lint ma", "file,ma"),
        ("lint -f ma", "file,ma"),
        ("plan -f ma", "file,ma"),
        ("run --config ma", "file,ma"),
        ("status --kubeconfig ma", "file,ma"),
        ("watch --kubeconfig ma", "file,ma"),
        ("demo --kubeconfig ma", "file,ma"),
        ("run --proj", "plain,--project-id"),
        ("run --project-id ma", ""),
    ],
)
def test_the_shell_completes_files_and_flags(typed, offered):
    env = {"_NEGSYNC_COMPLETE": "bash_complete", "COMP_WORDS": f"negsync {typed}"}
    result = CliRunner().invoke(negsync, env=env | {"COMP_CWORD": str(len(typed.split()))})
    assert result.output.strip() == offered


def test_a_link_makes_it_a_kubectl_plugin(tmp_path, subprocess_env):
    (tmp_path / "kubectl-negsync").symlink_to(Path(sys.executable).with_name("negsync"))
    env = subprocess_env | {"PATH": f"{tmp_path}:{os.defpath}"}
    output = tool("kubectl", "negsync", "lint", "-n", "shop", "-f", ROOT / "config/service.yaml", env=env)
    assert "/web" in output
