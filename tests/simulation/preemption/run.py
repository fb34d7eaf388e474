"""One seed of preemption: a full cluster, pods that outrank others, faults, and then peace."""

import asyncio
import hashlib
from unittest.mock import patch

from pinfold.model.selection import Verdict
from tests.simulation.environment import read_agents_log
from tests.simulation.loop import VirtualLoop
from tests.simulation.preemption.api import PODS
from tests.simulation.preemption.objects import is_leaving, name_of, node_of, note_of
from tests.simulation.preemption.oracle import BUDGET, NEED, SETTLING, cost_of
from tests.simulation.preemption.world import Workload, World
from tests.simulation.run import Outcome
from tests.simulation.story import Story

# None of these is a reason to evict anybody else, or to give a pod up.
FAULTS = (
    *("leader killed before a write", "leader killed after a write", "failed write", "lost reply"),
    *("late reply", "late watch", "watches expired", "slow thread"),
)
CHANGES = ("pod arrives", "pod deleted", "budget changed", "node cordoned", "silent kubelet", "hold refused")
_SETTLE_SECONDS, _LONG_SETTLE_SECONDS = 90, 420
# A silent node is avoided for five minutes. A pod that a hold has repelled waits as long, if nobody wakes it.
_SLOW_TO_HEAL = ("silent kubelet", *FAULTS[:3])
_QUIET_SECONDS = 6


def run_seed(seed, _workspace=None, echo=None, only_faults=()):
    story = Story(f"preemption {seed}", "no files", echo)
    loop = VirtualLoop(story)
    read_agents_log(in_full=echo is not None)
    loop.set_exception_handler(lambda _, context: _on_loose_error(story, context))
    try:
        with patch("pinfold.cel.evaluate.evaluate", _evaluate):
            settling = loop.run_until_complete(_play(seed, story, loop, only_faults))
    finally:
        loop.close()
    digest = hashlib.sha256("\n".join(story.trace).encode()).hexdigest()[:16]
    return Outcome(seed, story.violation, story.fired, digest, len(story.trace), story.now, settling, [])


async def _evaluate(expressions, subjects):
    """Stands in for the child process. The only selectors are the classes', which name a driver."""
    await asyncio.sleep(0.2 * bool(expressions))
    return [Verdict(matches=tuple(f'"{one.driver}"' in text for one in subjects)) for text in expressions]


def _on_loose_error(story, context):
    if "handle" in context:  # Others come from the garbage collector, about the tasks of dead leaders.
        story.show(context["exception"])
        story.fail(4, f"a callback has failed: {context['exception']!r}")


async def _play(seed, story, loop, only_faults):
    dice, is_calm = story.random, seed % 3 == 0
    world = World(story, has_policy=dice.random() < 0.7)
    _fill(world, is_calm)
    drawn = [one for one in (*FAULTS, *CHANGES) if dice.random() < 0.5]
    story.enabled = frozenset(only_faults or drawn).difference(CHANGES if is_calm else ())
    leading = asyncio.create_task(world.keep_leading())
    playing = asyncio.create_task(_calm(world) if is_calm else _storm(world))
    loop.after_step = lambda: story.violation and playing.cancel()
    await asyncio.wait([playing, leading], return_when=asyncio.FIRST_COMPLETED)
    story.close()
    world.leader.kill()
    while others := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in others:
            task.cancel()
        await asyncio.sleep(0.1)
    return 0.0 if story.violation else playing.result()


def _fill(world, is_calm):
    """In a calm run the victims' replacements evict nobody in turn."""
    dice = world.story.random
    workloads = [
        _workload(dice, f"app{number}", (0, 0, 10, 50, 100), (size,), 0 if is_calm else 0.7)
        for number, size in enumerate((1, 1, 2, dice.randint(2, 3)))
    ]
    for node in "abc"[: dice.randint(1, 3)]:
        world.add_node(node, {f"cpu{numa}": 4 for numa in range(dice.choice((1, 1, 2)))})
        for device, size in world.nodes[node].items():
            free = size - (dice.random() < 0.2)
            while free:
                world.add_pod(chosen := dice.choice([w for w in workloads if w.size <= free]), node, device)
                free -= chosen.size
    for app in list(world.workloads):
        if dice.random() < 0.4:
            world.set_budget(app, dice.choice((0, 1, 1, 2)))


