"""The `world` of a scenario test. Nothing happens in it except while the test advances the clock."""

from negsync.model.objects import Key
from negsync.sandbox.emulator import Emulator
from tests.harness.base import CLUSTER_ID, A, B, BaseWorld
from tests.harness.cluster import Cluster
from tests.harness.namespace import Namespace
from tests.harness.timeline import Timeline
from tests.harness.wiring import Process, generated_name
from tests.support.waiting import require


class World(BaseWorld):
    """A cloud, a cluster (`kube`) and one of its namespaces (`cluster`). Times are in fake seconds."""

    def __init__(self, timeline=None, cloud=None, kube=None, namespace="shop"):
        self.timeline = timeline or Timeline()
        self.cloud = cloud or Emulator(self.timeline.now)
        self.by_hand = self.cloud.by_hand
        self.kube = kube or Cluster(self.timeline)
        self.uid = self.kube.uid
        self.namespace = namespace
        self.cluster = Namespace(self.kube, self.timeline, namespace)
        self.defaults = {"neg_zones": f"{A},{B}", "cluster_id": CLUSTER_ID}

    def in_namespace(self, namespace):
        """Another namespace of the same cluster, which the same controllers serve."""
        return World(self.timeline, self.cloud, self.kube, namespace)

    def in_project(self, project):
        """Another project, added if need be. A controller started from this view has it as `--project-id`."""
        if project not in self.cloud.projects:
            self.cloud.add_project(project)
        return World(self.timeline, self.cloud.in_project(project), self.kube, self.namespace)

    def in_cluster(self, uid):
        """Another cluster that shares the clock and the cloud."""
        return World(self.timeline, self.cloud, Cluster(self.timeline, uid), self.namespace)

    def start(self, **settings):
        """Starts a controller. Settings are written as their flags are: `orphan_grace="1h"`."""
        self.kube.read_gke_annotations(bool(settings.get("read_gke_annotations")))
        return Process(self.timeline, self.kube, self.cloud, self.flags(**settings))

    def now(self):
        return self.timeline.now()

    def advance(self, seconds):
        self.timeline.advance(seconds)

    def eventually(self, check, timeout=30):
        """Advances to the first moment at which the check passes, and returns its value."""
        __tracebackhide__ = True
        for _ in self.timeline.moments(timeout):
            try:
                return require(check)
            except (AssertionError, LookupError) as error:
                failure = error
        failure.add_note(f"still so after {timeout} s on the fake clock")
        raise failure

    def consistently(self, check, seconds):
        """Advances, and fails at the first moment at which the check does."""
        __tracebackhide__ = True
        for _ in self.timeline.moments(seconds):
            require(check)

    def generated_name(self, service="web", port=80, cluster_id=CLUSTER_ID):
        return generated_name(cluster_id, Key(self.namespace, service), port)
