"""An address that two pods are listed at. The order of slices and of their entries makes no difference."""

from itertools import permutations

import pytest

from negsync.endpoints.addresses import find_members, pods_by_ip
from negsync.endpoints.snapshot import Snapshot
from negsync.model.address_map import AddressMap
from negsync.model.cloud import Endpoint
from negsync.model.objects import Key, Service, ServicePort, Slice, SliceEndpoint, SlicePort

ADDRESS, PORT = Endpoint("10.0.0.7", 8080), ServicePort(80, "http")
SERVICE = Service(Key("shop", "web"), ports=(PORT,))


def entry(pod, ready=False, serving=False, terminating=False):
    return SliceEndpoint((ADDRESS.ip,), ready, serving, terminating, pod=pod)


def slice_of(*entries):
    key = Key("shop", entries[0].pod)
    return Slice(key, service="web", ports=(SlicePort(name="http", port=8080),), endpoints=entries)


READY, UNREADY = entry("ready", ready=True, serving=True), entry("unready")
SERVING, STOPPED = entry("serving", serving=True, terminating=True), entry("stopped", terminating=True)


@pytest.mark.parametrize(
    "entries",
    [(READY, UNREADY, SERVING), (UNREADY, SERVING, STOPPED), (SERVING, STOPPED)],
    ids=lambda each: each[0].pod,
)
def test_the_address_belongs_to_the_liveliest_pod_and_serves_while_any_does(entries):
    for order in permutations(entries):
        for slices in ((slice_of(*order),), tuple(map(slice_of, order))):
            found = Snapshot(SERVICE, slices, True, AddressMap()).port(PORT)
            assert find_members(found.listed, {ADDRESS})[ADDRESS].entry == entries[0]
            assert found.serving == {ADDRESS}


def test_a_ready_pod_owns_an_address_before_an_unready_one():
    for order in permutations((READY, UNREADY, STOPPED)):
        assert pods_by_ip(slice_of(*order)) == {ADDRESS.ip: READY}
