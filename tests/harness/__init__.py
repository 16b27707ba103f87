"""Runs the real controller on a fake clock, with no API server and no threads.

Scenario tests start from `world.World`. The simulation uses the parts below it, with randomness turned on.
Only `wiring` knows how the controller is put together. A scenario imports only `tests.harness`,
`negsync.model` and `negsync.sandbox`, and patches nothing. Nothing happens until the clock moves, so use
the real periods:

    def test_a_pod_is_attached_after_an_outage(world):
        start_synced(world)
        world.cloud.behaviour.down = True
        world.cluster.put_slice("web", [("10.0.0.2", A)])
        world.advance(600)
        world.cloud.behaviour.down = False
        world.wait_for_ips({A: {"10.0.0.2"}, B: set()}, timeout=15)

- `world.start(**settings)` runs a controller, which has `stop()`, `lose_lease()` and `metric()`.
- `world.advance`, `eventually` and `consistently` move the clock.
- `world.cluster` edits and reads objects, conditions and Events. `world.in_namespace` gives another's world.
- `world.cloud.faults` and `world.cloud.behaviour` break the cloud, and `world.by_hand` edits it.
- `world.kube.failure_rate` breaks the API server, as do `break_watch()` and `relist()` on each kind.
- `site.Site` shows that no request is lost and no connection cut. `tenants.Tenants` keeps others busy.
"""
