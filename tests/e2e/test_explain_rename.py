import pytest

from negsync.model import keys
from tests.harness.scenes import exposing, hold, make_negs
from tests.support import gated
from tests.support.commands import negsync
from tests.support.world import A, B

ATTACHED = {A: {gated.IP}, B: set()}


@pytest.mark.parametrize("serving", ["web", "next"])
def test_explain_follows_the_name_that_a_load_balancer_uses(world, serving):
    make_negs(world)
    gated.service(world)
    gated.pod(world, readiness_gates=())
    world.start(allow_adopt="*=web")
    world.wait_for_ips(ATTACHED)
    world.cluster.annotate("web", {keys.NEG: exposing("next")})
    world.wait_for_ips(ATTACHED, "next")
    hold(world, serving)
    result = negsync(world, "explain", f"{world.namespace}/new", allow_adopt="*=web")
    assert result.code == 0 and f"is in NEG {serving}" in result.out, result.out
