"""Keeps each patch's status from the agents' answers, and the DeviceTaintRules for other drivers' devices."""

import asyncio
from collections import Counter as Tally
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from prometheus_client import Counter

from pinfold.kube.client import ApiError, Client, Object
from pinfold.kube.queue import WorkQueue
from pinfold.model.device import OWN_DRIVERS
from pinfold.model.errors import InputError
from pinfold.model.selection import Verdict
from pinfold.patches.rewriting import Rewriting
from pinfold.patches.rules import foreign
from pinfold.patches.rules.foreign import DeviceId, Listed
from pinfold.patches.rules.match import Place, expressions_of, match, reaches
from pinfold.patches.rules.parse import parse_patch
from pinfold.patches.rules.patch import PATCHES, Patch
from pinfold.patches.rules.status import Draft, Finding, status_of
from pinfold.patches.selecting import Question, Selecting
from pinfold.patches.view import OwnSlice, View

_Topic = tuple[str, str]
_PARTIAL = ("partial", "")


class Answers:
    def __init__(self, view: View) -> None:
        self._view = view
        self._topics: dict[str, set[_Topic]] = {}  # By slice.
        self._slices: defaultdict[_Topic, set[str]] = defaultdict(set)  # The other way round.

    def update(self, key: str) -> set[str] | None:
        """Take in a slice's change. Gives the UIDs of the patches that it concerns, or None for any."""
        own = self._view.own_slice(key)
        before, now = self._topics.pop(key, set()), _topics(own) if own else set()
        if now:
            self._topics[key] = now
        for topic in before - now:
            self._slices[topic].discard(key)
            if not self._slices[topic]:
                del self._slices[topic]
        for topic in now - before:
            self._slices[topic].add(key)
        if any(kind != "patch" for kind, _ in before ^ now):
            return None
        return {uid for kind, uid in before | now if kind == "patch"}

    def findings(self, patch: Patch, labels: Mapping[str, Mapping[str, str]]) -> list[Finding]:
        """`labels` are by node."""
        # By pool: while an agent renames its slices, two can carry its report.
        found = {}
        # Silence means "no device" only in a whole report, on a patch that does not name the node.
        for own in (*self._about(("node", patch.filter.node_name)), *self._about(_PARTIAL)):
            if reaches(
                patch.filter, Place(own.driver, own.pool, own.node_name, labels.get(own.node_name, {}))
            ):
                why = (
                    "has too many patches to report on all"
                    if own.report.is_partial
                    else "has not answered yet"
                )
                found[own.driver, own.pool] = Finding(silence=f"the agent of {own.node_name} {why}")
        for own in self._about(("patch", patch.uid)):
            if (entry := own.report.patches[patch.uid]).generation == patch.generation:
                found[own.driver, own.pool] = Finding(
                    own.node_name, own.driver, entry.devices, entry.refusal, entry.error, bool(entry.cpus)
                )
        return list(found.values())

    def _about(self, topic: _Topic) -> Iterator[OwnSlice]:
        return filter(None, map(self._view.own_slice, self._slices.get(topic, ())))


def _topics(own: OwnSlice) -> set[_Topic]:
    topics = {("patch", uid) for uid in own.report.patches}
    if own.node_name and own.pool == own.node_name:
        topics.add(("node", own.node_name))
    return topics | {_PARTIAL} if own.report.is_partial else topics


# Every node answers a new patch at once. This makes one look of many answers.
_GATHER_SECONDS = 0.5
_WORKERS = 8  # They mostly wait for their writes.
_MANY_NODES = 1000  # A status waits as long for the writes to other drivers' slices as for so many agents.


