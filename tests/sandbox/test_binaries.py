import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import rattler
from rattler.exceptions import SolverError

from negsync.model.errors import NegsyncError
from negsync.sandbox.binaries import cache_directory, control_plane_programs, ensure_programs
from tests.support.tools import ROOT

TOOL = {"tool==1.0": ["tool"]}


@pytest.fixture(autouse=True)
def channel(monkeypatch, tmp_path):
    """Stands in for conda-forge, with an empty cache and an empty PATH."""
    channel = SimpleNamespace(solved=[], solve_error=None, install_error=None)

    async def solve(sources, specs, **_):
        if channel.solve_error:
            raise channel.solve_error
        channel.solved.append(specs)
        return []

    async def install(records, prefix, **_):
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin" / "tool").touch()
        time.sleep(0.05)
        if channel.install_error:
            raise channel.install_error

    monkeypatch.setattr(rattler, "solve", solve)
    monkeypatch.setattr(rattler, "install", install)
    monkeypatch.setattr(rattler.VirtualPackage, "detect", list)
    monkeypatch.setenv("NEGSYNC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))
    return channel


def test_a_program_on_path_wins_and_only_the_rest_is_fetched(channel, tmp_path):
    (tmp_path / "mine").touch(mode=0o755)

    programs = ensure_programs({"mine==2": ["mine"], **TOOL})

    assert programs["mine"] == tmp_path / "mine"
    assert programs["tool"].is_relative_to(tmp_path / "cache")
    assert channel.solved == [["tool==1.0"]]


def test_concurrent_callers_fetch_once(channel):
    with ThreadPoolExecutor() as pool:
        paths = set(pool.map(lambda _: ensure_programs(TOOL)["tool"], range(4)))
    assert len(paths) == len(channel.solved) == 1


def test_another_version_gets_another_prefix():
    assert ensure_programs(TOOL) != ensure_programs({"tool==2.0": ["tool"]})


def test_a_broken_download_is_one_line_and_is_fetched_again(channel):
    channel.install_error = RuntimeError("connection\n  reset")
    with pytest.raises(NegsyncError, match=r"cannot download tool==1.0 .*\(connection reset\)"):
        ensure_programs(TOOL)

    channel.install_error = None
    assert ensure_programs(TOOL)["tool"].exists()
    assert len(channel.solved) == 2


def test_a_platform_without_server_binaries_is_told_what_to_use(channel):
    channel.solve_error = SolverError("no candidates")
    with pytest.raises(NegsyncError, match="`negsync demo --kubeconfig` with a cluster such as kind"):
        control_plane_programs()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(NegsyncError, match=re.escape(f"pip install '{ROOT}[sandbox]'")):
        ensure_programs(TOOL)


def test_an_unusable_cache_is_named(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(NegsyncError, match="set NEGSYNC_CACHE_DIR"):
        ensure_programs(TOOL)


def test_the_cache_follows_xdg(monkeypatch, tmp_path):
    monkeypatch.delenv("NEGSYNC_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_directory() == tmp_path / "negsync"
