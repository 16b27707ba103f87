"""A self-signed certificate with its key. The API server trusts the certificate itself, so there is no CA."""

import os
import ssl
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_LIFETIME = timedelta(days=365)
_RENEW_BEFORE = _LIFETIME / 3
# The API server's clock may be behind this one.
_BACKDATE = timedelta(hours=1)


@dataclass(frozen=True)
class KeyPair:
    """Both parts are PEM."""

    certificate: bytes
    key: bytes

    @classmethod
    def issue(cls, hosts: Collection[str], now: datetime) -> Self:
        key, serial = ec.generate_private_key(ec.SECP256R1()), x509.random_serial_number()
        # A verifier may look a certificate up by its subject, and during a renewal it trusts two.
        name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"negsync-webhook-{serial:x}")])
        certificate = (
            x509.CertificateBuilder()
            .subject_name(name)
            .issuer_name(name)
            .public_key(key.public_key())
            .serial_number(serial)
            .not_valid_before(now - _BACKDATE)
            .not_valid_after(now + _LIFETIME)
            .add_extension(x509.SubjectAlternativeName(map(x509.DNSName, sorted(hosts))), critical=False)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .sign(key, hashes.SHA256())
        )
        pem = serialization.Encoding.PEM
        return cls(
            certificate.public_bytes(pem),
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
        )

    def is_usable(self, hosts: Collection[str], now: datetime) -> bool:
        """Whether it can be served for these hosts, and is not due for renewal."""
        try:
            self.context()
            certificate = x509.load_pem_x509_certificate(self.certificate)
            names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        except (ssl.SSLError, ValueError, x509.ExtensionNotFound):
            return False
        covered = set(hosts) <= set(names.get_values_for_type(x509.DNSName))
        return covered and now < certificate.not_valid_after_utc - _RENEW_BEFORE

    def age(self, now: datetime) -> timedelta:
        return now - (x509.load_pem_x509_certificate(self.certificate).not_valid_before_utc + _BACKDATE)

    def context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # Python loads a key only from a path, and the pod's filesystem is read-only.
        with open(os.memfd_create("webhook-key"), "wb") as file:
            file.write(self.certificate + b"\n" + self.key)
            file.flush()
            # Without this argument, OpenSSL would ask the terminal for an encrypted key's password.
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password=b"")
        return context
