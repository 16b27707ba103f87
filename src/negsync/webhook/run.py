"""Connects the webhook's decisions to the controller's caches and to the HTTPS server."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from negsync.config.cluster import ClusterConfig
from negsync.endpoints.watcher import Watcher
from negsync.kube.client import KubeClient
from negsync.kube.decode.objects import decode_meta
from negsync.kube.decode.wire import Meta
from negsync.model import keys
from negsync.model.errors import NegsyncError
from negsync.model.objects import Service
from negsync.runtime.logs import log
from negsync.runtime.process import Process
from negsync.runtime.store import Store, by_namespace
from negsync.webhook.certificates import Certificates
from negsync.webhook.pods import patch_pod
from negsync.webhook.review import Decision, Request, answer
from negsync.webhook.server import Route, Server
from negsync.webhook.services import check_deletion, check_edit

GATE_LABEL = keys.PREFIX + "readiness-gate"

# The API server waits for the webhook meanwhile, for 5 s under the chart's defaults.
_LOOKUP_SECONDS = 2.0


@contextmanager
def serve(
    address: tuple[str, int],
    certificates: Certificates,
    config: ClusterConfig,
    watcher: Watcher,
    kube: KubeClient,
    process: Process,
) -> Iterator[None]:
    def read_namespace(name: str) -> Meta:
        """A namespace is read live, because it is often labelled or deleted just before the request."""
        return decode_meta(kube.request("GET", f"/api/v1/namespaces/{name}", timeout=_LOOKUP_SECONDS))

    version = server_version(kube.get("/version").get("gitVersion", ""))
    admission = Admission(config, watcher.services, read_namespace, version)
    server = Server(certificates, admission.routes(), process.clock)
    with server.listening(address):
        process.health.set("webhook", server.trouble)
        process.readiness.set("webhook", server.trouble)
        log.info("Serving the webhook", address="{}:{}".format(*address))
        yield


def server_version(text: str) -> tuple[int, int]:
    """Reads a version such as v1.30.4-eks-a737599."""
    if not (match := re.match(r"v(\d+)\.(\d+)", text)):
        raise NegsyncError(f"the Kubernetes API gives its version as {text!r}, which the webhook cannot read")
    return int(match[1]), int(match[2])


class Admission:
    def __init__(
        self,
        config: ClusterConfig,
        services: Store[Service],
        read_namespace: Callable[[str], Meta],
        version: tuple[int, int],
    ) -> None:
        self._config = config
        self._services = services
        self._read_namespace = read_namespace
        self._version = version

    def routes(self) -> dict[str, Route]:
        steps = {"/validate-service": self._validate_service, "/mutate-pod": self._mutate_pod}
        return {path: partial(answer, partial(self._decide, step)) for path, step in steps.items()}

    def _decide(self, step: Callable[[Request], Decision], request: Request) -> Decision:
        if not self._config.serves(request.namespace):
            return Decision()
        decision = step(request)
        if self._config.settings.dry_run:
            # A dry run changes nothing, and it would never open a gate that it added.
            return Decision(warnings=[*decision.errors, *decision.warnings])
        if decision.errors:
            log.info("The webhook refused a request", namespace=request.namespace, error=decision.errors[0])
        return decision

    def _validate_service(self, request: Request) -> Decision:
        namespace = request.namespace
        if request.is_about("services", "DELETE"):
            return check_deletion(
                request.old_object,
                self._config,
                lambda: self._read_namespace(namespace).deletion_timestamp is not None,
            )
        if request.is_about("services", "CREATE", "UPDATE"):
            old = request.old_object if request.operation == "UPDATE" else None
            return check_edit(request.object, old, self._config, self._services_in(namespace))
        return Decision()

    def _mutate_pod(self, request: Request) -> Decision:
        if not request.is_about("pods", "CREATE"):
            return Decision()
        namespace = request.namespace
        patch = patch_pod(
            request.object,
            namespace,
            self._services_in(namespace),
            self._config,
            self._version,
            lambda: (self._read_namespace(namespace).labels or {}).get(GATE_LABEL) == "enabled",
        )
        return Decision(patch=patch)

    def _services_in(self, namespace: str) -> list[Service]:
        return self._services.lookup(by_namespace, namespace)
