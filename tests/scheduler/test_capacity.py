"""What a request is charged, and what a change of capacity does."""

import pytest

from lab.api import ApiError
from lab.waiting import wait_for
from tests.scheduler.devices import CACHE, CPU, CPUS, ask, caches, cpus, one_slice, published, shareable

ONE_EACH = {"default": "1", "validValues": ["1"]}


def numa(capacity):
    return one_slice(CPU, shareable("numa", {CPUS: capacity}))


def test_every_claim_pays_one_slot(bench):
    bench.node(caches(2, slots=(4, ONE_EACH)))
    outcomes = [bench.schedule(ask(CACHE, {"ways": 1})) for _ in range(4)]
    outcomes.append(bench.schedule(ask(CACHE, {"ways": 1, "slots": 0})))
    assert [one.devices for one in outcomes] == [["l3-0"]] * 4 + [["l3-1"]]
    assert [one.charged for one in outcomes] == [[{"ways": "1", "slots": "1"}]] * 5


def test_an_unnamed_capacity_without_a_policy_is_taken_whole(bench):
    bench.node(caches(1, slots=4))
    assert bench.schedule(ask(CACHE, {"ways": 1})).charged == [{"ways": "1", "slots": "4"}]


def test_capacity_names_are_compared_literally(bench):
    bench.node(caches(1), published("intel-2s"))
    assert bench.schedule(ask(CACHE, {"dra.cache/ways": 1})).no_fit
    assert bench.schedule(ask(CPU, {"cpu": 1})).no_fit


@pytest.mark.parametrize("amount", ["500m", "0"])
def test_without_a_policy_any_amount_is_allocated(bench, amount):
    bench.node(numa(32))
    assert bench.schedule(cpus(amount)).cpus == [amount]


def test_without_a_policy_a_negative_amount_makes_room(bench):
    bench.node(numa(32))
    assert bench.schedule(cpus(-8)).cpus == ["-8"]
    assert [bench.schedule(cpus(20)).cpus for _ in range(2)] == [["20"], ["20"]]


@pytest.mark.parametrize(("amount", "charged"), [("500m", "1"), ("0", "1"), ("-8", "1"), (None, "30")])
def test_the_published_policy_charges_whole_cpus(bench, amount, charged):
    bench.node(published("intel-2s"))
    assert bench.schedule(cpus(amount)).cpus == [charged]


@pytest.mark.parametrize("lowered", [8, 0])
def test_capacity_may_fall_below_what_is_in_use_and_rise_again(bench, lowered):
    node = bench.node(numa(32))
    holder = bench.schedule(cpus(16))
    bench.republish(node, numa(lowered))
    waiting = bench.submit(cpus(1))
    assert "cannot allocate all claims" in wait_for("a refusal", lambda: bench.refusal(waiting))
    bench.republish(node, numa(32))
    assert bench.bound(waiting).cpus == ["1"]
    assert "deletionTimestamp" not in bench.pod(holder.pod)["metadata"]


def test_an_empty_device_without_a_policy_is_allocated(bench):
    bench.node(numa(0))
    assert bench.schedule(cpus()).cpus == ["0"]


def test_a_default_above_the_capacity_keeps_claims_without_an_amount_waiting(bench):
    bench.node(numa((0, {"default": "1"})))
    assert bench.schedule(cpus()).no_fit


@pytest.mark.parametrize(
    ("capacity", "policy", "field"),
    [
        (1, {"default": "2", "validRange": {"min": "2"}}, "validRange.min"),
        (1, {"default": "1", "validRange": {"min": "1", "step": "1"}}, "validRange.step"),
        (1, {"default": "1", "validValues": ["1", "2"]}, "validValues"),
    ],
)
def test_a_policy_above_the_capacity_is_refused(bench, capacity, policy, field):
    with pytest.raises(ApiError, match=field):
        bench.node(numa((capacity, policy)))


def test_a_published_device_of_one_cpu_is_accepted(bench):
    bench.node(published("intel-2s", "--reserved-cpus=0-62"))
    assert bench.schedule(cpus(1)).cpus == ["1"]
