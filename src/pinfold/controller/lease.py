"""Leader election, so that one of the controller's replicas acts at a time."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime

import structlog

from pinfold.kube.client import ApiError, Client, Object

log = structlog.get_logger()

DURATION_SECONDS = 15
# Shorter, so that a leader that cannot renew has stopped before another starts.
_DEADLINE_SECONDS = 10.0
_TRY_SECONDS = 2.0


class Lease:
    def __init__(self, client: Client, namespace: str, name: str, identity: str) -> None:
        self.is_held = False
        self.problem: str | None = "the lease has not been read yet"
        self._client = client
        self._collection = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._name = name
        self._identity = identity
        # By our own clock, since the nodes' need not agree.
        self._last_seen: tuple[Object, float] | None = None

    async def lead(self, work: Callable[[], Coroutine[None, None, None]]) -> None:
        """Run `work` whenever the lease is ours, and cancel it when it is lost."""
        try:
            while True:
                began = time.monotonic()
                if not await self._try_to_hold():
                    await asyncio.sleep(_TRY_SECONDS)
                    continue
                log.info("leading", identity=self._identity)
                self.is_held = True
                async with asyncio.TaskGroup() as tasks:
                    working = tasks.create_task(work())
                    await self._renew(began)
                    working.cancel()
                self.is_held = False
                log.warning("lost the lease", cause=self.problem or "another replica holds it")
        finally:
            if self.is_held:
                await self._hand_over()

    async def _renew(self, renewed: float) -> None:
        with contextlib.suppress(TimeoutError):
            while True:
                async with asyncio.timeout(renewed + _DEADLINE_SECONDS - time.monotonic()):
                    await asyncio.sleep(_TRY_SECONDS)
                    began = time.monotonic()
                    if await self._try_to_hold():
                        renewed = began
                    elif self.problem is None:
                        return

    async def _try_to_hold(self) -> bool:
        try:
            held = await self._take()
        except ApiError as error:
            problem = f"cannot hold the lease {self._name}: {error}"
            if error.status != 409 and problem != self.problem:
                log.warning(problem)
            self.problem = problem
            return False
        self.problem = None
        return held

    async def _take(self) -> bool:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        ours = {"holderIdentity": self._identity, "leaseDurationSeconds": DURATION_SECONDS, "renewTime": now}
        try:
            lease = await self._client.get(f"{self._collection}/{self._name}")
        except ApiError as error:
            if error.status != 404:
                raise
            await self._client.create(self._collection, {"metadata": {"name": self._name}, "spec": ours})
            return True
        spec = lease.get("spec") or {}
        if self._last_seen is None or self._last_seen[0] != spec:
            self._last_seen = spec, time.monotonic()
        is_fresh = time.monotonic() - self._last_seen[1] < spec.get("leaseDurationSeconds", DURATION_SECONDS)
        if is_fresh and spec.get("holderIdentity") not in (None, "", self._identity):
            return False
        await self._client.update(f"{self._collection}/{self._name}", lease | {"spec": ours})
        return True

    async def _hand_over(self) -> None:
        """Spares the next replica the wait."""
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_TRY_SECONDS):
                lease = await self._client.get(f"{self._collection}/{self._name}")
                if lease["spec"].get("holderIdentity") == self._identity:
                    await self._client.update(f"{self._collection}/{self._name}", lease | {"spec": {}})
