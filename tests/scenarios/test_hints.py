"""A hint is safe to follow as it is written."""

import re

from tests.harness.base import POD_A, A, B
from tests.harness.scenes import FULL, start_synced


def test_following_the_hint_for_a_system_namespace_leaves_the_others_served(world):
    system = world.in_namespace("ingress-system")
    system.web("gateway")
    controller = start_synced(world)
    message = system.wait_for_reason("NamespaceExcluded", "gateway")["message"]
    [(flag, value)] = re.findall(r"--([a-z-]+)=?(\S*)", message)

    controller.stop()
    world.start(**{flag: value})
    system.wait_for_ips(FULL, "gateway")
    world.cluster.put_slice("web", [(POD_A, A)])
    world.wait_for_ips({A: {POD_A}, B: set()})
