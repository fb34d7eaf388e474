"""The probe on this machine's kernel, where nothing confines it, and on the resctrl double."""

import json
import os

import pytest

from pinfold.model.cpuset import CpuSet
from pinfold.selftest.probe.__main__ import grants
from pinfold.selftest.probe.cache import read_cache
from pinfold.selftest.probe.cpus import read_cpus
from pinfold.selftest.probe.memory import read_memory
from pinfold.selftest.rules.judge import judge_cpus, judge_memory
from pinfold.selftest.rules.judge_rdt import judge_cache
from pinfold.selftest.rules.reading import Reading, Task
from pinfold.selftest.rules.trials import Trial
from testing.resctrl_mount import mounted_double

MIB = 1 << 20


@pytest.fixture(autouse=True)
def allowed():
    before = os.sched_getaffinity(0)
    yield CpuSet.of(before)
    os.sched_setaffinity(0, before)


def test_a_grant_that_is_being_rewritten_is_read_again(tmp_path, monkeypatch):
    device = {"driver": "dra.cpu", "attributes": {"dra.cpu/cpuset": {"string": "2-3"}}}
    text = json.dumps({"requests": [{"devices": [device]}]})
    (path := tmp_path / "resourceclaims/trial/cpu/dra.cpu-metadata.json").parent.mkdir(parents=True)
    path.write_text(text[:20])
    monkeypatch.setattr("time.sleep", lambda _: path.write_text(text))
    assert grants(tmp_path) == {"dra.cpu": {"cpuset": "2-3"}}


def test_an_affinity_alone_is_found_out(allowed):
    if len(allowed) < 2:
        pytest.skip("needs two CPUs")
    os.sched_setaffinity(0, own := CpuSet.of([allowed.lowest]))
    seen = read_cpus(own, seconds_between=0.01)
    verdict = judge_cpus(
        Trial(Task("cpus"), (), cpus=1), Reading({"dra.cpu": {"cpuset": str(own)}}, seen), {}
    )
    assert (verdict.result, "could also run on" in verdict.message) == ("failed", True)
    assert seen.host.count + seen.containers.count


def test_pages_are_found_where_they_are_and_not_where_they_are_due():
    task = Task("memory", 4 * MIB)
    seen = read_memory(task, 999)
    if seen.placed is None:
        pytest.skip("needs a kernel with NUMA")
    assert sum(seen.placed.values()) >= task.size
    verdict = judge_memory(Trial(task, (), numa=999), Reading(memory=seen))
    assert (verdict.result, "lay on NUMA node" in verdict.message) == ("failed", True)


def test_ways_that_others_fill_fail_and_still_counters_prove_nothing(tmp_path, allowed):
    trial = Trial(Task("cache", MIB), (), ways=1, size=2 * MIB)
    os.sched_setaffinity(0, [allowed.lowest])

    def verdict():
        seen = read_cache(trial.task, double.path, 0, seconds=0.01)
        found = judge_cache(trial, Reading({"dra.cache": {"l3Caches": "0"}}, cache=seen))
        return f"{found.result}: {found.message}"

    with mounted_double(tmp_path / "resctrl", "intel-2s-mbps") as double:
        (group := double.path / "own").mkdir()
        (group / "schemata").write_text("L3:0=1\n")
        assert verdict().startswith("failed: the container runs in resctrl's root group")
        (group / "cpus_list").write_text(f"{allowed.lowest}\n")
        assert verdict() == "failed: the claim's ways 1 are also those of the groups /"
        (double.path / "schemata").write_text("L3:0=7ffe\n")
        double.act("counter", "own", 0, "llc_occupancy", 2 * MIB)
        assert verdict().startswith("not measured: resctrl gives the ways 1 of L3 0 to the claim alone")
        double.act("counter", "own", 0, "llc_occupancy", "Unavailable")
        assert verdict().endswith("has no counter of occupancy")
