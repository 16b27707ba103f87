from contextlib import ExitStack

import pytest

from tests.support.world import World


@pytest.fixture
def new_world(new_cluster, control_plane, tmp_path):
    """Makes a world in a fresh namespace at each call. Given a `server`, it shares that cloud."""
    with ExitStack() as stack:
        yield lambda server=None: stack.enter_context(
            World(new_cluster(), control_plane.kubeconfig, tmp_path, server)
        )


@pytest.fixture
def quick_retries(monkeypatch):
    """What is tried again once a minute is tried each second."""
    for module in (
        "cloudcache.cache",
        "cloudcache.after_writes",
        "controllers.service.reconciler",
        "controllers.gc",
    ):
        monkeypatch.setattr(f"negsync.{module}.SLOW_RETRY", 1.0)
