"""Amounts of shareable devices. Several of these cases crash the scheduler of 1.34.3."""

import pytest

from tests.scheduler.devices import (
    CELLS,
    CPU,
    CPUS,
    INDIVIDUAL,
    L3,
    MEMORY,
    NUMA,
    ask,
    cpus,
    device,
    first_available,
    memory,
    one_slice,
    published,
    same,
    shareable,
)

FIRST, SECOND = "cpudevnuma000", "cpudevnuma001"


@pytest.mark.parametrize("layout", ["1.36", "1.34"], ids=["one slice", "a slice each"])
def test_both_numa_nodes_fill(bench, layout):
    bench.node(published("intel-2s", f"--kubernetes-version={layout}"))
    assert bench.schedule(cpus(30)).devices == [FIRST]
    assert bench.schedule(cpus(32)).devices == [SECOND]
    assert bench.schedule(cpus(1)).no_fit


def test_a_first_device_that_is_too_small_is_passed_over(bench):
    bench.node(published("intel-2s"), memory(0, "8Gi"))
    assert bench.schedule(cpus(32)).devices == [SECOND]
    assert bench.schedule(ask(MEMORY, {"size": "1Gi"})).devices == ["mem1"]


@pytest.mark.parametrize("layout", ["1.36", "1.34"], ids=["one slice", "a slice each"])
def test_a_count_takes_each_device_at_most_once(bench, layout):
    bench.node(published("intel-2s", f"--kubernetes-version={layout}"))
    assert bench.schedule(cpus(1, count=3)).no_fit
    assert bench.schedule(cpus(1, count=2)).devices == [FIRST, SECOND]


def test_a_fallback_to_more_shares_than_devices_is_passed_over(bench):
    bench.node(published("intel-2s"))
    outcome = bench.schedule(first_available((1, 48), (3, 16), (2, 24)))
    assert [result["request"] for result in outcome.results] == ["cpu/by-2"] * 2


def test_a_short_last_slice_is_harmless(bench):
    def part(numbers, free):
        return one_slice(CPU, *(device(f"cpu{n}", {"free": int(n in free)}) for n in numbers))

    bench.node(part(range(64), (62, 63)) + part(range(64, 66), (64, 65)))
    outcome = bench.schedule(cpus(count=4, where='device.attributes["dra.cpu"].free == 1'))
    assert outcome.devices == ["cpu62", "cpu63", "cpu64", "cpu65"]


def test_with_a_default_of_one_an_extended_resource_gets_one_cpu_of_each_device(bench):
    policy = {"default": "1", "validRange": {"min": "1", "step": "1"}}
    bench.node(one_slice(CPU, *(shareable(f"numa{n}", {CPUS: (32, policy)}) for n in range(2))))
    assert bench.schedule_extended(4).no_fit
    outcome = bench.schedule_extended(2)
    assert (outcome.devices, outcome.cpus) == (["numa0", "numa1"], ["1", "1"])
    assert bench.schedule(cpus()).cpus == ["1"]


def test_an_extended_resource_counts_whole_grouped_devices(bench):
    bench.node(published("intel-2s"))
    assert bench.schedule_extended(2).cpus == ["30", "32"]


def test_an_extended_resource_counts_individual_cpus_up_to_32(bench):
    bench.node(published("intel-2s", INDIVIDUAL))
    assert len(set(bench.schedule_extended(4).devices)) == 4
    assert "exceeds the claim limit of 32" in bench.schedule_extended(33).refusal


@pytest.mark.parametrize(
    ("machine", "flags", "shares"),
    [("intel-2s", (), []), ("intel-snc", (), []), ("amd-2s", (CELLS,), ["8"] * 6)],
    ids=["intel", "snc", "amd"],
)
def test_48_cpus_as_six_shares_need_six_devices(bench, machine, flags, shares):
    bench.node(published(machine, *flags))
    assert bench.schedule(cpus(48)).no_fit
    outcome = bench.schedule(cpus(8, count=6))
    assert (outcome.cpus, outcome.no_fit) == (shares, not shares)


@pytest.mark.parametrize(
    ("machine", "flags", "shares"),
    [("amd-2s", (), ["48"]), ("intel-2s", (), ["24"] * 2), ("amd-2s", (CELLS,), ["16"] * 3)],
    ids=["128 each", "32 each", "16 each"],
)
def test_alternatives_take_the_fewest_shares(bench, machine, flags, shares):
    bench.node(published(machine, *flags))
    assert bench.schedule(first_available((1, 48), (2, 24), (3, 16), (6, 8))).cpus == shares


def test_separate_requests_share_a_device(bench):
    bench.node(published("intel-2s"))
    outcome = bench.schedule(*(cpus(8, name=f"part{n}") for n in range(6)))
    assert outcome.devices == [FIRST] * 3 + [SECOND] * 3
    assert len({result["shareID"] for result in outcome.results}) == 6


def test_33_shares_are_an_error(bench):
    bench.node(published("intel-2s"))
    assert "exceeds the claim limit of 32" in bench.schedule(cpus(1, count=33)).refusal


def test_shares_that_add_up_to_too_much_are_refused_without_a_timeout(bench):
    bench.node(published("intel-2s"))
    assert bench.schedule(cpus(8, count=9)).no_fit
    assert bench.schedule(*(cpus(8, name=f"part{n}") for n in range(9))).no_fit


def test_cells_of_one_numa_node_add_up(bench):
    bench.node(published("amd-2s", CELLS))
    assert bench.schedule(cpus(48)).no_fit
    outcome = bench.schedule(cpus(16, count=3), constraints=[same(NUMA)])
    assert outcome.devices == [f"{FIRST}-l3-00{n}" for n in (1, 2, 3)]


@pytest.mark.parametrize("count", [2, 3])
def test_a_distinct_attribute_spreads_shares(bench, count):
    bench.node(published("amd-2s", CELLS))
    outcome = bench.schedule(cpus(2, count=count), constraints=[{"distinctAttribute": L3}])
    assert outcome.devices == [f"{FIRST}-l3-00{n}" for n in range(count)]


def test_first_fit_can_strand_cpus(bench):
    bench.node(published("intel-2s"))
    assert [bench.schedule(cpus(n)).devices for n in (11, 11, 24)] == [[FIRST], [FIRST], [SECOND]]
    assert bench.schedule(cpus(12)).no_fit


def test_slices_are_tried_in_the_order_of_their_names(bench):
    specs = published("amd-2s", INDIVIDUAL)
    bench.node(specs)
    offered = [one["name"] for spec in specs for one in spec["devices"]]
    assert [name for _ in range(5) for name in bench.schedule(cpus(count=32)).devices] == offered[:160]
