"""`rc.conf`, ceilings and HWDRC, carried out on the doubles."""

import errno

import pytest

from pinfold.config.rdt import MountOptions, parse_ceiling
from pinfold.model.cpuset import CpuSet
from pinfold.model.device import Device
from pinfold.model.errors import ClaimError
from pinfold.resources.rdt.rules.observed import Desired
from pinfold.resources.rdt.rules.offer import cache_devices
from pinfold.resources.rdt.rules.rc_conf import RcConf
from pinfold.resources.rdt.rules.resctrl import FeatureState
from pinfold.resources.rdt.rules.writes import plan_pass
from testing.rdt_node import RdtNode, conf_of
from testing.resctrl_kernel import failure

INTEL, AMD, ARM = "intel-2s-mbps", "amd-2s", "arm-2s"
SLOT = "pinfold-claim-0"


def rdt(*names, drc=""):
    return "rdt:\n" + "".join(f'  {name}: {{llc: "L3:0=f0"}}\n' for name in names) + (drc and f"drc: {drc}")


def test_groups_may_overlap_and_a_dropped_line_is_reset(tmp_path):
    node = RdtNode(ARM, tmp_path)
    assert node.configure('rdt: {a: {l: "L3:1=1ff", m: "MB:1=10"}, b: {l: "L3:1=3ff"}, c: {}}') == ""
    assert (node.value("a", "L3", 1), node.value("a", "MB", 1), node.value("b", "L3", 1)) == (
        0x1FF,
        10,
        0x3FF,
    )
    node.configure('rdt: {a: {l: "L3:1=1ff"}}')
    assert (set(node.kernel.groups), node.value("a", "MB", 1)) == ({"", "a"}, 100)


def test_nothing_is_written_while_nothing_changes(tmp_path):
    node = RdtNode(INTEL, tmp_path, 4, 2)
    node.configure(rdt("a"))
    node.book({0: 2}, "1G")
    before = node.settle()
    node.kernel.write_schemata = node.kernel.write_cpus_list = node.kernel.make_group = lambda *what: (
        pytest.fail(f"it wrote {what}")
    )
    node.restart()
    assert node.settle() == before


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('rdt:\n  b: {l: "L3:0=f0"}\n  c: {l: "L3:2=f0"}', "rc.conf:3: L3 has no domain 2; its ids are 0,1"),
        ('rdt:\n  b: {l: "L3:0=50"}', "rc.conf:2: L3 domain 0: the mask 50 has a gap"),
        ('rdt:\n  b: {l: "L3:0=ff"}', "kept for cache claims; stay within 7ff0"),
        (
            rdt(*"bcdef"),
            "no room for the group f: of this machine's 7 groups, 2 are kept for cache claims and "
            "other programs have 1 (COS1)",
        ),
    ],
)
def test_a_refused_configuration_leaves_the_last_good_one(tmp_path, text, cause):
    node = RdtNode(INTEL, tmp_path, 4, 2)
    node.kernel.make_group("COS1")
    node.configure(rdt("a"))
    assert cause in node.configure(text)
    assert (node.report.groups, node.value("a")) == ({"COS1", "a"}, 0xF0)


def test_what_the_kernel_refuses_half_way_is_undone(tmp_path):
    node = RdtNode(INTEL, tmp_path)
    node.configure(rdt("a"))
    write = node.kernel.write_schemata

    def refusing(group, text):
        if "=e00" in text:
            raise failure(errno.EINVAL)
        write(group, text)

    node.kernel.write_schemata = refusing
    assert "the last good configuration stays" in node.configure(
        'rdt: {a: {l: "L3:0=3"}, b: {l: "L3:0=e00"}}'
    )
    assert (set(node.kernel.groups), node.value("a")) == ({"", "a"}, 0xF0)


