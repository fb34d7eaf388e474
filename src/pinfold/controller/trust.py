"""Keeps the webhook's certificates in a Secret, and the API server's trust in them. Every replica does."""

import asyncio
import base64
import os
import ssl
from datetime import UTC, datetime

import structlog

from pinfold.controller.certificates import Pair, read_pair, renewed, to_serve
from pinfold.controller.metrics import ControllerMetrics
from pinfold.controller.queue import WorkQueue
from pinfold.kube.client import Client, Object
from pinfold.kube.watch import Mirror

log = structlog.get_logger()

_CONFIGURATIONS = [
    f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations"
    for kind in ("mutating", "validating")
]
_LOOK_SECONDS = 60.0


class Trust:
    def __init__(self, client: Client, namespace: str, name: str, metrics: ControllerMetrics) -> None:
        """The Service, the Secret and both webhook configurations are called `name`."""
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._client = client
        self._name = name
        self._host = f"{name}.{namespace}.svc"
        self._metrics = metrics
        self._secrets = f"/api/v1/namespaces/{namespace}/secrets"
        selector = {"fieldSelector": f"metadata.name={name}"}
        self._mirrors = {path: Mirror(client, path, selector) for path in (self._secrets, *_CONFIGURATIONS)}
        self._queue = WorkQueue("certificate", self._reconcile, metrics.reconciles)
        self._served: Pair | None = None
        self._is_published = False

    @property
    def problem(self) -> str | None:
        if self._is_published:
            return None
        failing = (mirror.problem for mirror in self._mirrors.values() if mirror.problem)
        return next(failing, f"no certificate yet; the chart's Secret {self._name} must exist")

    async def left_out(self) -> set[str]:
        """The namespaces that the webhook configurations exempt by name."""
        mirrors = [self._mirrors[path] for path in _CONFIGURATIONS]
        for mirror in mirrors:
            await mirror.synced.wait()
        configurations = [one for mirror in mirrors for one in mirror.objects.values()]
        exempt = [_left_out(hook) for one in configurations for hook in one.get("webhooks") or ()]
        return set.intersection(*exempt) if exempt else set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for mirror in self._mirrors.values():
                tasks.create_task(mirror.run())
            for mirror in self._mirrors.values():
                await mirror.synced.wait()
                mirror.listen(lambda _: self._queue.add(self._name))
            await self._queue.run(workers=1)

    async def _reconcile(self, key: str) -> None:
        self._queue.add_after(key, _LOOK_SECONDS)
        now = datetime.now(UTC)
        # Read afresh, and before the Secret: a bundle from an older Secret then loses the compare-and-swap.
        present = [path for path in _CONFIGURATIONS if self._mirrors[path].objects]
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
        with os.fdopen(os.memfd_create("certificate"), "wb") as file:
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
