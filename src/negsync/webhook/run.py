"""Connects the webhook's decisions to the controller's caches and to the HTTPS server."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from prometheus_client import Counter

from negsync.config.cluster import ClusterConfig
from negsync.endpoints.watcher import Watcher
from negsync.kube.client import KubeClient
from negsync.kube.credentials import own_namespace
from negsync.kube.decode.objects import decode_meta
from negsync.kube.namespaces import is_ending
from negsync.model import keys
from negsync.model.errors import NegsyncError
from negsync.model.objects import Key, Service
from negsync.runtime.logs import log
from negsync.runtime.metrics import Metrics
from negsync.runtime.process import Process
from negsync.runtime.store import Store, by_namespace
from negsync.tools.doctor.webhook import PROBE_REPLY
from negsync.webhook.certificates import MountedCertificate
from negsync.webhook.issuer import Issuer
from negsync.webhook.pods import patch_pod
from negsync.webhook.review import Decision, Request, answer
from negsync.webhook.server import Route, Server
from negsync.webhook.services import check_deletion, check_edit


@contextmanager
def serve(
    address: tuple[str, int],
    mounted: MountedCertificate | None,
    config: ClusterConfig,
    watcher: Watcher,
    kube: KubeClient,
    process: Process,
) -> Iterator[None]:
    """With no `mounted` certificate, negsync issues its own."""
    settings = config.settings
    version = server_version(kube.get("/version").get("gitVersion", ""))
    admission = Admission(config, watcher.services, partial(is_ending, kube), version, process.metrics)
    with ExitStack() as stack:
        if mounted:
            certificate = mounted.current
        else:
            secret = Key(settings.leader_election_namespace or own_namespace(), settings.webhook_secret)
            issuer = Issuer(kube, secret, settings.webhook_configuration, process.clock)
            stack.enter_context(issuer.running(process))
            certificate = issuer.current
        stack.enter_context(Server(certificate, admission.routes()).listening(address))
        process.readiness.remove("webhook")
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
        namespace_is_ending: Callable[[str], bool],
        version: tuple[int, int],
        metrics: Metrics,
    ) -> None:
        self._config = config
        self._services = services
        self._namespace_is_ending = namespace_is_ending
        self._version = version
        self._requests = metrics.webhook_requests

    def routes(self) -> dict[str, Route]:
        return {
            "/validate-service": self._route("services", self._validate_service),
            "/mutate-pod": self._route("pods", self._mutate_pod),
        }

    def _route(self, resource: str, step: Callable[[Request], Decision]) -> Route:
        # The series starts at 0, because the alert is about a webhook that gets no request.
        return partial(answer, partial(self._decide, self._requests.labels(resource), step))

    def _decide(self, requests: Counter, step: Callable[[Request], Decision], request: Request) -> Decision:
        requests.inc()
        if request.dry_run and request.operation == "CREATE":
            probed = (decode_meta(request.object).annotations or {}).get(keys.PROBE)
            if probed is not None:
                # Another shard's webhook gets the same request, and must not answer in this one's place.
                return Decision(
                    [PROBE_REPLY] if probed == self._config.settings.webhook_configuration else []
                )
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
                request.old_object, self._config, lambda: self._namespace_is_ending(namespace)
            )
        if request.is_about("services", "CREATE", "UPDATE"):
            old = request.old_object if request.operation == "UPDATE" else None
            return check_edit(request.object, old, self._config, self._services_in(namespace))
        return Decision()

    def _mutate_pod(self, request: Request) -> Decision:
        if not request.is_about("pods", "CREATE"):
            return Decision()
        services = self._services_in(request.namespace)
        return Decision(
            patch=patch_pod(request.object, request.namespace, services, self._config, self._version)
        )

    def _services_in(self, namespace: str) -> list[Service]:
        return self._services.lookup(by_namespace, namespace)