def _workload(dice, name, priorities, sizes, chance_to_preempt):
    grace, may_preempt = dice.choice((1, 3, 3, 12)), dice.random() < chance_to_preempt
    return Workload(name, dice.choice(priorities), dice.choice(sizes), grace, may_preempt)


def _arrive(world):
    dice, known = world.story.random, list(world.workloads.values())
    new = _workload(dice, f"new{len(known)}", (10, 50, 100, 100, 200), (1, 2, 3, 4), 0.85)
    return world.add_pod(known[-1] if known[-1].name.startswith("new") and dice.random() < 0.3 else new)


async def _calm(world):
    """One pod comes and nothing else changes, so its victims are known beforehand."""
    story, oracle, pods = world.story, world.oracle, world.api.objects[PODS]
    await asyncio.sleep(1)
    best = oracle.best_cost(pods[name := world.add_pod(_workload(story.random, "new", (100,), (2, 3, 4), 1))])
    for _ in range(6):
        await asyncio.sleep(story.random.uniform(0, 3))
        _act(world, "watches expired")
    settling = await _settle(world)
    victims = oracle.victims[name]
    names = ", ".join(map(name_of, victims))
    if story.fired["eviction refused"]:
        story.fail(BUDGET, f"the victims that were chosen for {name} exceed a budget")
    if victims and not node_of(pods[name]):
        story.fail(NEED, f"{name} does not run, though it has cost {names}")
    if cost_of(victims) != (best or cost_of(())):
        story.fail(NEED, f"{name} has cost {names or 'nobody'}: {cost_of(victims)}, and the best is {best}")
    return settling


async def _storm(world):
    dice = world.story.random
    for _ in range(dice.randint(1, 3)):
        _arrive(world)
    for _ in range(10):
        await asyncio.sleep(dice.random() ** 2 * 5)
        _act(world, dice.choice(("pod arrives", "pod arrives", *CHANGES[1:4], "watches expired")))
    for node in world.nodes:
        _cordon(world, node, None)
    return await _settle(world)


def _act(world, change):
    story, dice = world.story, world.story.random
    if not story.strikes(change, 0.4 if change == "watches expired" else 1):
        return
    if change == "pod arrives":
        _arrive(world)
    elif change == "pod deleted":
        pods = [one for one in world.api.objects[PODS].values() if not (is_leaving(one) or note_of(one))]
        for pod in dice.choices(pods, [1 if node_of(one) else 6 for one in pods]) if pods else ():
            story.note("user", f"deletes {name_of(pod)}")
            world.scale_down(name_of(pod))
    elif change == "budget changed":
        world.set_budget(dice.choice(list(world.workloads)), dice.randint(0, 2))
    elif change == "node cordoned":
        _cordon(world, node := dice.choice(list(world.nodes)), True)
        world.soon(_cordon, world, node, None, after=dice.uniform(0, 20))
    else:
        world.api.expire_watches()


def _cordon(world, node, is_closed):
    if world.api.objects["nodes"][node]["spec"].get("unschedulable") != is_closed:
        world.story.note("user", f"{'cordons' if is_closed else 'uncordons'} {node}")
        world.api.change("nodes", node, spec={"unschedulable": is_closed})
        world.oracle.cordoned(node)
        if not is_closed:
            world.scheduler.wake()


async def _settle(world):
    """The seconds that it took."""
    story, began, calm_since = world.story, world.story.now, world.story.now
    story.enabled = frozenset()
    limit = _LONG_SETTLE_SECONDS if any(map(story.fired.get, _SLOW_TO_HEAL)) else _SETTLE_SECONDS
    while story.now - calm_since < _QUIET_SECONDS:
        await asyncio.sleep(2)
        found = world.oracle.unsettled()
        if found or world.api.written_at > calm_since:
            calm_since = story.now
        if calm_since - began > limit:
            promise, text = found or (SETTLING, "the leader goes on writing")
            story.fail(promise, f"after {limit} s without a fault, {text}")
    story.note("oracle", "all has settled")
    return calm_since - began
