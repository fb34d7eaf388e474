"""What patches make of a node's devices."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinfold.config.programs import CpuConfig, DeviceMode
from pinfold.model.claim import ClaimRef
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.device import CPU_CAPACITY, CPU_DRIVER, OFFLINE, Device, HeldCpus, Taint
from pinfold.model.selection import Verdict
from pinfold.patches.rules.carve import carve
from pinfold.patches.rules.local import LocalRule, local_matches
from pinfold.patches.rules.match import match
from pinfold.patches.rules.merge import merge
from pinfold.patches.rules.patch import PRIORITY
from pinfold.patches.rules.report import report_of
from pinfold.resources.cpu.rules.confine import shared_pool
from pinfold.resources.cpu.rules.deliverable import deliverable
from pinfold.resources.cpu.rules.grant import CpuGrant, Share
from pinfold.resources.cpu.rules.offer import offer
from testing.machines import machines, subsets
from testing.patches import make_patch, matches_of, merged_devices, offline
from testing.values import EIGHT_CPUS

GROUPED = offer(EIGHT_CPUS, CpuConfig())  # 2-3 and 4-7; 0-1 are shared.
FIRST, SECOND = "cpudevnuma000", "cpudevnuma001"
TIER = "example.com/tier"


def patched(*patches, of=GROUPED, **options):
    merged, devices = merged_devices(EIGHT_CPUS, of, *patches, **options)
    return merged, {device.name: device for device in devices}


def refusals(merged):
    return {one.patch.name: one.refusal for one in merged.outcomes if one.refusal}


def tier(name, **fields):
    return make_patch(name, attributes={TIER: {"string": name}}, **fields)


def down(reason, effect="NoExecute", **chosen):
    return make_patch(reason, filter=chosen, attributes=offline(reason), offlineEffect=effect)


def grant(name, cpus, device=SECOND):
    return CpuGrant(ClaimRef("ns", name, name), (Share(CpuSet.parse(cpus), "t", "cpu", "n", device),))


def held(name, cpus):
    return HeldCpus(name, "cpu", SECOND, CpuSet.parse(cpus))


def test_without_patches_nothing_changes():
    assert merged_devices(EIGHT_CPUS, GROUPED)[1] == GROUPED.devices


@pytest.mark.parametrize(
    ("patches", "winner"),
    [
        ([tier("old", created="2020"), tier("high", priority=1)], "high"),
        ([tier("a-new"), tier("old", created="2020")], "old"),
        ([tier("b"), tier("a")], "a"),
        ([tier("low", priority=-1), make_patch(attributes={TIER: {"null": {}}})], None),
    ],
)
def test_the_highest_priority_wins_then_the_older(patches, winner):
    for order in (patches, patches[::-1]):
        assert patched(*order)[1][FIRST].attributes.get(TIER) == winner


def test_the_drivers_own_values_can_be_replaced_removed_and_lowered():
    attributes = {"dra.cpu/socketID": {"int": 9}, "dra.cpu/smtEnabled": {"null": {}}}
    _, devices = patched(
        make_patch(filter={"device": SECOND}, attributes=attributes, capacity={CPU_CAPACITY: {"value": 3}})
    )
    assert devices[FIRST] == GROUPED.devices[0]
    assert (devices[SECOND].attributes["dra.cpu/socketID"], devices[SECOND].capacity) == (
        9,
        {CPU_CAPACITY: 3},
    )
    assert "dra.cpu/smtEnabled" not in devices[SECOND].attributes


def test_a_name_without_a_domain_is_the_drivers():
    devices = [Device("m", capacity={"size": 4096}, shareable=True)]
    patch = make_patch(capacity={"dra.memory/size": {"value": "1Ki"}})
    merged = merge(EIGHT_CPUS, "dra.memory", devices, matches_of(devices, [patch]), max_taints=4)
    assert merged.apply(devices)[0].capacity == {"size": 1024}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"capacity": {CPU_CAPACITY: {"value": 3}}}, "cpudevnuma000 has only 2 of dra.cpu/cpu"),
        ({"capacity": {"dra.cpu/cpus": {"value": 1}}}, "has no capacity dra.cpu/cpus"),
        ({"attributes": {f"a.b/n{n}": {"int": n} for n in range(30)}}, "the API allows 32"),
        ({"taints": [{"key": f"k{n}", "effect": "NoSchedule"} for n in range(5)]}, "allows 4"),
    ],
)
def test_a_patch_that_would_spoil_a_slice_is_refused_wholly_and_alone(fields, cause):
    merged, devices = patched(make_patch("bad", priority=5, **fields), tier("good"), max_taints=4)
    assert list(refusals(merged)) == ["bad"]
    assert cause in refusals(merged)["bad"]
    assert devices == patched(tier("good"))[1]


def test_a_device_full_of_attributes_still_goes_offline():
    room = 32 - len(GROUPED.devices[1].attributes) - 1
    full = make_patch(
        "a", filter={"device": SECOND}, attributes={f"a.b/n{n}": {"int": n} for n in range(room)}
    )
    merged, devices = patched(full, down("hot", device=SECOND))
    assert (refusals(merged), len(devices[SECOND].attributes)) == ({}, 31)
    assert devices[SECOND].taints == (Taint(OFFLINE, "hot", "NoExecute"),)


def test_priority_orders_the_devices():
    assert list(patched(make_patch(filter={"device": SECOND}, attributes={PRIORITY: {"int": 1}}))[1]) == [
        SECOND,
        FIRST,
    ]


def test_reasons_do_not_mask_each_other():
    device = patched(down("fw-upgrade", device=SECOND), down("unhealthy", "NoSchedule", device=SECOND))[1][
        SECOND
    ]
    assert device.taints == (
        Taint(OFFLINE, "fw-upgrade", "NoExecute"),
        Taint(OFFLINE, "unhealthy", "NoSchedule"),
    )
    assert {name: value for name, value in device.attributes.items() if "offline" in name} == {
        OFFLINE: "fw-upgrade,unhealthy",
        "offline.pinfold.dev/fw_upgrade": True,
        "offline.pinfold.dev/unhealthy": True,
    }


def test_one_cpu_goes_offline_alone_and_keeps_what_its_device_was_given():
    _, devices = patched(down("failing", cpus="5"), tier("gold"))
    rest, single = devices[SECOND], devices[f"{SECOND}-cpu005"]
    assert (str(rest.cpus), rest.capacity, rest.taints) == ("4,6-7", {CPU_CAPACITY: 3}, ())
    assert (single.attributes["dra.cpu/cpuID"], single.attributes[TIER], len(single.taints)) == (5, "gold", 1)


def test_what_is_left_of_a_device_promises_no_more_than_the_whole():
    whole, rest = patched()[1][SECOND], patched(down("failing", cpus="5-7"))[1][SECOND]
    assert (str(rest.cpus), rest.attributes) == ("4", {**whole.attributes, "dra.cpu/numCPUs": 1})
    assert not {"dra.cpu/cpuID", "dra.cpu/coreID"} & rest.attributes.keys()


def test_with_whole_cores_only_the_core_goes():
    _, devices = patched(down("failing", cpus="5"), of=offer(EIGHT_CPUS, CpuConfig(whole_cores_only=True)))
    assert [str(devices[name].cpus) for name in (SECOND, f"{SECOND}-cpu004")] == ["6-7", "4-5"]


def test_an_attribute_for_some_cpus_makes_a_device_of_them():
    _, devices = patched(tier("gold", filter={"cpus": "2-3,6-7"}))
    found = {name: (str(one.cpus), one.attributes.get(TIER), one.shareable) for name, one in devices.items()}
    assert found == {
        FIRST: ("2-3", "gold", True),
        SECOND: ("4-5", None, True),
        f"{SECOND}-from006": ("6-7", "gold", True),
    }


def test_taints_reach_the_devices_that_overlap():
    _, devices = patched(
        down("hot", device="cpupart-core-004"), of=offer(EIGHT_CPUS, CpuConfig(mode=DeviceMode.PARTITIONED))
    )
    tainted = {name for name, device in devices.items() if device.taints}
    assert tainted == {"cpupart-core-004", "cpupart-l3-001", "cpupart-numa-001", "cpupart-socket-001"}


@pytest.mark.parametrize(
    ("patch", "pool"),
    [
        (down("bad", cpus="0,5"), "1-4,6-7"),
        (down("bad", device=SECOND), "0-3"),
        (down("bad", "NoSchedule", cpus="0,5"), "0-7"),
        (down("bad", cpus="0-7"), "0-7"),
    ],
)
def test_drained_cpus_leave_the_shared_pool_unless_none_would_stay(patch, pool):
    carved = carve(EIGHT_CPUS, GROUPED, patched(patch)[0].carving)
    assert str(shared_pool(EIGHT_CPUS, carved, NO_CPUS)) == pool


def test_a_sound_cpu_stands_in_for_offline_shared_ones():
    carved = carve(EIGHT_CPUS, GROUPED, patched(down("bad", cpus="0-1"))[0].carving)
    assert [one.capacity[CPU_CAPACITY] for one in deliverable(carved, (), shareable=True)] == [1, 4]


def test_only_the_holder_is_to_be_evicted_and_its_cpu_is_not_offered_meanwhile():
    grants = [grant("holder", "4-5"), grant("neighbour", "6")]
    merged, _ = patched(down("failing", cpus="5"))
    devices = merged.apply(deliverable(carve(EIGHT_CPUS, GROUPED, merged.carving), grants, shareable=True))
    assert {one.name: one.capacity[CPU_CAPACITY] for one in devices} == {FIRST: 2, SECOND: 3}
    report = report_of(CPU_DRIVER, merged.outcomes, devices, [held("holder", "4-5"), held("neighbour", "6")])
    assert [(one.claim, one.cpus, one.value) for one in report.orders] == [("holder", "5", "failing")]


def test_a_taint_that_kubernetes_sees_needs_no_order_and_a_withdrawn_one_does():
    merged, devices = patched(down("hot", device=SECOND))
    assert report_of(CPU_DRIVER, merged.outcomes, devices.values(), [held("a", "4")]).orders == ()
    assert len(report_of(CPU_DRIVER, merged.outcomes, (), [held("a", "4")]).orders) == 1


def test_local_rules_come_before_any_patch():
    rules = [
        LocalRule(CPU_DRIVER, "NoSchedule", "too hot", numa_node=1),
        LocalRule("dra.memory", "NoExecute", ""),
    ]
    many = make_patch("many", priority=9, taints=[{"key": f"k{n}", "effect": "NoSchedule"} for n in range(4)])
    devices = GROUPED.devices
    local = local_matches(rules, CPU_DRIVER, devices)
    merged = merge(EIGHT_CPUS, CPU_DRIVER, devices, matches_of(devices, [many]), local=local, max_taints=4)
    assert [one.taints for one in merged.apply(devices)] == [(), (Taint(OFFLINE, "unhealthy", "NoSchedule"),)]
    assert list(refusals(merged)) == ["many"]


def test_a_selector_that_fails_skips_its_device_unless_an_earlier_one_ruled_it_out():
    verdicts = [Verdict(matches=(False, True, True)), Verdict(matches=("no key a", "no key b", True))]
    found = match(tier("gold"), enumerate("abc"), verdicts)
    assert (found.devices, found.error) == ({"c"}, "a selector failed on b, which is skipped: no key b")


@settings(max_examples=60, deadline=None)
@given(machines(min_cores=2), st.sampled_from(list(DeviceMode)), st.data())
def test_no_cpu_is_lost_doubled_or_offered_untainted(machine, mode, data):
    whole = offer(machine, CpuConfig(mode=mode))
    bad, gold = (data.draw(subsets(machine.online).filter(bool)) for _ in range(2))
    patches = down("bad", cpus=str(bad)), tier("gold", filter={"cpus": str(gold)})
    _, devices = merged_devices(machine, whole, *patches)
    assert sum(len(one.cpus) for one in devices) == sum(len(one.cpus) for one in whole.devices)
    assert CpuSet.union(one.cpus for one in devices) == whole.offered
    assert len({one.name for one in devices}) == len(devices)
    for device in devices:
        assert bool(device.taints) == bool(device.cpus & bad)
        assert (TIER in device.attributes) == (device.cpus <= gold)


def test_cpus_that_left_a_cut_out_device_under_their_claim_are_not_offered_again_with_its_release():
    merged, _ = patched(tier("gold", filter={"cpus": "4-5"}))  # It was 4-6 when the claim got CPU 6.
    holder = grant("a", "6", f"{SECOND}-from004")
    devices = deliverable(carve(EIGHT_CPUS, GROUPED, merged.carving), [holder], shareable=True)
    assert {one.name: one.capacity[CPU_CAPACITY] for one in devices} == {
        FIRST: 2,
        SECOND: 1,
        f"{SECOND}-from004": 2,
    }


@pytest.mark.parametrize("chosen", [{"cpus": "5"}, {"cpus": "5-7"}, {"device": SECOND}])
def test_going_offline_has_no_other_patch_refused_for_its_size(chosen):
    device = GROUPED.devices[1]
    room = 32 - len(device.attributes) - len(device.capacity)
    attributes = {f"a.b/n{n}": {"int": n} for n in range(room)}
    full = make_patch("full", filter={"device": SECOND}, priority=-1, attributes=attributes)
    assert refusals(patched(full)[0]) == {}
    merged, devices = patched(full, down("failing", **chosen))
    assert refusals(merged) == {}
    for one in (one for name, one in devices.items() if name != FIRST):
        assert attributes.keys() <= one.attributes.keys()
        assert len(one.attributes) + len(one.capacity) <= 32
