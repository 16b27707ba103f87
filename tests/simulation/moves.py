"""What can happen in a history. Each move takes a Service's key, and returns what it did, for the trace."""

import json

from msgspec.structs import replace

from negsync.model import keys
from negsync.model.objects import Key, Service, Slice, SliceEndpoint, SlicePort
from negsync.sandbox import emulator
from tests.harness.wiring import LIST_LAG
from tests.simulation import oracle
from tests.simulation.stage import IPS, PORTS, SERVICES, ZONES, A, B, C, Stage

_SLOWEST = 60
_TARGET_PORTS = {"http": 8080, "https": 8443}


class Moves(Stage):
    def _moves(self):
        between_classes = {self._move: 12, self._change_classes: 4, self._forge: 6}
        return {
            self.churn: 30,
            self._swap: 10,
            self._rename: 4,
            self._change_zones: 2,
            self._edit: 12,
            self._release_and_return: 2,
            self._change_ports: 2,
            self._lose_slices: 1,
            self._pause: 1,
            self._join: 3,
            self._wipe: 2,
            self._delete: 3,
            self._crash: 3,
            self._lose_lease: 1,
            self._break_watch: 2,
            self._hold: 6,
            self._drift: 4,
            self._inject: 8,
            self._outage: 4,
            **(between_classes if self.settings.classes else {}),
        }

    def _play(self, move, seed):
        """Each move has its own seed, so a change in the controller leaves the later moves as they are."""
        self.random.seed(seed)
        key = self.random.choice(SERVICES)
        self.trace("move", move.__name__, key, move(key) or "")
        self.pods.follow_slices()

    def change(self, key, annotations=None, **fields):
        service = self.cluster.services.objects.get(key)
        if service:
            service = replace(self.cluster.annotate(service, annotations or {}), **fields)
            self._note_finalizer(self.cluster.put_service(service))
            for project in self.projects.values() if oracle.exposed(service) else ():
                for port, name in oracle.asked_names(project.view(service)).items():
                    project.asked_for[key].add(name)
                    project.last_port[key, name] = port
                    self.ports_of[name].add(port)
        return annotations or fields

    def churn(self, key, terminating=True):
        """The same few addresses come and go, in any zone, slice and Service."""
        random, endpoints = self.random, []
        for ip in random.sample(IPS, random.randint(0, 5)):
            state = random.choices(("ready", "unready", "terminating"), (8, 1, terminating))[0]
            zone = random.choice((*ZONES, "")) if random.random() < 0.2 else ZONES[int(ip[-1]) % 2]
            serving, ending = state != "unready", state == "terminating"
            endpoints.append(
                SliceEndpoint((ip,), state == "ready", serving, ending, zone, pod=self.pods.at(ip))
            )
        name = Key(key.namespace, f"{key.name}-{random.randint(1, 2)}")
        service = self.cluster.services.objects.get(key)
        ports = tuple(
            SlicePort(port.name, _TARGET_PORTS[port.name]) for port in (service.ports if service else PORTS)
        )
        self.cluster.slices.put(Slice(name, key.name, ports=ports, endpoints=tuple(endpoints)))
        return name.name, [(each.addresses[0], each.zone[-1:], each.ready) for each in endpoints]

    def _swap(self, key):
        """All the pods are replaced at once, as by a change of the selector."""
        random, name = self.random, Key(key.namespace, f"{key.name}-1")
        if old := self.cluster.slices.objects.get(name):
            self.cluster.slices.remove(Key(key.namespace, f"{key.name}-2"))
            ips = [f"10.0.1.{host}" for host in random.sample(range(1, 200), random.randint(0, 2))]
            endpoints = tuple(
                SliceEndpoint((ip,), True, True, zone=random.choice((A, B)), pod=self.pods.at(ip))
                for ip in ips
            )
            self.cluster.slices.put(replace(old, endpoints=endpoints))
            return ips
        return None

    def _edit(self, key):
        random = self.random
        if key not in self.cluster.services.objects:
            service = Service(
                key, str(random.random()), created=self.timeline.wall(), ports=PORTS, selector={"a": "b"}
            )
            self.cluster.put_service(service)
        own = [f"{key.name}-1", f"{key.name}-2", f"lent-{key.name}", f"go-{key.name}"]
        names = random.sample([*own, *own[:1], None, None, "shared", random.choice(("terraform", "twin"))], 2)
        ports = dict(
            zip(random.choice((["80"], ["80"], ["80", "443"], ["443"])), dict.fromkeys(names), strict=False)
        )
        valid = json.dumps(
            {"exposed_ports": {port: {"name": name} if name else {} for port, name in ports.items()}}
        )
        return self.change(
            key, {keys.NEG: random.choices((valid, '{"exposed_port":{}}', "{", None), (14, 1, 1, 2))[0]}
        )

    def _rename(self, key):
        """Port 80 gets another name that the Service may use, and nothing else changes."""
        name = f"{key.name}-{self.random.randint(3, 5)}"
        return self.change(key, {keys.NEG: json.dumps({"exposed_ports": {"80": {"name": name}}})})

    def _release_and_return(self, key):
        """The ports are exposed again, probably under other names, while their NEGs are being released."""
        self.timeline.later(
            self.random.uniform(0.5, 5), lambda: self.trace("move _edit", key, self._edit(key))
        )
        return self.change(key, {keys.NEG: None})

    def _change_ports(self, key):
        renumbered = (replace(PORTS[0], port=8000), PORTS[1])
        return self.change(key, ports=self.random.choice((PORTS, PORTS, PORTS[:1], renumbered)))

    def _lose_slices(self, key):
        for number in (1, 2):
            self.cluster.slices.remove(Key(key.namespace, f"{key.name}-{number}"))

    def _pause(self, key):
        return self.change(key, {keys.PAUSED: self.random.choice(("true", None))})

    def _join(self, key):
        entry = {"name": self.joined[key], "max_rate_per_endpoint": 10}
        join = json.dumps({"backend_services": {"80": [entry]}})
        return self.change(key, {keys.BACKENDS: self.random.choice((join, join, None))})

    def _wipe(self, key):
        """As a replace-style sync does."""
        self._abandon(key)
        self.change(key, dict.fromkeys(keys.STATUS_KEYS), finalizers=())

    def _forge(self, key):
        """The status claims a NEG and a backend service in any project, whether or not that is open."""
        random = self.random
        name = random.choice((f"lent-{key.name}", f"lent-{key.name}", f"go-{key.name}", "terraform", "twin"))
        forged = {
            keys.NEG_STATUS: {"network_endpoint_groups": {"80": name}, "zones": [A, B]},
            keys.BACKENDS_STATUS: {"backend_services": [{"name": self.joined[key]}]},
            keys.PROJECT_STATUS: {"project": random.choice((oracle.HOME, oracle.TEAM, oracle.TEAM))},
        }
        self._abandon(key)
        self.ports_of[name].add(80)
        forged = {annotation: json.dumps(value) for annotation, value in forged.items()}
        return self.change(key, dict.fromkeys(keys.STATUS_KEYS) | forged)

    def _move(self, key):
        name = self.random.choices(("team", "zones", None, "typo"), (5, 3, 3, 1))[0]
        return self.change(key, {keys.CLASS: name})

    def _abandon(self, key):
        for project in self.projects.values():
            project.abandoned |= {f"lent-{key.name}", f"go-{key.name}"}
            project.unrecorded |= {neg.name for neg in project.by_hand.negs()}

    def _delete(self, key):
        service = self.cluster.services.objects.get(key)
        if service and not service.deleted:
            if not service.finalizers:
                self._abandon(key)
            self.change(key, deleted=self.timeline.wall())

    def _crash(self, key):
        if self.process:
            for project in self.projects.values():
                self._note_unfinished_writes(project)
            self.process.stop()
            self.process = None
            self.timeline.later(self.random.uniform(0, 15), self.start)

    def _change_zones(self, key):
        self._crash(key)
        self.settings = self.settings._replace(zones=self.random.choice(((A, B), (B, C), ZONES)))
        return self.settings.zones

    def _change_classes(self, key):
        self._crash(key)
        self.choose_classes()
        if not self.settings.is_open(oracle.TEAM, key.namespace):
            # Only the status vouches for a borrowed NEG, and in a project that is not open it cannot.
            # The Go controller's NEGs are borrowed too, where the API does not return their annotations.
            team = self.projects[oracle.TEAM]
            hidden = team.cloud.behaviour.annotations is not emulator.Annotations.RETURNED
            kinds = ("lent", "go") if hidden else ("lent",)
            team.abandoned |= {f"{kind}-{each.name}" for kind in kinds for each in SERVICES}
        return self.settings.classes

    def _note_unfinished_writes(self, project):
        now, latency = self.timeline.now(), project.cloud.behaviour.operation_latency
        for request in project.cloud.writes():
            age = now - request.time - latency - LIST_LAG
            if request.method == "delete" and age < _SLOWEST:
                project.deleted_unseen.add(request.name)
            elif request.method == "attach" and age < 0:
                project.attached_unseen[request.zone, request.name] |= set(request.endpoints)

    def _lose_lease(self, key):
        """It takes the process a while to notice."""
        if process := self.process:
            process.lose_lease()
            self.timeline.later(
                self.random.uniform(0, 10), lambda: self.process is process and self._crash(key)
            )

    def _break_watch(self, key):
        feed = self.random.choice((self.cluster.services, self.cluster.slices))
        feed.break_watch()
        self.timeline.later(self.random.uniform(0, 20), feed.relist)

    def _some_neg(self):
        project = self.some_project()
        negs = [neg for neg in project.by_hand.negs() if not oracle.is_foreign(neg)]
        return project, self.random.choice(negs or [None])

    def _hold(self, key):
        project, neg = self._some_neg()
        return neg and project.hold(neg.name, held=f"by-hand-{neg.name}" not in neg.held_by)

    def _drift(self, key):
        project, neg = self._some_neg()
        if neg is None or not neg.description:
            return None
        if self.random.random() < 0.3 and not neg.held_by:
            project.deleted_unseen.add(neg.name)
            project.by_hand.delete_neg(neg.zone, neg.name)
        else:
            detached = sorted(neg.endpoints)[: self.random.randint(0, 1)]
            project.judge.see_drift(neg, detached)
            project.by_hand.detach(neg.zone, neg.name, detached)
            project.by_hand.attach(neg.zone, neg.name, [("10.9.9.9", 80)] * self.random.randint(0, 1))
        return project.name, neg.zone, neg.name

    def _inject(self, key):
        random, project = self.random, self.some_project()
        kind = random.choice(list(emulator.ErrorKind))
        effect = random.choice(
            (
                emulator.HttpError(kind),
                emulator.HttpError(kind),
                emulator.OperationError(kind, with_http_status=random.random() < 0.5),
                emulator.NotJson(applied=random.random() < 0.5),
                emulator.ReplyLost(),
                emulator.Delay(random.uniform(0, 20)),
                emulator.SlowOperation(random.uniform(0, _SLOWEST)),
            )
        )
        methods = (
            "insert",
            "get",
            "delete",
            "list",
            "aggregatedList",
            "attach",
            "detach",
            "listEndpoints",
            "wait",
        )
        method = random.choice((*methods, "patchBackendService", "getBackendService", None))
        # A cloud that denies the existence of what exists is not one that anything could be safe against.
        lies = getattr(effect, "kind", None) is emulator.ErrorKind.NOT_FOUND
        method = random.choice(("attach", "detach", "listEndpoints", "wait")) if lies else method
        if isinstance(effect, emulator.SlowOperation):
            # It may end, either way, after the Service has gone.
            project.abandoned |= {f"{kind}-{each.name}" for kind in ("lent", "go") for each in SERVICES}
        project.cloud.faults.add(
            effect, method, zone=random.choice((None, None, A)), times=random.choice((1, 3, 10))
        )
        return project.name, effect, method

    def _outage(self, key):
        random, behaviour = self.random, self.some_project().cloud.behaviour
        target, setting, value = random.choice(
            (
                (behaviour, "down", True),
                (behaviour, "unreachable_zones", {random.choice(ZONES)}),
                (behaviour, "refused_ips", set(random.sample(IPS, 2))),
                (behaviour, "refused_ips", set(random.sample(IPS, 1))),
                (behaviour, "negs_per_region", 20),
                (behaviour, "writes_per_minute", 3),
                (behaviour, "reads_per_minute", 10),
                (self.cluster, "failure_rate", 0.5),
            )
        )
        calm = getattr(emulator.Behaviour(), setting, 0.0)
        setattr(target, setting, value)
        self.timeline.later(random.uniform(5, 90), lambda: setattr(target, setting, calm))
        return setting, value
