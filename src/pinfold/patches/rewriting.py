"""Patches the slices of the other drivers that the admin has listed, and restores those of the rest.

Every replica plans, since each answers the webhook: without that, a driver would undo every write. The leader
also writes, for a patch that has changed and for a slice that the webhook has missed.
"""

import asyncio
import contextlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import structlog
from prometheus_client import Counter

from pinfold.kube.client import PAGE_SIZE, ApiError, Client, Object
from pinfold.kube.informer import Informer
from pinfold.kube.paths import SLICES
from pinfold.kube.queue import WorkQueue
from pinfold.model.device import OWN_DRIVERS
from pinfold.model.errors import InputError
from pinfold.model.selection import Verdict
from pinfold.patches.driver_list import NOT_OURS, config_maps, drivers_in
from pinfold.patches.rules.foreign import VALUES_REFUSED, GroupId, Listed, group_of
from pinfold.patches.rules.parse import parse_patch
from pinfold.patches.rules.patch import Filter, Patch
from pinfold.patches.rules.rewrite import Group, Revision, group_from, rewritten
from pinfold.patches.selecting import Answer, Question, Selecting
from pinfold.patches.slice_writes import blocks_apply, write_devices
from pinfold.patches.view import View

log = structlog.get_logger()

_WORKERS = 8  # They mostly wait for their writes.
_START_SECONDS = 5.0  # For which a driver's write waits, while we have yet to read the patches.
_REPEAT_SECONDS = 5.0  # A driver that undoes our write at once must not start a race.
_MOST_DEVICES = 128  # The server stores no more in a slice.


@dataclass(frozen=True, slots=True)
class _Outcome:
    refusals: Mapping[Revision, str]
    failure: str = ""  # Why the slices are not as planned.


@dataclass(frozen=True, slots=True)
class _Write:
    over: str  # A resource version.
    devices: list[Object]
    time: float


