"""The steps that a fleet of any size goes through, and what each costs an agent."""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field

from benchmarks.figures import WrongAnswerError
from benchmarks.fleet import objects
from benchmarks.fleet.meter import (
    ANSWER_BYTES,
    BOOKMARK_BYTES,
    CALLS,
    CALLS_OF,
    REQUESTS,
    THROTTLED,
    WATCH_BYTES,
)
from benchmarks.fleet.simulated import CLAIMS, PODS, URGENT, Fleet
from benchmarks.fleet.witness import MARKED, PATCHED, PUBLISHED, TAINTED, WITHHELD, Witness
from lab.progress import say
from pinfold.cli.admin.cordon import ALL_DEVICES
from pinfold.kube.client import Client
from pinfold.kube.credentials import load_credentials
from pinfold.patches.rules.patch import NO_EXECUTE, PATCHES
from testing.waiting import running

START, QUIET, PATCH, CLAIM, PREEMPT, DRAIN, UNPATCH = (
    "start",
    "quiet",
    "patch",
    "claim",
    "preempt",
    "drain",
    "unpatch",
)
_AT_ONCE = 12  # Drains or pod starts, and never more than a third of the nodes.
_NODES_FOR_EACH_POD = 9  # It divides 9 and 999, so the same share of the nodes has one.
_QUIET_SECONDS = 5.0
_SETTLE_SECONDS = 1.0
_PATIENCE_SECONDS, _PATIENCE_FOR_EACH_NODE = 30.0, 0.5
_LAST_WORDS_OF_START = "features surveyed"


@dataclass
class Outcome:
    # By step, then by node. The node of the preemption is left out, since it would weigh more among few.
    costs: dict[str, dict[str, Counter[str]]] = field(default_factory=dict)
    seconds_to_slices: float = 0.0
    seconds_to_status: float = 0.0

    def mean(self, what: str, *steps: str) -> float:
        """For one agent, over these steps or all."""
        chosen = [self.costs[step] for step in steps or self.costs]
        return sum(cost[what] for nodes in chosen for cost in nodes.values()) / len(chosen[0])


async def play(fleet: Fleet) -> Outcome:
    async with Client(load_credentials(fleet.cluster.kubeconfig)) as admin:
        witness = Witness(admin)
        async with running(witness.run()):
            return await _Script(fleet, admin, witness).play()


