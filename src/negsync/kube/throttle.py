"""Remembers which requests the API server has asked negsync not to repeat, and until when."""

import threading
import time

import urllib3

# The API server asks for a few seconds. A longer wait would only hide that it has recovered.
_LONGEST_WAIT = 20.0
_SHORTEST_WAIT = 1.0

# A method and a path.
Target = tuple[str, str]


class Throttle:
    """Callers that retry on their own schedule ask here too, so none of them comes back too early."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # When each wait ends, and the HTTP status that asked for it.
        self._waits: dict[Target, tuple[float, int]] = {}

    def note(self, target: Target, response: urllib3.BaseHTTPResponse) -> bool:
        """Whether the response asks for a retry. As in client-go, a 5xx does if it has a Retry-After."""
        header = response.headers.get("Retry-After", "")
        if response.status != 429 and not (response.status >= 500 and header):
            return False
        seconds = min(max(float(header) if header.isdecimal() else 0, _SHORTEST_WAIT), _LONGEST_WAIT)
        now = time.monotonic()
        with self._lock:
            self._waits = {each: wait for each, wait in self._waits.items() if wait[0] > now}
            self._waits[target] = (now + seconds, response.status)
        return True

    def delay(self, target: Target) -> tuple[float, int]:
        """The seconds until that request may be sent, and the HTTP status that asked for the wait."""
        with self._lock:
            until, status = self._waits.get(target, (0.0, 0))
        return max(0.0, until - time.monotonic()), status
