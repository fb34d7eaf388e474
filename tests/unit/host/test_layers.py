"""The two cgroups that crun gives a container under systemd, and those of a sandboxed pod."""

import errno
from pathlib import Path

import pytest

from pinfold.host.files import Files
from pinfold.host.layers import container_layers
from pinfold.model.cgroup import ContainerReading
from pinfold.resources.cpu.cgroups import Cgroups
from pinfold.resources.memory.cgroups import MemoryCgroups
from pinfold.resources.memory.hugetlb import Hugetlb
from pinfold.resources.memory.rules.limits import UNLIMITED
from testing.sysfs import write_files
from testing.values import cpus

NAME, SCOPE, CHILD = "pod.slice:crio:a", "pod.slice/crio-a.scope", "pod.slice/crio-a.scope/container"
HUGE = 2 << 20


class Version1(Files):
    """It refuses a list that is not within its parent's, or that leaves out some of a child's."""

    def write_value(self, path, text):
        file = Path(path)
        if file.name in ("cpuset.cpus", "cpuset.mems"):
            if not cpus(text) <= cpus((file.parents[1] / file.name).read_text().strip()):
                raise OSError(errno.EACCES, "not within its parent")
            if any(
                not cpus(one.read_text().strip()) <= cpus(text) for one in file.parent.glob(f"*/{file.name}")
            ):
                raise OSError(errno.EBUSY, "a child has more")
        super().write_value(path, text)


def version_2(root, file, scope, child):
    write_files(root, {"cgroup.controllers": "cpuset", f"{SCOPE}/{file}": scope, f"{CHILD}/{file}": child})
    return lambda: [(root / level / file).read_text().strip() for level in (SCOPE, CHILD)]


def version_1(root, file, scope, child):
    levels = {"": "0-7", "pod.slice": "0-7", SCOPE: scope, CHILD: child}
    write_files(root, {f"cpuset/{level}/{file}": text for level, text in levels.items()})
    write_files(root, {f"cpuset/{level}/cpuset.memory_migrate": "0" for level in levels})
    return lambda: [(root / "cpuset" / level / file).read_text().strip() for level in (SCOPE, CHILD)]


@pytest.mark.parametrize("wanted", ["2", "0-7", "5-6"])
@pytest.mark.parametrize(
    ("make", "files", "scope"),
    # An older crun leaves the scope as it was made.
    [
        (version_2, Files(), "2-3"),
        (version_2, Files(), ""),
        (version_1, Version1(), "2-3"),
        (version_1, Version1(), "0-7"),
    ],
)
def test_cpus_and_numa_nodes_shrink_grow_and_move_on_both(tmp_path, make, files, scope, wanted):
    shown = [make(tmp_path, file, scope, "2-3") for file in ("cpuset.cpus", "cpuset.mems")]
    cgroups, memory = Cgroups(tmp_path, files), MemoryCgroups(tmp_path, files)
    assert cgroups.read_container(NAME, with_quota=False).cpus == cpus("2-3")
    assert not memory.has_mems(NAME, cpus(wanted), has_strayed=False)

    cgroups.write_cpuset(NAME, cpus(wanted))
    memory.keep_mems(NAME, cpus(wanted), has_strayed=True)
    assert [both() for both in shown] == [[wanted, wanted]] * 2
    assert cgroups.read_container(NAME, with_quota=False) == ContainerReading(cpus(wanted))
    assert memory.has_mems(NAME, cpus(wanted), has_strayed=True)


def test_a_container_hides_nothing_behind_a_child_of_that_name(tmp_path):
    version_2(tmp_path, "cpuset.cpus", "0-7", "2-3")
    assert Cgroups(tmp_path, Files()).read_container(NAME, with_quota=False).nested_behind
    (tmp_path / CHILD / "cpuset.cpus").unlink()  # As without the controller.
    assert container_layers(str(tmp_path), NAME, "cpuset.cpus").all == (f"{tmp_path}/{SCOPE}",)


def test_a_quota_is_lifted_from_both(tmp_path):
    version_2(tmp_path, "cpuset.cpus", "2", "2")
    shown = version_2(tmp_path, "cpu.max", "100000 100000", "max 100000")
    cgroups = Cgroups(tmp_path, Files())
    assert cgroups.read_container(NAME, with_quota=True) == ContainerReading(cpus("2"), scope_has_quota=True)
    cgroups.lift_quota(NAME)
    assert shown() == ["max 100000"] * 2


@pytest.mark.parametrize(
    ("scope", "child", "limit"), [("max", "8", 8), ("4", "8", 4), ("8", "4", 4), ("8", "max", None)]
)
def test_limits_are_read_from_the_child_or_a_tighter_scope_and_set_on_both(tmp_path, scope, child, limit):
    shown = [version_2(tmp_path, file, scope, child) for file in ("memory.max", "hugetlb.2MB.max")]
    memory, hugetlb = MemoryCgroups(tmp_path, Files()), Hugetlb(tmp_path, Files())
    assert memory.limit(NAME) == limit
    assert hugetlb.limits(NAME, HUGE).on_touch == (limit or UNLIMITED)
    memory.set_limit(NAME, 16)
    hugetlb.set_limit(NAME, HUGE, 16)
    assert [both() for both in shown] == [["16", "16"]] * 2


@pytest.mark.parametrize(("make", "files"), [(version_2, Files()), (version_1, Version1())])
def test_all_of_a_sandboxed_pod_follows_whoever_narrowed_a_part(tmp_path, make, files):
    shown = make(tmp_path, "cpuset.cpus", "2", "2")
    write_files(tmp_path, {"pod.slice/cpuset.cpus": "0-7"})
    cgroups = Cgroups(tmp_path, files)
    assert cgroups.read_container("pod.slice", with_quota=False, whole_pod=True).nested_behind
    cgroups.write_cpuset("pod.slice", cpus("4-7"), whole_pod=True)
    assert cgroups.read_container("pod.slice", with_quota=False, whole_pod=True) == ContainerReading(
        cpus("4-7")
    )
    assert shown()[0] == "4-7"