class _Script:
    def __init__(self, fleet: Fleet, admin: Client, witness: Witness) -> None:
        self._fleet = fleet
        self._admin = admin
        self._witness = witness
        self._all = set(fleet.names)
        self._contested, *self._others = fleet.names
        hosts = self._contested, *self._others[::_NODES_FOR_EACH_POD]
        self._pods = {node: node for node in hosts}  # By node.
        self._patience = _PATIENCE_SECONDS + _PATIENCE_FOR_EACH_NODE * len(fleet.names)
        self._outcome = Outcome()

    async def play(self) -> Outcome:
        steps = {
            START: self._start,
            QUIET: self._keep_quiet,
            PATCH: self._patch,
            CLAIM: self._claim,
            PREEMPT: self._preempt,
            DRAIN: lambda: self._in_turn(self._drain, self._fleet.names),
            UNPATCH: self._unpatch,
        }
        meters: dict[str, Counter[str]] = {name: Counter() for name in self._all}
        cpu = await asyncio.to_thread(self._fleet.cpu_seconds)
        for name, step in steps.items():
            began, meters_before, cpu_before = time.monotonic(), meters, cpu
            await step()
            meters = await self._settled_meters()
            cpu = await asyncio.to_thread(self._fleet.cpu_seconds)
            self._outcome.costs[name] = {node: meters[node] - meters_before[node] for node in self._others}
            self._tell(name, time.monotonic() - began, cpu - cpu_before)
        self._check()
        return self._outcome

    async def _start(self) -> None:
        await self._until("every node's slices", lambda: self._witness.nodes(PUBLISHED) == self._all)
        await self._until(
            "every agent's survey of features",
            lambda: self._fleet.agents_log().count(_LAST_WORDS_OF_START) == len(self._all),
            interval=0.5,
        )

    async def _keep_quiet(self) -> None:
        """No agent has any business with claims that are not allocated."""
        claiming = self._in_turn(
            lambda node: self._admin.create(CLAIMS, objects.claim(node)), self._fleet.names
        )
        await asyncio.gather(claiming, asyncio.sleep(_QUIET_SECONDS))

    async def _patch(self) -> None:
        began = time.monotonic()
        await self._admin.create(PATCHES, objects.TIER)
        await self._until("the patch on every node", lambda: self._witness.nodes(PATCHED) == self._all)
        self._outcome.seconds_to_slices = time.monotonic() - began
        await self._until_counted("tier", len(self._all), PATCHED)
        self._outcome.seconds_to_status = time.monotonic() - began

    async def _claim(self) -> None:
        await self._in_turn(lambda node: self._create_pod(node, node), self._pods)
        await self._until(
            "every pod's Ready claim", lambda: all(map(self._witness.is_served, self._pods)), 0.2
        )

    async def _create_pod(self, name: str, node: str, **spec: str) -> None:
        pod = await self._admin.create(PODS, objects.pod(name, node, **spec))
        if (requested := pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]) != objects.CPUS:
            raise WrongAnswerError(f"admission left {name} requesting {requested} of {objects.CPUS} CPUs")

    async def _preempt(self) -> None:
        node = self._contested
        name = self._pods[node] = f"{node}-{URGENT}"
        await self._admin.create(CLAIMS, objects.claim(name))
        await self._create_pod(name, node, priorityClassName=URGENT)
        await self._until(
            "the preemption", lambda: self._witness.is_gone(node) and self._witness.is_served(name)
        )

    async def _drain(self, node: str) -> None:
        """As `pinfold drain` and `pinfold uncordon` do."""
        witness = self._witness
        patch = await self._admin.create(PATCHES, ALL_DEVICES.patch(node, "repair", NO_EXECUTE))
        await self._until(f"the taints of {node}", lambda: witness.on(node, TAINTED) == MARKED[TAINTED])
        if pod := self._pods.get(node):
            await self._until(f"the eviction of {pod}", lambda: witness.is_gone(pod))
        await self._until(f"the accounts of {node}", lambda: witness.on(node, WITHHELD) == MARKED[WITHHELD])
        await self._until_counted(patch["metadata"]["name"], 1, TAINTED)
        await self._admin.delete(f"{PATCHES}/{patch['metadata']['name']}")
        await self._until(
            f"{node} to be as before", lambda: not witness.on(node, TAINTED) + witness.on(node, WITHHELD)
        )

    async def _unpatch(self) -> None:
        await self._admin.delete(f"{PATCHES}/tier")
        await self._until("the patch to leave every device", lambda: not self._witness.devices(PATCHED))

    async def _in_turn(self, work: Callable[[str], Awaitable[object]], nodes: Iterable[str]) -> None:
        waiting = iter(nodes)

        async def take_turns() -> None:
            for node in waiting:
                await work(node)

        await asyncio.gather(*(take_turns() for _ in range(min(_AT_ONCE, len(self._all) // 3))))

    async def _until_counted(self, patch: str, nodes: int, mark: str) -> None:
        wanted = nodes, nodes * MARKED[mark]
        await self._until(f"the status of {patch}", lambda: self._witness.matched(patch) == wanted)

    async def _until(self, what: str, condition: Callable[[], bool], interval: float = 0.05) -> None:
        deadline = time.monotonic() + self._patience
        while not condition():
            self._fleet.check_running()
            if time.monotonic() > deadline:
                raise WrongAnswerError(f"waited {self._patience:g} s for {what}")
            await asyncio.sleep(interval)

    async def _settled_meters(self) -> dict[str, Counter[str]]:
        """Once no agent has made a call for a while, so that a step pays for all that it causes."""
        deadline, before = time.monotonic() + self._patience, None
        while time.monotonic() < deadline:
            meters = await asyncio.to_thread(self._fleet.meters)
            if before == (before := sum(meter[CALLS] for meter in meters.values())):
                return meters
            await asyncio.sleep(_SETTLE_SECONDS)
        raise WrongAnswerError(f"the agents still make requests after {self._patience:g} s")

    def _check(self) -> None:
        self._fleet.check_running()
        if self._witness.nodes(PUBLISHED) != self._all:
            raise WrongAnswerError("some nodes have lost devices")
        for step in (PATCH, DRAIN):
            for node, cost in self._outcome.costs[step].items():
                if not (cost[REQUESTS] and cost[ANSWER_BYTES] and cost[WATCH_BYTES]):
                    raise WrongAnswerError(
                        f"{node} took part in the {step}, yet its meter shows {dict(cost)}"
                    )
        lines = (line for line in self._fleet.agents_log().splitlines() if '"level": "warning"' in line)
        for warning, count in Counter(json.loads(line)["event"][:120] for line in lines).most_common(3):
            say(f"  {count} warnings: {warning}")

    def _tell(self, step: str, seconds: float, cpu: Counter[str]) -> None:
        costs = (
            f"{self._outcome.mean(what, step):,.1f} {what}"
            for what in (REQUESTS, THROTTLED, WATCH_BYTES, BOOKMARK_BYTES, ANSWER_BYTES)
        )
        say(f"  {step}, {seconds:.1f} s. Each agent: {', '.join(costs)}")
        counted = {what for cost in self._outcome.costs[step].values() for what in cost}
        if kinds := sorted(what for what in counted if what.startswith(CALLS_OF)):
            calls = (f"{self._outcome.mean(one, step):.1f} {one.removeprefix(CALLS_OF)}" for one in kinds)
            say(f"    Calls: {', '.join(calls)}")
        say(f"    CPU seconds: {', '.join(f'{name} {used:.1f}' for name, used in cpu.items())}")
