"""Google credentials: found once, refreshed by one thread at a time, and never sent in the clear."""

import logging
import os
import re
import threading
from datetime import UTC
from typing import Any
from urllib.parse import urlsplit

import google.auth
import google.auth.credentials
import google.auth.exceptions
import google.auth.impersonated_credentials
import google.auth.transport.requests
import requests

from negsync.compute.connections import GoogleAdapter
from negsync.compute.errors import CredentialsError, redact
from negsync.config.values import is_loopback
from negsync.model.errors import Fault, NegsyncError
from negsync.runtime.clock import Clock
from negsync.runtime.logs import log

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_TOKEN_TIMEOUT = 15
# The library renews a token some minutes early. Until it nearly expires, renewals are this far apart.
_EARLY_REFRESH_GAP = 30.0
_EXPIRY_MARGIN = 10.0
# A memory address in an error would make each failure's text, and so the Service's condition, differ.
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


class _TokenSession(requests.Session):
    def __init__(self) -> None:
        super().__init__()
        self.mount("https://", GoogleAdapter())
        # Whether the last request got no reply, a 429 or a 5xx. The library's error does not always say.
        self.met_outage = False

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        url = urlsplit(str(request.url))
        carries_secret = request.body or "Authorization" in request.headers
        if carries_secret and url.scheme != "https":
            raise google.auth.exceptions.RefreshError(f"refusing to send a token to http://{url.netloc}")
        options["timeout"] = min(options.get("timeout") or _TOKEN_TIMEOUT, _TOKEN_TIMEOUT)
        if url.scheme != "https":
            # This is a metadata server, which a proxy cannot reach, and whose replies are secret.
            options["proxies"] = {}
        self.met_outage = True
        reply = super().send(request, **options)
        self.met_outage = reply.status_code == 429 or reply.status_code >= 500
        return reply


class Credentials:
    def __init__(self, clock: Clock, source: Any = None) -> None:
        """With no `source` of google-auth's, the process's own credentials are looked up."""
        # With GOOGLE_SDK_PYTHON_LOGGING_SCOPE set, the library logs each exchange, with the subject token.
        logging.getLogger(google.auth.transport.requests.__name__).disabled = True
        self._clock = clock
        self._lock = threading.Lock()
        self._session = _TokenSession()
        self._request = google.auth.transport.requests.Request(self._session)
        self._refused = False
        # When the last exchange ended, and why it failed.
        self._exchanged = float("-inf")
        self._failure: tuple[Fault, str] | None = None
        self.project = ""
        self._source = source or self._find()

    def impersonating(self, service_account: str, endpoint: str) -> "Credentials":
        """A Compute API on loopback stands in for Google as a whole, so the token is asked for there too."""
        path = f"/v1/projects/-/serviceAccounts/{service_account}:generateAccessToken"
        override = endpoint + path if is_loopback(urlsplit(endpoint).hostname or "") else None
        source = google.auth.impersonated_credentials.Credentials(
            self._source, service_account, _SCOPES, iam_endpoint_override=override
        )
        return Credentials(self._clock, source)

    def _find(self) -> Any:
        try:
            # Given scopes, this would call Google to find a project that may not be needed.
            found, project = google.auth.default(request=self._request)
        except Exception as error:
            # A file of the wrong shape raises anything, from a KeyError to a TypeError.
            path = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
            cause = f"{path} is not usable: {redact(str(error))}" if path else "none were found"
            raise NegsyncError(
                f"no Google credentials: {cause}; set GOOGLE_APPLICATION_CREDENTIALS to a credentials file,"
                " or run `gcloud auth application-default login`"
            ) from None
        self.project = str(project or "")
        return google.auth.credentials.with_scopes_if_required(found, _SCOPES)

    def refresh(self) -> None:
        """Makes sure that the token is good for the next call."""
        asked = self._clock.now()
        if self._usable():
            if not self._source.valid and asked >= self._exchanged + _EARLY_REFRESH_GAP:
                self._renew_in_background()
            return
        with self._lock:
            # Threads that waited for an exchange share its outcome, or each would wait out an outage in turn.
            if asked >= self._exchanged and not self._usable():
                self._exchange()
            if self._failure and not self._usable():
                raise CredentialsError(*self._failure)

    def refuse(self, token: object) -> None:
        """Notes a 401, unless the token that got it has been replaced already."""
        with self._lock:
            self._refused |= token == self._source.token

    def apply(self, headers: dict[str, str]) -> object:
        """Adds the token to a request's headers, and returns it."""
        token = self._source.token
        self._source.apply(headers, token)
        return token

    def _renew_in_background(self) -> None:
        """No call waits for a new token while the old one is still good."""

        def renew() -> None:
            try:
                self._exchange()
            finally:
                self._lock.release()

        if self._lock.acquire(blocking=False):
            try:
                threading.Thread(target=renew, name="token", daemon=True).start()
            except RuntimeError:
                # No thread could be started. The next call tries again.
                self._lock.release()

    def _usable(self) -> bool:
        token, expiry = self._source.token, self._source.expiry
        expiring = expiry and expiry.replace(tzinfo=UTC).timestamp() < self._clock.wall() + _EXPIRY_MARGIN
        return bool(token and not expiring and not self._refused)

    def _exchange(self) -> None:
        self._session.met_outage = False
        try:
            self._source.refresh(self._request)
        except Exception as error:
            # Only the error's first argument is quoted, because the others are whole replies.
            cause = redact(_ADDRESS.sub("", str(error.args[0] if error.args else error)))
            fault = Fault.UNAVAILABLE if self._session.met_outage or _is_transient(error) else Fault.DENIED
            self._failure = fault, f"cannot get a Google access token: {cause}"
            if self._usable():
                log.warning("The access token could not be renewed, and ends soon", error=cause)
        else:
            self._failure, self._refused = None, False
        # The next exchange is about an hour away, and an idle connection would only hold memory until then.
        self._session.close()
        self._exchanged = self._clock.now()


def _is_transient(error: Exception) -> bool:
    """The token exchange reports an outage and a refusal alike, but only a refusal has an OAuth code."""
    if isinstance(error, google.auth.exceptions.OAuthError):
        return not any(word in str(error) for word in ("invalid_", "unauthorized_", "access_denied"))
    if isinstance(error, google.auth.exceptions.GoogleAuthError):
        return isinstance(error, google.auth.exceptions.TransportError) or error.retryable
    # The library failed on a reply that did not come from a token server.
    return True


def own_region() -> str | None:
    """The region that this process runs in, if that is on Google Cloud."""
    host = os.environ.get("GCE_METADATA_HOST")
    if not host and os.environ.get("NO_GCE_CHECK", "").lower() == "true":
        return None
    with requests.Session() as session:
        session.trust_env = False
        try:
            url = f"http://{host or 'metadata.google.internal'}/computeMetadata/v1/instance/zone"
            reply = session.get(url, headers={"Metadata-Flavor": "Google"}, timeout=3)
        except requests.RequestException:
            return None
    if not reply.ok or reply.headers.get("Metadata-Flavor") != "Google":
        return None
    return reply.text.rpartition("/")[2].rpartition("-")[0]
