from types import SimpleNamespace

from negsync.controllers.reflect.plan import Plan
from negsync.controllers.reflect.settings import ReflectSettings
from negsync.endpoints.watcher import Watcher
from negsync.model import keys
from negsync.model.address_map import AddressMap
from negsync.model.objects import Key, Service
from negsync.runtime.store import Store

KEY = Key("shop", "web")


def planned(**fields):
    """For a source Service that has no slice."""
    sources = SimpleNamespace(services=Store(), slices=Store())
    sources.slices.replace("", [])
    settings = ReflectSettings(cluster_id="edge1", target_context="hub")
    hub = Service(KEY, annotations={keys.ACCEPT_FROM: "edge1"})
    plan = Plan(settings, Watcher(sources, AddressMap()), KEY, hub, [])
    reason, _ = plan.add(Service(KEY, annotations={keys.REFLECT: "true"}, **fields))
    return reason, plan.unknown


def test_a_service_with_a_selector_and_no_slice_is_unknown_and_not_empty():
    assert planned(selector={"app": "web"}) == ("EndpointsUnknown", {"shop"})
    assert planned() == ("Reflected", set())


def test_an_external_name_service_is_not_reflected():
    assert planned(type="ExternalName") == ("UnsupportedService", set())
