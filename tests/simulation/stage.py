"""The cluster, the cloud and the controller of one history, as they are at its start."""

import json
import random as random_module
from collections import defaultdict

from negsync.model.objects import Key, ServicePort
from negsync.sandbox import emulator
from tests.harness.cluster import Cluster
from tests.harness.timeline import Timeline
from tests.harness.wiring import Process
from tests.simulation import oracle, rules
from tests.simulation.pods import Pods
from tests.simulation.project import Project

ZONES = A, B, C = ("us-central1-a", "us-central1-b", "us-central1-c")
SERVICES = (Key("shop", "web"), Key("shop", "api"))
PORTS = (ServicePort(80, "http"), ServicePort(443, "https"))
IPS = [f"10.0.0.{number}" for number in range(1, 9)]
_CLASSES_EVERY = 3


class _Cloud(emulator.Emulator):
    """Keeps the body of the latest request, which the log leaves out."""

    def handle(self, method, path, query=None, body=None, token=None):
        self.body = body
        return super().handle(method, path, query, body, token)


class Stage:
    def __init__(self, seed, trace=None):
        self.random = random = random_module.Random(seed)
        self.timeline = Timeline(random_module.Random(random.random()))
        self.cluster = Cluster(self.timeline, oracle.UID)
        self.cloud = _Cloud(self.timeline.now, oracle.HOME, seed=seed)
        self.by_hand = self.cloud.by_hand
        self.process = None
        self.settings = oracle.Settings((A, B))
        self.trace = lambda *words: trace and trace(f"{self.timeline.now():9.3f}", *words)
        # What the rules need to know of the past.
        self.names_under_finalizer = []
        # The ports for which each name was ever asked.
        self.ports_of = defaultdict(set)
        self._paused_until = {}

        self.pods = Pods(self)
        self.shows_health = random.random() < 0.5
        # The backend service that each Service may join. In some histories they share one.
        shared = random.random() < 0.25
        self.joined = {key: "joined" if shared else f"joined-{key.name}" for key in SERVICES}

        self.projects = {}
        self._add_project(self.cloud)
        if seed % _CLASSES_EVERY == 1:
            self._add_project(self.cloud.add_project(oracle.TEAM))
            self.choose_classes()
        self.cluster.on_patch = self._on_patch

    def choose_classes(self):
        """One class has other zones, and one has another project. Either may be closed to the Services."""
        random = self.random
        places = (
            {"name": "zones", "neg-zones": random.choice(((C,), (C,), (B, C)))},
            {"name": "team", "project-id": oracle.TEAM, "neg-zones": random.choice(((A, B), (A, B), (B, C)))},
        )
        access = ({"open-to": ["shop"]}, {"default-for": ["shop"]}, {"open-to": ["other"]})
        classes = tuple(
            each | {"default-neg-zone": each["neg-zones"][0]} | random.choices(access, (4, 1, 2))[0]
            for each in places
        )
        self.settings = self.settings._replace(classes=classes)

    def some_project(self):
        projects = list(self.projects.values())
        return self.random.choice(projects) if self.settings.classes else projects[0]

    def _add_project(self, cloud):
        random, behaviour = self.random, cloud.behaviour
        behaviour.shuffle(random)
        behaviour.operation_latency = random.choice((0.0, 0.5, 2.0, 8.0))
        if random.random() < 0.15:
            behaviour.denied_permissions |= {"compute.zoneOperations.get", "compute.globalOperations.get"}
        self.projects[cloud.project] = project = Project(self, cloud)
        project.furnish(ZONES, IPS[0])

    def start(self):
        if self.process:
            return
        flags = {
            "cluster-id": oracle.CLUSTER_ID,
            "neg-zones": ",".join(self.settings.zones),
            "default-neg-zone": self.settings.zones[0],
            "classes": json.dumps(self.settings.classes),
            "allow-adopt": "shop=lent-*,shop=go-*",
            "allow-backend-service": "shop=joined*",
            "orphan-grace": "90s",
            "resync-period": "5m",
            "compute-writes-per-minute": self.random.choice(("20", "1000", "1000")),
        }
        self.cluster.services.relist()
        if self.random.random() < 0.3:
            self.cluster.slices.break_watch()
            self.timeline.later(self.random.uniform(0, 20), self.cluster.slices.relist)
        else:
            self.cluster.slices.relist()
        self.process = Process(self.timeline, self.cluster, self.cloud, flags)
        self.started_at = self.timeline.now()
        self.cluster.slices.cache.subscribe(lambda old, new: self._on_slices())
        self.cluster.services.cache.subscribe(self._on_service)
        self._on_slices()
        self.trace("started", self.settings)

    def following_since(self, key):
        """negsync keeps no record of a paused Service's endpoints, so the end of a pause is like a start."""
        return max(self.started_at, self._paused_until.get(key, self.started_at))

    def _on_service(self, old, new):
        if old and oracle.is_paused(old):
            self._paused_until[old.key] = self.timeline.now()

    def _on_slices(self):
        for project in self.projects.values() if self.cluster.slices.cache.synced() else ():
            project.judge.see_slices(self.cluster.slices.cache.all())

    def _on_patch(self, before, after):
        views = {name: project.view(after) for name, project in self.projects.items()}
        stored = {name: (oracle.status(each), oracle.unlisted(each)) for name, each in views.items()}
        self.trace(
            "   patch", after.key, bool(after.finalizers), stored, after.synced and after.synced.message
        )
        self._note_finalizer(after)
        for name, project in self.projects.items():
            rules.check_patch(project, project.view(before), views[name])

    def _note_finalizer(self, service):
        if service.finalizers:
            names = {oracle.generated_name(oracle.CLUSTER_ID, service.key, port.port) for port in PORTS}
            for view in (project.view(service) for project in self.projects.values()):
                names |= {*oracle.followed(view), *oracle.asked_names(view).values()}
            self.names_under_finalizer.append(names)
