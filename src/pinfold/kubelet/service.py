"""The DRA and health services: each of the kubelet's calls becomes calls of the driver."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Protocol, TypeVar

import structlog

from pinfold.daemon.clock import Clock
from pinfold.kubelet import api_pb2 as api
from pinfold.kubelet.server import Methods, streaming, unary
from pinfold.model.claim import ClaimRef, PreparedDevice
from pinfold.model.device import DeviceHealth
from pinfold.model.errors import PinfoldError

_DRA_SERVICES = ("v1.DRAPlugin", "v1beta1.DRAPlugin")
_HEALTH_SERVICES = ("v1.DRAResourceHealth", "v1alpha1.DRAResourceHealth")
SERVICES = _DRA_SERVICES + _HEALTH_SERVICES
HEARTBEAT_INTERVAL = 10.0
HEALTH_TIMEOUT = 20

Result = TypeVar("Result")

log = structlog.get_logger()


class Driver(Protocol):
    """Calls overlap, and are cancelled when the kubelet gives up. An error fails only its own claim."""

    async def prepare(self, claim: ClaimRef) -> Sequence[PreparedDevice]: ...

    async def unprepare(self, claim: ClaimRef) -> None: ...

    def watch_health(self) -> AsyncIterator[Sequence[DeviceHealth]]:
        """Every device's health: at once, then on each change."""


class DraService:
    def __init__(self, driver: Driver, clock: Clock) -> None:
        self._clock = clock
        self._driver = driver

    def methods(self) -> Methods:
        methods = {}
        for service in _DRA_SERVICES:
            prefix = f"/k8s.io.kubelet.pkg.apis.dra.{service}"
            methods[f"{prefix}/NodePrepareResources"] = unary(
                self._prepare, api.ClaimsRequest, api.PrepareResponse
            )
            methods[f"{prefix}/NodeUnprepareResources"] = unary(
                self._unprepare, api.ClaimsRequest, api.UnprepareResponse
            )
        for service in _HEALTH_SERVICES:
            methods[f"/{service}/NodeWatchResources"] = streaming(self._watch, api.Empty, api.HealthReport)
        return methods

    async def _prepare(self, request: api.ClaimsRequest) -> api.PrepareResponse:
        return api.PrepareResponse(claims=await _for_each_claim(request, self._prepare_claim))

    async def _unprepare(self, request: api.ClaimsRequest) -> api.UnprepareResponse:
        return api.UnprepareResponse(claims=await _for_each_claim(request, self._unprepare_claim))

    async def _prepare_claim(self, claim: ClaimRef) -> api.PrepareResult:
        try:
            return api.PrepareResult(devices=[_device(each) for each in await self._driver.prepare(claim)])
        except Exception as error:
            return api.PrepareResult(error=_explain("prepare", claim, error))

    async def _unprepare_claim(self, claim: ClaimRef) -> api.UnprepareResult:
        try:
            await self._driver.unprepare(claim)
        except Exception as error:
            return api.UnprepareResult(error=_explain("unprepare", claim, error))
        return api.UnprepareResult()

    async def _watch(self, _: api.Empty) -> AsyncGenerator[api.HealthReport, None]:
        latest: Sequence[DeviceHealth] = ()
        failed = False
        changed = asyncio.Event()

        async def follow() -> None:
            nonlocal latest, failed
            try:
                async for devices in self._driver.watch_health():
                    latest = devices
                    changed.set()
            except Exception:
                log.exception("cannot watch the devices' health")
                failed = True
                changed.set()

        follower = asyncio.create_task(follow())
        try:
            await changed.wait()
            # Ending the stream makes the kubelet forget what is now stale, and dial again.
            while not failed:
                changed.clear()
                yield _report(latest, int(self._clock.time()))
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._clock.until_beat(HEARTBEAT_INTERVAL)):
                        await changed.wait()
        finally:
            follower.cancel()


async def _for_each_claim(
    request: api.ClaimsRequest, action: Callable[[ClaimRef], Awaitable[Result]]
) -> dict[str, Result]:
    claims = {claim.uid: ClaimRef(claim.namespace, claim.name, claim.uid) for claim in request.claims}
    if len(claims) == 1:  # The usual call, which needs no task of its own.
        return {uid: await action(claim) for uid, claim in claims.items()}
    return dict(zip(claims, await asyncio.gather(*map(action, claims.values())), strict=True))


def _explain(action: str, claim: ClaimRef, error: Exception) -> str:
    """Never empty, which the kubelet would take for success."""
    if isinstance(error, PinfoldError) and str(error):
        return str(error).encode(errors="replace").decode()
    log.error("unexpected failure", action=action, claim=str(claim), exc_info=error)
    return f"Pinfold failed to {action} claim {claim}: {error!r}; its agent's log has the details"


def _device(device: PreparedDevice) -> api.Device:
    return api.Device(
        request_names=[device.request] if device.request else [],
        pool_name=device.pool,
        device_name=device.device,
        cdi_device_ids=device.cdi_ids,
        share_id=device.share_id,
    )


def _report(devices: Sequence[DeviceHealth], now: int) -> api.HealthReport:
    return api.HealthReport(
        devices=[
            api.DeviceHealth(
                device=api.DeviceIdentifier(pool_name=device.pool, device_name=device.device),
                health=api.HEALTHY if device.healthy else api.UNHEALTHY,
                last_updated_time=now,
                health_check_timeout_seconds=HEALTH_TIMEOUT,
                message=device.message,
            )
            for device in devices
        ]
    )
