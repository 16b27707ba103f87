"""Issues and renews the webhook's certificate, and makes the API server trust it.

Every replica does this, leader or not. Each write is a compare-and-swap, so they all end up with the one
certificate that is in the Secret. A renewal has three steps, and the API server trusts what every replica
serves throughout:

1. The new certificate goes into the Secret, and is added to each webhook's `caBundle`.
2. A replica starts to serve it one round after seeing it there. By then every API server has seen it too.
3. An hour later, the other certificates leave the `caBundle`.
"""

import ssl
import threading
from base64 import b64encode
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import msgspec

from negsync.kube.client import STRATEGIC_PATCH, KubeClient
from negsync.kube.decode.wire import Meta, Wire
from negsync.model.errors import KubeError, suppress_status
from negsync.model.objects import Key
from negsync.runtime.clock import Backoff, Clock
from negsync.runtime.logs import log
from negsync.runtime.process import Process
from negsync.webhook.keypair import KeyPair

_ROUND_SECONDS = 10.0
_OVERLAP = timedelta(hours=1)


class _ServiceReference(Wire):
    name: str
    namespace: str


class _ClientConfig(Wire):
    service: _ServiceReference | None = None
    ca_bundle: bytes = b""


class _Webhook(Wire):
    name: str
    client_config: _ClientConfig


class _Configuration(Wire):
    metadata: Meta
    webhooks: list[_Webhook] | None = None


class _Secret(Wire):
    metadata: Meta
    data: dict[str, bytes] | None = None


class Issuer:
    def __init__(self, kube: KubeClient, secret: Key, configuration: str, clock: Clock) -> None:
        self._kube = kube
        self._secret = secret
        self._configuration = configuration
        self._clock = clock
        # The certificate that the configurations trusted at the end of the last round.
        self._trusted: KeyPair | None = None
        self._served: KeyPair | None = None
        self._context: ssl.SSLContext | None = None
        self._unready: str | None = "not issued yet"

    def current(self) -> ssl.SSLContext:
        if self._context is None:
            raise ConnectionAbortedError("the webhook has no certificate yet")
        return self._context

    @contextmanager
    def running(self, process: Process) -> Iterator[None]:
        """The replica is unready until a round has succeeded. No failure stops the controller."""
        finished = threading.Event()
        process.readiness.set("webhook certificate", lambda: self._unready)
        threading.Thread(target=self._run, args=(finished,), name="certificate", daemon=True).start()
        try:
            yield
        finally:
            finished.set()

    def sync(self) -> None:
        """Runs one round. A `KubeError` with the status 409 means that another replica wrote first."""
        now = datetime.fromtimestamp(self._clock.wall(), UTC)
        # These are read before the Secret, so they hold no certificate newer than the one found there.
        configurations = self._read_configurations()
        hosts = {
            f"{service.name}.{service.namespace}.svc"
            for configuration in configurations.values()
            for webhook in configuration.webhooks or ()
            if (service := webhook.client_config.service)
        }
        if not hosts:
            # Deleting the configurations is how an operator turns a webhook off in a hurry.
            log.warning("No webhook configuration names a Service", name=self._configuration)
            return
        pair = self._stored_or_new(hosts, now)
        alone = pair == self._served and pair.age(now) > _OVERLAP
        for path, configuration in configurations.items():
            self._trust(path, configuration, pair.certificate, alone)
        if pair != self._served and (self._served is None or pair == self._trusted):
            self._served, self._context = pair, pair.context()
            log.info("The webhook has a new certificate")
        self._trusted = pair

    def _run(self, finished: threading.Event) -> None:
        backoff, delay = Backoff(), 0.0
        while not finished.wait(delay):
            try:
                self.sync()
            except KubeError as error:
                backoff = backoff.failed(self._clock, _ROUND_SECONDS)
                delay = backoff.left(self._clock)
                if error.status != 409:
                    log.warning("The webhook's certificate could not be kept up to date", error=str(error))
                if self._unready:
                    self._unready = str(error)
            else:
                backoff, delay, self._unready = Backoff(), _ROUND_SECONDS, None

    def _read_configurations(self) -> dict[str, _Configuration]:
        """The webhook configurations that exist, by path."""
        found = {}
        for kind in ("mutating", "validating"):
            path = f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations/{self._configuration}"
            with suppress_status(404):
                found[path] = self._kube.read(path, msgspec.json.Decoder(_Configuration).decode)
        return found

    def _stored_or_new(self, hosts: Collection[str], now: datetime) -> KeyPair:
        path = f"/api/v1/namespaces/{self._secret.namespace}/secrets/{self._secret.name}"
        secret = self._kube.read(path, msgspec.json.Decoder(_Secret).decode)
        data = secret.data or {}
        pair = KeyPair(data.get("tls.crt", b""), data.get("tls.key", b""))
        if not pair.is_usable(hosts, now):
            pair = KeyPair.issue(hosts, now)
            data = {"tls.crt": pair.certificate, "tls.key": pair.key}
            self._patch(path, secret.metadata, data={name: _base64(pem) for name, pem in data.items()})
            log.info("Issued a certificate for the webhook", secret=str(self._secret))
        return pair

    def _trust(self, path: str, configuration: _Configuration, certificate: bytes, alone: bool) -> None:
        changes = []
        for webhook in configuration.webhooks or ():
            present = webhook.client_config.ca_bundle
            if alone:
                wanted = certificate
            elif certificate in present:
                wanted = present
            else:
                wanted = certificate + present
            if webhook.client_config.service and wanted != present:
                changes.append({"name": webhook.name, "clientConfig": {"caBundle": _base64(wanted)}})
        if changes:
            self._patch(path, configuration.metadata, webhooks=changes)

    def _patch(self, path: str, seen: Meta, **fields: object) -> None:
        body = {"metadata": {"resourceVersion": seen.resource_version}, **fields}
        query = {"fieldManager": "negsync"}
        self._kube.request("PATCH", path, query=query, body=body, content_type=STRATEGIC_PATCH)


def _base64(data: bytes) -> str:
    return b64encode(data).decode()
