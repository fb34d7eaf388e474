"""Patches the slices of the other drivers that the admin has listed, and restores those of the rest.

Every replica plans, since each answers the webhook: without that, a driver would undo every write. The leader
also writes, for a patch that has changed and for a slice that the webhook has missed.
"""

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import structlog
from prometheus_client import Counter

from pinfold.kube.client import ApiError, Client, Object
from pinfold.kube.queue import WorkQueue
from pinfold.model.device import OWN_DRIVERS
from pinfold.model.selection import Verdict
from pinfold.patches.groups import Groups
from pinfold.patches.rules.foreign import VALUES_REFUSED, GroupId, Listed, group_of
from pinfold.patches.rules.patch import Filter, Patch
from pinfold.patches.rules.rewrite import Group, Revision, rewritten
from pinfold.patches.selecting import Answer, Question, Selecting
from pinfold.patches.slice_writes import write_devices

log = structlog.get_logger()

_WORKERS = 8  # They mostly wait for their writes.
_START_SECONDS = 5.0  # For which a driver's write waits, while we have yet to read the patches.
_REPEAT_SECONDS = 5.0  # A driver that undoes our write at once must not start a race.
_MOST_DEVICES = 128  # The server stores no more in a slice.


@dataclass(frozen=True, slots=True)
class _Outcome:
    is_listed: bool = False
    refusals: Mapping[Revision, str] = field(default_factory=dict)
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
        self._groups = Groups(client, namespace, config_map, published=self._plan, revised=self._plan_anew)
        self._queue = WorkQueue("foreign", self._reconcile, results)
        self._selecting = Selecting(self._queue.add, results)
        # Apart, so that the webhook's callers cannot hold up the leader's work.
        self._selecting_for_calls = Selecting(lambda name: self._calls[name].set(), results)
        self._calls: dict[str, asyncio.Event] = {}
        self._numbers = itertools.count()
        self._is_leading = False
        self._answers: dict[GroupId, Answer] = {}
        self._outcomes: dict[GroupId, _Outcome] = {}
        self._writes: dict[
            GroupId, dict[str, _Write]
        ] = {}  # Each slice's last, since the admin's last change.

    @property
    def problem(self) -> str | None:
        return self._groups.problem

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._groups.run())
            tasks.create_task(self._selecting.run())
            tasks.create_task(self._selecting_for_calls.run())
            await self._queue.run(_WORKERS)

    async def lead(self) -> None:
        """Write for as long as this runs."""
        self._is_leading = True
        try:
            self._groups.revise_all()
            await asyncio.Event().wait()
        finally:
            self._is_leading = False
            self._outcomes.clear()

    def refusal(self, patch: Patch, device: Listed) -> str | None:
        """Why a patch with values does not apply to a device that it selects. None: not known yet."""
        if (outcome := self._outcomes.get(device.group)) is None:
            return None
        if not outcome.is_listed:
            return VALUES_REFUSED.format(driver=device.group.driver)
        return outcome.refusals.get((patch.uid, patch.generation))

    def failure(self, device: Listed) -> str:
        return self._outcomes.get(device.group, _Outcome()).failure

    async def admitted(self, item: Object) -> list[Object]:
        """The devices that a slice is to be stored with. Anyone may ask, so nothing is kept of it."""
        spec, name, is_ready = item["spec"], item["metadata"].get("name", ""), self._groups.is_ready
        devices: list[Object] = spec.get("devices") or []
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(is_ready.wait(), _START_SECONDS)
        if not is_ready.is_set() or spec["driver"] in OWN_DRIVERS or len(devices) > _MOST_DEVICES:
            return devices
        key = group_of(spec)
        group = self._groups.group(key, {name: spec})
        question, known = _question(group), self._answers.get(key)
        verdicts = known[1] if known and known[0] == question else await self._evaluate(question)
        return rewritten(group, verdicts, has_rules=self._groups.has_rules).devices[name]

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

    def _plan(self, key: GroupId) -> None:
        self._queue.add(str(key))

    def _plan_anew(self, key: GroupId) -> None:
        self._writes.pop(key, None)
        self._plan(key)

    async def _reconcile(self, text: str) -> None:
        key = GroupId.parse(text)
        if not (stored := self._groups.slices(key)):
            self._selecting.forget(text)
            for kept in (self._answers, self._outcomes, self._writes):
                kept.pop(key, None)
            return
        group, is_listed = self._groups.group(key), key.driver in self._groups.drivers
        question = _question(group)
        if (answer := self._selecting.ask(text, question)) is None or answer[0] != question:
            return
        self._answers[key] = answer
        if not self._is_leading:
            return
        plan = rewritten(group, answer[1], has_rules=self._groups.has_rules)
        self._writes[key] = {name: one for name, one in self._writes.get(key, {}).items() if name in stored}
        try:
            for name, item in stored.items():
                if plan.devices[name] != (item["spec"].get("devices") or []) or item["blocks_apply"]:
                    await self._write(key, name, item["version"], plan.devices[name])
        except ApiError as error:
            if error.status in (400, 403, 422):
                failure = f"cannot write its ResourceSlice: {error}"[:300]
                self._report(key, _Outcome(is_listed, plan.refusals, failure))
            raise
        self._report(key, _Outcome(is_listed, plan.refusals))

    async def _write(self, key: GroupId, name: str, version: str, devices: list[Object]) -> None:
        now, writes = asyncio.get_running_loop().time(), self._writes.setdefault(key, {})
        if (last := writes.get(name)) and last.devices == devices:
            if last.over == version:  # The watch is behind.
                return
            if (wait := last.time + _REPEAT_SECONDS - now) > 0:
                self._queue.add_after(str(key), wait)
                return
            log.warning("a driver's write went past the webhook; writing its slice again", slice=name)
        await write_devices(self._client, name, version, devices)
        writes[name] = _Write(version, devices, now)

    def _report(self, key: GroupId, outcome: _Outcome) -> None:
        if self._is_leading and outcome != self._outcomes.get(key):
            self._outcomes[key] = outcome
            self.on_outcome()


def _question(group: Group) -> Question:
    return Question(Filter(), group.expressions, group.devices)