def test_groups_and_masks_come_back_after_a_remount_and_after_hotplug(tmp_path):
    node = RdtNode(INTEL, tmp_path, 4, 1)
    node.configure(rdt("a"))
    node.book({0: 3})
    masks = node.settle().masks
    node.kernel.unmount()
    assert (node.settle().rdt, node.report.capacity.l3s) == (FeatureState.DISABLED, ())
    node.kernel.mount(MountOptions())
    assert (node.settle().masks, node.value("a"), node.value("")) == (masks, 0xF0, 0x7FF8)
    node.kernel.set_offline(node.machine.l3s[0])
    assert "no longer has those ways" in next(iter(node.settle().unserved.values()))
    node.kernel.set_offline(CpuSet())
    assert (node.settle().masks, node.value("a"), node.value("")) == (masks, 0xF0, 0x7FF8)


def test_resctrl_is_mounted_only_when_told(tmp_path):
    assert RdtNode(INTEL, tmp_path, mounted=False).settle().rdt is FeatureState.DISABLED
    node = RdtNode(INTEL, tmp_path, mounted=False, mount=MountOptions(cdp=True))
    assert (node.settle().rdt, node.kernel.options.cdp) == (FeatureState.ENABLED, True)


def test_fragments_are_repacked_and_l3s_share_a_group(tmp_path):
    node = RdtNode(AMD, tmp_path, 6, 3)
    node.settle()
    first, _, third = (node.book({0: 2}) for _ in range(3))
    elsewhere = node.book({2: 6})
    node.settle()
    node.release(first)
    node.release(third)
    node.book({0: 4})
    assert sorted(node.settle().masks.values()) == [0x3C00, 0xC000, 0xFC00]
    assert (node.grants[elsewhere].holds[0].slot, node.value("")) == (0, 0x3FF)


@pytest.mark.parametrize(
    ("machine", "asked", "outcome"),
    [
        (AMD, "2G", 16),
        (INTEL, "500Mi", 500),
        (ARM, "35%", 35),
        ("intel-2s-l2-l3-mb", "35%", 30),
        ("intel-2s-l2-l3-mb", "5%", "write at least 10%"),
        (AMD, "30%", "in bytes per second, not as 30%"),
        (ARM, "2G", "in percent"),
        (ARM, "30", "write a whole percentage such as 30%"),
        ("intel-4s-l3cdp", "30%", "cannot limit memory bandwidth"),
    ],
)
def test_a_ceiling_is_converted_or_refused(tmp_path, machine, asked, outcome):
    node = RdtNode(machine, tmp_path, 4, 1)
    l3 = node.settle().capacity.l3s[0]
    if isinstance(outcome, str):
        with pytest.raises(ClaimError, match=outcome):
            node.book({l3: 2}, asked)
    else:
        node.book({l3: 2}, asked)
        node.settle()
        assert node.value(SLOT, "MB", l3) == outcome


def test_the_shared_pools_cap_ends_with_its_flag(tmp_path):
    node = RdtNode(AMD, tmp_path)
    node.shared_bandwidth = parse_ceiling("10G")
    node.settle()
    assert set(node.kernel.root.values["MB"].values()) == {80}
    node.shared_bandwidth = None
    node.restart()
    node.settle()
    assert set(node.kernel.root.values["MB"].values()) == {2048}


def maps(node):
    return [package.class_map if package.on else None for package in node.msrs.packages.values()]


def test_hwdrc_follows_the_groups_and_outlives_the_agent(tmp_path):
    node = RdtNode(INTEL, tmp_path, hwdrc=True, debug=True)
    assert node.configure(rdt("a", "b", "c", drc="{enable: true, low: [a, c]}")) == ""
    assert (node.report.hwdrc, maps(node)) == (FeatureState.ENABLED, [0x44, 0x44])
    node.configure(rdt("c", "d", drc="{enable: true, low: [d]}"))
    assert maps(node) == [1 << 2 * node.kernel.groups["d"].closid] * 2

    node.restart()
    written = len(node.msrs.packages[0].writes)
    assert node.settle().hwdrc is FeatureState.ENABLED
    assert not any(value >> 24 & 1 for _, _, value in node.msrs.packages[0].writes[written:])
    node.conf = RcConf()
    assert (node.settle().hwdrc, maps(node)) == (FeatureState.ENABLED, [0, 0])
    node.configure("drc: {enable: false, low: []}")
    assert (node.report.hwdrc, maps(node)) == (FeatureState.DISABLED, [None, None])


