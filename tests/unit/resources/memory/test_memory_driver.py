"""`dra.memory` in the real agent, under faults that the lab cannot stage."""

import asyncio
import contextlib
import json
import socket

import pytest

from pinfold.host.files import Files
from pinfold.host.records import VERSION, read_boot_id
from pinfold.model.claim import ClaimRef
from pinfold.model.memory import Pool
from pinfold.resources.memory.hugepages import HugepagePools
from pinfold.resources.memory.hugetlb import Hugetlb
from pinfold.resources.memory.reader import MemoryReader
from testing.agent_rig import NODE_NAME, agent_rig
from testing.fake_kubelet import FakeKubelet
from testing.fake_runtime import make_container
from testing.memory import HUGE, MIB, memory_files, pool_directory
from testing.rig_steps import claim_files, make_cgroup
from testing.stub_api import SLICES, claim_path
from testing.sysfs import write_files
from testing.values import EIGHT_CPUS
from testing.waiting import until
from tests.unit.agent.test_operations import get

POOL = f"{pool_directory(1)}/nr_hugepages"


@contextlib.asynccontextmanager
async def memory_rig(*flags):
    files = memory_files() | {"sys/fs/cgroup/cgroup.controllers": "cpuset cpu hugetlb"}
    async with (
        agent_rig(EIGHT_CPUS, *flags, before=lambda root, _: write_files(root, files)) as rig,
        FakeKubelet(rig.root / "var/lib/kubelet", "dra.memory") as rig.kubelet,
    ):
        await rig.kubelet.register()
        yield rig


def allocate(rig, name, sizes):
    ref = ClaimRef("default", name, f"claim-{name}")
    common = {"driver": "dra.memory", "request": "r", "pool": NODE_NAME, "shareID": name}
    results = [
        common | {"device": device, "consumedCapacity": {"size": size}} for device, size in sizes.items()
    ]
    rig.api.put_claim(ref, results, f"uid-{name}")
    return ref


async def error_of(rig, ref):
    return (await rig.kubelet.prepare(ref))[ref.uid].error


async def test_a_claim_that_cannot_be_delivered_leaves_nothing_booked_or_grown():
    async with memory_rig("--hugepages-on-demand=hugepages-2Mi=8Mi") as rig:
        # Pods without a claim have taken the pages.
        write_files(rig.root, {f"{pool_directory(1)}/free_hugepages": "3"})
        sizes = {
            "memory-numa001": "6Gi",
            "hugepages-2m-numa001": "4Mi",
            "hugepages-2m-numa001-ondemand": "8Mi",
        }
        error = await error_of(rig, allocate(rig, "a", sizes))
        assert "needs 6 pages of hugepages-2Mi on NUMA node 1, and the kernel has 3 free" in error
        await until(lambda: not claim_files(rig))
        assert int((rig.root / POOL).read_text()) == 512

        obstacle = rig.root / "var/run/cdi/.dra.k8s.io-memory_claim-claim-b.json.pinfold-tmp"
        obstacle.symlink_to("/dev/full")
        assert "No space left" in await error_of(rig, allocate(rig, "b", {"memory-numa001": "6Gi"}))
        assert claim_files(rig) == []
        assert await error_of(rig, allocate(rig, "c", {"memory-numa001": "6Gi"})) == ""


async def test_no_memory_is_offered_while_the_kubelet_could_not_call_its_driver():
    obstacle = "var/lib/kubelet/plugins/dra.memory"

    def drivers():
        return {item["spec"]["driver"] for item in rig.api.items(SLICES)}

    files = memory_files() | {obstacle: "not a directory"}
    async with agent_rig(EIGHT_CPUS, before=lambda root, _: write_files(root, files)) as rig:
        await until(lambda: "cannot create the kubelet sockets of dra.memory" in rig.log())
        await asyncio.sleep(1)
        assert drivers() == {"dra.cpu"}
        (rig.root / obstacle).unlink()
        await until(lambda: drivers() == {"dra.cpu", "dra.memory"}, timeout=30)


async def test_no_memory_is_offered_beside_the_kubelets_static_policy():
    files = memory_files() | {"var/lib/kubelet/memory_manager_state": '{"policyName":"Static","checksum":1}'}
    async with agent_rig(EIGHT_CPUS, before=lambda root, _: write_files(root, files)) as rig:
        await until(lambda: "the kubelet runs the static memory policy" in rig.log())
        await until(lambda: rig.api.items(SLICES))
        assert {item["spec"]["driver"] for item in rig.api.items(SLICES)} == {"dra.cpu"}
        assert not (rig.root / "var/lib/kubelet/plugins/dra.memory/dra.sock").exists()


