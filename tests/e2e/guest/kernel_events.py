"""Runs in a guest without Kubernetes: each change of what the agent reads ends the calm of its watch."""

import asyncio
import contextlib
import subprocess
import sys
from pathlib import Path

import pytest

from pinfold.daemon.watches import Watches
from pinfold.host.cgroup_sources import container_sources, pod_cpuset_sources, pod_weight_sources
from pinfold.host.mounts import BindMounts
from pinfold.host.pod_cpuset import Kubepods
from pinfold.model.sources import Source

ROOT = Path("/sys/fs/cgroup")
IS_V2 = (ROOT / "cgroup.controllers").exists()
CPUSET, CPU = (ROOT, ROOT) if IS_V2 else (ROOT / "cpuset", ROOT / "cpu")
POD = "kubepods/burstable/poda"
APP = f"{POD}/app"
TREE = ("kubepods", "kubepods/besteffort", "kubepods/burstable", POD, APP, "other", "other/inner")
QUOTA, WEIGHT = ("cpu.max", "cpu.weight") if IS_V2 else ("cpu.cfs_quota_us", "cpu.shares")
EFFECTIVE = "cpuset.cpus.effective" if IS_V2 else "cpuset.effective_cpus"
MOUNT = "mount -t cgroup2 none" if IS_V2 else "mount -t cgroup -o cpuset none"
ONLINE = "/sys/devices/system/cpu/cpu3/online"
only_v2 = pytest.mark.skipif(not IS_V2, reason="needs cgroup v2")


def sh(script):
    subprocess.run(["sh", "-ec", script], check=True)


def effective():
    return (CPUSET / APP / EFFECTIVE).read_text().strip()


@pytest.fixture(autouse=True)
def _cgroups():
    for name in TREE:
        if IS_V2:
            ((ROOT / name).parent / "cgroup.subtree_control").write_text("+cpuset +cpu +memory")
        for root in {CPUSET, CPU}:
            (root / name).mkdir()
        if not IS_V2:
            (CPUSET / name / "cpuset.cpus").write_text("0-3")
            (CPUSET / name / "cpuset.mems").write_text("0")
    yield
    for root in {CPUSET, CPU}:
        sh(f"find {root}/kubepods {root}/other -depth -type d -exec rmdir {{}} +")
    Path(ONLINE).write_text("1")


def containers():
    return container_sources(Kubepods(ROOT), [APP], [POD, APP])


def pods_cpuset():
    return pod_cpuset_sources(Kubepods(ROOT))


def weights():
    return pod_weight_sources(Kubepods(ROOT))


@contextlib.asynccontextmanager
async def watching(sources, *, wakes=False):
    with contextlib.closing(Watches(listens=True)) as watches, watches.watch("test", wakes=wakes) as watch:
        await watch.renew(sources())
        yield watch


def calm_after(script, sources, *, wakes=False):
    """Whether it is so after the script, and after a renewal. It must be before."""

    async def run():
        async with watching(sources, wakes=wakes) as watch:
            assert watch.is_calm
            sh(script)
            await asyncio.sleep(0.05)
            at_first = watch.is_calm
            await watch.renew(sources())
            return at_first, watch.is_calm

    return asyncio.run(run())


def can_be_calm():
    async def run():
        async with watching(containers) as watch:
            return watch.is_calm

    return asyncio.run(run())


@pytest.mark.parametrize(
    "script",
    [
        f"echo 1 > {CPUSET}/{APP}/cpuset.cpus",
        f"echo 2 > /proc/sys/vm/drop_caches; echo 1 > {CPUSET}/{APP}/cpuset.cpus",
        f"echo 50000 > {CPU}/{APP}/{QUOTA}",
        f"echo 50000 > {CPU}/{POD}/{QUOTA}",
        f"mkdir {CPUSET}/{APP}/nested",
        f"mkdir {CPUSET}/{POD}/pause",
        f"rmdir {CPUSET}/{APP}",
        pytest.param(f"echo -cpuset > {ROOT}/{POD}/cgroup.subtree_control", marks=only_v2),
        # As a privileged container does, through a mount of its own.
        f"mkdir -p /run/own; unshare -m sh -ec '{MOUNT} /run/own; echo 1 > /run/own/{APP}/cpuset.cpus'",
    ],
)
def test_a_write_to_a_container_or_its_pod_shows(script):
    assert calm_after(script, containers) == (False, True)


