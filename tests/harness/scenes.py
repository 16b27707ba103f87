"""Set-ups and waits that many tests share. They take a scenario's world, or an end-to-end test's."""

from negsync.model import keys
from tests.harness.base import POD_A, POD_B, A, B

FULL = {A: {POD_A}, B: {POD_B}}
EMPTY = {A: set(), B: set()}
STRANGER = "10.9.9.9"
STRANGERS = {A: {STRANGER}, B: {STRANGER}}
OTHER_UID = "11111111-2222-3333-4444-555555555555"
# These are in seconds, and for the fake clock only.
# What needs a person is tried again once a minute. The rest lets that attempt finish.
SLOW_RETRY = 65
# Where no health is shown, an endpoint works once it has been attached for this long.
SETTLE = 31
# With default settings, this covers a list of the whole project, an orphan's grace and a resync.
A_LONG_WHILE = 16 * 60


def exposing(name):
    return {"exposed_ports": {"80": {"name": name}}}


def status_of(name, zones=(A, B)):
    return {"network_endpoint_groups": {"80": name}, "zones": list(zones)}


def on_8080(*ips):
    return {(ip, 8080) for ip in ips}


def make_negs(world, name="web", ips=EMPTY, **options):
    for zone, held in ips.items():
        world.by_hand.create_neg(zone, name, endpoints=on_8080(*held), **options)


def make_go_negs(world, name="web", ips=FULL, service="web"):
    annotations = {"created-by": "k8s-hybrid-neg-controller", "k8s-service": f"{world.namespace}/{service}"}
    make_negs(world, name, ips, description="Kubernetes Service", annotations=annotations)


def hold(world, name="web", zones=(A, B), backend_service="lb", **options):
    """Puts the NEGs in a new backend service, as Terraform would."""
    world.by_hand.create_backend_service(backend_service, **options)
    for zone in zones:
        world.by_hand.put_backend(backend_service, zone, name)


def start_synced(world, **settings):
    """The usual start, with a controller that has finished with it."""
    controller = world.start(**settings)
    world.web()
    world.wait_for_reason("Synced")
    world.wait_for_ips(FULL)
    return controller


def delete_and_wait(world, service="web", timeout=30):
    world.cluster.delete_service(service)
    world.eventually(lambda: world.cluster.service(service) is None, timeout)


def force_delete(world, service="web"):
    """As someone does who has lost patience with the finalizer. No controller may be running."""
    world.cluster.remove_finalizers(service)
    world.cluster.delete_service(service)


def wipe(world, service="web"):
    """What a replace-style sync does to everything that is not in Git."""
    world.cluster.remove_finalizers(service, dict.fromkeys(keys.STATUS_KEYS))


def wait_for_event(world, reason, *parts, service="web"):
    def find():
        events = world.cluster.events(service, reason=reason)
        return [event for event in events if all(part in event["message"] for part in parts)]

    return world.eventually(find)[0]


def warning(world, reason, service="web"):
    """Waits for a Warning with that reason, and returns its message."""
    return world.eventually(lambda: world.cluster.events(service, reason=reason, type="Warning"))[0][
        "message"
    ]


def written(world, name=None):
    """The methods of the cloud writes so far, to one resource or to all."""
    return [str(request.method) for request in world.cloud.writes() if name in (None, request.name)]


def of_services(controller):
    """The samples of the series that name a Service."""
    return [each for each in controller.all_samples() if "service" in each.labels]


def wait_for_endpoints(world, controller, **expected):
    """Waits for the endpoint counts of zone A. The states that are not given are at 0."""

    def check():
        ours = (each for each in of_services(controller) if each.labels.get("zone") == A)
        states = dict.fromkeys(("attached", "attaching", "detaching", "refused"), 0)
        assert {each.labels["state"]: each.value for each in ours} == states | expected

    world.eventually(check)
