import pytest
from msgspec.structs import replace

from negsync.config.values import address_map
from negsync.controllers.reflect.settings import ReflectSettings
from negsync.controllers.reflect.slices import is_current, manifest, reflect
from negsync.model.objects import Key, Service, Slice, SliceEndpoint, SlicePort

HUB = Service(Key("edge-shop", "web"), uid="11111111-2222-3333-4444-555555555555")


def source(endpoints=(), **fields):
    entries = tuple(SliceEndpoint((each,)) if isinstance(each, str) else each for each in endpoints)
    return Slice(Key("shop", "web-x7k2p"), "web", endpoints=entries, **fields)


def reflected(slice, stored=(), hub=HUB, keep=False, cluster_id="edge1", **options):
    settings = ReflectSettings(cluster_id=cluster_id, target_context="hub", **options)
    return reflect(slice, hub, stored, settings, keep=keep)


def ips(slices):
    """Largest first."""
    return sorted(([each.addresses[0] for each in slice.endpoints] for slice in slices), key=len)[::-1]


def test_the_stored_form_of_a_reflected_slice():
    pod = SliceEndpoint(("10.244.1.5",), False, True, True, "rack-1", "web-0", "node-7", "web-0", ("rack-1",))
    slice = source(
        [pod],
        ports=(SlicePort("http", 8080, "TCP", "kubernetes.io/h2c"),),
        labels={"app": "web", "endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io"},
        annotations={
            "team": "shop",
            "endpoints.kubernetes.io/last-change-trigger-time": "2026-01-01T00:00:00Z",
        },
    )
    (made,) = reflected(slice, address_map=address_map("10.244.0.0/16=100.64.0.0/16"))
    assert manifest(made, HUB) == {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {
            "name": "web-edge1-befd12246d8820ce",
            "labels": {
                "app": "web",
                "kubernetes.io/service-name": "web",
                "endpointslice.kubernetes.io/managed-by": "reflect.negsync.dev",
                "negsync.dev/source-cluster": "edge1",
                "negsync.dev/source-namespace": "shop",
            },
            "annotations": {
                "team": "shop",
                "negsync.dev/source-slice": "web-x7k2p",
                "negsync.dev/metadata-hash": "1f91b818189431f8",
            },
            "ownerReferences": [{"apiVersion": "v1", "kind": "Service", "name": "web", "uid": HUB.uid}],
        },
        "addressType": "IPv4",
        "ports": [{"name": "http", "port": 8080, "protocol": "TCP", "appProtocol": "kubernetes.io/h2c"}],
        "endpoints": [
            {
                "addresses": ["100.64.1.5"],
                "conditions": {"ready": False, "serving": True, "terminating": True},
                "zone": "rack-1",
                "hostname": "web-0",
            }
        ],
    }


def test_a_source_cannot_override_the_labels_and_annotations_that_negsync_relies_on():
    (honest,) = reflected(source())
    forged = source(
        labels=dict.fromkeys(honest.labels, "forged"), annotations=dict.fromkeys(honest.annotations, "forged")
    )
    assert reflected(forged) == [honest]


def test_long_names_stay_short_and_distinct():
    services = [Service(Key("shop", "a" * 28 + "-" + "b" * 33 + last)) for last in "12"]
    clusters = ["c" * 15 + "-" + "d" * 46 + last for last in "12"]
    names = {reflected(source(), hub=hub, cluster_id=id)[0].key.name for hub in services for id in clusters}
    assert len(names) == 4
    assert {len(name) for name in names} == {63}


def test_a_large_source_is_split_and_no_endpoint_changes_slices():
    many = [f"10.1.{index // 250}.{index % 250 + 1}" for index in range(1200)]
    stored = reflected(source(many))
    assert ips(stored) == [many[:1000], many[1000:]]
    assert ips(reflected(source(many[5:]), stored)) == [many[5:1000], many[1000:]]
    assert ips(reflected(source(["10.2.0.1", *many[:999]]), stored)) == [[*many[:999], "10.2.0.1"]]


def test_what_is_kept_counts_towards_a_slices_limit():
    many = [f"10.1.{index // 250}.{index % 250 + 1}" for index in range(1001)]
    stored = reflected(source(many[:1000]))
    assert ips(reflected(source(many[1:], partial=True), stored, keep=True)) == [many[:1000], many[1000:]]


def test_skipped_nodes_and_unusable_addresses_are_left_out():
    entries = [SliceEndpoint(("10.0.0.1",), node="virtual"), "127.0.0.1", "10.0.0.010"]
    assert ips(reflected(source(entries), skip_node=("virtual",))) == [["10.0.0.10"]]


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_entries_for_one_address_the_ready_one_stands(order):
    entries = [SliceEndpoint(("10.0.0.1",), ready) for ready in (True, False)[::order]]
    assert reflected(source(entries))[0].endpoints == (SliceEndpoint(("10.0.0.1",), True),)


def test_a_label_of_someone_elses_is_no_change_but_one_that_left_the_source_is():
    (stored,) = reflected(source(labels={"app": "web"}))
    assert is_current(replace(stored, labels={**stored.labels, "added": "by-policy"}), stored)
    assert not is_current(stored, reflected(source())[0])


@pytest.mark.parametrize("order", [1, -1], ids=["new pod first", "new pod last"])
def test_an_address_is_reflected_as_its_new_pod_has_it(order):
    new = SliceEndpoint(("10.244.1.5",), False, False, False)
    old = SliceEndpoint(("10.244.1.5",), False, True, True)
    (made,) = reflected(source([new, old][::order]))
    assert made.endpoints == (new,)
