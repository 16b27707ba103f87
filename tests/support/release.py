"""A Helm release in a real API server, and its pod's command run as a process with the pod's rights."""

import base64
import re
import sys
from typing import NamedTuple

from negsync.kube.client import STRATEGIC_PATCH
from negsync.sandbox.processes import Child, reserved_port
from negsync.sandbox.proxy import Proxy
from tests.support.service_proxy import service_proxy
from tests.support.tools import HOME_NAMESPACE, by_kind_and_name, helm, tool
from tests.support.waiting import eventually
from tests.support.world import ProcessController

_RESOURCE_PATH = re.compile(
    r"/(?:api|apis/[^/]+)/v1(?:/namespaces/(?P<namespace>[^/]+))?/(?P<plural>[^/]+)"
    r"(?:/(?P<name>[^/]+))?(?P<subresource>/[^/]+)?"
)
_VERBS = {"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}


class Right(NamedTuple):
    verb: str
    resource: str
    # Empty for any.
    namespace: str = ""
    name: str = ""

    def covers(self, use):
        return all(mine in ("", theirs) for mine, theirs in zip(self, use, strict=True))


class Account:
    """A ServiceAccount, whose requests go through a proxy that logs them."""

    def __init__(self, release, name):
        self._proxy = release.stack.enter_context(Proxy(release.access))
        token = release.access.service_account_token(HOME_NAMESPACE, name)
        self.kubeconfig = release.access.write_kubeconfig(token=token, server=self._proxy.url)
        self._granted = set(_rights(release.objects, name))

    def refused(self):
        return {use for request in self._proxy.requests() if request.status == 403 for use in _uses(request)}

    def unused(self):
        used = {use for request in self._proxy.requests() for use in _uses(request)}
        return {right for right in self._granted if not any(map(right.covers, used))}


class Release:
    """Its pods never run. `start` runs their command, and the webhook's Service leads to those processes."""

    def __init__(self, access, home, stack, name, values, folder, env):
        """`home` is the `Cluster` of negsync's own namespace.

        The pods' files go below `folder`, and `env` stands for what a pod would find by itself.
        """
        self.access, self.stack, self.name, self.values = access, stack, name, values
        self._home, self._folder, self._env = home, folder, env
        self._where = ["--kubeconfig", access.kubeconfig, "--namespace", HOME_NAMESPACE]
        self.replicas = []
        self._proxy_port = stack.enter_context(service_proxy(self._webhook_ports))
        stack.callback(tool, "helm", "uninstall", name, "--no-hooks", "--ignore-not-found", *self._where)
        self._apply("install")
        eventually(self._has_pods, timeout=90)
        self.account = Account(self, self._pod()["spec"]["serviceAccountName"])

    def upgrade(self, **values):
        """The replicas that are running go on as they were, as in a rollout that has not finished."""
        self.values = self.values | values
        self._apply("upgrade")

    def start(self, count=1):
        """Starts that many more replicas at once, and returns them when they are ready."""
        started = [self._spawn(self._folder / str(len(self.replicas) + index)) for index in range(count)]
        (container,) = self._pod()["spec"]["containers"]
        for process in started:
            eventually(process.ready, timeout=90)
            for probe in ("livenessProbe", "readinessProbe"):
                assert process.probe(container[probe]["httpGet"]["path"]) == 200
        self.replicas += started
        return started

    def leader(self):
        """The replica that last said that it leads, and may since have been killed. None before any has."""
        times = [
            (line["timestamp"], index)
            for index, replica in enumerate(self.replicas)
            for line in replica.logs()
            if line["message"] == "Leading"
        ]
        return self.replicas[max(times)[1]] if times else None

    def ca_bundles(self):
        hooks = (self._home.kube.get(path)["webhooks"][0] for path in self._configurations())
        return [base64.b64decode(hook["clientConfig"].get("caBundle", "")) for hook in hooks]

    def _apply(self, command):
        helm(command, self.values, *self._where, release=self.name)
        self.objects = by_kind_and_name(tool("helm", "get", "manifest", self.name, *self._where))
        # A cluster IP leads nowhere here, and port 443 is not ours to bind. The certificate is still checked
        # against the Service's own name. The chart sets none of these fields, so an upgrade keeps them.
        for path in self._configurations():
            (hook,) = self._home.kube.get(path)["webhooks"]
            loopback = {"type": "ExternalName", "externalName": "localhost"}
            self._home.patch_service(hook["clientConfig"]["service"]["name"], {"spec": loopback})
            moved = {"name": hook["name"], "clientConfig": {"service": {"port": self._proxy_port}}}
            self._home.kube.request("PATCH", path, body={"webhooks": [moved]}, content_type=STRATEGIC_PATCH)

    def _configurations(self):
        found = (key.lower().split("/") for key in self.objects if "WebhookConfiguration/" in key)
        return [f"/apis/admissionregistration.k8s.io/v1/{kind}s/{name}" for kind, name in found]

    def _webhook_ports(self):
        return [each.webhook_port for each in self.replicas if each.child.running]

    def _has_pods(self):
        """Both replicas exist only if Pod Security admitted them."""
        pods = self._home.list("Pod", labelSelector=f"app.kubernetes.io/instance={self.name}")
        assert len(pods) == 2, [event["message"] for event in self._home.events(type="Warning")]
        return pods

    def _pod(self):
        return self._home.get("Deployment", self.name)["spec"]["template"]

    def _spawn(self, folder):
        spec = self._pod()["spec"]
        (container,) = spec["containers"]
        mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}

        def moved(text):
            return re.sub("|".join(f"{path}/" for path in mounts.values()), lambda m: f"{folder}{m[0]}", text)

        for volume in spec["volumes"]:
            directory = folder / mounts[volume["name"]].lstrip("/")
            directory.mkdir(parents=True)
            if "configMap" in volume:
                for name, text in self._home.get("ConfigMap", volume["configMap"]["name"])["data"].items():
                    (directory / name).write_text(moved(text))
            elif "secret" in volume:
                for name, data in self._home.get("Secret", volume["secret"]["secretName"])["data"].items():
                    (directory / name).write_bytes(base64.b64decode(data))
        env = self._env | {"KUBECONFIG": str(self.account.kubeconfig)}
        for variable in container["env"]:
            assert variable["valueFrom"]["fieldRef"]["fieldPath"] == "metadata.namespace"
            env[variable["name"]] = HOME_NAMESPACE
        command = [sys.executable, "-m", *container["command"], *map(moved, container["args"])]
        has_webhook = any(port["name"] == "webhook" for port in container["ports"])
        return _PodProcess(command, env, folder, self.stack, has_webhook)


