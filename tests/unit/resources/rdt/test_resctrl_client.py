import errno
from dataclasses import replace
from pathlib import Path

import pytest

from pinfold.config.rdt import MountOptions
from pinfold.host.files import Files
from pinfold.model.cpuset import NO_CPUS
from pinfold.model.errors import InputError
from pinfold.resources.rdt.resctrl import files as resctrl_files
from pinfold.resources.rdt.resctrl.access import ResctrlAccess
from pinfold.resources.rdt.resctrl.client import Resctrl
from pinfold.resources.rdt.resctrl.files import ResctrlDirectory
from pinfold.resources.rdt.resctrl.mounts import check_mount_point, mount_holding
from pinfold.resources.rdt.resctrl.record import GroupRecord
from pinfold.resources.rdt.rules.resctrl import (
    ROOT_GROUP,
    BandwidthUnit,
    FeatureState,
    ForeignGroupError,
    NoReading,
    ResctrlError,
)
from pinfold.resources.rdt.rules.schemata import Schemata, parse_schemata
from testing.resctrl_kernel import Kernel
from testing.resctrl_machines import RECORDED, hardware, snapshot_files
from testing.resctrl_memory import MemoryFiles, client_of, in_memory
from testing.sysfs import write_files

TABLE = r"""20 1 8:1 / / rw - ext4 /dev/sda1 rw
21 20 0:20 / /my\040host/sys rw master:2 - sysfs sysfs rw
22 21 0:40 / /my\040host/sys/fs/resctrl rw - resctrl resctrl rw,cdp,mba_MBps
23 20 0:20 / /shared/sys rw shared:2 - sysfs sysfs rw
"""


@pytest.fixture
def kernel():
    return Kernel(hardware("amd-2s"))


@pytest.fixture
def client(kernel, tmp_path):
    return client_of(kernel, tmp_path)


@pytest.mark.parametrize(
    ("machine", "groups", "ways", "shareable", "sparse", "bandwidth"),
    [
        ("amd-2s", 15, 16, 0, True, (BandwidthUnit.EIGHTH_GB_PER_SECOND, 2048)),
        ("intel-2s-mbps", 7, 15, 0x6000, False, (BandwidthUnit.MIB_PER_SECOND, 4294967295)),
        ("arm-2s", 31, 16, 0, True, (BandwidthUnit.PERCENT, 100)),
        ("intel-1s-l2cdp", 3, 12, 0x400, False, None),
        ("intel-2s-l2-l3-mb", 7, 20, 0xC0001, False, (BandwidthUnit.PERCENT, 100)),
        ("intel-4s-groups", 7, 20, 0xC0000, False, (BandwidthUnit.PERCENT, 100)),
        ("intel-4s-l3cdp", 7, 20, 0xC0000, False, None),
    ],
)
def test_limits(tmp_path, machine, groups, ways, shareable, sparse, bandwidth):
    kernel, client = in_memory(machine, tmp_path)
    info = client.info()
    l3 = info.l3[0]
    assert (info.group_limit, l3.ways, l3.shareable_bits, l3.sparse) == (groups, ways, shareable, sparse)
    assert (info.mb and (info.mb.unit, info.mb.maximum)) == bandwidth
    assert l3.domains == tuple(kernel.machine.l3s)


def monitor_names(files, group):
    return ResctrlAccess(files, lock_timeout=0).directories(f"{group}/mon_groups".lstrip("/"))


@pytest.mark.parametrize("machine", RECORDED)
def test_a_plain_snapshot_reads_as_its_double_does(tmp_path, machine):
    write_files(tmp_path / "sys/fs/resctrl", snapshot_files(machine))
    plain, (kernel, double) = Resctrl.under(tmp_path), in_memory(machine, tmp_path)
    assert replace(plain.info(), monitoring=None) == replace(double.info(), monitoring=None)
    assert [(g.name, g.schemata) for g in plain.groups()] == [(g.name, g.schemata) for g in double.groups()]
    copied = ResctrlDirectory(tmp_path / "sys/fs/resctrl")
    for group in plain.groups():
        assert monitor_names(copied, group.name) == monitor_names(MemoryFiles(kernel), group.name)
        assert plain.counters(group.name).items() <= double.counters(group.name).items()
    with pytest.raises(ResctrlError, match="opened for reading"):
        plain.write_schemata(ROOT_GROUP, plain.info().unrestricted)