@only_v2
@pytest.mark.parametrize(("above", "wakes"), [(POD, False), ("kubepods", False), ("kubepods", True)])
def test_a_write_above_shows_though_the_effective_cpuset_has_no_event(above, wakes):
    sources = pods_cpuset if wakes else containers
    assert calm_after(f"echo 1 > {ROOT}/{above}/cpuset.cpus", sources, wakes=wakes) == (False, True)
    assert effective() == "1"
    own = [Source(f"{ROOT}/{APP}", ("cpuset.",))]
    assert calm_after(f"echo 2 > {ROOT}/{above}/cpuset.cpus", lambda: own, wakes=wakes) == (True, True)
    assert effective() == "2"


@pytest.mark.skipif(IS_V2, reason="needs cgroup v1")
def test_a_narrowed_qos_class_shows_and_nothing_above_can_narrow_a_container():
    script = f"echo 1 > {CPUSET}/kubepods/besteffort/cpuset.cpus"
    assert calm_after(script, pods_cpuset, wakes=True) == (False, True)
    with pytest.raises(OSError, match="busy"):
        (CPUSET / POD / "cpuset.cpus").write_text("1")


@only_v2
@pytest.mark.parametrize("wakes", [False, True])
@pytest.mark.parametrize("partition", ["other", "other/inner"])
def test_there_is_no_calm_beside_a_partition(partition, wakes):
    script = "".join(f"echo 3 > {ROOT}/{name}/cpuset.cpus; " for name in ("other", partition))
    if partition != "other":
        script += "".join(f"echo 3 > {ROOT}/{name}/cpuset.cpus.exclusive; " for name in ("other", partition))
    script += f"echo root > {ROOT}/{partition}/cpuset.cpus.partition"
    try:
        assert calm_after(script, pods_cpuset, wakes=wakes) == (False, False)
        assert effective() == "0-2"
    finally:
        (ROOT / partition / "cpuset.cpus.partition").write_text("member")


def test_hotplug_shows_in_a_pods_network_and_the_calm_does_not_return_at_once():
    child = f"""
import runpy
test = runpy.run_path({__file__!r})
for state in "01":
    print(test["calm_after"](f"echo {{state}} > {ONLINE}", test["pods_cpuset"], wakes=state == "0"))
"""
    shown = subprocess.check_output(["unshare", "--net", sys.executable, "-c", child], text=True)
    assert shown.splitlines() == ["(False, False)"] * 2


def test_there_is_no_calm_where_uevents_do_not_arrive():
    child = f"import runpy; print(runpy.run_path({__file__!r})['can_be_calm']())"
    shown = subprocess.check_output(["unshare", "-Urn", sys.executable, "-c", child], text=True)
    assert shown.splitlines()[-1] == "False"
    assert "polling" in shown


@pytest.mark.parametrize(("limit", "value"), [("max_user_watches", "3"), ("max_user_instances", "0")])
def test_there_is_no_calm_at_a_limit_of_inotify(limit, value):
    path = Path("/proc/sys/fs/inotify", limit)
    usual = path.read_text()
    path.write_text(value)
    try:
        assert not can_be_calm()
    finally:
        path.write_text(usual)
    assert can_be_calm()


def test_a_change_that_a_full_queue_has_lost_shows():
    path = Path("/proc/sys/fs/inotify/max_queued_events")
    usual = path.read_text()
    path.write_text("2")
    noise = "".join(f"chmod 644 {CPUSET}/{name}/cgroup.procs; " for name in (APP, POD, APP))
    try:
        assert calm_after(f"{noise}echo 1 > {CPUSET}/{APP}/cpuset.cpus", containers) == (False, True)
    finally:
        path.write_text(usual)


def test_the_everyday_work_of_kubelet_and_runtime_leaves_it_calm():
    script = f"echo $$ > {CPUSET}/{APP}/cgroup.procs; echo 50 > {CPU}/kubepods/burstable/{WEIGHT}"
    for sources in (containers, weights):
        assert calm_after(script, sources) == (True, True)
    assert calm_after(f"{script}; mkdir {CPUSET}/kubepods/podb", pods_cpuset, wakes=True) == (True, True)


def test_a_resized_pod_shows():
    assert calm_after(f"echo 50 > {CPU}/{POD}/{WEIGHT}", weights) == (False, True)


def test_a_mounts_source_shows_as_it_is_emptied_or_renamed():
    sh("mkdir /run/source /run/target; touch /run/source/file; mount --bind /run/source /run/target")
    mounts, sources = BindMounts([Path("/run/target")]), [Source("/run/target")]
    assert calm_after("mv /run/source /run/moved", lambda: sources, wakes=True) == (False, True)
    assert calm_after("rm /run/moved/file", lambda: sources, wakes=True) == (False, True)
    sh("rmdir /run/moved")  # It raises no event.
    assert mounts.dead() == [Path("/run/target")]