class _PodProcess(ProcessController):
    def __init__(self, command, env, folder, stack, has_webhook):
        self.address = f"127.0.0.1:{stack.enter_context(reserved_port())}"
        self.webhook_port = stack.enter_context(reserved_port())
        ports = {f"NEGSYNC_{name}_BIND_ADDRESS": self.address for name in ("METRICS", "HEALTH_PROBE")}
        if has_webhook:
            ports["NEGSYNC_WEBHOOK_BIND_ADDRESS"] = f"127.0.0.1:{self.webhook_port}"
        # Shown when a test fails.
        stack.callback(lambda: print((folder / "log").read_text()))
        self.child = stack.enter_context(Child(command, folder / "log", env | ports))


def _rights(objects, account):
    for key, binding in objects.items():
        if account in [subject["name"] for subject in binding.get("subjects", [])]:
            for rule in objects[key.replace("Binding/", "/")]["rules"]:
                (resource,), (name,) = rule["resources"], rule.get("resourceNames", [""])
                namespace = binding["metadata"].get("namespace", "")
                yield from (Right(verb, resource, namespace, name) for verb in rule["verbs"])


def _uses(request):
    if not (match := _RESOURCE_PATH.fullmatch(request.path)):
        return []
    parts = match.groupdict("")
    verbs = [_VERBS[request.method]]
    if request.method == "GET" and not parts["name"]:
        verbs = ["watch" if request.is_watch else "list"]
    elif request.method == "PATCH" and request.status == 201:
        # A server-side apply that makes the object is authorised as both.
        verbs.append("create")
    resource = parts["plural"] + parts["subresource"]
    return [Right(verb, resource, parts["namespace"], parts["name"]) for verb in verbs]