@pytest.mark.parametrize(
    ("settings", "write_error", "cause"),
    [
        ({"debug": True}, None, "start the agent with --hwdrc"),
        ({"hwdrc": True}, None, "does not show a group's CLOSID"),
        ({"hwdrc": True, "debug": True}, errno.EPERM, "lockdown"),
    ],
)
def test_hwdrc_that_cannot_be_had_spares_the_groups(tmp_path, settings, write_error, cause):
    node = RdtNode(INTEL, tmp_path, **settings)
    node.msrs.write_error = write_error
    assert cause in node.configure(rdt("a", drc="{enable: true, low: [a]}"))
    assert (maps(node), node.value("a")) == ([None, None], 0xF0)
    assert "hwdrc" in settings or not node.msrs.packages[0].writes


def test_hwdrc_and_ceilings_exclude_each_other(tmp_path):
    node = RdtNode(INTEL, tmp_path, 4, 1, hwdrc=True, debug=True)
    node.settle()
    claim = node.book({0: 1}, "1G")
    text = 'rdt:\n  a: {mb: "MB:0=100"}\ndrc: {enable: true, low: [a]}'
    assert "would lift the bandwidth ceilings of running claims" in node.configure(text)
    node.release(claim)
    assert "rc.conf:2: MB has no effect while HWDRC is on" in node.configure(text)


def test_a_mount_with_something_unreadable_is_not_taken_for_lost(tmp_path):
    node = RdtNode(INTEL, tmp_path, 4, 1)
    node.settle()
    (tmp_path / "resctrl-groups.json").write_text("{")
    report = node.settle()
    assert (report.rdt, report.absence) == (FeatureState.ENABLED, None)
    assert "the record of Pinfold's resctrl groups" in report.failure


def test_a_late_success_of_hwdrc_does_not_lift_a_ceiling(tmp_path):
    node = RdtNode(INTEL, tmp_path, 4, 1, hwdrc=True)
    text = rdt("a", drc="{enable: true, low: [a]}")
    assert "does not show a group's CLOSID" in node.configure(text)
    claim = node.book({0: 1}, "1G")
    node.kernel.unmount()
    node.kernel.mount(MountOptions(mba_mbps=True, debug=True))
    assert "would lift the bandwidth ceilings of running claims" in node.configure(text)
    assert maps(node) == [None, None]
    node.release(claim)
    assert node.settle().hwdrc is FeatureState.ENABLED


def test_a_refusal_half_way_keeps_the_threads_of_a_dropped_group(tmp_path):
    node = RdtNode(INTEL, tmp_path)
    node.configure(rdt("a"))
    group, thread = node.kernel.groups["a"], node.kernel.threads.spawn()
    node.kernel.write_tasks(group, str(thread))
    node.kernel.rmids_in_limbo = node.kernel.hardware.rmids
    assert "the last good configuration stays" in node.configure(rdt("b"))
    assert (node.report.groups, node.kernel.threads.homes[thread]) == ({"a"}, group)


def test_dropped_groups_make_room_on_a_full_machine(tmp_path):
    node = RdtNode(INTEL, tmp_path, 4, 2)
    node.configure(rdt(*"abcde"))
    assert (node.configure(rdt(*"efg")), node.report.groups) == ("", set("efg"))


def test_a_held_lock_is_not_blamed_on_the_configuration(tmp_path):
    node = RdtNode(INTEL, tmp_path)
    node.configure(rdt("a"))
    node.kernel.locked = True
    node.configure(rdt("a", "b"))
    assert [notice.reason for notice in node.report.notices] == ["ResctrlFailed"]
    node.kernel.locked = False
    assert node.settle().groups == {"a", "b"}


def test_lines_that_a_remount_with_cdp_voids_are_told(tmp_path):
    node = RdtNode(INTEL, tmp_path)
    node.configure(rdt("a"))
    node.kernel.unmount()
    node.kernel.mount(MountOptions(cdp=True))
    assert "rc.conf:2: the line has no effect, since resctrl no longer has L3" in node.configure(rdt("a"))


