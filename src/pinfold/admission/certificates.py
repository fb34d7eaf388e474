"""The webhook's certificates: each signs itself, is kept in a Secret, and is named to the API server."""

import asyncio
import base64
import contextlib
import ssl
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import structlog
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from pinfold.admission.metrics import AdmissionMetrics
from pinfold.admission.reviews import ROOM
from pinfold.host.memfd import memory_file
from pinfold.kube.client import Client, Object
from pinfold.kube.informer import Informer
from pinfold.kube.queue import WorkQueue

log = structlog.get_logger()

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


_CONFIGURATIONS = [
    f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations"
    for kind in ("mutating", "validating")
]
_LOOK_SECONDS = 60.0


class CertRotator:
    def __init__(self, client: Client, namespace: str, name: str, metrics: AdmissionMetrics) -> None:
        """The Service, the Secret and both webhook configurations are called `name`."""
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._client = client
        self._name = name
        self._host = f"{name}.{namespace}.svc"
        self._metrics = metrics
        self._secrets = f"/api/v1/namespaces/{namespace}/secrets"
        selector = {"fieldSelector": f"metadata.name={name}"}
        self._informers = {
            path: Informer(client, path, selector) for path in (self._secrets, *_CONFIGURATIONS)
        }
        self._queue = WorkQueue("certificate", self._reconcile, metrics.reconciles)
        self._served: Pair | None = None
        self._is_published = False

    @property
    def problem(self) -> str | None:
        if self._is_published:
            return None
        failing = (informer.problem for informer in self._informers.values() if informer.problem)
        return next(failing, f"no certificate yet; the chart's Secret {self._name} must exist")

    async def left_out(self) -> set[str]:
        """The namespaces that the webhook configurations exempt by name."""
        informers = [self._informers[path] for path in _CONFIGURATIONS]
        for informer in informers:
            await informer.synced.wait()
        configurations = [one for informer in informers for one in informer.objects.values()]
        hooks = (hook for one in configurations for hook in one.get("webhooks") or ())
        exempt = [_left_out(hook) for hook in hooks if hook.get("name") != f"{ROOM}.pinfold.dev"]
        return set.intersection(*exempt) if exempt else set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for informer in self._informers.values():
                tasks.create_task(informer.run())
            for informer in self._informers.values():
                await informer.synced.wait()
                informer.listen(lambda _: self._queue.add(self._name))
            await self._queue.run(workers=1)

    async def _reconcile(self, key: str) -> None:
        self._queue.add_after(key, _LOOK_SECONDS)
        now = datetime.now(UTC)
        # Read afresh, and before the Secret: a bundle from an older Secret then loses the compare-and-swap.
        present = [path for path in _CONFIGURATIONS if self._informers[path].objects]
        configurations = {path: await self._client.get(f"{path}/{self._name}") for path in present}
        pairs = await self._current_pairs(now)
        if (pair := to_serve(pairs, now)) != self._served:
            self._serve(pair)
        bundle = base64.b64encode(b"".join(pair.public for pair in pairs)).decode()
        for path, configuration in configurations.items():
            clients = [hook["clientConfig"] for hook in configuration.get("webhooks") or ()]
            if any(one.get("caBundle") != bundle for one in clients):
                for one in clients:
                    one["caBundle"] = bundle
                await self._client.update(f"{path}/{self._name}", configuration)
        self._is_published = True

    async def _current_pairs(self, now: datetime) -> list[Pair]:
        path = f"{self._secrets}/{self._name}"
        secret = await self._client.get(path)
        stored = secret.get("data") or {}
        found = (read_pair(base64.b64decode(text), self._host) for text in stored.values())
        pairs = renewed([pair for pair in found if pair], self._host, now)
        data = {f"{one.certificate.serial_number:x}.pem": base64.b64encode(one.pem).decode() for one in pairs}
        if data != stored:
            await self._client.update(path, secret | {"data": data})
        return pairs

    def _serve(self, pair: Pair) -> None:
        # The ssl module reads only files, and the key should touch no disk.
        with memory_file("certificate") as file:
            file.write(pair.pem)
            file.flush()
            self.context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        self._served = pair
        self._metrics.certificate_expiry.set(pair.expires.timestamp())
        log.info("serving a certificate", expires=pair.expires.isoformat())


def _left_out(hook: Object) -> set[str]:
    return {
        name
        for rule in (hook.get("namespaceSelector") or {}).get("matchExpressions") or ()
        if (rule["key"], rule["operator"]) == ("kubernetes.io/metadata.name", "NotIn")
        for name in rule["values"]
    }
