"""What stands between a client and a server in a company's network: a forward proxy, and a private CA."""

import base64
import os
import select
import socket
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


@contextmanager
def tunnel(monkeypatch, credentials="", scheme="http://"):
    """Becomes the environment's only proxy. Whatever the host, it connects to that port on loopback.

    Yields the list of each CONNECT's host and credentials.
    """
    connects = []

    class Handler(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            host, _, port = self.path.rpartition(":")
            sent = self.headers.get("Proxy-Authorization", "").removeprefix("Basic ")
            connects.append((host, base64.b64decode(sent).decode()))
            with socket.create_connection(("127.0.0.1", int(port))) as upstream, suppress(OSError):
                self.send_response(200)
                self.end_headers()
                other = {upstream: self.connection, self.connection: upstream}
                while ready := select.select(other, [], [], 10)[0]:
                    if not (data := ready[0].recv(1 << 16)):
                        return
                    other[ready[0]].sendall(data)

        def log_message(self, *arguments):
            """Silent."""

    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}{credentials}127.0.0.1:{server.server_address[1]}")
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield connects
        finally:
            server.shutdown()


def old_style_certificates(folder):
    """Writes ca.crt, and returns the files of a server for 127.0.0.1 and kube.test.

    None has a key identifier.
    """
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuer, now = x509.Name.from_rfc4514_string("CN=kubernetes"), datetime.now(UTC)

    def write(file, subject, public_key, extension):
        builder = x509.CertificateBuilder(
            issuer, subject, public_key, x509.random_serial_number(), now - timedelta(1), now + timedelta(1)
        )
        certificate = builder.add_extension(extension, critical=True).sign(ca_key, hashes.SHA256())
        (folder / file).write_bytes(certificate.public_bytes(serialization.Encoding.PEM))

    names = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1")), x509.DNSName("kube.test")])
    write("ca.crt", issuer, ca_key.public_key(), x509.BasicConstraints(ca=True, path_length=None))
    write("server.crt", x509.Name.from_rfc4514_string("CN=kube-apiserver"), key.public_key(), names)
    (folder / "server.key").write_bytes(
        key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
    )
    return folder / "server.crt", folder / "server.key"
