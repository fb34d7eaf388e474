"""What resctrl does, asked of the mounted double and, with PINFOLD_REAL_RESCTRL=1, of this machine's own.

On a real one it needs root and two free groups. It writes only to groups that it makes, but for the test of
exclusive mode, which narrows the root group and widens it again. The lab's guests run it on their kernel.
"""

import errno
import os
import subprocess
import threading
from pathlib import Path

import pytest

from pinfold.host.files import Files
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.resources.rdt.resctrl.access import ResctrlAccess
from pinfold.resources.rdt.resctrl.client import Resctrl
from pinfold.resources.rdt.resctrl.files import ResctrlDirectory
from pinfold.resources.rdt.resctrl.record import GroupRecord
from pinfold.resources.rdt.rules.resctrl import (
    ROOT_GROUP,
    FeatureState,
    ForeignGroupError,
    GroupMode,
    NoReading,
    ResctrlError,
)
from pinfold.resources.rdt.rules.schemata import Schemata
from testing.resctrl_machines import MACHINES

PREFIX = f"pinfold-contract-{os.getpid()}-"
A, B = f"{PREFIX}a", f"{PREFIX}b"
REAL = ["real"] if os.environ.get("PINFOLD_REAL_RESCTRL") == "1" else []
MOUNTS = [*MACHINES, "intel-snc", *REAL]
also_if_it_only_monitors = pytest.mark.parametrize("mount", [*MOUNTS, "monitoring"], indirect=True)


@pytest.fixture(scope="module", params=MOUNTS)
def mount(request, tmp_path_factory):
    if request.param == "real":
        yield Path("/sys/fs/resctrl")
    else:
        from testing.resctrl_mount import mounted_double  # It needs the lab, which a guest lacks.

        with mounted_double(tmp_path_factory.mktemp("resctrl"), request.param, "--debug") as double:
            yield double.path


@pytest.fixture(scope="module")
def info(mount):
    return Resctrl(ResctrlDirectory(mount)).info()


@pytest.fixture
def bare_client(mount, tmp_path):
    yield Resctrl(ResctrlDirectory(mount), GroupRecord(tmp_path, "boot", Files()))
    for group in (*mount.glob(f"{PREFIX}*"), *mount.glob(f"mon_groups/{PREFIX}*")):
        group.rmdir()


@pytest.fixture
def client(bare_client, info):
    """With the group A."""
    if not info.resources:
        pytest.skip("this machine can only monitor")
    bare_client.create_group(A)
    return bare_client


@pytest.fixture
def sleeper():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        yield process.pid


def refusal(call, *arguments):
    with pytest.raises((ResctrlError, OSError)) as caught:
        call(*arguments)
    return caught.value


def write_mode(mount, group, mode):
    ResctrlAccess(ResctrlDirectory(mount), lock_timeout=5).write(f"{group}/mode", f"{mode}\n")


def one(resource, value):
    return Schemata.of({resource.name: {resource.domains[-1]: value}})


@also_if_it_only_monitors
def test_a_root_with_schemata_does_not_mean_that_groups_can_be_made(bare_client, info, mount):
    assert [name for name in ("schemata", "size", "mode") if not (mount / name).is_file()] == []
    if info.resources:
        assert (bare_client.state(), bare_client.create_group(A)) == (FeatureState.ENABLED, True)
    else:
        error = refusal(bare_client.create_group, A)
        assert (bare_client.state(), error.errno, error.status) == (FeatureState.DISABLED, errno.EPERM, None)
        assert ((mount / "schemata").read_text(), bare_client.threads(ROOT_GROUP)) == ("", set())


