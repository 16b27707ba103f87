"""What scenarios cannot show, because they plan one Service at a time."""

from unittest import mock

from negsync.cloudcache.cache import CloudCache
from negsync.controllers.quota import NegQuota
from negsync.model.objects import Key
from negsync.plan.result import Memory
from negsync.runtime.process import Process
from negsync.runtime.store import Store
from tests.plan.tables import ZONE, given, service


class Shop:
    def __init__(self, limit):
        config, process = given(service({}), flags={"max-negs-per-namespace": limit}).config, Process()
        self.cache = CloudCache(config, process.clock, process.metrics, wake=lambda *_: None)
        self.cache.zone_listed(ZONE, [], started=0.0)
        self.services = Store()
        self.quota = NegQuota(config, self.services, {config.project: self.cache}, lambda service: set())

    def gets_room(self, name, created):
        self.services.put(asking := service({80: name}, key=Key("shop", name), created=created))
        self.quota.reserve(asking, self.cache.observe({name}), Memory())
        return not self.quota.without_room(asking, self.cache.observe({name}), Memory())


def test_room_is_taken_before_the_plan_that_uses_it_is_finished():
    shop = Shop("1")
    assert shop.gets_room("newer", created=2)
    assert not shop.gets_room("older", created=1)
    assert shop.gets_room("newer", created=2)


def test_waiting_services_cause_no_search_of_the_cloud_cache():
    shop = Shop("1")
    with mock.patch.object(shop.cache, "all_negs", wraps=shop.cache.all_negs) as search:
        assert sum(shop.gets_room(f"web-{number}", number) for number in range(50)) == 1
    assert search.call_count == 1
