"""A front end to the emulator's traffic model, which a reader of the manual drives with curl.

GET          /BACKEND_SERVICE       says where a request would go, and whether it would be answered
PUT          /BACKEND_SERVICE       creates a global backend service
PUT, DELETE  /BACKEND_SERVICE/NEG   adds or removes each zone's NEG of that name; PUT takes ?capacity=0.5

It forwards nothing, because the pods' addresses are only data.
"""

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from negsync.sandbox.emulator import ApiError, Emulator, Timing

# With no propagation time, the reader's next request already shows an edit.
TIMING = Timing(propagation=0.0, health_check=1.0)
_USAGE = "Use GET or PUT /BACKEND_SERVICE, or PUT or DELETE /BACKEND_SERVICE/NEG."


class LoadBalancer:
    def __init__(self, cloud: Emulator, who_answers: Callable[[str, int], str | None]) -> None:
        self._cloud = cloud.by_hand
        self._who_answers = who_answers
        self._turns = itertools.count()

    def handle(self, verb: str, target: str) -> tuple[int, str]:
        path, _, query = target.partition("?")
        try:
            match verb, path.strip("/").split("/"), parse_qsl(query):
                case "GET", [service], _ if service:
                    return self._request(service)
                case "PUT", [service], [] if service:
                    self._cloud.create_backend_service(service, shows_health=True, traffic=TIMING)
                    return 200, f"Created backend service {service}."
                case "PUT", [service, neg], []:
                    return self._add(service, neg, 1.0)
                case "PUT", [service, neg], [("capacity", capacity)]:
                    return self._add(service, neg, float(capacity))
                case "DELETE", [service, neg], []:
                    for zone in self._zones_of(neg):
                        self._cloud.remove_backend(service, zone, neg)
                    return 200, f"Removed NEG {neg} from backend service {service}."
        except (ApiError, ValueError) as error:
            return 400, str(error)
        return 400, _USAGE

    def _request(self, service: str) -> tuple[int, str]:
        if not (endpoints := sorted(self._cloud.serving(service))):
            return 502, f"502: backend service {service} has no healthy endpoint with any capacity."
        ip, port = endpoints[next(self._turns) % len(endpoints)]
        if who := self._who_answers(ip, port):
            return 200, f"200: {who} answers at {ip}:{port}."
        return 502, f"502: nothing answers at {ip}:{port}."

    def _add(self, service: str, neg: str, capacity: float) -> tuple[int, str]:
        zones = self._zones_of(neg)
        for zone in zones:
            self._cloud.put_backend(service, zone, neg, capacityScaler=capacity)
        return 200, f"Backend service {service} has NEG {neg} in {len(zones)} zones."

    def _zones_of(self, name: str) -> list[str]:
        if zones := [neg.zone for neg in self._cloud.negs() if neg.name == name]:
            return zones
        raise ValueError(f"There is no NEG {name}.")


@contextmanager
def serve(load_balancer: LoadBalancer) -> Iterator[str]:
    """Serves it on loopback, and yields its URL."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self) -> None:
            status, text = load_balancer.handle(self.command, self.path)
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.end_headers()
            self.wfile.write(f"{text}\n".encode())

        do_GET = do_PUT = do_POST = do_DELETE = answer

        def log_message(self, format: str, *args: object) -> None:
            """The demo's terminal keeps showing the instructions."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