@also_if_it_only_monitors
def test_a_thread_leaves_the_roots_monitoring_group_by_a_write_to_the_root(bare_client, info, sleeper):
    if info.monitoring is None:
        assert bare_client.monitored_threads(ROOT_GROUP) == {}
        return
    bare_client.create_group(ROOT_GROUP, A)
    bare_client.move_threads(ROOT_GROUP, [sleeper], A)
    assert bare_client.monitored_threads(ROOT_GROUP)[A] == {sleeper}
    assert (sleeper in bare_client.threads(ROOT_GROUP)) == bool(info.resources)
    bare_client.move_threads(ROOT_GROUP, [sleeper])
    assert A not in bare_client.monitored_threads(ROOT_GROUP)


def test_a_failure_is_told_by_its_own_status(client, mount):
    beyond = CpuSet.of([60000])
    for _ in range(3):
        error = refusal(client.write_cpus, A, beyond)
        assert (error.errno, error.status) == (errno.ERANGE, "Bad CPU list/mask")
    access = ResctrlAccess(ResctrlDirectory(mount), lock_timeout=5)
    assert refusal(access.write, f"{A}/tasks", f"{1 << 23}\n").status == f"No task {1 << 23}"
    assert refusal(access.write, f"{A}/cpus", "1" + ",00000000" * 400 + "\n").errno == errno.EOVERFLOW


def test_groups_run_out_at_the_limit(client, info):
    for n in range(info.group_limit - len(client.group_names())):
        client.create_group(f"{PREFIX}{n}")
    error = refusal(client.create_group, B)
    assert (error.errno, error.status.lower()) == (errno.ENOSPC, "out of closids")
    assert str(refusal(client.create_group, B)) == str(error)
    ids = [client.closid(name) for name in client.group_names()]
    assert set(ids) in ({None}, set(range(1, info.group_limit + 1)))


def test_a_write_changes_only_what_it_names(client, info):
    cache, before = info.caches[0], client.schemata(A)
    change = one(cache, (1 << max(cache.min_bits, 1)) - 1)
    client.write_schemata(A, change)
    assert client.schemata(A) == before | change != before


def test_the_rules_for_masks_are_the_kernels(client, info):
    for cache in info.caches:
        for mask in (0, 1, 0b11, 0b11011, cache.full_mask, cache.full_mask + 1):
            if info.problems(one(cache, mask)):
                error = refusal(client.write_schemata, A, one(cache, mask))
                assert error.errno == errno.EINVAL
                assert "mask" in error.status.lower()
            else:
                client.write_schemata(A, one(cache, mask))


def test_bandwidth_starts_unlimited_and_is_rounded_up(client, info):
    for bandwidth in info.bandwidths:
        assert set(client.schemata(A).line(bandwidth.name).values()) == {bandwidth.maximum}
        wanted = one(bandwidth, bandwidth.minimum + 5)
        client.write_schemata(A, wanted)
        assert not one(bandwidth, bandwidth.rounded(bandwidth.minimum + 5)) - client.schemata(A)
        assert refusal(client.write_schemata, A, one(bandwidth, bandwidth.maximum + 1)).errno == errno.EINVAL
    assert set(client.schemata(A).resources) == {resource.name for resource in info.resources}


def test_a_bad_command_changes_nothing(client, info, mount):
    cache, before = info.caches[0], client.schemata(A)
    good = f"{cache.name}:{cache.domains[0]}=3"
    for text in (good, f"{good}\n\n", f"{good};9999=3\n", f"{good}\nL9:0=3\n", f"{good}\n{good}\n"):
        assert refusal(ResctrlDirectory(mount).write, f"{A}/schemata", text).errno == errno.EINVAL
    assert client.schemata(A) == before


def test_an_exclusive_group_keeps_others_out(client, info, mount):
    assert refusal(write_mode, mount, A, GroupMode.EXCLUSIVE).status.lower() == "schemata overlaps"
    if client.group_names() != [A]:
        return  # Other programs' groups are not ours to narrow.

    def everywhere(mask):
        return Schemata.of({cache.name: dict.fromkeys(cache.domains, mask) for cache in info.caches})

    before = client.schemata(ROOT_GROUP)
    try:
        client.write_schemata(ROOT_GROUP, everywhere(0b11000))
        client.write_schemata(A, everywhere(0b110))
        write_mode(mount, A, GroupMode.EXCLUSIVE)
        assert "exclusive" in refusal(client.write_schemata, ROOT_GROUP, everywhere(0b1100)).status
        assert "other group" in refusal(client.write_schemata, A, everywhere(0b1100)).status
    finally:
        client.remove_group(A)
        client.write_schemata(ROOT_GROUP, before - client.schemata(ROOT_GROUP))


