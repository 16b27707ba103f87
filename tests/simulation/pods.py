"""The pods behind the addresses: which of them answer the load balancer, and when they stop."""

import itertools

_PORTS = (8080, 8443)
_FOREVER = float("inf")


class Pods:
    """Several Services may select one pod. Once a pod has stopped, another may get its address."""

    def __init__(self, stage):
        self._stage = stage
        self._numbers = itertools.count()
        # By address: the pod's name, when it stops answering, and when the last pod there did.
        self._names, self._stops, self.stopped_at = {}, {}, {}
        # These pods are ready, but never answer the load balancer, as if behind a firewall.
        self._unreachable, self.repaired_at = set(), {}
        self._failure_rate = stage.random.choice((0.0, 0.1, 0.4))

    def at(self, ip):
        """The name of the pod at that address. One is started if there is none."""
        if ip not in self._names:
            self._names[ip] = f"pod-{next(self._numbers)}"
            if self._stage.random.random() < self._failure_rate:
                self._unreachable.add(ip)
        return self._names[ip]

    def answers(self, ip):
        return ip in self._stops and ip not in self._unreachable

    def repair(self):
        self.repaired_at |= dict.fromkeys(self._unreachable, self._stage.timeline.now())
        self._failure_rate, self._unreachable = 0.0, set()
        for ip in self._stops:
            self._set_answering(ip, _PORTS)

    def _set_answering(self, ip, ports):
        for project in self._stage.projects.values():
            project.by_hand.set_answering(ip, ports)

    def follow_slices(self):
        """A pod outlasts the controller's last sight of it as serving, which is what preStop is for."""
        stage, now = self._stage, self._stage.timeline.now()
        slices = [*stage.cluster.slices.objects.values()]
        slices += stage.cluster.slices.cache.all() if stage.process else ()
        entries = [entry for each in slices for entry in each.endpoints]
        serving = {entry.addresses[0] for entry in entries if entry.serving}
        for ip in serving - self._stops.keys() - self._unreachable:
            self._set_answering(ip, _PORTS)
        self._stops |= dict.fromkeys(serving)
        for ip in sorted(self._stops.keys() - serving):
            if self._stops[ip] is None:
                self._stops[ip] = now + stage.random.choice((0, 10, 45, _FOREVER, _FOREVER))
            if self._stops[ip] <= now:
                del self._stops[ip]
                self.stopped_at[ip] = now
                self._set_answering(ip, ())
                stage.trace("stopped", ip)
        for ip in self._names.keys() - self._stops.keys() - {entry.addresses[0] for entry in entries}:
            del self._names[ip]
            self._unreachable.discard(ip)
