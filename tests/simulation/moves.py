"""What can happen in a history. Each move takes a Service's key, and returns what it did, for the trace."""

import json

from msgspec.structs import replace

from negsync.model import keys
from negsync.model.objects import Key, Service, Slice, SliceEndpoint, SlicePort
from negsync.sandbox import emulator
from tests.harness.wiring import LIST_LAG
from tests.simulation import oracle
from tests.simulation.stage import IPS, JOIN, PORTS, SERVICES, ZONES, A, B, C, Stage

_SLOWEST = 60


class Moves(Stage):
    def _moves(self):
        return {
            self.churn: 30,
            self._swap: 6,
            self._edit: 12,
            self._release_and_return: 2,
            self._change_ports: 2,
            self._lose_slices: 1,
            self._pause: 1,
            self._join: 3,
            self._wipe: 2,
            self._delete: 3,
            self._crash: 4,
            self._lose_lease: 1,
            self._break_watch: 2,
            self._hold: 6,
            self._drift: 4,
            self._inject: 8,
            self._outage: 4,
        }

    def _play(self, move):
        key = self.random.choice(SERVICES)
        self.trace("move", move.__name__, key, move(key) or "")

    def change(self, key, annotations=None, **fields):
        service = self.cluster.services.objects.get(key)
        if service:
            service = replace(self.cluster.annotate(service, annotations or {}), **fields)
            self._note_finalizer(self.cluster.put_service(service))
            # A name that the status still lists also comes back while the annotation is in error.
            if oracle.exposed(service) != {}:
                self.asked_for[key].update(oracle.current_names(service).values())
        return annotations or fields

    def churn(self, key, terminating=True):
        """The same few addresses come and go, in any zone, slice and Service."""
        random, endpoints = self.random, []
        for ip in random.sample(IPS, random.randint(0, 5)):
            state = random.choices(("ready", "unready", "terminating"), (8, 1, terminating))[0]
            zone = random.choice((*ZONES, "")) if random.random() < 0.2 else ZONES[int(ip[-1]) % 2]
            serving, ending = state != "unready", state == "terminating"
            endpoints.append(SliceEndpoint((ip,), state == "ready", serving, ending, zone))
        name = Key(key.namespace, f"{key.name}-{random.randint(1, 2)}")
        service = self.cluster.services.objects.get(key)
        ports = tuple(
            SlicePort(port.name, port.port + 8000) for port in (service.ports if service else PORTS)
        )
        self.cluster.slices.put(Slice(name, key.name, ports=ports, endpoints=tuple(endpoints)))
        return name.name, [(each.addresses[0], each.zone[-1:], each.ready) for each in endpoints]

    def _swap(self, key):
        """All the pods are replaced at once, as by a change of the selector."""
        random, name = self.random, Key(key.namespace, f"{key.name}-1")
        if old := self.cluster.slices.objects.get(name):
            self.cluster.slices.remove(Key(key.namespace, f"{key.name}-2"))
            ips = [f"10.0.1.{host}" for host in random.sample(range(1, 200), random.randint(0, 2))]
            endpoints = tuple(SliceEndpoint((ip,), True, zone=random.choice((A, B))) for ip in ips)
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

    def _release_and_return(self, key):
        """The ports are exposed again, probably under other names, while their NEGs are being released."""
        self.timeline.later(
            self.random.uniform(0.5, 5), lambda: self.trace("move _edit", key, self._edit(key))
        )
        return self.change(key, {keys.NEG: None})

    def _change_ports(self, key):
        return self.change(key, ports=self.random.choice((PORTS, PORTS, PORTS[:1])))

    def _lose_slices(self, key):
        for number in (1, 2):
            self.cluster.slices.remove(Key(key.namespace, f"{key.name}-{number}"))

    def _pause(self, key):
        return self.change(key, {keys.PAUSED: self.random.choice(("true", None))})

    def _join(self, key):
        return self.change(key, {keys.BACKENDS: self.random.choice((JOIN, JOIN, None))})

    def _wipe(self, key):
        """As a replace-style sync does."""
        self._abandon(key)
        self.change(key, dict.fromkeys(keys.STATUS_KEYS), finalizers=())

    def _abandon(self, key):
        self.abandoned |= {f"lent-{key.name}", f"go-{key.name}"}
        self.unrecorded |= {neg.name for neg in self.by_hand.negs()}

    def _delete(self, key):
        service = self.cluster.services.objects.get(key)
        if service and not service.deleted:
            if not service.finalizers:
                self._abandon(key)
            self.change(key, deleted=self.timeline.wall())

    def _crash(self, key):
        if self.process:
            self._note_unfinished_writes()
            self.process.stop()
            self.process = None
            if self.random.random() < 0.25:
                self.zones = self.random.choice(((A, B), (B, C), ZONES))
            self.timeline.later(self.random.uniform(0, 15), self.start)

    def _note_unfinished_writes(self):
        now, latency = self.timeline.now(), self.cloud.behaviour.operation_latency
        for request in self.cloud.writes():
            age = now - request.time - latency - LIST_LAG
            if request.method == "delete" and age < _SLOWEST:
                self.deleted_unseen.add(request.name)
            elif request.method == "attach" and age < 0:
                self.attached_unseen[request.zone, request.name] |= set(request.endpoints)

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
        return self.random.choice(
            [neg for neg in self.by_hand.negs() if not oracle.is_foreign(neg)] or [None]
        )

    def _hold(self, key):
        if neg := self._some_neg():
            for each in (each for each in self.by_hand.negs() if each.name == neg.name):
                edit = self.by_hand.remove_backend if "by-hand" in neg.held_by else self.by_hand.put_backend
                edit("by-hand", each.zone, each.name)
            self.held_since[neg.name] = self.timeline.now()
            return neg.name
        return None

    def _drift(self, key):
        neg = self._some_neg()
        if neg is None or not neg.description:
            return None
        self.disturbed.add(neg.name)
        if self.random.random() < 0.3 and not neg.held_by:
            self.deleted_unseen.add(neg.name)
            self.by_hand.delete_neg(neg.zone, neg.name)
        else:
            self.by_hand.detach(neg.zone, neg.name, sorted(neg.endpoints)[: self.random.randint(0, 1)])
            self.by_hand.attach(neg.zone, neg.name, [("10.9.9.9", 80)] * self.random.randint(0, 1))
        return neg.zone, neg.name

    def _inject(self, key):
        random = self.random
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
            self.abandoned |= {f"{kind}-{each.name}" for kind in ("lent", "go") for each in SERVICES}
        self.cloud.faults.add(
            effect, method, zone=random.choice((None, None, A)), times=random.choice((1, 3, 10))
        )
        return effect, method

    def _outage(self, key):
        random, behaviour = self.random, self.cloud.behaviour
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
