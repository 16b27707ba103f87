"""A certificate that something else issues, such as cert-manager. It follows a mounted Secret's files."""

import ssl
import threading
from pathlib import Path

from negsync.model.errors import NegsyncError
from negsync.runtime.logs import log


class MountedCertificate:
    """Raises a `NegsyncError` unless the directory holds a usable pair to begin with."""

    def __init__(self, directory: str) -> None:
        self._files = (Path(directory, "tls.crt"), Path(directory, "tls.key"))
        self._lock = threading.Lock()
        self._seen = self._contents()
        self._context = self._load()

    def current(self) -> ssl.SSLContext:
        """The newest pair that was usable. Comparing the files costs far less than a handshake does."""
        with self._lock:
            if (contents := self._contents()) != self._seen:
                self._seen = contents
                try:
                    self._context = self._load()
                except NegsyncError as error:
                    log.warning("The webhook keeps its previous certificate", error=str(error))
                else:
                    log.info("The webhook has a new certificate")
            return self._context

    def _contents(self) -> list[bytes] | None:
        try:
            return [file.read_bytes() for file in self._files]
        except OSError:
            return None

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            # OpenSSL does not say which of the two files it could not open.
            for file in self._files:
                file.open("rb").close()
            # Without this argument, OpenSSL would ask the terminal for an encrypted key's password.
            context.load_cert_chain(*self._files, password=b"")
        except ssl.SSLError as error:
            cause = f"{self._files[0]} and {self._files[1]} are not a PEM certificate and its unencrypted key"
            raise NegsyncError(f"{cause}; check --webhook-cert-dir") from error
        except OSError as error:
            cause = f"cannot read {error.filename}: {error.strerror}"
            raise NegsyncError(f"{cause}; check --webhook-cert-dir") from error
        return context
