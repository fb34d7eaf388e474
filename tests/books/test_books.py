"""A few seeds of `python -m tests.books`, and that each of its checks can fail."""

from collections import Counter

import pytest

from tests.books.oracle import BrokenError
from tests.books.planted import FAULTS
from tests.books.run import Run

SEEDS = range(12)
# Or the promises could hold for want of pressure.
SITUATIONS = {
    "claimants spilled",
    "full pools",
    "natives steered",
    "pods kept out by a placeholder",
    "pods raised",
    "pods refused",
    "pods slipped",
    "shortfalls forced",
}


def broken_promise(seed):
    try:
        Run(seed).play()
    except BrokenError as error:
        return error.promise
    return None


def test_nothing_is_sold_twice():
    seen = Counter()
    for run in map(Run, SEEDS):
        run.play()
        seen += run.seen
    assert seen.keys() >= SITUATIONS


def test_a_native_pod_is_not_let_go_for_a_claimant_that_cannot_return():
    assert broken_promise(220) is None


def test_a_seed_gives_the_same_story_again():
    one, other = Run(1), Run(1)
    one.play(20)
    other.play(20)
    assert one.story == other.story


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_planted_fault_is_found(fault):
    with fault.planted():
        assert fault.promise in map(broken_promise, range(fault.seed, fault.seed + 200))
