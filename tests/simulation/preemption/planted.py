"""Bugs to plant in preemption, each of which the simulation must catch."""

from dataclasses import replace

from pinfold.preemption import holding, preempting
from pinfold.preemption.holding import Holding
from pinfold.preemption.rules import holds
from pinfold.preemption.rules.budgets import Budgets
from pinfold.preemption.rules.preemptor import Preemptor
from pinfold.preemption.rules.victims import Search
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


def _take_for_placed(end, holding, hold, _):
    return end(holding, hold, holds.Ending.PLACED)


def _one_at_most(best, *arguments):
    return None if len((victims := best(*arguments)) or ()) > 1 else victims


async def _do_nothing(*_):
    pass


BUGS = {
    "equal-is-victim": Bug(preempting, "decide", _one_rank_up),
    "never-ignored": Bug(Preemptor, "obstacle", _ignore_never),
    "victim-deleted": Bug(Writer, "evict", _delete),
    "budgets-ignored": Bug(Budgets, "allowances", lambda *_: {}),
    "replacements-pass": Bug(holds, "_replacements", lambda *_: ()),
    "evicts-before-admission": Bug(holding, "is_admitted", lambda *_: True),
    "all-lower-pods-go": Bug(
        Search, "best", lambda best, search, *rest: best(search, *rest) and search._pods
    ),
    "hold-stays": Bug(Writer, "delete_hold", _do_nothing),
    "ticket-stays": Bug(Holding, "_end", _take_for_placed, ("hold refused",)),
    "one-victim-at-most": Bug(Search, "best", _one_at_most),
}
