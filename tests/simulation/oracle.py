"""What the NEGs should be, worked out from the objects with none of the controller's code."""

import json
from functools import lru_cache
from typing import NamedTuple

from negsync.annotations.names import generated_name
from negsync.model import keys

CLUSTER_ID, UID = "sim", "00000000-0000-4000-8000-000000000001"
HOME, TEAM = "home-project", "team-project"
# The same few texts are read again and again, and nothing here changes what it has read.
_loads = lru_cache(maxsize=256)(json.loads)


class Settings(NamedTuple):
    zones: tuple[str, ...]
    # As they are written in the settings. The first of a class's `neg-zones` is its default zone.
    classes: tuple[dict, ...] = ()

    def allowed(self, namespace):
        return [
            each for each in self.classes if namespace in each.get("open-to", each.get("default-for", ()))
        ]

    def is_open(self, project, namespace):
        return project == HOME or any(each.get("project-id") == project for each in self.allowed(namespace))

    def place_of(self, service):
        """The project and the zones of the Service's class. It has none if it names one that it may not."""
        allowed = self.allowed(service.key.namespace)
        if name := service.annotations.get(keys.CLASS):
            found = next((each for each in allowed if each["name"] == name), None)
        else:
            found = next((each for each in allowed if "default-for" in each), {})
        if found is None:
            return None, ()
        return found.get("project-id", HOME), tuple(found.get("neg-zones", self.zones))


class View:
    """A Service with only the status of one project. The functions below take one of these."""

    def __init__(self, service, annotations, zones):
        self.key, self.uid, self.ports, self.deleted = (
            service.key,
            service.uid,
            service.ports,
            service.deleted,
        )
        self.finalizers, self.synced, self.annotations = service.finalizers, service.synced, annotations
        # Empty unless this is the project of the Service's class.
        self.zones = zones


def in_project(service, project, settings):
    annotations, (own, zones) = service.annotations, settings.place_of(service)
    stored = _loads(annotations.get(keys.PROJECT_STATUS, "{}"))
    if stored.get("project", HOME) != project:
        annotations = {key: text for key, text in annotations.items() if key not in keys.STATUS_KEYS}
        annotations |= {
            key: json.dumps(each) for key, each in stored.get("others", {}).get(project, {}).items()
        }
    return View(service, annotations, zones if own == project else ())


def exposed(service):
    """NEG names, or None, by port. None as a whole if the annotation is in error."""
    try:
        ports = _loads(service.annotations.get(keys.NEG, '{"exposed_ports":{}}'))["exposed_ports"]
    except (ValueError, KeyError):
        return None
    return {int(port): value.get("name") for port, value in ports.items()}


def status(service):
    stored = _loads(service.annotations.get(keys.NEG_STATUS, "{}"))
    names = {int(port): name for port, name in stored.get("network_endpoint_groups", {}).items()}
    return names, stored.get("zones", [])


def unlisted(service):
    return _loads(service.annotations.get(keys.UNLISTED_STATUS, "{}"))


def releasing(service):
    return {each["name"] for each in unlisted(service).get("bindings", ()) if each["phase"] == "Releasing"}


def is_paused(service):
    return keys.PAUSED in service.annotations


def current_names(service):
    """The name that each port should end up with. In a former project there is none."""
    return asked_names(service) if service.zones else {}


def asked_names(service):
    ports, (listed, _) = exposed(service), status(service)
    released = releasing(service)
    listed = {port: name for port, name in listed.items() if name not in released}
    if service.deleted or ports is None:
        return {} if service.deleted else listed
    # A name that is not listed yet, because its NEGs are not in every listed zone, stands too.
    active = (each for each in unlisted(service).get("bindings", ()) if each["phase"] == "Active")
    recorded = (*((each["port"], each["name"]) for each in active), *listed.items())
    standing = {port: name for port, name in recorded if name not in {*ports.values(), *releasing(service)}}
    return {
        port: name or standing.get(port) or generated_name(CLUSTER_ID, service.key, port)
        for port, name in ports.items()
    }


def followed(service):
    """The port of each name that should be in step: those, and the old ones of a rename."""
    current, asked, (listed, _) = current_names(service), asked_names(service), status(service)
    recorded = (*((neg["port"], neg["name"]) for neg in unlisted(service).get("negs", ())), *listed.items())
    recorded = [(port, name) for port, name in recorded if name not in releasing(service)]
    in_error = exposed(service) is None and not service.deleted
    return {name: port for port, name in (*recorded, *current.items()) if port in asked or in_error}


def names_of(service, port):
    return {name for name, number in followed(service).items() if number == port}


def port_name(service, port):
    """None if the Service has lost the port. A port keeps its name when it is renumbered."""
    name = {80: "http", 443: "https"}.get(port)
    return next((each.name for each in service.ports if each.name == name), None)


def expects_endpoints(service, port, slices):
    """Whether a replacement is in sight, even one that is not ready yet."""
    entries = (entry for each in slices if each.service == service.key.name for entry in each.endpoints)
    return bool(port_name(service, port)) and any(not entry.terminating for entry in entries)


def ready(service, port, slices):
    """The zone of each ready endpoint. In a former project any zone will do, so there it is empty."""
    found, zones = {}, service.zones or ("",)
    for address, listed_zone in _listed_as_ready(service, port, slices):
        zone = listed_zone if listed_zone in zones else zones[0]
        found[address] = min(zone, found.get(address, zone))
    return found


def unmapped(service, port, slices):
    """The ready endpoints whose own zone has no NEG."""
    mapped = {address for address, zone in _listed_as_ready(service, port, slices) if zone in service.zones}
    return ready(service, port, slices).keys() - mapped


def _listed_as_ready(service, port, slices):
    name = port_name(service, port)
    for slice in slices:
        numbers = [each.port for each in slice.ports if each.name == name]
        for endpoint in slice.endpoints if slice.service == service.key.name and numbers else ():
            if endpoint.ready:
                yield (endpoint.addresses[0], numbers[0]), endpoint.zone


def group_of(backend):
    """The zone and the name of a backend's NEG."""
    *_, zone, _, name = backend["group"].split("/")
    return zone, name


def marker(neg):
    return _loads(neg.description) if neg.description else {}


def is_foreign(neg):
    if neg.description:
        return marker(neg)["uid"] != UID
    return not neg.name.startswith(("lent-", "go-"))


def users(neg, services):
    """The Services of which one must be the NEG's writer."""
    first = marker(neg).get("service")
    wanting = [service for service in services if neg.name in followed(service)]
    passed_on = any(neg.name in status(service)[0].values() for service in wanting)
    for service in services:
        unsure = not passed_on and (is_paused(service) or (exposed(service) is None and not service.deleted))
        if str(service.key) == first and (service in wanting or unsure):
            return [service]
        # The release of an unmarked or inherited NEG also stands still until its Service says what it wants.
        if unsure and not wanting and neg.name in releasing(service):
            return [service]
    return wanting
