"""The webhook's certificates. Each signs itself, and the API server is told to trust just those."""

import contextlib
from dataclasses import dataclass
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

LIFETIME = timedelta(days=365)
RENEW_BEFORE = timedelta(days=120)
# A new one is served only once every API server must have heard of it.
SETTLING = timedelta(minutes=10)
_CLOCK_SKEW = timedelta(hours=1)


@dataclass(frozen=True, slots=True)
class Pair:
    certificate: x509.Certificate
    pem: bytes  # With the key.

    @property
    def public(self) -> bytes:
        return self.certificate.public_bytes(serialization.Encoding.PEM)

    @property
    def expires(self) -> datetime:
        return self.certificate.not_valid_after_utc


def read_pair(pem: bytes, host: str) -> Pair | None:
    """None if it is damaged, or for another host."""
    with contextlib.suppress(ValueError, TypeError, UnsupportedAlgorithm, x509.ExtensionNotFound):
        certificate = x509.load_pem_x509_certificate(pem)
        key = serialization.load_pem_private_key(pem, None)
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        if key.public_key() == certificate.public_key() and host in names.get_values_for_type(x509.DNSName):
            return Pair(certificate, pem)
    return None


def renewed(pairs: list[Pair], host: str, now: datetime) -> list[Pair]:
    """Oldest first."""
    valid = sorted((pair for pair in pairs if pair.expires > now), key=lambda pair: pair.expires)
    return valid if valid and valid[-1].expires - now > RENEW_BEFORE else [*valid, _issue(host, now)]


def to_serve(pairs: list[Pair], now: datetime) -> Pair:
    settled = [pair for pair in pairs if pair.expires - LIFETIME + SETTLING <= now]
    return settled[-1] if settled else pairs[0]


def _issue(host: str, now: datetime) -> Pair:
    key, serial = ec.generate_private_key(ec.SECP256R1()), x509.random_serial_number()
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"pinfold-{serial:x}")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), serial, now - _CLOCK_SKEW, now + LIFETIME)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return Pair(certificate, certificate.public_bytes(pem) + secret)
