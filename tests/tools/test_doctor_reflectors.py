"""Two real reflectors write to one hub. Three namespaces stand for the clusters."""

import threading
from contextlib import contextmanager

from negsync.config.cluster import ClusterConfig
from negsync.config.settings import Settings
from negsync.controllers.reflect.run import run
from negsync.controllers.reflect.settings import ReflectSettings
from negsync.model import keys
from negsync.runtime.clock import Clock
from negsync.runtime.process import Process
from negsync.tools.doctor import reflectors
from tests.support.waiting import eventually


def test_two_reflectors_with_one_id_are_found_until_one_gets_another(control_plane, new_cluster, monkeypatch):
    hub, east, west = new_cluster(), new_cluster(), new_cluster()

    @contextmanager
    def reflecting(edge, cluster_id):
        # Serving both namespaces makes it take the other's slices for its own, as in two real clusters.
        settings = ReflectSettings(
            cluster_id=cluster_id,
            source_kubeconfig=str(control_plane.kubeconfig),
            target_kubeconfig=str(control_plane.kubeconfig),
            namespaces=(east.namespace, west.namespace),
            namespace_map={edge.namespace: hub.namespace},
            leader_elect=False,
        )
        process = Process()
        thread = threading.Thread(target=run, args=(settings, process))
        thread.start()
        try:
            eventually(lambda: not process.readiness.troubles())
            yield
        finally:
            process.stop.set()
            thread.join(30)

    def check():
        config = ClusterConfig(Settings(namespaces=(hub.namespace,)), "hub", "", "", ())
        return reflectors.check_reflectors(hub.kube, config, Clock())

    def sources():
        return sorted(
            each["metadata"]["labels"]["negsync.dev/source-cluster"] for each in hub.list("EndpointSlice")
        )

    hub.create_service(annotations={keys.ACCEPT_FROM: "edge"})
    for edge, ip in ((east, "10.0.0.1"), (west, "10.1.0.1")):
        edge.put_slice("web", [ip])
        edge.create_service(annotations={keys.REFLECT: "true"})

    monkeypatch.setattr(reflectors, "WATCH_SECONDS", 60)
    with reflecting(east, "edge"):
        with reflecting(west, "edge"):
            found = check()
            assert found.result == "warning"
            assert "the ID edge," in found.detail
            hub.annotate("web", {keys.ACCEPT_FROM: "edge, west"})
        with reflecting(west, "west"):
            eventually(lambda: sources() == ["edge", "west"])
            monkeypatch.setattr(reflectors, "WATCH_SECONDS", 0.5)
            assert check().result == "ok"
