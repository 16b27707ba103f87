"""The metrics that come from the Lease and the watches."""

from tests.harness.scenes import of_services, start_synced, wait_for_endpoints
from tests.support.waiting import eventually
from tests.support.world import B

OUT_OF_SYNC, SYNCED = "negsync_out_of_sync_seconds", "negsync_service_synced"
REQUESTS = "negsync_compute_requests_total"


def test_a_synced_service_has_the_promised_series(world):
    controller = start_synced(world)
    web = {"namespace": world.namespace, "service": "web"}
    wait_for_endpoints(world, controller, attached=1)
    assert controller.samples("negsync_endpoints", **web, port="80", zone=B, state="attached") == [1]
    assert controller.samples(OUT_OF_SYNC, **web) == [0]
    assert controller.samples(SYNCED, **web) == controller.samples(SYNCED, **web, reason="Synced") == [1]
    assert controller.samples("leader_election_master_status") == [1]
    assert controller.metric(REQUESTS, method="insert", result="ok") == 2
    for operation in ("create", "attach"):
        eventually(
            lambda op=operation: controller.metric("negsync_programming_seconds_count", operation=op) == 2
        )
    for name in (
        "controller_runtime_reconcile_total",
        "controller_runtime_reconcile_time_seconds_count",
        "workqueue_adds_total",
        "workqueue_queue_duration_seconds_count",
        "workqueue_work_duration_seconds_count",
    ):
        assert controller.metric(name, controller="service") > 0, name
    assert controller.metric("negsync_watcher_addresses") == 2
    assert controller.metric("negsync_watcher_subscribers") > 0
    assert controller.metric("negsync_watcher_updates_total") > 0


def test_only_the_leader_exports_the_series_of_a_service(world):
    leader = start_synced(world)
    standby = world.start()
    eventually(lambda: standby.samples("leader_election_master_status") == [0])
    assert of_services(standby) == []
    assert standby.samples("negsync_watch_age_seconds")
    leader.stop()
    assert of_services(leader) == []
    wait_for_endpoints(world, standby, attached=1)


def test_a_watch_ages_and_passes_fail_while_the_api_server_does(world, proxy):
    controller = world.start(kubeconfig=proxy.kubeconfig, watch_timeout="1s", leader_elect=False)
    with proxy.fail(500, method="PATCH"), proxy.fail(500, path="endpointslices"):
        proxy.drop_watches(path="endpointslices")
        world.web()
        eventually(lambda: controller.metric("controller_runtime_reconcile_errors_total") > 0)
        eventually(lambda: controller.metric("workqueue_retries_total", controller="patch") > 0)
        eventually(lambda: controller.metric("negsync_watch_age_seconds", resource="endpointslices") > 2)
    eventually(lambda: controller.metric("negsync_watch_age_seconds", resource="endpointslices") < 2)