def test_a_complaint_about_hwdrc_ends_when_it_is_no_longer_asked_for(tmp_path):
    node = RdtNode(INTEL, tmp_path, hwdrc=True)
    assert "does not show a group's CLOSID" in node.configure(rdt("a", drc="{enable: true, low: [a]}"))
    assert node.configure(rdt("a")) == ""


@pytest.mark.parametrize("settings", [{}, {"hwdrc": True}, {"hwdrc": True, "debug": True}])
def test_a_standing_complaint_plans_no_write(tmp_path, settings):
    node = RdtNode(INTEL, tmp_path, 4, 1, **settings)
    node.configure(rdt("a", drc="{enable: true, low: [a]}"))
    node.book({0: 2})
    assert "has a gap" in node.configure('rdt: {b: {l: "L3:0=50"}}')
    before = node.settle()  # This one notes that the root's loan was written.
    assert (node.settle(), node.writes) == (before, ())


def test_a_pass_that_ends_before_its_writes_leaves_no_trace(tmp_path):
    node = RdtNode(INTEL, tmp_path, mounted=False, mount=MountOptions())
    assert plan_pass(node.host.observe(Desired(), RcConf()))
    assert not node.kernel.groups
    node.configure(rdt("a"))
    assert plan_pass(node.host.observe(Desired(), conf_of(rdt("b"))))
    node.conf = None
    assert node.settle().groups == {"a"}


def test_a_machine_that_can_only_monitor_offers_nothing(tmp_path):
    report = RdtNode("monitoring", tmp_path, 4, 1).settle()
    assert (report.rdt, report.capacity.l3s) == (FeatureState.DISABLED, ())
    assert "can only monitor" in report.absence


def test_running_out_of_rmids_is_told_once(tmp_path):
    node = RdtNode(INTEL, tmp_path, 4, 1)
    for number in range(node.kernel.hardware.rmids - 1):
        node.kernel.make_monitor(node.kernel.root, f"theirs-{number}")
    notices = {notice for _ in range(50) for notice in node.settle().notices}
    [message] = (notice.message for notice in notices if notice.reason == "ResctrlFailed")
    assert "(the kernel says: Out of RMIDs)" in message
    assert "mon_groups" in message


@pytest.mark.parametrize(("machine", "is_advised"), [(INTEL, True), ("intel-snc", False), (ARM, False)])
def test_mba_mbps_is_advised_only_where_the_kernel_takes_it(tmp_path, machine, is_advised):
    node = RdtNode(machine, tmp_path, 4, 1, mounted=False, mount=MountOptions())
    with pytest.raises(ClaimError, match="write 30% or so") as caught:
        node.book({node.settle().capacity.l3s[0]: 1}, "2G")
    assert ("mba_MBps" in str(caught.value)) == is_advised


@pytest.mark.parametrize(("machine", "mebibytes"), [(INTEL, 2), ("intel-snc", 1)])
def test_a_way_is_offered_as_what_one_numa_node_can_fill(tmp_path, machine, mebibytes):
    node = RdtNode(machine, tmp_path, 4, 1)
    cpus = [Device("cpus", cpus=node.machine.l3s[0])]
    [device] = cache_devices(node.machine, cpus, node.settle().capacity)
    assert device.attributes["dra.cache/bytesPerWay"] == mebibytes << 20


def test_claims_keep_off_the_ways_and_the_closid_of_io_alloc(tmp_path):
    node = RdtNode(AMD, tmp_path, 4, 15)
    node.kernel.io_masks = dict.fromkeys(node.machine.l3s, 0x8000) | {2: 0xC000}
    assert len(node.settle().capacity.slots) == 14
    assert [notice.reason for notice in node.report.notices] == ["CacheNotOffered"]
    node.book({0: 2})
    assert list(node.settle().masks.values()) == [0x3]

    node.kernel.io_masks[4] = 0xFFFF
    assert (node.settle().masks, node.report.capacity.l3s) == ({}, ())
    for told in (*node.report.unserved.values(), node.report.notices[0].message):
        assert "io_alloc_cbm" in told
    node.kernel.io_masks[4] = 0xF
    [mask] = node.settle().masks.values()
    assert (mask.bit_count(), mask & 0xC00F, node.value("") & mask) == (2, 0, 0)
