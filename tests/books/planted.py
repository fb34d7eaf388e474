"""Faults to plant in Pinfold, each with the promise that it breaks."""

from dataclasses import replace
from typing import NamedTuple
from unittest import mock

from pinfold.admission.rules.raising import Raised
from pinfold.books.rules.placeholders import Plan, plan
from pinfold.resources.memory.rules.account import require_room
from pinfold.resources.memory.rules.offer import supplies
from pinfold.resources.memory.rules.state import MemoryState
from pinfold.slices.accounts import encode_accounts
from tests.books import oracle

_MEMORY = "pinfold.resources.memory.rules"


class Fault(NamedTuple):
    target: str
    stand_in: object
    promise: str
    seed: int = 0  # One that has shown it, and so a good place to start looking.

    def planted(self):
        return mock.patch(self.target, self.stand_in)


def _no_placeholder(*_, **__):
    return Plan()


def _lasting_placeholder(resource, wanted, pods, **options):
    return plan(resource, wanted, pods, **options) if wanted else Plan()


def _no_shortfall(accounts):
    return encode_accounts(replace(one, requested=0) for one in accounts)


def _twice_the_memory(nodes, config):
    return supplies([replace(one, total=2 * one.total) for one in nodes], config)


def _room_for_two(node, grant):
    require_room(node, replace(grant, shares=grant.shares * 2))


FAULTS = {
    "no raising": Fault(
        "tests.books.controller.raise_requests", lambda pod, *_: Raised(pod), oracle.UNRAISED
    ),
    "no placeholder for CPUs": Fault("tests.books.controller.plan", _no_placeholder, oracle.SHORT),
    "no placeholder for pages": Fault("tests.books.controller.plan", _no_placeholder, oracle.TWICE, 14),
    "a placeholder stays": Fault("tests.books.controller.plan", _lasting_placeholder, oracle.RESTLESS),
    "any CPU claim is let in": Fault(
        "pinfold.resources.cpu.rules.booking.require_room", lambda *_: None, oracle.SHORT, 1
    ),
    "any memory claim is let in": Fault(f"{_MEMORY}.answers.require_room", lambda *_: None, oracle.TWICE, 33),
    "a claim counts twice": Fault(f"{_MEMORY}.answers.require_room", _room_for_two, oracle.REFUSED, 1),
    "no shortfall is told": Fault("tests.books.agent.encode_accounts", _no_shortfall, oracle.UNTOLD),
    "too much is offered": Fault("tests.books.agent.supplies", _twice_the_memory, oracle.CROWDED, 9),
    "no steering": Fault(
        "tests.books.agent.steered", lambda node, _: MemoryState.of(node), oracle.MISSING, 5
    ),
    "no claimant spills": Fault(f"{_MEMORY}.steering.must_spill", lambda *_, **__: False, oracle.MISSING, 53),
    "nobody counts what claimants can reach": Fault(f"{_MEMORY}.reach._draws", lambda _: (), oracle.MISSING),
    "no pod's limit is raised": Fault(
        f"{_MEMORY}.limits.pod_hugetlb", lambda native, *_, **__: native, oracle.MISSING
    ),
}
