"""Adds the private CAs in `SSL_CERT_FILE` to those that connections to Google trust."""

import os
import ssl
from pathlib import Path
from typing import Any

from requests.adapters import HTTPAdapter

from negsync.runtime.logs import log


class TrustingAdapter(HTTPAdapter):
    """requests ignores the variable. The public CAs stay trusted, so the file need not repeat them."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._private_cas = _read_private_cas()

    def build_connection_pool_key_attributes(self, *arguments: Any, **options: Any) -> tuple[Any, Any]:
        host, pool = super().build_connection_pool_key_attributes(*arguments, **options)
        return host, {**pool, "ca_cert_data": self._private_cas}


def _read_private_cas() -> str | None:
    if not (path := os.environ.get("SSL_CERT_FILE")):
        return None
    try:
        # The comments in a bundle need not be ASCII, but the text that `ssl` takes must be.
        certificates = Path(path).read_text("ascii", errors="ignore")
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=certificates)
    except (OSError, ValueError) as error:
        # The variable may be meant for another program, and the public CAs may be enough.
        log.warning("SSL_CERT_FILE is not a file of PEM certificates, and is ignored", error=str(error))
        return None
    return certificates
