"""Taints on devices, and the eviction that follows them."""

import time

import pytest

from lab.api import ApiError
from lab.waiting import wait_for
from tests.scheduler.devices import CPU, cpus, device, one_slice

KEY = "pinfold.dev/unhealthy"


def tainted(*values, effect="NoSchedule", names=("cpu",)):
    taints = [{"key": KEY, "value": value, "effect": effect} for value in values]
    return one_slice(CPU, *(device(name, taints=taints) for name in names))


def tolerating(*values, **fields):
    return cpus(tolerations=[{"key": KEY, "value": value, **fields} for value in values])


def evicted(bench, outcome):
    return "deletionTimestamp" in bench.pod(outcome.pod)["metadata"]


def test_each_value_of_a_key_must_be_tolerated(bench):
    bench.node(tainted("hot", "slow"))
    assert bench.schedule(cpus()).no_fit
    assert bench.schedule(tolerating("hot", effect="NoSchedule")).no_fit
    assert bench.schedule(tolerating("hot", "slow", effect="NoSchedule")).devices == ["cpu"]


def test_a_device_takes_16_taints(bench):
    values = [f"reason{n}" for n in range(17)]
    bench.node(tainted(*values[:16]))
    with pytest.raises(ApiError, match="at most 16"):
        bench.node(tainted(*values))


@pytest.mark.parametrize("value", ["too hot", "a/b", "-hot", "x" * 64])
def test_a_value_must_suit_a_label(bench, value):
    with pytest.raises(ApiError, match=r"taints\[0\]\.value"):
        bench.node(tainted(value))


def test_a_toleration_of_no_execute_keeps_the_pod_for_its_time(bench):
    start = time.monotonic()
    bench.node(tainted("hot", effect="NoExecute", names=("a", "b")))
    lasting = bench.schedule(tolerating("hot", effect="NoExecute"))
    brief = bench.schedule(tolerating("hot", effect="NoExecute", tolerationSeconds=3))
    assert lasting.results[0]["tolerations"] == [
        {"key": KEY, "operator": "Equal", "value": "hot", "effect": "NoExecute"}
    ]
    wait_for("the brief pod's eviction", lambda: evicted(bench, brief))
    # The time counts from the taint's own, which is rounded down to a second.
    assert time.monotonic() - start >= 2
    assert not evicted(bench, lasting)


def test_a_toleration_without_an_effect_is_scheduled_and_then_evicted(bench):
    bench.node(tainted("hot", effect="NoExecute"))
    outcome = bench.schedule(tolerating("hot"))
    assert outcome.devices == ["cpu"]
    wait_for("the eviction", lambda: evicted(bench, outcome), timeout=10)
