"""Each check fails where its promise is broken, and passes only on a measurement."""

import json
from dataclasses import asdict, replace

import pytest

from pinfold.selftest.rules.endings import ending, overdue
from pinfold.selftest.rules.judge import judge_cpus, judge_memory, judge_quiet
from pinfold.selftest.rules.judge_rdt import ceiling_for, judge_bandwidth, judge_cache
from pinfold.selftest.rules.reading import (
    MOST_NAMED,
    CacheReading,
    CpuReading,
    Intruder,
    Intruders,
    MemoryReading,
    Reading,
    Task,
)
from pinfold.selftest.rules.results import Verdict, exit_status, not_offered
from pinfold.selftest.rules.trials import Trial

MIB, G = 1 << 20, 10**9
PASSED, FAILED, UNMEASURED, SKIPPED = "passed", "failed", "not measured", "skipped"
CORE = Trial(Task("cpus"), (), cpus=2)
QUIET = CpuReading("2-3", "2-3", 4, workqueues="0-1", interrupts=0, marks_managed=True)
MEMORY = Trial(Task("memory", 16 * MIB), (), numa=1, size=64 * MIB)
LOCAL = MemoryReading("1", {1: 20 * MIB}, True, 64 * MIB)
PAGE = Trial(Task("memory", 2 * MIB, 2 * MIB), (), numa=1, size=2 * MIB)
WAY = Trial(Task("cache", 128 * MIB), (), cpus=2, ways=1, size=2 * MIB, bandwidth_unit="bytes")
FILLED = CacheReading("own", (1,), (), 2048, 10, (MIB, 2 * MIB, 2 * MIB), 12 * G, 12 * G)


def says(verdict, result, words):
    assert (verdict.result, words in verdict.message) == (result, True), verdict


def on_cpus(cpuset="2-3", disturbed_by="", **changes):
    return Reading({"dra.cpu": {"cpuset": cpuset, "disturbedBy": disturbed_by}}, replace(QUIET, **changes))


def in_cache(**changes):
    return Reading({"dra.cache": {"l3Caches": "0"}}, cache=replace(FILLED, **changes))


@pytest.mark.parametrize(
    ("reading", "result", "words"),
    [
        (on_cpus(host=Intruders(1, (Intruder("sshd", 9),))), PASSED, "could not leave CPUs 2-3"),
        (Reading(), FAILED, "CDI"),
        (on_cpus("2"), FAILED, "asked for 2"),
        (on_cpus(widest="0-3"), FAILED, "also run on 0-1"),
        (on_cpus(narrowest="2"), FAILED, "not run on 3"),
        (on_cpus(containers=Intruders(3, (Intruder("x", 9, "u"),))), FAILED, "x (pid 9, pod a/b) and 2 more"),
        (on_cpus(pods_seen=0), UNMEASURED, "no other pod"),
    ],
)
def test_cpus(reading, result, words):
    says(judge_cpus(CORE, reading, {"u": "a/b"}), result, words)


@pytest.mark.parametrize(
    ("reading", "result", "words"),
    [
        (on_cpus(disturbed_by="tick,rcu"), PASSED, "still there: tick, rcu"),
        (on_cpus(widest="0-3"), FAILED, "also run on"),
        (on_cpus(host=Intruders(1, (Intruder("sshd", 9),))), FAILED, "sshd (pid 9)"),
        (on_cpus(workqueues="0-2"), FAILED, "workqueues"),
        (on_cpus(movable_interrupts=(40,), disturbed_by="managed-interrupts"), FAILED, "interrupts 40"),
        (on_cpus(movable_interrupts=(40,), marks_managed=False), FAILED, "interrupts 40"),
        (
            on_cpus("2-3", "managed-interrupts", movable_interrupts=(40,), marks_managed=False),
            PASSED,
            "managed",
        ),
        (on_cpus(sees_kernel=False), UNMEASURED, "threads"),
        (on_cpus(workqueues=None, interrupts=None), UNMEASURED, "workqueues or interrupts"),
        (on_cpus(pods_seen=0), UNMEASURED, "no other pod"),
    ],
)
def test_quiet(reading, result, words):
    says(judge_quiet(CORE, reading, {}), result, words)


