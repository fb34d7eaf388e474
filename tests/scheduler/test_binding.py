"""Binding conditions: a device that must be made ready before its pod is bound."""

import pytest

from lab.api import ApiError
from lab.waiting import wait_for
from tests.scheduler.devices import MEMORY, ask, one_slice, shareable


def growable(size="8Gi"):
    conditions = {"bindingConditions": ["Grown"], "bindingFailureConditions": ["Failed"]}
    return shareable("growable", {"size": size}, **conditions)


def size(amount):
    return ask(MEMORY, {"size": amount})


def report(bench, claim, result, condition, keys=("driver", "pool", "device", "shareID")):
    entry = {key: result[key] for key in keys}
    entry["conditions"] = [
        {"type": condition, "status": "True", "reason": "Test", "lastTransitionTime": "2026-01-01T00:00:00Z"}
    ]
    bench.api.patch(f"{bench.claims}/{claim}/status", {"status": {"devices": [entry]}})


def test_a_share_is_bound_once_its_own_status_says_so(bench):
    bench.node(one_slice(MEMORY, growable()))
    pod = bench.submit(size("1Gi"))
    [result] = bench.allocated(pod)
    with pytest.raises(ApiError, match="must be an allocated device"):
        report(bench, pod, result, "Grown", keys=("driver", "pool", "device"))
    assert "nodeName" not in bench.pod(pod)["spec"]
    report(bench, pod, result, "Grown")
    assert bench.bound(pod).devices == ["growable"]


def test_after_a_failure_the_same_device_is_taken_until_its_capacity_goes(bench):
    node = bench.node(one_slice(MEMORY, growable()))
    pod = bench.submit(size("1Gi"))
    [first] = bench.allocated(pod)
    report(bench, pod, first, "Failed")
    [second] = wait_for("another allocation", lambda: (now := bench.allocated(pod)) != [first] and now)
    assert second["device"] == "growable"

    bench.republish(node, one_slice(MEMORY, growable(0)))
    report(bench, pod, second, "Failed")
    wait_for("the pod to find no room", lambda: "cannot allocate all claims" in bench.refusal(pod))


def test_no_request_spans_existing_and_growable_memory(bench):
    bench.node(one_slice(MEMORY, shareable("existing", {"size": "2Gi"}), growable()))
    assert bench.schedule(size("9Gi")).no_fit
    assert bench.schedule(size("1Gi")).devices == ["existing"]
    assert [result["device"] for result in bench.allocated(bench.submit(size("4Gi")))] == ["growable"]
