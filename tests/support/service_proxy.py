"""Stands in for kube-proxy: one loopback port that spreads its connections over a Service's endpoints."""

import itertools
import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


@contextmanager
def service_proxy(endpoints):
    """Yields the port. `endpoints` returns the loopback ports that are ready. With none, it hangs up."""
    turns = itertools.count()

    def forward(client, *_):
        if not (ports := endpoints()):
            return
        with (
            suppress(OSError),
            socket.create_connection(("127.0.0.1", ports[next(turns) % len(ports)])) as pod,
        ):
            other = {client: pod, pod: client}
            while readable := select.select(list(other), [], [], 60)[0]:
                if not (data := readable[0].recv(1 << 16)):
                    return
                other[readable[0]].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), forward) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
