"""A resource's devices as the patches leave them."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any, Protocol

import structlog

from pinfold.core.resource import Resource
from pinfold.core.state import NodeState
from pinfold.daemon.signal import Signal
from pinfold.daemon.store import Store
from pinfold.model.device import Carving, Device
from pinfold.patches.rules.edit import within_limit
from pinfold.patches.rules.local import LocalRule, local_matches
from pinfold.patches.rules.match import Match
from pinfold.patches.rules.merge import Merged, merge
from pinfold.patches.rules.patch import max_taints
from pinfold.patches.rules.report import Report, report_of
from pinfold.slices.features import OLDEST_VERSION, ServerFeatures
from pinfold.slices.layout import is_usable

log = structlog.get_logger()


class Narrowing(Protocol):
    """Has the last word on the offer, after the patches."""

    changed: Signal

    def narrowed(self, devices: Sequence[Device], features: ServerFeatures) -> Sequence[Device]: ...


class Patched:
    def __init__(
        self, resource: Resource[Any, Any, Any], store: Store[NodeState], changed: Signal, last: Narrowing
    ) -> None:
        """`changed` is sent whenever the resource's own devices may have changed."""
        assert resource.driver
        self.driver = resource.driver
        self.changed = Signal()
        self.needs_matching = Signal()
        self._resource = resource
        self._store = store
        self._resource_changed = changed
        self._last = last
        self._devices = self.unpatched()  # Those that the matches are about.
        self._matches: Sequence[Match] | None = None  # None until the patches are loaded.
        self._max_taints = max_taints(OLDEST_VERSION)
        self._local: tuple[LocalRule, ...] = ()
        self._merged = Merged()
        self._stale = asyncio.Event()
        self._loaded = asyncio.Event()

    @property
    def saved_carving(self) -> Carving:
        return self._resource.carver.saved if self._resource.carver else Carving()

    def unpatched(self) -> tuple[Device, ...]:
        return tuple(self._resource.devices(self._store.state))

    def set_matches(self, devices: tuple[Device, ...], matches: Sequence[Match], most_taints: int) -> None:
        is_news = (devices, matches, most_taints) != (self._devices, self._matches, self._max_taints)
        if is_news or not self._loaded.is_set():  # `ready` may wait for devices that have changed back.
            self._devices, self._matches, self._max_taints = devices, matches, most_taints
            self._stale.set()

    def set_local(self, rules: Sequence[LocalRule]) -> None:
        if (own := tuple(rule for rule in rules if rule.driver == self.driver)) != self._local:
            self._local = own
            self._stale.set()

    async def ready(self) -> None:
        """Returns once the devices are known and can be enforced. Nothing is published before."""
        await self._store.until(lambda node: node.in_sync and self._resource.is_ready(node))
        if self.unpatched() != self._devices:
            self._loaded.clear()
            self.needs_matching.send()
        await self._loaded.wait()

    def wanted(self) -> Sequence[Device]:
        """All that it might offer. The API server is asked about the features that these use."""
        node, carver = self._store.state, self._resource.carver
        return self._merged.apply(carver.pieces(node) if carver else self._resource.devices(node))

    def devices(self, features: ServerFeatures) -> tuple[Device, ...]:
        """What can be delivered now."""
        return tuple(map(within_limit, self._last.narrowed(self._patched(features), features)))

    def _patched(self, features: ServerFeatures) -> tuple[Device, ...]:
        node, carver = self._store.state, self._resource.carver
        if carver is None or not self._merged.outcomes:
            return self._merged.apply(self._resource.deliverable(node, features))
        # Withdrawn first: a held device that the scheduler cannot see no longer guards those it overlaps.
        usable = {device.name for device in self.wanted() if is_usable(device, features)}
        return self._merged.apply(carver.deliverable(node, features, usable))

    def report(self, devices: Sequence[Device], features: ServerFeatures) -> Report:
        if not self._merged.outcomes:
            return Report()
        published = (device for device in devices if is_usable(device, features))
        node, carver, outcomes = self._store.state, self._resource.carver, self._merged.outcomes
        if carver is None:
            return report_of(self.driver, outcomes, published, ())
        return report_of(self.driver, outcomes, published, carver.held(node), partial(carver.leaving, node))

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._follow_resource())
                while True:
                    await self._stale.wait()
                    self._stale.clear()
                    await self._merge()
        finally:
            self._stale.set()  # For the next run.

    async def _follow_resource(self) -> None:
        seen = self._devices
        async for _ in self._resource_changed.follow(self._last.changed):
            if (devices := self.unpatched()) != self._devices:
                self.needs_matching.send()
            elif devices != seen:  # They may have changed back, and the carving still be that of the change.
                self._stale.set()
            seen = devices
            self.changed.send()

    async def _merge(self) -> None:
        devices, matches = self._devices, self._matches
        local = local_matches(self._local, self.driver, devices)
        machine = self._store.state.machine
        work = partial(
            merge, machine, self.driver, devices, matches or (), local=local, max_taints=self._max_taints
        )
        merged = await asyncio.to_thread(work) if matches or local else work()
        before = {(one.patch.name, one.refusal) for one in self._merged.outcomes}
        for one in merged.outcomes:
            if one.refusal and (one.patch.name, one.refusal) not in before:
                log.warning("a ResourceSlicePatch is refused", patch=one.patch.name, reason=one.refusal)
        self._merged = merged
        if self._resource.carver:
            await self._resource.carver.carve(merged.carving, is_complete=matches is not None)
        if matches is not None:
            self._loaded.set()
        self.changed.send()