def test_amds_maximum_outlives_a_cap_and_a_restart(tmp_path):
    amd = hardware("amd-2s")
    kernel = Kernel(replace(amd, resources=(replace(amd.resources[1], maximum=4096),)))
    cap = Schemata.of({"MB": dict.fromkeys(amd.machine.l3s, 80)})
    client_of(kernel, tmp_path).write_schemata(ROOT_GROUP, cap)
    assert client_of(kernel, tmp_path).info().mb.maximum == 4096
    assert client_of(kernel, tmp_path / "stranger").info().mb.maximum == 2048


def test_it_mounts_only_when_told(tmp_path):
    assert Resctrl.under(tmp_path).state() is FeatureState.NO
    with pytest.raises(ResctrlError, match="has no resctrl"):
        Resctrl.under(tmp_path, GroupRecord(tmp_path, "boot", Files())).mount()
    _, client = in_memory("amd-2s", tmp_path, mounted=False)
    with pytest.raises(ResctrlError, match="not mounted"):
        client.info()
    with pytest.raises(ResctrlError, match="leave out the options"):
        client.mount(MountOptions(mba_mbps=True))
    assert client.state() is FeatureState.DISABLED
    assert client.mount(MountOptions(cdp=True))
    assert not client.mount()
    assert (client.state(), len(client.info().l3), client.info().group_limit) == (FeatureState.ENABLED, 2, 7)


def test_monitoring_alone_counts_as_disabled(tmp_path):
    client = client_of(Kernel(replace(hardware("amd-2s"), resources=())), tmp_path)
    assert (client.state(), client.mounted(), client.info().group_limit) == (FeatureState.DISABLED, True, 0)
    assert client.create_group(ROOT_GROUP, "m")


def test_options_come_from_the_mount_table(monkeypatch):
    monkeypatch.setattr(resctrl_files, "read_mount_table", lambda: TABLE)
    assert str(ResctrlDirectory(Path("/my host/sys/fs/resctrl")).mount_options()) == "cdp,mba_MBps"
    assert ResctrlDirectory(Path("/shared/sys/fs/resctrl")).mount_options() is None


def test_a_mount_must_reach_the_host():
    def check(path, in_host_namespace):
        check_mount_point(Path(path), mount_holding(Path(path), TABLE), in_host_namespace)

    check("/shared/sys/fs/x", False)
    check("/my host/sys/fs/x", True)
    with pytest.raises(ResctrlError, match="Bidirectional"):
        check("/my host/sys/fs/x", False)
    with pytest.raises(ResctrlError, match="not in a running kernel"):
        check("/copy/sys/fs/x", True)


@pytest.mark.parametrize(
    "name",
    [
        *("", ".", "..", "../x", "/x", "a\n", "a\0", "\ud800", "é" * 128),
        *("info", "mon_groups", "tasks", "mba_MBps_event", "mbm_L3_assignments"),
    ],
)
def test_names_stay_inside_the_mount(client, name):
    for call in (client.create_group, client.remove_group, lambda n: client.create_group(ROOT_GROUP, n)):
        with pytest.raises(InputError):
            call(name)


def test_ownership_outlives_the_agent_but_not_the_boot(kernel, client, tmp_path):
    assert client.create_group("a")
    assert not client_of(kernel, tmp_path).create_group("a")
    for stranger in (client_of(kernel, tmp_path, "next boot"), client_of(kernel, tmp_path / "other")):
        for call in (stranger.create_group, stranger.remove_group):
            with pytest.raises(ForeignGroupError):
                call("a")
    assert client_of(kernel, tmp_path).remove_group("a")
    assert not client.remove_group("a")


@pytest.mark.parametrize("after_mkdir", [False, True])
def test_a_crash_while_creating(kernel, client, tmp_path, after_mkdir):
    class Crashing(MemoryFiles):
        def make_marked_directory(self, path):
            if after_mkdir:
                super().make_marked_directory(path)
            raise SystemExit

    with pytest.raises(SystemExit):
        Resctrl(Crashing(kernel), GroupRecord(tmp_path, "boot", Files())).create_group("a")
    if not after_mkdir:
        kernel.make_group("a")
    assert client.owns("a") == after_mkdir


def test_a_namesake_after_a_remount_is_not_ours_though_it_has_the_inode(kernel, client):
    client.create_group("a")
    inode = kernel.groups["a"].inode
    kernel.unmount()
    kernel.mount(MountOptions())
    kernel.make_group("a")
    assert (kernel.groups["a"].inode, client.owns("a")) == (inode, False)


