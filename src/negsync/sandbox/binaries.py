"""Finds the programs that the sandbox runs: on PATH, or else fetched once from conda-forge into a cache."""

import asyncio
import hashlib
import json
import os
import platform
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from negsync.model.errors import NegsyncError

CONTROL_PLANE_PACKAGES = {
    "etcd==3.4.16": ["etcd"],
    "kubernetes-server==1.34.3": ["kube-apiserver", "kube-controller-manager"],
}

_COMPLETE_MARKER = ".complete"


class NoSuchBuild(NegsyncError):
    """conda-forge has no build of a package for this platform."""


def cache_directory() -> Path:
    if override := os.environ.get("NEGSYNC_CACHE_DIR"):
        return Path(override).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "negsync"


def control_plane_programs() -> dict[str, Path]:
    try:
        return ensure_programs(CONTROL_PLANE_PACKAGES)
    except NoSuchBuild as error:
        raise NegsyncError(
            f"there are no Kubernetes server binaries for {_platform_name()}; "
            "use `negsync demo --kubeconfig` with a cluster such as kind"
        ) from error


def ensure_programs(packages: Mapping[str, Sequence[str]]) -> dict[str, Path]:
    """The path of each program, given the programs that each conda spec provides."""
    paths = {
        program: Path(found).absolute()
        for programs in packages.values()
        for program in programs
        if (found := shutil.which(program))
    }
    missing = {
        program: spec for spec, programs in packages.items() for program in programs if program not in paths
    }
    if missing:
        prefix = ensure_prefix(list(missing.values()))
        for program, spec in missing.items():
            paths[program] = prefix / "bin" / program
            if not paths[program].exists():
                raise NegsyncError(f"{spec} has no program {program}; remove {prefix} to fetch it again")
    return paths


def ensure_prefix(specs: Sequence[str]) -> Path:
    """A folder in which these conda packages are installed. Each set of specs has its own."""
    specs = sorted(set(specs))
    cache = cache_directory()
    prefix = cache / "tools" / hashlib.sha256("\n".join([_platform_name(), *specs]).encode()).hexdigest()[:12]
    marker = prefix / _COMPLETE_MARKER
    if marker.exists():
        return prefix
    if os.name != "posix":
        raise NoSuchBuild(f"negsync cannot fetch programs on {_platform_name()}; put them on PATH")
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with _locked(prefix.with_suffix(".lock")):
            if not marker.exists():
                # Packages have their prefix written into them, so they cannot be installed aside and moved.
                shutil.rmtree(prefix, ignore_errors=True)
                _fetch(specs, prefix, cache)
                marker.write_text("\n".join(specs) + "\n")
    except OSError as error:
        raise NegsyncError(f"cannot write to {cache}: {error.strerror}; set NEGSYNC_CACHE_DIR") from error
    return prefix


def _fetch(specs: Sequence[str], prefix: Path, cache: Path) -> None:
    try:
        from rattler import Gateway, VirtualPackage, install, solve
        from rattler.exceptions import SolverError
    except ImportError as error:
        fix = f"run: pip install {shlex.quote(_checkout() + '[sandbox]')}"
        raise NegsyncError(f"the sandbox is not installed; {fix}") from error

    names = ", ".join(specs)

    async def download() -> None:
        records = await solve(
            ["conda-forge"],
            specs,
            gateway=Gateway(cache_dir=cache / "repodata"),
            virtual_packages=VirtualPackage.detect(),
        )
        megabytes = sum(record.size or 0 for record in records) / 1e6
        print(f"Fetching {names} from conda-forge ({megabytes:.0f} MB, once) into {cache}", file=sys.stderr)
        await install(records, prefix, cache_dir=cache / "packages", show_progress=True)

    try:
        asyncio.run(download())
    except SolverError as error:
        raise NoSuchBuild(
            f"conda-forge has no {names} for {_platform_name()}; put the programs on PATH"
        ) from error
    except Exception as error:  # Rattler's errors share no base class.
        detail = " ".join(str(error).split())
        raise NegsyncError(
            f"cannot download {names} from conda-forge ({detail}); "
            "check the network and the free disk space, or put the programs on PATH"
        ) from error


def _checkout() -> str:
    """The directory that pip installed negsync from. A wheel has none, so the user has to fill it in."""
    origin = json.loads(distribution("negsync").read_text("direct_url.json") or "{}")
    return url2pathname(urlsplit(origin["url"]).path) if "dir_info" in origin else "PATH_OF_YOUR_CHECKOUT"


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    import fcntl  # Windows has none, and must get as far as the error that says so.

    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _platform_name() -> str:
    return f"{platform.system()} {platform.machine()}"