@pytest.mark.parametrize("flag", ["--retire", "--offer-memory=false"])
async def test_an_agent_that_offers_no_memory_lets_go_of_steered_containers(flag):
    record = {"version": VERSION, "bootId": read_boot_id(), "mems": {"web": "1"}}
    files = memory_files() | {"var/run/cdi/.pinfold/steering": json.dumps(record)}
    files["sys/fs/cgroup/kubepods/cpuset.cpus.effective"] = "0-7"
    files["sys/fs/cgroup/kubepods/cpuset.mems.effective"] = "0-1"
    files["sys/fs/cgroup/kubepods/besteffort/cgroup.procs"] = ""
    for number in (0, 1):
        files[f"sys/devices/system/node/node{number}/meminfo"] += f"\nNode {number} MemFree:  4000000 kB"
    async with agent_rig(
        EIGHT_CPUS, flag, before=lambda root, _: write_files(root, files), admit=False
    ) as rig:
        web = make_container("web", cpus="0-7")
        (mems := make_cgroup(rig, web, "0-7").with_name("cpuset.mems")).write_text("1")
        if flag == "--retire":
            assert "kept from a NUMA node" in (await get(rig, "/readyz"))[1]
        await rig.runtime.admit([web])
        await until(lambda: mems.read_text() == "0-1")


async def test_the_agent_gives_way_to_another_memory_driver():
    async with memory_rig() as rig:
        path = rig.root / "var/lib/kubelet/plugins/dra.memory/dra.sock"
        with socket.create_server(f"{path}.new", family=socket.AF_UNIX):
            theirs = path.with_name("dra.sock.new").rename(path).stat().st_ino
            assert await asyncio.wait_for(rig.process.wait(), 15) == 1
        assert "run only one dra.memory driver" in rig.log()
        assert path.stat().st_ino == theirs


@pytest.mark.parametrize("is_disk_full", [False, True])
def test_after_a_crash_in_mid_growth_the_pools_size_tells_what_is_ours(tmp_path, is_disk_full):
    def pools():
        made = HugepagePools(tmp_path, MemoryReader(tmp_path, EIGHT_CPUS), tmp_path, "boot", Files())
        assert made.recover() is None
        return made

    write_files(tmp_path, memory_files())
    dying = pools()
    grown = iter([dying.grown])
    dying.grown = lambda: next(grown)()
    with contextlib.suppress(StopIteration):
        dying.resize(Pool(1, HUGE), 10)
    write_files(tmp_path, {POOL: "519"})
    if is_disk_full:
        (tmp_path / ".hugepages.json.pinfold-tmp").symlink_to("/dev/full")

    after = pools()
    assert after.grown() == {Pool(1, HUGE): 7}
    assert after.nodes()[1].hugepages[HUGE] == 512
    after.resize(Pool(1, HUGE), 0)
    assert int((tmp_path / POOL).read_text()) == 512


def test_the_record_of_grown_pages_is_written_again_when_it_is_removed(tmp_path):
    write_files(tmp_path, memory_files())
    running, restarted = (
        HugepagePools(tmp_path, MemoryReader(tmp_path, EIGHT_CPUS), tmp_path, "boot", Files())
        for _ in range(2)
    )
    running.resize(Pool(1, HUGE), 10)
    (tmp_path / "hugepages.json").unlink()
    running.nodes()
    assert (restarted.recover(), restarted.grown()) == (None, {Pool(1, HUGE): 10})


def test_the_kubelets_limit_is_known_through_restarts_of_either(tmp_path):
    files = {f"hugetlb/pod/hugetlb.2MB.{kind}limit_in_bytes": str(HUGE) for kind in ("", "rsvd.")}
    write_files(tmp_path, files)
    Hugetlb(tmp_path, Files()).raise_limit("/pod", HUGE, 8 * MIB)
    assert {int((tmp_path / name).read_text()) for name in files} == {8 * MIB}
    assert Hugetlb(tmp_path, Files()).native_limit("/pod", HUGE) == HUGE
    write_files(tmp_path, dict.fromkeys(files, str(4 * MIB)))
    assert Hugetlb(tmp_path, Files()).native_limit("/pod", HUGE) == 4 * MIB


async def test_a_claim_whose_files_can_be_neither_written_nor_removed_is_not_left_booked():
    async with memory_rig() as rig:
        (rig.root / "var/run/cdi/dra.k8s.io-memory_claim-claim-a.json").mkdir()
        assert "cannot write" in await error_of(rig, allocate(rig, "a", {"memory-numa001": "6Gi"}))
        assert await error_of(rig, allocate(rig, "b", {"memory-numa001": "6Gi"})) == ""


async def test_a_claim_allocated_anew_gets_its_new_amount():
    async with memory_rig() as rig:
        # A request without an amount takes whatever the device has at the time.
        for size in ("6Gi", "4Gi"):
            assert await error_of(rig, allocate(rig, "a", {"memory-numa001": size})) == ""
        assert await error_of(rig, allocate(rig, "b", {"memory-numa001": "3Gi"})) == ""


async def test_two_claims_are_not_promised_the_same_free_pages():
    async with memory_rig() as rig:
        write_files(rig.root, {f"{pool_directory(1)}/free_hugepages": "5"})
        first, second = (allocate(rig, name, {"hugepages-2m-numa001": "6Mi"}) for name in "ab")
        assert await error_of(rig, first) == ""
        error = await error_of(rig, second)
        assert (
            "can have 2 of the 5 that the kernel has free; the rest is held by default/a (3 pages)" in error
        )
        rig.api.remove(claim_path(first))
        assert await error_of(rig, second) == ""
