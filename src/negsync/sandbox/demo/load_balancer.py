"""A front end to the emulator's traffic model, which a reader of the manual drives with curl.

GET          /BACKEND_SERVICE       says where a request would go, and whether it would be answered
PUT          /BACKEND_SERVICE       creates a global backend service
PUT, DELETE  /BACKEND_SERVICE/NEG   adds or removes each zone's NEG of that name; PUT takes ?capacity=0.5

Each is about the first project, unless ?project=ID names another.
It forwards nothing, because the pods' addresses are only data.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from negsync.sandbox.emulator import ApiError, Emulator, Timing
from negsync.sandbox.emulator.by_hand import ByHand

# With no propagation time, the reader's next request already shows an edit.
TIMING = Timing(propagation=0.0, health_check=1.0)
_USAGE = "Use GET or PUT /BACKEND_SERVICE, or PUT or DELETE /BACKEND_SERVICE/NEG."


class LoadBalancer:
    def __init__(self, cloud: Emulator, who_answers: Callable[[str, int], str | None]) -> None:
        self._emulator = cloud
        self._who_answers = who_answers
        # By backend service, the requests that each endpoint is owed. The next goes where most are.
        self._owed: dict[tuple[ByHand, str], dict[tuple[str, int], float]] = {}

    def handle(self, verb: str, target: str) -> tuple[int, str]:
        path, _, query = target.partition("?")
        options = dict(parse_qsl(query))
        try:
            cloud = self._emulator.in_project(options.pop("project", self._emulator.project)).by_hand
            match verb, path.strip("/").split("/"), list(options.items()):
                case "GET", [service], _ if service:
                    return self._request(cloud, service)
                case "PUT", [service], [] if service:
                    cloud.create_backend_service(service, shows_health=True, traffic=TIMING)
                    return 200, f"Created backend service {service}."
                case "PUT", [service, neg], []:
                    return self._add(cloud, service, neg, 1.0)
                case "PUT", [service, neg], [("capacity", capacity)]:
                    return self._add(cloud, service, neg, float(capacity))
                case "DELETE", [service, neg], []:
                    for zone in self._zones_of(cloud, neg):
                        cloud.remove_backend(service, zone, neg)
                    return 200, f"Removed NEG {neg} from backend service {service}."
        except (ApiError, ValueError) as error:
            return 400, str(error)
        return 400, _USAGE

    def _request(self, cloud: ByHand, service: str) -> tuple[int, str]:
        if not (shares := cloud.shares(service)):
            return 502, f"502: backend service {service} has no healthy endpoint with any capacity."
        before = self._owed.get((cloud, service), {})
        owed = self._owed[cloud, service] = {
            each: before.get(each, 0.0) + shares[each] for each in sorted(shares)
        }
        ip, port = max(owed, key=owed.__getitem__)
        owed[ip, port] -= 1
        if who := self._who_answers(ip, port):
            return 200, f"200: {who} answers at {ip}:{port}."
        return 502, f"502: nothing answers at {ip}:{port}."

    def _add(self, cloud: ByHand, service: str, neg: str, capacity: float) -> tuple[int, str]:
        zones = self._zones_of(cloud, neg)
        for zone in zones:
            cloud.put_backend(service, zone, neg, capacityScaler=capacity)
        return 200, f"Backend service {service} has NEG {neg} in {len(zones)} zones."

    def _zones_of(self, cloud: ByHand, name: str) -> list[str]:
        if zones := [neg.zone for neg in cloud.negs() if neg.name == name]:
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
