"""Fixtures for a module that installs the chart. Import them all: they replace the shared control plane's.

A default release serves every namespace, and its webhooks cover them all. So the module gets a control plane
of its own, and needs an `xdist_group`.
"""

import secrets
from contextlib import ExitStack

import pytest

from negsync.sandbox import manifests
from negsync.sandbox.control_plane import ControlPlane
from tests.support.cluster import Cluster
from tests.support.release import Release
from tests.support.shared_process import new_namespace
from tests.support.tools import HOME_NAMESPACE
from tests.support.world import A, B, World

__all__ = ["home", "install", "new_cluster", "plane", "world"]

ZONE_MAPPING = {"us-east-1a": A, "us-east-1b": B}


@pytest.fixture(scope="module")
def plane():
    with ControlPlane() as plane:
        yield plane.access


@pytest.fixture(scope="module")
def home(plane):
    body = manifests.namespace(HOME_NAMESPACE, {"pod-security.kubernetes.io/enforce": "restricted"})
    home = Cluster(plane.client(), HOME_NAMESPACE)
    home.create(body)
    return home


@pytest.fixture
def new_cluster(plane):
    with ExitStack() as stack:

        def make():
            cluster = new_namespace(plane.client(), f"shop-{secrets.token_hex(3)}")
            stack.callback(cluster.clean_up)
            return cluster

        yield make


@pytest.fixture
def world(plane, cluster, tmp_path):
    with World(cluster, plane.kubeconfig, tmp_path) as world:
        yield world


@pytest.fixture
def install(plane, home, world, tmp_path, subprocess_env):
    """Installs a `Release` with these values and the world's project and zones, and starts `running` pods."""
    with ExitStack() as stack:
        # A killed leader leaves its Lease held.
        stack.callback(home.delete, "Lease", "")

        def install(running=1, **values):
            name = f"negsync-{secrets.token_hex(3)}"
            if "reflector" not in values:
                values = {"projectId": world.cloud.project, "zoneMapping": ZONE_MAPPING} | values
            env = subprocess_env | {"NEGSYNC_COMPUTE_ENDPOINT": world.server.url}
            release = Release(plane, home, stack, name, values, tmp_path / name, env)
            release.start(running)
            return release

        yield install
