"""Keeps one driver's ResourceSlices equal to what it offers on this node."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import structlog

from pinfold.daemon.backoff import Backoff
from pinfold.environment import Environment
from pinfold.kube.client import ApiError
from pinfold.kube.informer import Informer
from pinfold.kube.paths import SLICES
from pinfold.model.device import Device
from pinfold.model.errors import Problem, StopError
from pinfold.model.notice import Notice
from pinfold.patches.patched import Patched
from pinfold.patches.rules.report import Order, Report, dated, encode_report, read_report
from pinfold.slices.accounts import ACCOUNTS
from pinfold.slices.counters import refusal
from pinfold.slices.features import (
    ServerFeatures,
    features_kept,
    features_lacking,
    features_off,
    features_refused,
    parse_server_version,
    probe_slices,
)
from pinfold.slices.layout import slice_specs
from pinfold.slices.plan import Dates, Write, add_dates, dates_in, plan_writes

log = structlog.get_logger()

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.1, 30.0
# Longer than any fight with another writer takes to show.
_SETTLED_SECONDS = 10.0
_ECHO_SECONDS = 5.0  # How long the watch may take to show our own writes.
# The pauses between looks for a gate that was turned on, and how long all API servers may take to restart.
_FIRST_LOOK_SECONDS, _LONGEST_LOOK_SECONDS, _ROLLOUT_SECONDS = 10.0, 300.0, 3600.0
_REMEDIES = {
    401: "check the agent's credentials",
    403: "grant the agent's account these rights",
    404: "the cluster needs Kubernetes 1.34 or later, and --hostname-override must be this node's name",
}

_Content = tuple[tuple[Device, ...], Report, str | None]


class Publisher:
    def __init__(
        self, patched: Patched, env: Environment, node_name: str, notify: Callable[[Notice], None]
    ) -> None:
        self._patched = patched
        self._notify = notify
        self._client = env.client
        self._env = env
        self._node_name = node_name
        self._selector = {"fieldSelector": f"spec.driver={patched.driver},spec.nodeName={self._node_name}"}
        self._informer = Informer(env.client, SLICES, self._selector)
        self._features: ServerFeatures | None = None
        self._learned_at_epoch = 0
        self._is_outdated = False  # A server has shown a feature that counts as off.
        self._node_uid = ""
        self._unechoed: set[str] = set()  # Slices that we wrote, and the watch has not shown since.
        self._informer.listen(self._unechoed.discard)
        self._planned: _Content = ((), Report(), None)
        # Kept here too, since the kubelet can wipe the slices.
        self._dates: Dates = {}
        self._orders: tuple[Order, ...] = ()
        self._accounts: str | None = None  # None until they are drawn up. Those of the last agent stay.
        self.draw_up_accounts: Callable[[], Awaitable[None]] | None = None
        self._refusal: str | None = None  # Why the agent must stop, once its devices are withdrawn.
        self._problem: str | None = "not published yet"

    @property
    def problem(self) -> str | None:
        return self._informer.problem or self._problem

    @property
    def features(self) -> ServerFeatures | None:
        """None until the server has been asked."""
        return self._features

    @property
    def is_current(self) -> bool:
        """Whether the server is known to show what is offered now."""
        return self._features is not None and not self._plan(
            list(self._informer.objects.values()), self._content()
        )

    @property
    def accounts(self) -> str:
        return _accounts_in(self._informer.objects.values()) if self._accounts is None else self._accounts

    def publish_accounts(self, accounts: str) -> None:
        if accounts != self._accounts:
            self._accounts = accounts
            self._informer.changed.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._informer.run())
            await self._patched.ready()
            await self._informer.synced.wait()
            tasks.create_task(self._follow_patched(self._patched.changed.connect()))
            tasks.create_task(self._follow_restarts())
            await self._follow()

    async def _follow_patched(self, changed: asyncio.Event) -> None:
        while True:
            await changed.wait()
            changed.clear()
            if self._features is not None and self._content() != self._planned:
                self._informer.changed.set()

    async def _follow_restarts(self) -> None:
        """A gate changes only when a server restarts. Others follow unseen, and any of them may answer."""
        clock, resumed = self._env.clock, self._informer.resumed
        backoff, deadline = Backoff(_FIRST_LOOK_SECONDS, _LONGEST_LOOK_SECONDS), float("-inf")
        while True:
            if clock.monotonic() >= deadline:  # Only then, or a proxy that cuts watches would set the pace.
                backoff.reset()
                await resumed.wait()
            if resumed.is_set():
                resumed.clear()
                deadline = clock.monotonic() + _ROLLOUT_SECONDS
                self._informer.changed.set()  # Guarded devices do not wait for the pause.
            await asyncio.sleep(backoff.next() * (1 + self._env.random()) / 2)
            try:
                if await self._has_gained_feature():
                    self._is_outdated = True
                    self._informer.changed.set()
            except ApiError as error:
                log.debug("cannot ask for the server's features", error=str(error))
                await asyncio.sleep(error.retry_after)

    async def _has_gained_feature(self) -> bool:
        """It asks only about what the devices go without, so an old server takes nothing back."""
        if (known := self._features) is None or self._refusal:
            return False
        for probe in self._probes(known):
            if features_lacking(known, probe):
                found = await self._dry_run(ServerFeatures(), probe)
                if not features_lacking(found, probe):
                    return True
        return False

    def _content(self) -> _Content:
        assert self._features is not None
        devices = () if self._refusal else self._patched.devices(self._features)
        return devices, self._patched.report(devices, self._features), self._accounts

    async def _follow(self) -> None:
        clock, backoff = self._env.clock, Backoff(_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS)
        last_attempt = float("-inf")
        while True:
            self._informer.changed.clear()
            settled = self._problem is None and not self._must_ask_again()
            if settled and self.is_current:
                self._planned = self._content()
                await self._informer.changed.wait()
                continue
            # Back off from a failing server, and from another writer that keeps undoing our work.
            is_rested = clock.monotonic() - last_attempt > _SETTLED_SECONDS and self._problem is None
            if is_rested:
                backoff.reset()
            pause = 0.0 if is_rested or last_attempt == float("-inf") else backoff.next()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause * (1 + self._env.random()) / 2):
                    await (self._informer.changed if self._problem else asyncio.Event()).wait()
            before = self._planned
            await self._publish()
            if self._problem is None and self._planned != before:  # Our own news is no fight.
                backoff.reset()
            last_attempt = clock.monotonic()
            await self._wait_for_echo()

    async def _wait_for_echo(self) -> None:
        """Or a slow server would get a second round from every node, just when it is busiest."""
        try:
            async with asyncio.timeout(_ECHO_SECONDS):
                while self._unechoed and self._content() == self._planned:
                    self._informer.changed.clear()
                    await self._informer.changed.wait()
        except TimeoutError:
            self._unechoed.clear()

    def _must_ask_again(self) -> bool:
        """A server restarted with a gate off keeps its stored fields, which then do nothing."""
        return self._is_outdated or (self._is_guarded() and self._informer.epoch != self._learned_at_epoch)

    def _is_guarded(self) -> bool:
        return any(device.taints or device.consumes or device.binding for device in self._patched.wanted())

    async def _publish(self) -> None:
        try:
            if writes := await self._update_known_slices() or await self._publish_afresh():
                driver = self._patched.driver
                log.info("slices published", driver=driver, devices=len(self._planned[0]), writes=len(writes))
        except ApiError as error:
            problem = Problem(
                f"cannot publish ResourceSlices: {error}", _REMEDIES.get(error.status, "it tries again")
            )
            if problem != self._problem:
                log.warning(problem)
            self._problem = problem
            self._unechoed.clear()
            await asyncio.sleep(error.retry_after)
        else:
            if self._refusal:
                raise StopError(self._refusal)
            self._problem = None

    async def _update_known_slices(self) -> list[Write]:
        """The usual change, with no request but its updates. Gives none if that is not enough."""
        if not self._knows_server() or self._unechoed:
            return []
        content = self._content()
        writes = self._plan(list(self._informer.objects.values()), content)
        if any(write.verb != "update" for write in writes):  # Slices also go when their node is recreated.
            return []
        self._planned = content
        try:
            return writes if await self._write(writes) else []
        except ApiError as error:
            if error.status not in (404, 409, 422):  # The watch is behind, or the server has changed.
                raise
            self._unechoed.clear()
            return []

    def _knows_server(self) -> bool:
        """A restarted server breaks the watch. That is evidence enough, but not for a guard."""
        is_doubtful = self._informer.problem or self._refusal or self._is_outdated or self._is_guarded()
        return not is_doubtful and self._informer.epoch == self._learned_at_epoch

    async def _publish_afresh(self) -> list[Write]:
        if not self._refusal:
            await self._learn_server()
        if self._accounts is None and self.draw_up_accounts:  # Slices without any say that all is for sale.
            await self.draw_up_accounts()
        # The watch may lag behind our own writes, so what is written follows from a fresh list.
        while True:
            existing = (await self._client.get(SLICES, self._selector))["items"]
            self._planned = self._content()
            if await self._write(writes := self._plan(existing, self._planned)):
                return writes

    async def _learn_server(self) -> None:
        epoch = self._informer.epoch
        version, node = await asyncio.gather(
            self._client.get("/version"), self._client.get(f"/api/v1/nodes/{self._node_name}")
        )
        self._node_uid = node["metadata"]["uid"]
        features = ServerFeatures(parse_server_version(version))
        for probe in self._probes(features):
            features = await self._dry_run(features, probe)
        self._adopt(features)
        self._learned_at_epoch, self._is_outdated = epoch, False

    def _probes(self, features: ServerFeatures) -> list[dict[str, Any]]:
        return probe_slices(self._patched.driver, self._node_name, self._patched.wanted(), features.version)

    async def _dry_run(self, features: ServerFeatures, probe: dict[str, Any]) -> ServerFeatures:
        try:
            return features_kept(features, probe, await self._client.create(SLICES, probe, dry_run=True))
        except ApiError as error:
            if error.status != 422:
                raise
            return features_refused(features, probe)

    async def _write(self, writes: list[Write]) -> bool:
        """False if the server dropped a field, so that the rest must be planned anew."""
        assert self._features is not None
        for write in writes:
            metadata = write.body["metadata"]
            self._unechoed.add(metadata["name"])
            if write.verb == "delete":
                await self._client.delete(
                    f"{SLICES}/{metadata['name']}",
                    uid=metadata["uid"],
                    resource_version=metadata["resourceVersion"],
                )
                continue
            if write.verb == "create":
                stored = await self._client.create(SLICES, write.body)
            else:
                stored = await self._client.update(f"{SLICES}/{metadata['name']}", write.body)
            if (kept := features_kept(self._features, write.body, stored)) != self._features:
                self._adopt(kept)
                return False
        return True

    def _plan(self, existing: list[dict[str, Any]], content: _Content) -> list[Write]:
        assert self._features is not None
        devices, report, accounts = content
        if accounts is None:
            accounts = _accounts_in(existing)
        specs = slice_specs(self._patched.driver, self._node_name, devices, self._features)
        now = self._env.clock.timestamp()
        add_dates(specs, dates_in(item["spec"] for item in existing) | self._dates, now)
        stored = [order for item in existing for order in read_report(item).orders]
        report = dated(report, [*stored, *self._orders], now)
        self._dates, self._orders = dates_in(specs), report.orders
        return plan_writes(existing, specs, self._node_name, self._node_uid, encode_report(report), accounts)

    def _adopt(self, features: ServerFeatures) -> None:
        if features != self._features:
            for sentence in features_off(self._patched.wanted(), features):
                self._notify(Notice("FeatureOff", sentence))
            if not features.list_attributes and (self._features is None or self._features.list_attributes):
                why = "the API server takes none; from 1.36, turn on DRAListTypeAttributes"
                log.info("a feature is off", feature="list attributes", why=why)
            if reason := refusal(self._patched.wanted(), features):
                log.error("withdrawing all devices", reason=reason)
                self._refusal = reason
        self._features = features


def _accounts_in(slices: Iterable[dict[str, Any]]) -> str:
    found = ((item["metadata"].get("annotations") or {}).get(ACCOUNTS) for item in slices)
    return next(filter(None, found), "")
