"""What a world and a controller offer at every level, so that scenario and end-to-end tests read alike.

The usual start is Service `web`, port 80 to 8080, NEG `web`, zones A and B, and one ready pod in each.
"""

import json

from negsync.model import keys

A, B, C = "us-central1-a", "us-central1-b", "us-central1-c"
POD_A, POD_B = "10.0.0.1", "10.0.1.1"
CLUSTER_ID = "prod1"


class BaseController:
    """A subclass has `families()`, which returns its metrics."""

    def all_samples(self):
        return [sample for family in self.families() for sample in family.samples]

    def samples(self, name, **labels):
        """The values of the series with those labels."""
        named = (sample for sample in self.all_samples() if sample.name == name)
        return [sample.value for sample in named if labels.items() <= sample.labels.items()]

    def metric(self, name, **labels):
        return sum(self.samples(name, **labels))


class BaseWorld:
    """A subclass has `cluster`, `namespace`, `uid`, `by_hand`, `defaults` and `eventually`."""

    def flags(self, **settings):
        """This world's settings by flag name. None leaves one out."""
        merged = {**self.defaults, **settings}
        return {name.replace("_", "-"): str(value) for name, value in merged.items() if value is not None}

    def web(
        self, name="web", annotation=None, endpoints=((POD_A, A), (POD_B, B)), annotations=None, **options
    ):
        """A Service with one slice. Its NEG has its name."""
        self.cluster.put_slice(name, endpoints)
        annotation = {"exposed_ports": {"80": {"name": name}}} if annotation is None else annotation
        return self.cluster.create_service(
            name, annotations={keys.NEG: annotation, **(annotations or {})}, **options
        )

    def marker(self, service="web", uid=None):
        fields = {"cluster": CLUSTER_ID, "uid": uid or self.uid, "service": f"{self.namespace}/{service}"}
        return json.dumps({"managed-by": "negsync", "v": 1, **fields}, separators=(",", ":"))

    def ips(self, name="web"):
        """The NEG's IPs, by each zone in which it exists."""
        return {neg.zone: {ip for ip, _ in neg.endpoints} for neg in self.by_hand.negs() if neg.name == name}

    def status(self, service="web"):
        return json.loads(self.cluster.annotations(service).get(keys.NEG_STATUS, "null"))

    def wait_for_ips(self, expected, name="web", timeout=40):
        """The default time covers a handover where no health is shown."""

        def check():
            assert self.ips(name) == expected

        self.eventually(check, timeout)

    def wait_for_reason(self, reason="Synced", service="web", timeout=30):
        """Returns the Synced condition once it has that reason."""

        def check():
            condition = self.cluster.condition(service)
            assert condition.get("reason") == reason, condition
            return condition

        return self.eventually(check, timeout)


def as_text(annotations):
    """A value that is not a string is written as JSON. None stays, and removes the annotation."""
    return {
        key: value if value is None or isinstance(value, str) else json.dumps(value)
        for key, value in annotations.items()
    }