def test_a_cpu_is_in_one_group(client):
    cpu = CpuSet.of([client.cpus(ROOT_GROUP).lowest])
    client.create_group(B)
    client.write_cpus(A, cpu)
    assert not cpu & client.cpus(ROOT_GROUP)
    client.write_cpus(B, cpu)
    assert (client.cpus(A), client.cpus(B)) == (NO_CPUS, cpu)
    client.write_cpus(B, NO_CPUS)
    assert cpu <= client.cpus(ROOT_GROUP)
    assert refusal(client.write_cpus, A, CpuSet.of([60000])).errno == errno.ERANGE


def test_one_thread_moves_and_returns_when_its_group_ends(client):
    done = threading.Event()
    thread = threading.Thread(target=done.wait, args=(30,))
    thread.start()
    try:
        no_such_thread = 1 << 23
        assert client.move_threads(A, [thread.native_id, no_such_thread]) == {thread.native_id}
        assert client.threads(A) == {thread.native_id}
        client.remove_group(A)
        assert thread.native_id in client.threads(ROOT_GROUP)
    finally:
        done.set()
        thread.join()


def test_children_inherit(client):
    script = "read go; cat <&3 & echo $!; wait"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "-c", f"exec 3<&0; {script}"], bufsize=0, **pipes) as shell:
        client.move_threads(A, [shell.pid])
        shell.stdin.write(b"\n")
        child = int(shell.stdout.readline())
        assert client.threads(A) == {shell.pid, child}


def test_a_monitoring_group_takes_only_its_parents_threads(client, info, sleeper):
    if info.monitoring is None:
        assert client.counters(A) == {}
        return
    client.create_group(A, "m")
    assert refusal(client.move_threads, A, [sleeper], "m").errno == errno.EINVAL
    client.move_threads(A, [sleeper])
    client.move_threads(A, [sleeper], "m")
    counters = client.counters(A, "m")
    assert tuple(counters) == info.monitoring.domains
    for readings in counters.values():
        assert tuple(readings) == info.monitoring.features
        assert NoReading.ERROR not in readings.values()
    client.remove_group(A, "m")
    assert client.threads(A) == {sleeper}


def test_a_namesake_is_not_ours(client, mount):
    assert ResctrlDirectory(mount).identity(A).marked
    (mount / A).rmdir()
    (mount / A).mkdir()
    assert isinstance(refusal(client.remove_group, A), ForeignGroupError)
    assert (mount / A).is_dir()


def test_only_groups_come_and_go(client, mount):
    assert refusal((mount / "info").rmdir).errno == errno.EPERM
    assert refusal((mount / A / "inner").mkdir).errno == errno.EPERM
    assert refusal((mount / A / "tasks/inner").mkdir).errno == errno.ENOTDIR
    if (monitors := mount / A / "mon_groups").is_dir():
        assert refusal((monitors / "mon_groups").mkdir).errno == errno.EPERM
    assert refusal((mount / A).mkdir).errno == errno.EEXIST
    with (mount / A / "cpus_list").open("wb", buffering=0) as stale:
        client.remove_group(A)
        refusal(stale.write, b"\n")


def test_the_lock_is_waited_for_but_not_for_ever(client, mount, tmp_path):
    other = Resctrl(ResctrlDirectory(mount), GroupRecord(tmp_path, "boot", Files()), lock_timeout=0.02)
    with client.locked():
        assert refusal(other.create_group, B).errno == errno.ETIMEDOUT
    assert other.create_group(B)