class Patching:
    def __init__(
        self, client: Client, view: View, results: Counter, rewriting: Rewriting | None = None
    ) -> None:
        self._client = client
        self._rewriting = rewriting
        self._view = view
        self._queue = WorkQueue("patches", self._reconcile, results)
        self._answers = Answers(view)
        self._foreign: set[str] = set()  # The slices of other drivers.
        self._names: dict[str, str] = {}  # Of patches, by UID.
        self._owners: dict[str, str] = {}  # The patch of each rule.
        self._selecting = Selecting(self._queue.add, results)
        self._devices: list[Listed] | None = None  # For every patch. None: to be worked out anew.
        self._all_soon: asyncio.TimerHandle | None = None
        self._drafts: dict[str, Draft] = {}

    async def run(self) -> None:
        view = self._view
        await view.synced()
        view.patches.listen(self._patch_changed)
        view.slices.listen(self._slice_changed)
        view.classes.listen(self._class_changed)
        view.nodes.listen(self._node_changed)
        if self._rewriting:
            self._rewriting.on_outcome = self._review_all
        async with asyncio.TaskGroup() as tasks:
            for rules in view.rules.values():
                rules.listen(self._rule_changed)
            tasks.create_task(view.follow_rules_api(self._review_all))
            tasks.create_task(self._selecting.run())
            await self._queue.run(_WORKERS)

    def _review_all(self) -> None:
        """Soon, and once for a burst of changes."""

        def review() -> None:
            self._all_soon = None
            for name in self._view.patches.objects:
                self._queue.add(name)

        self._all_soon = self._all_soon or asyncio.get_running_loop().call_later(_GATHER_SECONDS, review)

    def _class_changed(self, _: str) -> None:
        self._review_all()

    def _node_changed(self, _: str) -> None:
        self._review_all()

    def _soon(self, names: Iterable[str]) -> None:
        for name in names:
            self._queue.add_after(name, _GATHER_SECONDS)

    def _patch_changed(self, name: str) -> None:
        if item := self._view.patches.objects.get(name):
            self._names[item["metadata"]["uid"]] = name
        else:
            self._names = {uid: other for uid, other in self._names.items() if other != name}
        self._soon([name])

    def _slice_changed(self, key: str) -> None:
        was_foreign = key in self._foreign
        self._foreign.discard(key)
        if key in self._view.slices.objects and not self._view.own_slice(key):
            self._foreign.add(key)
        if was_foreign or key in self._foreign:
            self._devices = None
            self._review_all()
        if (uids := self._answers.update(key)) is None:
            self._review_all()
        else:
            self._soon(self._names[uid] for uid in uids if uid in self._names)

    def _rule_changed(self, name: str) -> None:
        self._soon(filter(None, [self._owners.pop(name, "")]))
        if (rule := self._view.served_rules().get(name)) and (owner := foreign.owner_of(rule)):
            self._owners[name] = owner
            self._soon([owner])

    async def _reconcile(self, name: str) -> None:
        if (item := self._view.patches.objects.get(name)) is None:
            self._selecting.forget(name)
            self._drafts.pop(name, None)
            await self._keep_rules(name, None, [], [])
            return
        patch: Patch | None
        away: set[DeviceId] = set()
        is_unwritten = False
        try:
            patch = parse_patch(item)
            if (outcome := self._select(patch, name)) is None:
                return
            matched, findings, away = outcome
            is_unwritten = any(one.silence for one in findings)
            findings += self._answers.findings(patch, self._view.labels)
        except InputError as error:
            patch, matched, findings = None, [], [Finding(refusal=str(error))]
        # A device keeps its rules until it is evaluated, and while it has no labels since its Node is gone.
        nodes = self._view.nodes.objects
        present = (
            one.id
            for one in self._foreign_devices()
            if one.id not in away and (not one.node_name or one.node_name in nodes)
        )
        failure = None
        try:
            await self._keep_rules(name, patch, matched, present)
        except ApiError as error:
            if error.status not in (400, 403, 422):
                raise
            failure = error
            findings.append(Finding(refusal=f"cannot keep its DeviceTaintRules: {error}"))
        status = status_of(item["metadata"].get("generation", 0), findings)
        if status != item.get("status"):
            is_for_all = patch and not (patch.filter.node_name or patch.filter.pool)
            answering = len(self._view.nodes.objects) if is_for_all else 0
            if wait := self._hold(name, status, _MANY_NODES if is_unwritten else answering):
                self._queue.add_after(name, wait)
            else:
                await self._write_status(item, status)
        else:
            self._drafts.pop(name, None)
        if failure:
            raise failure

    def _hold(self, name: str, status: Object, nodes: int) -> float:
        """The seconds until this status is to be written."""
        now = asyncio.get_running_loop().time()
        draft = self._drafts[name] = self._drafts.get(name, Draft(status, now, now)).revised(status, now)
        return max(draft.due(nodes) - now, 0)

    async def _write_status(self, item: Object, status: Object) -> None:
        name, version = item["metadata"]["name"], item["metadata"]["resourceVersion"]
        body = {"metadata": {"resourceVersion": version}, "status": {"state": None} | status}
        await self._client.patch(f"{PATCHES}/{name}/status", body)
        del self._drafts[name]

    def _foreign_devices(self) -> list[Listed]:
        if self._devices is None:
            self._devices = list(foreign.listed(self._view.foreign_specs()))
        return self._devices

    def _question(self, patch: Patch) -> Question:
        """Raises InputError without the patch's class."""
        chosen = patch.filter
        devices = [] if chosen.driver in OWN_DRIVERS else self._foreign_devices()
        found = foreign.candidates(chosen, devices, self._view.labels)
        return Question(chosen, expressions_of(chosen, self._view.classes.objects), found)

    def _select(self, patch: Patch, name: str) -> tuple[list[DeviceId], list[Finding], set[DeviceId]] | None:
        """The devices to taint, the findings, and the devices that cannot be judged yet.

        None until the evaluator has answered. Raises InputError.
        """
        try:
            question = self._question(patch)
        except InputError as error:  # A class that is being applied again must not end a drain.
            return [], [Finding(refusal=str(error))], {one.id for one in self._foreign_devices()}
        if (answer := self._selecting.ask(name, question)) is None:
            return None
        asked, verdicts = answer
        unjudged = {one.id for one in question.devices} - {one.id for one in asked.devices}
        selected, findings = self._match(patch, asked.devices, verdicts)
        accepted, tally = [], Tally[tuple[str, str, str]]()
        for one in selected:
            if (refusal := self._refusal(patch, one)) is None:
                unjudged.add(one.id)
                continue
            if not refusal:
                accepted.append(one.id)
                # A write that fails for now must not end a drain.
                refusal = self._rewriting.failure(one) if self._rewriting and patch.has_values else ""
            tally[one.node_name, one.id[0], refusal] += 1
        for (node_name, driver, refusal), count in tally.items():
            findings.append(Finding(node_name, driver, 0 if refusal else count, refusal))
        if self._rewriting and tally.total() < len(selected):
            why = self._rewriting.problem or "the controller's log may say why"
            findings.append(Finding(silence=f"some slices of other drivers are not patched yet: {why}"))
        return accepted, findings, unjudged

    def _refusal(self, patch: Patch, device: Listed) -> str | None:
        """Empty if the patch applies to a device that it selects. None: that is not known yet."""
        if not patch.has_values:
            return "" if self._view.rules_path else foreign.RULES_ABSENT
        if self._rewriting:
            return self._rewriting.refusal(patch, device)
        return foreign.VALUES_REFUSED.format(driver=device.id[0])

    def _match(
        self, patch: Patch, found: list[Listed], verdicts: list[Verdict]
    ) -> tuple[list[Listed], list[Finding]]:
        """Other drivers' devices that it selects. Raises InputError if it is of no use anywhere."""
        if refusal := match(patch, (), verdicts).refusal:
            if not found:
                raise InputError(refusal)
            return [], [Finding(refusal=refusal)]  # It may only be too costly on these devices.
        matched, findings = [], []
        for position, one in enumerate(found):
            outcome = match(patch, [(position, one.id[2])], verdicts)
            if outcome.devices:
                matched.append(one)
            elif outcome.error:
                findings.append(Finding(one.node_name, one.id[0], error=outcome.error))
        return matched, findings

    async def _keep_rules(
        self, name: str, patch: Patch | None, matched: list[DeviceId], present: Iterable[DeviceId]
    ) -> None:
        if (path := self._view.rules_path) is None:
            return
        existing = {
            key: rule for key, rule in self._view.served_rules().items() if foreign.owner_of(rule) == name
        }
        missing, obsolete = foreign.plan_rules(patch, matched, present, existing)
        kind = {"apiVersion": path.removeprefix("/apis/").rpartition("/")[0], "kind": "DeviceTaintRule"}
        # New ones first, so that a device which stays tainted is never free in between.
        for rule in missing:
            try:
                await self._client.create(path, kind | rule)
            except ApiError as error:
                if error.status != 409:  # The watch is behind.
                    raise
        for key in obsolete:
            try:
                await self._client.delete(f"{path}/{key}", uid=existing[key]["metadata"]["uid"])
            except ApiError as error:
                if error.status != 404:
                    raise
