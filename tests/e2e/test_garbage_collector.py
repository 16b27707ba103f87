"""The sweep's last check, which asks the API server instead of the cache."""

from tests.harness.scenes import STRANGERS, make_negs, written
from tests.support.scenes import BRISK, let_rounds_pass
from tests.support.waiting import eventually


def test_a_service_that_the_cache_has_missed_keeps_its_neg(world, proxy):
    world.start(**BRISK, kubeconfig=proxy.kubeconfig, service_selector="!shard", watch_timeout="10m")
    eventually(lambda: proxy.open_watches(path="/services$"))
    proxy.black_hole(path="/services$", watch=True)
    proxy.forget_requests()
    world.web("orphan")
    make_negs(world, "orphan", STRANGERS, description=world.marker("orphan"))

    def confirmations():
        return proxy.requests(method="GET", path=f"/namespaces/{world.namespace}/services$", watch=False)

    eventually(confirmations)
    let_rounds_pass(world, 8)
    assert written(world) == []
    assert not any(request.query.get("labelSelector") for request in confirmations())
