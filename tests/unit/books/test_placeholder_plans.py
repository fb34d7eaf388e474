"""The plans, played against a kubelet that fails whatever does not fit."""

import random
from dataclasses import replace

import pytest

from pinfold.books.rules.placeholders import MOST_PODS, Plan, holdable, plan, pod_name
from pinfold.model.placeholder import Placeholder

PAGES = "hugepages-2Mi"
TEMPLATE = {"metadata": {"name": "pinfold-placeholder"}}


def pod(name, amount, resource=PAGES, **more):
    return Placeholder(name, name, "n", resource, amount, amount, **more)


def settle(pods, wanted, room):
    """Gives the pods, and what they held after each step. `room` is what other pods leave them."""
    held = []
    for _ in range(12):
        steps = plan(PAGES, wanted, pods, may_create=True)
        pods = [one for one in pods if one not in steps.delete]
        used = sum(one.held for one in pods)
        if steps.create is not None:
            assert steps.create > 0
            new = pod(pod_name(TEMPLATE, "n", PAGES, pods), steps.create)
            if used + steps.create > room:
                trouble = (
                    f"resource: {PAGES}, requested: {steps.create}, used: {used + 7}, capacity: {room + 7}"
                )
                new = replace(new, held=0, has_ended=True, trouble=trouble)
            pods.append(new)
        assert len(pods) <= MOST_PODS + 2
        held.append(sum(one.held for one in pods))
    return pods, held


@pytest.mark.parametrize("seed", range(40))
def test_hugepages_are_held_as_far_as_there_is_room_and_never_let_go_meanwhile(seed):
    chance, pods = random.Random(seed), []
    for _ in range(40):
        before = sum(one.held for one in pods)
        wanted, room = chance.randrange(60), before + chance.choice((0, 1, 5, 100))
        pods, held = settle(pods, wanted, room)
        assert held[-1] == min(wanted, room)
        assert min(held) >= min(before, wanted)
        if wanted <= room:
            assert len(pods) <= MOST_PODS
            assert plan(PAGES, wanted, pods, may_create=True) == Plan()


def test_fewer_hugepages_are_taken_before_the_old_pod_goes():
    old, new = pod("old", 8), pod("new", 6)
    assert plan(PAGES, 6, [old], may_create=True) == Plan(create=6)
    assert plan(PAGES, 6, [old, replace(new, is_admitted=False)], may_create=True) == Plan()
    assert plan(PAGES, 6, [old, new], may_create=True) == Plan(delete=(old,))


def test_a_pod_starts_empty_and_is_resized_once_the_kubelet_has_admitted_it():
    empty = pod("a", 0, "cpu")
    assert plan("cpu", 2000, [], may_create=True) == Plan(create=0)
    assert plan("cpu", 2000, [replace(empty, is_admitted=False)], may_create=True) == Plan()
    assert plan("cpu", 2000, [empty], may_create=False) == Plan(resize=empty)


@pytest.mark.parametrize(
    ("resource", "withheld", "wanted"),
    [
        ("cpu", 1500, 1500),
        ("cpu", 9000, 7900),
        (PAGES, 1, 2 << 20),
        (PAGES, 1 << 40, 4 << 20),
        ("memory", 5, 0),
    ],
)
def test_no_more_is_asked_than_the_node_has_and_pages_are_whole(resource, withheld, wanted):
    assert holdable(resource, withheld, {"cpu": "7900m", PAGES: "5Mi", "memory": "1e200"}) == wanted
