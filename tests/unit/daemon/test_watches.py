"""Watches on plain files. tests/e2e/test_idle.py has cgroups, hotplug and the kernel's limits."""

import asyncio
import contextlib
import errno
from pathlib import Path
from types import SimpleNamespace

import pytest

from pinfold.daemon import inotify, uevents
from pinfold.daemon import watches as module
from pinfold.daemon.watches import NO_WATCHES, Watches
from pinfold.host.cgroup_sources import container_sources
from pinfold.host.pod_cpuset import Kubepods
from pinfold.model.sources import HOTPLUG, Source, UnwatchableError
from testing.sysfs import write_files


@pytest.fixture
def clock():
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    return clock


@pytest.fixture
async def watches(clock):
    with contextlib.closing(Watches(clock, listens=True)) as watches:
        yield watches


@pytest.fixture(params=[False, True], ids=["asked", "waking"])
def watch(watches, request):
    with watches.watch("test", wakes=request.param) as watch:
        yield watch


@pytest.fixture
def sources(tmp_path):
    write_files(tmp_path, {"top/value": "1", "top/counter": "1"})
    return [Source(f"{tmp_path}/top", ("val",))]


def kernels_watches():
    count = 0
    for path in Path("/proc/self/fdinfo").iterdir():
        with contextlib.suppress(FileNotFoundError):
            count += path.read_text().count("inotify wd:")
    return count


@pytest.mark.parametrize(
    "change",
    [
        lambda top: (top / "value").write_text("2"),
        lambda top: (top / "value").chmod(0o400),
        lambda top: (top / "counter").rename(top / "value"),
        lambda top: (top / "counter").unlink(),
        lambda top: (top / "child").mkdir(),
        lambda top: top.rename(top.with_name("other")),
    ],
)
async def test_a_change_ends_the_calm_until_the_next_renewal(watch, sources, tmp_path, change):
    assert not watch.is_calm
    await watch.renew(sources)
    (tmp_path / "top/counter").write_text("2")
    (tmp_path / "top/value").read_text()
    assert watch.is_calm
    change(tmp_path / "top")
    assert not watch.is_calm
    await watch.renew(sources)
    assert watch.is_calm


async def test_a_directory_that_is_yet_to_come_is_waited_for(watch, tmp_path):
    for step in ("a", "a/b", "a/b/c"):
        await watch.renew([Source(f"{tmp_path}/a/b")])
        assert watch.is_calm
        (tmp_path / step).mkdir()
        assert not watch.is_calm


async def test_a_change_during_the_renewal_counts(watch, sources, tmp_path):
    def changing():
        yield from sources
        (tmp_path / "top/value").write_text("2")

    await watch.renew(changing())
    assert not watch.is_calm


async def test_the_calm_ends_with_the_sweep(watch, sources, clock):
    await watch.renew(sources)
    clock.now += module.SWEEP_SECONDS
    assert not watch.is_calm


async def test_a_flood_of_other_events_hides_no_change(watches, sources, tmp_path):
    (tmp_path / "top/other").touch()
    with watches.watch("test") as watch:
        await watch.renew(sources)
        for _ in range(1500):  # In turns, or the kernel would merge them.
            (tmp_path / "top/counter").chmod(0o600)
            (tmp_path / "top/other").chmod(0o600)
        (tmp_path / "top/value").write_text("2")
        assert not watch.is_calm
        await watch.renew(sources)
        assert watch.is_calm


async def test_watches_share_a_directory_and_leave_nothing_in_the_kernel(watches, sources, tmp_path):
    before = kernels_watches()
    with watches.watch("stays") as stays:
        await stays.renew(sources)
        with watches.watch("ends") as ends:
            await ends.renew([Source(f"{tmp_path}/top"), Source(str(tmp_path))])
            assert kernels_watches() == before + 2
        assert (stays.is_calm, kernels_watches()) == (True, before + 1)
        (tmp_path / "top/value").write_text("2")
        assert not stays.is_calm
    assert kernels_watches() == before


async def test_without_room_it_gives_back_its_watches_and_tries_again_later(
    watch, sources, tmp_path, clock, monkeypatch
):
    before, add = kernels_watches(), inotify.Inotify.add

    def add_but_one(self, path, mask):
        if path == str(tmp_path):
            raise OSError(errno.ENOSPC, "no room")
        return add(self, path, mask)

    sources.append(Source(str(tmp_path)))
    with monkeypatch.context() as patch:
        patch.setattr(inotify.Inotify, "add", add_but_one)
        await watch.renew(sources)
    assert (watch.is_calm, kernels_watches()) == (False, before)
    clock.now += 60
    for _ in range(2):
        assert not watch.is_calm
        await watch.renew(sources)
    assert watch.is_calm


async def test_it_takes_only_so_many_of_the_nodes_watches(watch, sources, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "_MOST_WATCHES", 1)
    await watch.renew([*sources, Source(str(tmp_path))])
    assert not watch.is_calm


async def test_there_is_no_calm_without_uevents(watch, monkeypatch):
    monkeypatch.setattr(uevents, "_owner_of_network", lambda: 1)
    await watch.renew([HOTPLUG])
    assert not watch.is_calm


async def test_there_is_no_calm_without_the_kernel(sources):
    with NO_WATCHES.watch("test") as watch:
        await watch.renew(sources)
        assert not watch.is_calm


async def test_a_pause_lasts_until_a_change(watches, sources, tmp_path):
    with watches.watch("test", wakes=True) as watch:
        await watch.renew(sources)
        pause = asyncio.create_task(watch.pause(0.001))
        await asyncio.sleep(0.05)
        assert not pause.done()
        (tmp_path / "top/value").write_text("2")
        await asyncio.wait_for(pause, 30)


def test_a_container_outside_kubepods_is_watched_with_all_above_and_below_it(tmp_path):
    files = ["cgroup.controllers", "kubepods/poda/app/cpuset.cpus", "system/unit/inner/cpuset.cpus"]
    write_files(tmp_path, dict.fromkeys(files, ""))
    found = container_sources(Kubepods(tmp_path), ["/system/unit"])
    watched = {one.directory.removeprefix(str(tmp_path)) for one in found if "cpuset." in one.files}
    pods = {"/kubepods", "/kubepods/poda", "/kubepods/poda/app"}
    assert watched == {"", *pods, "/system", "/system/unit", "/system/unit/inner"}


def test_cgroups_below_a_root_that_is_not_the_machines_cannot_be_watched(tmp_path):
    write_files(tmp_path, dict.fromkeys(["cgroup.controllers", "cgroup.type", "kubepods/cpuset.cpus"], ""))
    with pytest.raises(UnwatchableError, match="out of sight"):
        list(container_sources(Kubepods(tmp_path)))
