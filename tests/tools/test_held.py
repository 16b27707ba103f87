"""`status`, `plan` and `explain` say when an endpoint is being held, and why."""

from negsync.model import keys
from negsync.sandbox.manifests import endpoint
from tests.support.commands import made_by_negsync, negsync
from tests.support.world import POD_A, A

GREEN = "10.0.0.2"


def test_in_a_handover(world):
    world.web(endpoints=[(GREEN, A)])
    made_by_negsync(world, ips=(POD_A, None))
    reason = "no replacement has been seen to work yet"
    line = f"{A}/web keeps {POD_A}:8080 for now: {reason}"

    status = negsync(world, "status", "-A")
    assert (status.code, line in status.out) == (1, True)
    assert line in negsync(world, "plan").out
    writes = negsync(world, "plan", "-o", "json").json["writes"]
    assert [(each["verb"], each["endpoints"]) for each in writes] == [
        ("attach", [f"{GREEN}:8080"]),
        ("detach", [f"{POD_A}:8080"]),
    ]
    assert f"It stays attached for now, because {reason}" in negsync(world, "explain", f"{POD_A}:8080").out


def test_while_the_service_fails_open(world):
    world.cluster.create_pod("web-0", ip=POD_A, ready=False)
    world.web(endpoints=[endpoint(POD_A, A, ready=False, pod="web-0")], annotations={keys.FAIL_OPEN: "true"})
    made_by_negsync(world, ips=(POD_A, None))
    reason = "no endpoint is ready, and the Service fails open"
    held = [{"resource": f"{A}/web", "endpoints": [f"{POD_A}:8080"], "reason": reason}]

    (service,) = negsync(world, "status", "-A", "-o", "json").json["services"]
    assert (service["negs"][0]["held"], service["negs"][0]["trouble"]) == (
        held,
        "no ready endpoint in any zone",
    )
    planned = negsync(world, "plan", "-o", "json").json
    assert (planned["held"], planned["writes"]) == (held, [])
    (trace,) = negsync(world, "explain", f"{world.namespace}/web-0", "-o", "json").json["traces"]
    assert trace["held"] == reason