@pytest.mark.parametrize(
    ("trial", "changes", "result", "words"),
    [
        (MEMORY, {}, PASSED, "from another NUMA node, lay on NUMA node 1"),
        (MEMORY, {"placed": {0: MIB, 1: 19 * MIB}}, FAILED, "1Mi lay on NUMA node 0"),
        (MEMORY, {"allowed": "0-1"}, FAILED, "may use NUMA nodes 0-1"),
        (MEMORY, {"limit": 0}, FAILED, "limit is none"),
        (MEMORY, {"limit": 32 * MIB}, FAILED, "limit is 32Mi"),
        (MEMORY, {"placed": None}, UNMEASURED, "does not show"),
        (PAGE, {"limit": 0}, PASSED, "a second page was refused"),
        (PAGE, {"placed": {0: 2 * MIB}}, FAILED, "2Mi lay on NUMA node 0"),
        (PAGE, {"placed": None, "refusal": "Cannot allocate memory"}, FAILED, "Cannot allocate"),
        (PAGE, {"got_more": True}, FAILED, "more than it claimed"),
        (PAGE, {"placed": {}}, UNMEASURED, "does not show"),
    ],
)
def test_memory_and_hugepages(trial, changes, result, words):
    says(judge_memory(trial, Reading(memory=replace(LOCAL, **changes))), result, words)


def test_where_the_agent_chooses_the_numa_node_any_single_one_passes():
    anywhere = replace(MEMORY, numa=-1)
    says(judge_memory(anywhere, Reading(memory=LOCAL)), PASSED, "lay on NUMA node 1")
    says(judge_memory(anywhere, Reading(memory=replace(LOCAL, allowed="1-2"))), FAILED, "NUMA nodes 1-2")


@pytest.mark.parametrize(
    ("changes", "result", "words"),
    [
        ({}, PASSED, "filled 2Mi of the L3, and the ways hold 2Mi"),
        ({"occupancy": (5 * MIB, 30 * MIB)}, FAILED, "filled 30Mi"),
        ({"group": ""}, FAILED, "root group"),
        ({"masks": (1, 3)}, FAILED, "has the mask 1, 3"),
        ({"sharers": ("/",)}, FAILED, "also those of the groups /"),
        ({"occupancy": ()}, UNMEASURED, "no counter"),
        ({"occupancy": (0, 0, 0)}, UNMEASURED, "never moved"),
        ({"occupancy": (2 * MIB, 2 * MIB)}, UNMEASURED, "never moved"),
        ({"occupancy": (0, 65536)}, UNMEASURED, "too little"),
        ({"occupancy": (8 * MIB, 9 * MIB)}, UNMEASURED, "had 8Mi already"),
    ],
)
def test_cache(changes, result, words):
    says(judge_cache(WAY, in_cache(**changes)), result, words)