class Rewriting:
    def __init__(self, client: Client, namespace: str, config_map: str, results: Counter) -> None:
        self.on_outcome: Callable[[], None] = lambda: None  # Called while leading.
        self._client = client
        self._view = View(client, Informer(client, SLICES, NOT_OURS, page_size=PAGE_SIZE, keep=_digest))
        self._list = Informer(
            client, config_maps(namespace), {"fieldSelector": f"metadata.name={config_map}"}
        )
        self._list_key = f"{namespace}/{config_map}"
        self._informers = [self._list, *self._view.informers]
        self._queue = WorkQueue("foreign", self._reconcile, results)
        self._selecting = Selecting(self._queue.add, results)
        # Apart, so that the webhook's callers cannot hold up the leader's work.
        self._selecting_for_calls = Selecting(lambda name: self._calls[name].set(), results)
        self._calls: dict[str, asyncio.Event] = {}
        self._numbers = itertools.count()
        self._is_ready = asyncio.Event()
        self._is_leading = False
        self._patches: dict[str, Patch] = {}  # Those that set values.
        self._classes: dict[str, Object] = {}
        self._groups: dict[str, GroupId] = {}  # By slice.
        self._members: defaultdict[GroupId, set[str]] = defaultdict(set)
        self._answers: dict[GroupId, Answer] = {}
        self._outcomes: dict[GroupId, _Outcome] = {}
        self._writes: dict[str, _Write] = {}  # The last of each slice, since the admin last changed anything.

    @property
    def problem(self) -> str | None:
        return next((one.problem for one in self._informers if one.problem), None)

    async def run(self) -> None:
        view = self._view
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._selecting.run())
            tasks.create_task(self._selecting_for_calls.run())
            for informer in self._informers:
                tasks.create_task(informer.run())
            for informer in self._informers:
                await informer.synced.wait()
            view.slices.listen(self._slice_changed)
            view.patches.listen(self._patch_changed)
            view.classes.listen(self._class_changed)
            view.nodes.listen(self._node_changed)
            self._list.listen(self._list_changed)
            tasks.create_task(view.follow_rules_api(self._replan_all))
            self._is_ready.set()
            await self._queue.run(_WORKERS)

    async def lead(self) -> None:
        """Write for as long as this runs."""
        self._is_leading = True
        try:
            self._replan_all()
            await asyncio.Event().wait()
        finally:
            self._is_leading = False
            self._outcomes.clear()

    def refusal(self, patch: Patch, device: Listed) -> str | None:
        """Why a patch with values does not apply to a device that it selects. None: not known yet."""
        if not self._is_ready.is_set():
            return None
        if device.id[0] not in self._drivers:
            return VALUES_REFUSED.format(driver=device.id[0])
        outcome = self._outcomes.get(device.group)
        return outcome.refusals.get((patch.uid, patch.generation)) if outcome else None

    def failure(self, device: Listed) -> str:
        return outcome.failure if (outcome := self._outcomes.get(device.group)) else ""

    async def admitted(self, item: Object) -> list[Object]:
        """The devices that a slice is to be stored with. Anyone may ask, so nothing is kept of it."""
        spec, name = item["spec"], item["metadata"].get("name", "")
        devices: list[Object] = spec.get("devices") or []
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._is_ready.wait(), _START_SECONDS)
        if not self._is_ready.is_set() or spec["driver"] in OWN_DRIVERS or len(devices) > _MOST_DEVICES:
            return devices
        key = group_of(spec)
        group = self._group(key, self._specs(key) | {name: spec})
        question, known = _question(group), self._answers.get(key)
        verdicts = known[1] if known and known[0] == question else await self._evaluate(question)
        return rewritten(group, verdicts, has_rules=bool(self._view.rules_path)).devices[name]

    async def _evaluate(self, question: Question) -> list[Verdict]:
        name = str(next(self._numbers))
        self._calls[name] = answered = asyncio.Event()
        try:
            while (answer := self._selecting_for_calls.ask(name, question)) is None:
                await answered.wait()
            return answer[1]
        finally:
            self._selecting_for_calls.forget(name)
            del self._calls[name]

    @property
    def _drivers(self) -> frozenset[str]:
        return drivers_in(self._list.objects.get(self._list_key, {}))

    def _specs(self, key: GroupId) -> dict[str, Object]:
        return {name: self._view.slices.objects[name]["spec"] for name in self._members.get(key, ())}

    def _group(self, key: GroupId, specs: Mapping[str, Object]) -> Group:
        is_listed = key.driver in self._drivers
        patches = [one for one in self._patches.values() if is_listed and _may_reach(one, key)]
        return group_from(specs, patches, self._classes, self._view.labels)

    def _slice_changed(self, name: str) -> None:
        if before := self._groups.pop(name, None):
            self._members[before].discard(name)
            self._queue.add(str(before))
        item = self._view.slices.objects.get(name)
        if item and item["spec"]["driver"] not in OWN_DRIVERS:
            key = self._groups[name] = group_of(item["spec"])
            self._members[key].add(name)
            self._queue.add(str(key))
        else:
            self._writes.pop(name, None)

    def _patch_changed(self, name: str) -> None:
        before = self._patches.pop(name, None)
        with contextlib.suppress(InputError):  # Its status says why.
            if (item := self._view.patches.objects.get(name)) and (patch := parse_patch(item)).has_values:
                self._patches[name] = patch
        if before != (now := self._patches.get(name)):
            self._keep_classes()
            self._replan(
                key for key in self._members for one in (before, now) if one and _may_reach(one, key)
            )

    def _class_changed(self, name: str) -> None:
        self._keep_classes()
        if name in self._classes:
            self._replan_all()

    def _keep_classes(self) -> None:
        """A class that is being applied again must not take its patches' values away."""
        known = self._classes | self._view.classes.objects
        named = {one.filter.device_class for one in self._patches.values()}
        self._classes = {name: known[name] for name in named & known.keys()}

    def _node_changed(self, name: str) -> None:
        if any(one.filter.node_labels for one in self._patches.values()):
            self._replan(key for key in self._members if key.node_name in ("", name))

    def _list_changed(self, _: str) -> None:
        self._replan_all()
        if self._is_leading:
            self.on_outcome()

    def _replan_all(self) -> None:
        self._replan(self._members)

    def _replan(self, keys: Iterable[GroupId]) -> None:
        for key in keys:
            for name in self._members[key]:
                self._writes.pop(name, None)
            self._queue.add(str(key))

    async def _reconcile(self, text: str) -> None:
        key = GroupId.parse(text)
        if not (specs := self._specs(key)):
            self._selecting.forget(text)
            for kept in (self._members, self._answers, self._outcomes):
                kept.pop(key, None)
            return
        group = self._group(key, specs)
        question = _question(group)
        if (answer := self._selecting.ask(text, question)) is None or answer[0] != question:
            return
        self._answers[key] = answer
        if not self._is_leading:
            return
        plan = rewritten(group, answer[1], has_rules=bool(self._view.rules_path))
        stored = {name: self._view.slices.objects[name] for name in specs}
        try:
            for name, devices in plan.devices.items():
                if devices != (specs[name].get("devices") or []) or stored[name]["blocks_apply"]:
                    await self._write(key, name, stored[name]["version"], devices)
        except ApiError as error:
            if error.status in (400, 403, 422):
                self._report(key, _Outcome(plan.refusals, f"cannot write its ResourceSlice: {error}"[:300]))
            raise
        self._report(key, _Outcome(plan.refusals))

    async def _write(self, key: GroupId, name: str, version: str, devices: list[Object]) -> None:
        now = asyncio.get_running_loop().time()
        if (last := self._writes.get(name)) and last.devices == devices:
            if last.over == version:  # The watch is behind.
                return
            if (wait := last.time + _REPEAT_SECONDS - now) > 0:
                self._queue.add_after(str(key), wait)
                return
            log.warning("a driver's write went past the webhook; writing its slice again", slice=name)
        await write_devices(self._client, name, version, devices)
        if name in self._groups:
            self._writes[name] = _Write(version, devices, now)

    def _report(self, key: GroupId, outcome: _Outcome) -> None:
        if self._is_leading and outcome != self._outcomes.get(key):
            self._outcomes[key] = outcome
            self.on_outcome()


def _digest(item: Object) -> Object:
    metadata = item["metadata"]
    return {
        "version": metadata["resourceVersion"],
        "blocks_apply": blocks_apply(metadata),
        "spec": item["spec"],
    }


def _question(group: Group) -> Question:
    return Question(Filter(), group.expressions, group.devices)


def _may_reach(patch: Patch, key: GroupId) -> bool:
    """A slice without a node may name one for each device."""
    chosen = patch.filter
    return chosen.driver in ("", key.driver) and (
        not key.node_name or chosen.node_name in ("", key.node_name)
    )
