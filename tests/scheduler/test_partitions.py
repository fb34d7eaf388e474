"""Devices that overlap by way of counters, and searches among many small devices."""

import time

import pytest

from lab.api import ApiError
from tests.scheduler.devices import CPU, INDIVIDUAL, L3, NUMA, cpus, device, one_slice, published, same

# Cores in a device of each level.
CORE, CACHE, NODE, SOCKET = 1, 2, 4, 8


def counters(cores):
    return {f"core{n}": {"value": "1"} for n in cores}


def counter_slice(cores=SOCKET):
    return [{"driver": CPU, "sharedCounters": [{"name": "socket", "counters": counters(range(cores))}]}]


def part(name, cores):
    uses = [{"counterSet": "socket", "counters": counters(cores)}]
    return device(name, {"cores": len(cores)}, consumesCounters=uses)


def level(size):
    return [part(f"size{size}-{n}", range(n * size, (n + 1) * size)) for n in range(SOCKET // size)]


def of_size(size):
    return cpus(where=f'device.attributes["dra.cpu"].cores == {size}')


def test_a_slice_holds_128_devices_or_64_with_counters(bench):
    plain = [device(f"cpu{n}") for n in range(129)]
    counted = [part(f"cpu{n}", [0]) for n in range(65)]
    bench.node(one_slice(CPU, *plain[:128]))
    bench.node(counter_slice() + one_slice(CPU, *counted[:64]))
    with pytest.raises(ApiError, match="at most 128"):
        bench.node(one_slice(CPU, *plain))
    with pytest.raises(ApiError, match="at most 64"):
        bench.node(one_slice(CPU, *counted))


def test_counters_need_a_slice_of_their_own_and_32_fill_a_set(bench):
    with pytest.raises(ApiError, match="only one of `sharedCounters` or `devices`"):
        bench.node([counter_slice()[0] | {"devices": level(CORE)}])
    with pytest.raises(ApiError, match="at most 32"):
        bench.node(counter_slice(33))


def test_levels_in_different_slices_exclude_each_other(bench):
    levels = [spec for size in (CORE, CACHE, NODE, SOCKET) for spec in one_slice(CPU, *level(size))]
    bench.node(counter_slice() + levels)
    assert bench.schedule(of_size(CORE)).devices == ["size1-0"]
    assert bench.schedule(of_size(SOCKET)).no_fit
    assert bench.schedule(of_size(NODE)).devices == ["size4-1"]
    assert bench.schedule(of_size(CACHE)).devices == ["size2-1"]
    assert bench.schedule(of_size(CORE)).devices == ["size1-1"]
    assert bench.schedule(of_size(CORE)).no_fit


def test_a_counter_set_repeated_in_two_slices_spoils_the_pool(bench):
    bench.node(counter_slice() + counter_slice() + one_slice(CPU, *level(CORE)))
    assert "invalid resource pools" in bench.schedule(cpus()).refusal


@pytest.mark.parametrize(("sizes", "taken"), [((NODE, CORE), "size4-0"), ((CORE, NODE), "size1-0")])
def test_without_a_selector_the_first_listed_is_taken_whatever_its_size(bench, sizes, taken):
    bench.node(counter_slice() + one_slice(CPU, *(one for size in sizes for one in level(size))))
    assert bench.schedule(cpus()).devices == [taken]


def test_one_share_of_a_device_locks_out_all_that_overlap_it(bench):
    whole = part("whole", range(SOCKET)) | {
        "allowMultipleAllocations": True,
        "capacity": {"dra.cpu/cpu": {"value": "8"}},
    }
    bench.node(counter_slice() + one_slice(CPU, whole, *level(CORE)))
    assert [bench.schedule(cpus(1)).devices for _ in range(2)] == [["whole"], ["whole"]]
    assert bench.schedule(of_size(CORE)).no_fit


@pytest.mark.parametrize("count", [1, 16, 32])
def test_individual_cpus_of_one_numa_node_are_found(bench, count):
    specs = published("amd-2s", INDIVIDUAL)
    bench.node(specs)
    numa = {one["name"]: one["attributes"][NUMA]["int"] for spec in specs for one in spec["devices"]}
    outcome = bench.schedule(cpus(count=count), constraints=[same(NUMA)])
    assert [numa[name] for name in set(outcome.devices)] == [0] * count


def test_9_individual_cpus_of_an_l3_with_8_are_refused_without_a_timeout(bench):
    bench.node(published("amd-2s", INDIVIDUAL, "--reserved-cpus=128-255"))
    assert bench.schedule(cpus(count=9), constraints=[same(L3)]).no_fit


def test_17_individual_cpus_of_an_l3_with_16_stall_the_scheduler(bench):
    bench.node(published("amd-2s", INDIVIDUAL))
    start = time.monotonic()
    assert "timed out" in bench.schedule(cpus(count=17), constraints=[same(L3)]).refusal
    assert time.monotonic() - start >= 10
