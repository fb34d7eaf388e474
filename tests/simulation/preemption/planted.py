"""Bugs to plant in preemption, each of which the simulation must catch."""

from dataclasses import replace

from pinfold.preemption import holding, preempting
from pinfold.preemption.holding import Holding
from pinfold.preemption.preempting import Preempting
from pinfold.preemption.rules import holds, plan
from pinfold.preemption.rules.budgets import Budgets
from pinfold.preemption.rules.preemptor import Preemptor
from pinfold.preemption.writing import Writer
from tests.simulation.planted import Bug


def _one_rank_up(decide, preemptor, *rest, **named):
    pod = replace(preemptor.pod, priority=preemptor.pod.priority + 1)
    return decide(replace(preemptor, pod=pod), *rest, **named)


def _ignore_never(obstacle, preemptor, now):
    return "" if "Never" in (found := obstacle(preemptor, now)) else found


async def _delete(_, writer, pod, *, dry_run=False):
    if not dry_run:
        await writer.delete_hold(pod)


async def _do_nothing(*_):
    return False


BUGS = {
    "equal-is-victim": Bug(preempting, "decide", _one_rank_up),
    "never-ignored": Bug(Preemptor, "obstacle", _ignore_never),
    "victim-deleted": Bug(Writer, "evict", _delete),
    "budgets-ignored": Bug(Budgets, "allowances", lambda *_: {}),
    "replacements-pass": Bug(holds, "_replacements", lambda *_: ()),
    "evicts-before-admission": Bug(holding, "is_admitted", lambda *_: True),
    "first-node-wins": Bug(plan._Planner, "_best", lambda best, own, sites, why: best(own, sites[:1], why)),
    "ticket-stays": Bug(Holding, "_end", lambda end, own, hold, _: end(own, hold, holds.Ending.PLACED)),
    "no-carrying-on": Bug(Preempting, "_carry_on", _do_nothing),
}