def test_a_damaged_record_removes_nothing(kernel, client, tmp_path):
    client.create_group("a")
    GroupRecord(tmp_path, "boot", Files()).path.write_text("{")
    with pytest.raises(ResctrlError, match="delete it"):
        client.remove_group("a")
    assert "a" in kernel.groups


def test_running_out_names_the_other_programs_groups(kernel, client):
    kernel.rmids_in_limbo = 255
    with pytest.raises(ResctrlError, match=r"Out of RMIDs.*try again"):
        client.create_group("a")
    kernel.rmids_in_limbo = 0
    for n in range(1, 16):
        kernel.make_group(f"COS{n}")
    with pytest.raises(ResctrlError, match=r"Out of CLOSIDs.*COS1, "):
        client.create_group("a")


def test_a_new_group_starts_with_the_lowest_run_that_is_not_exclusive(tmp_path):
    kernel, client = in_memory("arm-2s", tmp_path, debug=True)
    client.create_group("a")
    for group, mask in ((ROOT_GROUP, 0xF001), ("a", 0xF0)):
        client.write_schemata(group, Schemata.of({"L3": dict.fromkeys(kernel.machine.l3s, mask)}))
    kernel.write_mode(kernel.groups["a"], "exclusive\n")
    client.create_group("b")
    assert client.schemata("b").line("L3")[1] == 0xF
    assert client.sizes("b").line("L3")[1] == 8 << 20
    assert client.closid("a") == 31


def test_a_closid_is_never_guessed(client, tmp_path):
    client.create_group("a")
    assert client.closid("a") is None
    with pytest.raises(ResctrlError, match="no group"):
        client.closid("b")
    assert Resctrl.under(write_files(tmp_path, {"sys/fs/resctrl/a/closid": "12"})).closid("a") == 12


def test_pseudo_locking_is_left_alone(kernel, client):
    kernel.make_group("theirs")
    kernel.groups["theirs"].mode = "pseudo-locksetup"
    assert client.groups()[1].schemata == Schemata()
    with pytest.raises(ForeignGroupError):
        client.write_schemata("theirs", parse_schemata("L3:0=f"))


def test_a_command_is_never_split(client):
    with pytest.raises(ResctrlError, match="one command holds"):
        client.write_schemata(ROOT_GROUP, Schemata.of({"L3": dict.fromkeys(range(12000), 0xFFFF)}))


def test_a_domain_comes_back_unrestricted(kernel, client):
    client.write_schemata(ROOT_GROUP, parse_schemata("L3:0=f;4=f"))
    kernel.set_offline(kernel.machine.l3s[4])
    assert "no domain 4" in client.info().problems(parse_schemata("L3:4=f"))[0]
    kernel.set_offline(NO_CPUS)
    assert client.info().unrestricted - client.schemata(ROOT_GROUP) == parse_schemata("L3:0=ffff")


def test_threads_born_during_a_move_follow(kernel, client):
    client.create_group("a")
    pod = [kernel.threads.spawn()]

    def list_threads():
        listed = list(pod)
        if len(pod) < 3:
            pod.append(kernel.threads.spawn(pod[-1]))
        return listed

    assert client.move_all_threads("a", list_threads) == 3
    assert client.threads("a") == set(pod)
    with pytest.raises(ResctrlError, match="passes"):
        client.move_all_threads("a", lambda: [kernel.threads.spawn()])


def test_threads_that_cannot_be_seen_are_no_success(kernel, client):
    client.create_group("a")
    for threads in ([0], [404, 405]):
        with pytest.raises(ResctrlError, match="hostPID"):
            client.move_threads("a", threads)
    with pytest.raises(ResctrlError) as caught:
        client.move_all_threads("a", lambda: [404])
    assert caught.value.errno == errno.ESRCH
    ending = iter([[404], []])
    assert client.move_all_threads("a", lambda: next(ending)) == 0
    assert not client.threads("a")


def test_counters(kernel, client):
    client.create_group("a")
    client.create_group("a", "m")
    kernel.set_counter("a", 14, "llc_occupancy", 5)
    kernel.set_counter("a", 14, "llc_occupancy", 7, "m")
    kernel.set_counter("a", 14, "mbm_total_bytes", "Unassigned")
    expected = {"llc_occupancy": 12, "mbm_total_bytes": NoReading.UNASSIGNED, "mbm_local_bytes": 0}
    assert client.counters("a")[14] == expected
