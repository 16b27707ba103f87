"""Keeps the suite away from real clusters and clouds, and provides the Kubernetes fixtures.

Fixtures import what they need themselves, so that tests without a cluster do not load the SDK.
"""

import gc
import os
import secrets

import pytest

# Before any plugin is imported: the SDKs read some of these at import.
os.environ.update(
    NO_GCE_CHECK="true",
    GCE_METADATA_HOST="127.0.0.1:1",
    GCE_METADATA_ROOT="127.0.0.1:1",
    GCE_METADATA_IP="127.0.0.1:1",
    KUBECONFIG="/nonexistent/kubeconfig",
    GOOGLE_APPLICATION_CREDENTIALS="/nonexistent/credentials.json",
    CLOUDSDK_CONFIG="/nonexistent/gcloud",
)
for variable in ("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"):
    os.environ.pop(variable, None)
for variable in ("no_proxy", "NO_PROXY"):
    os.environ[variable] = ",".join(filter(None, [os.environ.get(variable), "127.0.0.1", "localhost"]))

# The suite is bound by CPU, so both its Go servers and its own processes collect garbage less often.
os.environ.setdefault("GOGC", "400")
gc.set_threshold(50_000, 20, 100)

pytest.register_assert_rewrite("tests.harness")
pytest_plugins = ["tests.support.guards", "tests.support.shared_control_plane", "tests.support.fixtures"]

# The files that take longest, most of it in waiting. If one started last, the other workers would sit idle.
START_FIRST = (
    "tests/deploy/test_install.py",
    "tests/deploy/test_defaults.py",
    "tests/e2e/test_demo.py",
    "tests/e2e/test_tutorial.py",
    "tests/deploy/test_dockerfile.py",
    "tests/e2e/test_own_cluster.py",
    "tests/monitoring/test_queries.py",
    "tests/e2e/test_rollout.py",
    "tests/simulation/test_simulation.py",
    "tests/deploy/test_terraform.py",
)


def pytest_collection_modifyitems(items):
    ranks = {path: rank for rank, path in enumerate(START_FIRST)}
    items.sort(key=lambda item: ranks.get(item.nodeid.partition("::")[0], len(ranks)))


@pytest.fixture(scope="session")
def kube(control_plane):
    return control_plane.client()


@pytest.fixture
def new_cluster(kube):
    """Makes a `Cluster` in a fresh namespace at each call, for tests that need more than one."""
    from negsync.sandbox import manifests
    from tests.support.cluster import Cluster

    made = []

    def make(labels=None):
        name = f"test-{secrets.token_hex(4)}"
        kube.request("POST", manifests.path("Namespace"), body=manifests.namespace(name, labels))
        made.append(Cluster(kube, name))
        return made[-1]

    yield make
    for each in made:
        each.clean_up()


@pytest.fixture
def cluster(new_cluster):
    return new_cluster()


@pytest.fixture
def namespace(cluster):
    return cluster.namespace


@pytest.fixture
def proxy(control_plane):
    from negsync.sandbox.proxy import Proxy

    with Proxy(control_plane) as proxy:
        yield proxy


@pytest.fixture
def subprocess_env():
    """An environment to add to and start a process with. It carries the loopback guard."""
    return dict(os.environ)
