"""CPUs, memory and cache in one claim."""

import pytest

from tests.scheduler.devices import (
    CACHE,
    CELLS,
    L3,
    MEMORY,
    NUMA,
    ask,
    caches,
    cpus,
    memory,
    published,
    same,
)

GIGABYTE, WAYS = ask(MEMORY, {"size": "1Gi"}), ask(CACHE, {"ways": 2})
ALIGNED = [same(NUMA, "cpu", "memory"), same(L3, "cpu", "cache")]
# NUMA nodes and L3s. An L3 that spans NUMA nodes names none.
MACHINES = {
    "intel-2s": (2, caches(2, lambda l3: l3)),
    "intel-snc": (4, caches(2)),
    "amd-2s": (2, caches(16, lambda l3: l3 // 8)),
}


def add_machine(bench, name, *flags):
    nodes, cache = MACHINES[name]
    bench.node(published(name, *flags), memory(*["8Gi"] * nodes), cache)


def on_numa(node):
    return f'device.attributes["resource.kubernetes.io"].numaNode == {node}'


@pytest.mark.parametrize(
    ("machine", "flags", "expected"),
    [
        ("intel-2s", (), ["cpudevnuma001", "mem1", "l3-1"]),
        ("intel-snc", (), ["cpudevnuma001", "mem1", "l3-0"]),
        ("intel-2s", (CELLS,), ["cpudevnuma001-l3-001", "mem1", "l3-1"]),
        ("intel-snc", (CELLS,), ["cpudevnuma001-l3-000", "mem1", "l3-0"]),
        ("amd-2s", (CELLS,), ["cpudevnuma001-l3-008", "mem1", "l3-8"]),
    ],
)
def test_memory_and_cache_follow_the_cpus(bench, machine, flags, expected):
    add_machine(bench, machine, *flags)
    assert bench.schedule(cpus(4, where=on_numa(1)), GIGABYTE, WAYS, constraints=ALIGNED).devices == expected


def test_a_numa_node_with_several_l3s_matches_no_cache(bench):
    add_machine(bench, "amd-2s")
    assert bench.schedule(cpus(4), GIGABYTE, WAYS, constraints=ALIGNED).no_fit


def test_one_numa_constraint_fails_where_an_l3_spans_nodes(bench):
    add_machine(bench, "intel-snc")
    assert bench.schedule(cpus(4), GIGABYTE, WAYS, constraints=[same(NUMA)]).no_fit


def test_one_numa_constraint_gives_more_cpus_than_the_l3_has(bench):
    add_machine(bench, "amd-2s")
    for _ in range(2):
        outcome = bench.schedule(cpus(32), GIGABYTE, WAYS, constraints=[same(NUMA)])
        assert outcome.devices == ["cpudevnuma000", "mem0", "l3-0"]


def test_a_cpu_capacity_on_the_l3_binds_only_claims_that_name_it(bench):
    optional = (16, {"default": "0", "validRange": {"min": "0"}})
    bench.node(published("amd-2s"), caches(2, cpus=optional))
    assert bench.schedule(cpus(32), ask(CACHE, {"ways": 2, "cpus": 32})).no_fit
    honest = [bench.schedule(cpus(16), ask(CACHE, {"ways": 2, "cpus": 16})).devices[1] for _ in range(2)]
    assert honest == ["l3-0", "l3-1"]
    assert bench.schedule(cpus(32), WAYS).devices[1] == "l3-0"


def test_without_a_constraint_nothing_is_aligned(bench):
    add_machine(bench, "intel-2s")
    assert bench.schedule(cpus(32), GIGABYTE, WAYS).devices == ["cpudevnuma001", "mem0", "l3-0"]


def test_a_selector_on_a_missing_attribute_fails_the_pod_though_another_node_fits(bench):
    bench.node(published("amd-2s"))
    bench.node(published("intel-2s"))
    bare = bench.schedule(cpus(4, where='device.attributes["dra.cpu"].cacheL3ID == 1'))
    assert "no such key: cacheL3ID" in bare.refusal
    guarded = bench.schedule(cpus(4, where='device.attributes["dra.cpu"].?cacheL3ID.orValue(-1) == 1'))
    assert guarded.devices == ["cpudevnuma001"]


def test_cache_over_several_l3s_needs_pairs(bench):
    add_machine(bench, "amd-2s", CELLS)
    cells = [f"cpudevnuma000-l3-00{n}" for n in range(7)]
    counted = bench.schedule(cpus(16, count=3), ask(CACHE, {"ways": 2}, count=3), constraints=[same(NUMA)])
    assert counted.devices == [*cells[1:4], "l3-0", "l3-1", "l3-2"]

    pairs = [(cpus(16, name=f"cpu{n}"), ask(CACHE, {"ways": 2}, name=f"cache{n}")) for n in range(3)]
    paired = bench.schedule(
        *(request for pair in pairs for request in pair),
        constraints=[same(L3, f"cpu{n}", f"cache{n}") for n in range(3)],
    )
    assert paired.devices == [name for n in (4, 5, 6) for name in (cells[n], f"l3-{n}")]


def test_the_first_request_decides_the_numa_node(bench):
    backwards = memory("8Gi", "8Gi")
    backwards[0]["devices"].reverse()
    bench.node(published("intel-2s"), backwards)
    assert bench.schedule(cpus(4), GIGABYTE, constraints=[same(NUMA)]).devices == ["cpudevnuma000", "mem0"]
    assert bench.schedule(GIGABYTE, cpus(4), constraints=[same(NUMA)]).devices == ["mem1", "cpudevnuma001"]


def test_a_memory_claim_strands_cpus_for_aligned_claims_only(bench):
    add_machine(bench, "intel-2s")
    assert bench.schedule(ask(MEMORY, {"size": "8Gi"})).devices == ["mem0"]
    assert bench.schedule(cpus(30), GIGABYTE, constraints=[same(NUMA)]).devices == ["cpudevnuma001", "mem1"]
    assert bench.schedule(cpus(30), GIGABYTE, constraints=[same(NUMA)]).no_fit
    assert bench.schedule(cpus(30)).devices == ["cpudevnuma000"]