@pytest.mark.parametrize(
    ("unit", "free", "changes", "result", "words"),
    [
        ("bytes", 12 * G, {"traffic": 6 * G}, PASSED, "12G/s, and 6G/s under a ceiling of 6G/s"),
        ("bytes", 12 * G, {"traffic": 8 * G}, FAILED, "8G/s under"),
        ("bytes", 12 * G, {"traffic": 6 * G, "throttle": 2048}, FAILED, "has no ceiling"),
        ("bytes", 12 * G, {"group": ""}, FAILED, "root group"),
        ("bytes", G // 10, {"traffic": G // 10}, UNMEASURED, "too slow"),
        ("bytes", 0, {"traffic": 0}, UNMEASURED, "never moved"),
        ("bytes", 12 * G, {"traffic": 0}, UNMEASURED, "never moved"),
        ("bytes", None, {"traffic": None}, UNMEASURED, "no counter"),
        ("percent", 12 * G, {"traffic": 4 * G}, PASSED, "ceiling of 10%"),
        ("percent", 12 * G, {"traffic": 11 * G}, FAILED, "11G/s under"),
    ],
)
def test_bandwidth(unit, free, changes, result, words):
    before = replace(FILLED, traffic=free)
    ceiling = ceiling_for(replace(WAY, bandwidth_unit=unit), before)
    says(judge_bandwidth(ceiling, before, in_cache(**{"throttle": 10, **changes})), result, words)


def pod(state=None, limits=None, **status):
    spec = {"containers": [{"resources": {"limits": limits}}]}
    statuses = [{"name": "probe", "state": state or {}}]
    return {"metadata": {}, "spec": spec, "status": {"containerStatuses": statuses, **status}}


def ended(code, message="", reason="Error", **more):
    return pod({"terminated": {"exitCode": code, "message": message, "reason": reason}}, **more)


def disrupted(reason):
    return [{"type": "DisruptionTarget", "status": "True", "reason": reason, "message": "because"}]


@pytest.mark.parametrize(
    ("found", "result", "words"),
    [
        (pod(phase="Failed", conditions=disrupted("ClaimUndeliverable")), FAILED, "could not deliver"),
        (ended(137, reason="OOMKilled"), FAILED, "lack of memory"),
        (ended(135), FAILED, "hugepage was not there"),
        (ended(137, conditions=disrupted("PreemptionByScheduler")), SKIPPED, "give way: because"),
        (pod(phase="Failed", reason="OutOfcpu"), SKIPPED, "OutOfcpu"),
        (ended(1, "python3: No module named pinfold.selftest\n"), UNMEASURED, "upgrade the chart"),
        (ended(0, "{"), UNMEASURED, "unreadable"),
        (pod({"waiting": {"reason": "ImagePullBackOff"}}), UNMEASURED, "lacks the agent's image"),
    ],
)
def test_a_pod_without_a_reading(found, result, words):
    says(ending(found), result, words)


def test_being_late_is_a_failure_only_if_the_claim_is_why():
    unprepared = [{"reason": "FailedPrepareDynamicResources", "message": "no driver"}]
    says(overdue(pod(), unprepared, 9), FAILED, "did not start in 9 s: no driver")
    says(overdue(pod({"running": {}}), unprepared, 9), UNMEASURED, "raise --timeout")
    says(overdue(None, [], 9), UNMEASURED, "raise --timeout")


def test_a_limit_of_the_namespace_is_not_held_against_the_claim():
    message = json.dumps(asdict(Reading(memory=replace(LOCAL, limit=512 * MIB))))
    says(judge_memory(MEMORY, ending(ended(0, message))), FAILED, "limit is 512Mi")
    says(judge_memory(MEMORY, ending(ended(0, message, limits={"memory": "512Mi"}))), PASSED, "not checked")


def test_the_longest_reading_fits_a_termination_message():
    crowd = Intruders(99999, (Intruder("\ufffd" * 16, 4194304, "u" * 36),) * MOST_NAMED)
    every_other = ",".join(map(str, range(0, 512, 2)))
    reading = on_cpus(widest=every_other, workqueues=every_other, containers=crowd, host=crowd)
    assert len(json.dumps(asdict(reading), separators=(",", ":"))) < 4096


@pytest.mark.parametrize(
    ("results", "status"),
    [([PASSED], 0), ([], 3), ([PASSED, SKIPPED], 3), ([PASSED, UNMEASURED], 3), ([FAILED, UNMEASURED], 2)],
)
def test_exit_status(results, status):
    always = [("cache", not_offered("")), ("cleanup", Verdict(PASSED, ""))]
    assert exit_status([*always, *(("cpus", Verdict(result, "")) for result in results)]) == status
