"""One run: a storm or a script, and then the proof that the node is sound."""

import asyncio
import hashlib
import random
from collections import Counter
from dataclasses import dataclass
from functools import partial

from testing.memory import HUGE
from tests.simulation.environment import read_agents_log
from tests.simulation.hardware import SETUPS, fresh_root, spell_cpus
from tests.simulation.loop import VirtualLoop
from tests.simulation.pods import Pod
from tests.simulation.scheduler import CACHE, CPU, CPU_CAPACITY, MEMORY, Stock
from tests.simulation.settled import unsettled, withdrawn_cpus
from tests.simulation.storm import Storm, new_claim
from tests.simulation.story import Story, Violation
from tests.simulation.world import World

_SHORT_STORM, _LONG_STORM = 14, 40  # In actions.
SETTLE_SECONDS = 90
# Longer than the rounds of the audit, of memory and of resctrl; and than all rounds.
_SHORT_QUIET, _LONG_QUIET = 6, 35
_FAULT_HOLD_SECONDS = 17  # For which the agent distrusts a CPU that has come back.


@dataclass
class Outcome:
    seed: int
    violation: Violation | None
    fired: Counter
    digest: str  # Of the trace.
    steps: int
    seconds: float  # Virtual ones, as is the next.
    longest_settling: float
    writes: list  # Of a script: whether each can be torn.


def run_seed(seed, workspace, echo=None, only_faults=()):
    choice = random.Random(f"node {seed}").choice
    options = {"minor": choice((34, 36, 36)), "has_new_runtime": choice((False, True))}
    options["on_demand"] = options["minor"] == 36 and choice((False, True))
    return _Run(seed, workspace, SETUPS[seed % len(SETUPS)], options, echo).play(partial(_storm, only_faults))


def run_script(crash, workspace, echo=None):
    """The same every time, up to the crash."""
    options = {"minor": 36, "has_new_runtime": False, "on_demand": True}
    run = _Run(0, workspace, SETUPS[-1], options, echo)
    run.world.crash = crash
    return run.play(_script)


async def _storm(only_faults, run):
    world = run.world
    storm = Storm(world)
    await storm.rage(_LONG_STORM if run.seed % 10 == 5 else _SHORT_STORM, only_faults)
    storm.heal()
    fired = world.story.fired
    if fired["CPU unplugged"]:
        await asyncio.sleep(_FAULT_HOLD_SECONDS if fired["CPU plugged in"] else 1)
    if fired["hugepage pool resized"]:
        await asyncio.sleep(10)  # Two readings must agree.
    await run.settle()
    await _claim_everything(run)
    await _stay_quiet(run, _LONG_QUIET if run.seed % 10 == 0 else _SHORT_QUIET)


async def _script(run):
    """A claim on all three drivers lends to a shared container, moves off a drained CPU, and ends."""
    world = run.world
    Pod(world, is_best_effort=True)
    await run.settle()
    cpus, memory, cache = (Stock(world.api, driver) for driver in (CPU, MEMORY, CACHE))
    picks = [
        cpus.take(cpus.devices[max(cpus.devices)], CPU_CAPACITY, 2),
        memory.take(memory.devices["hugepages-2m-numa000-ondemand"], "size", 2 * HUGE),
        cache.take(cache.devices[max(cache.devices)], "ways", 2),
    ]
    pod = Pod(world, claim := new_claim(world, picks, is_relocatable=True, lends=True))
    await run.settle()
    if not pod.containers:
        world.story.fail(3, f"{pod.name} has not started")
    world.admin.take_offline(drained := min(claim.cpus, default=1), "NoExecute")
    await run.settle()
    if drained in claim.cpus:
        world.story.fail(3, f"{claim.name} has not moved off CPU {drained}")
    pod.delete()
    await run.settle()
    run.script_writes = [can_tear for *_, can_tear in world.writes]


async def _claim_everything(run):
    """With no fault left, nothing excuses a refusal."""
    world = run.world
    world.supply_has_changed = False
    stock = Stock(world.api, CPU)
    devices = world.story.random.sample(list(stock.devices.values()), len(stock.devices))
    picks = stock.take_all(CPU_CAPACITY, devices)
    memory = Stock(world.api, MEMORY).take_all("size")
    if world.story.fired["hugepage pool resized"]:  # Claims from before may have the pages that are left.
        memory = [pick for pick in memory if not pick.is_huge]
    if not picks + memory:
        return
    pod = Pod(world, claim := new_claim(world, picks + memory))
    await run.settle()
    if not pod.containers:
        world.story.fail(2, f"{claim.name} has all that was offered, and its pod has not started")
    if offline := claim.cpus & withdrawn_cpus(world):
        world.story.fail(2, f"{claim.name} is given CPUs {spell_cpus(offline)}, which are offline")


async def _stay_quiet(run, seconds):
    """A write that is still backing off may come late, so the silence may begin late."""
    world, began = run.world, run.story.now
    await asyncio.sleep(1)
    while True:
        before = len(world.writes)
        await asyncio.sleep(seconds)
        if len(world.writes) == before:
            break
        if run.story.now - began > SETTLE_SECONDS:
            kind, what, _ = world.writes[-1]
            world.story.fail(5, f"nothing changes, and the agent goes on writing: {kind}: {what}")
    if found := unsettled(world):
        world.story.fail(*found)


class _Run:
    def __init__(self, seed, workspace, setup, options, echo):
        root = fresh_root(workspace, setup)
        self.seed = seed
        self.story = Story(seed, root, echo)
        self.story.note("node", f"{setup.name}, {options}")
        self.world = World(self.story, setup, root, **options)
        self.script_writes = []
        self._longest_settling = 0.0

    def play(self, plot):
        story, loop = self.story, VirtualLoop(self.story)
        read_agents_log(in_full=story.echo is not None)
        loop.set_exception_handler(self._on_loose_error)
        try:
            loop.run_until_complete(self._play(plot, loop))
        finally:
            loop.close()
        digest = hashlib.sha256("\n".join(story.trace).encode()).hexdigest()[:16]
        times = story.now, self._longest_settling
        return Outcome(
            self.seed, story.violation, story.fired, digest, len(story.trace), *times, self.script_writes
        )

    async def settle(self):
        began = self.story.now
        while True:
            await asyncio.sleep(1)
            if (found := unsettled(self.world)) is None:
                break
            if self.story.now - began > SETTLE_SECONDS:
                self.story.fail(found[0], f"after {SETTLE_SECONDS} s without a fault, {found[1]}")
        self._longest_settling = max(self._longest_settling, self.story.now - began)
        self.story.note("oracle", "all has settled")

    async def _play(self, plot, loop):
        def after_step():
            world.oracle.after_step()
            if self.story.violation:
                playing.cancel()

        world = self.world
        async with world.tasks:
            world.spawn(world.keep_agent_running())
            playing = world.spawn(plot(self))
            loop.after_step = after_step
            await asyncio.wait([playing])
            loop.after_step = lambda: None
            self.story.close()
            world.agent.kill()
            while others := asyncio.all_tasks() - {asyncio.current_task()}:
                for task in others:
                    task.cancel()
                await asyncio.sleep(0.1)

    def _on_loose_error(self, loop, context):
        if "handle" in context:  # Others come from the garbage collector, about the tasks of dead agents.
            self.story.fail(4, f"a callback has failed: {context['exception']!r}")
            self.story.show(context["exception"])
