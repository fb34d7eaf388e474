from fractions import Fraction

import pytest

from pinfold.host.cgroupfs import can_write_cpusets, cgroup_directory
from pinfold.host.files import Files
from pinfold.model.cgroup import ContainerReading, PodQuota
from pinfold.resources.cpu.cgroups import Cgroups
from testing.values import cpus

POD_SLICE = "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1_2.slice"


@pytest.mark.parametrize(
    ("name", "directory"),
    [
        ("/kubepods/burstable/pod1-2/abc", "kubepods/burstable/pod1-2/abc"),
        ("kubepods-burstable-pod1_2.slice", POD_SLICE),
        (f"/{POD_SLICE}", POD_SLICE),
        ("kubepods-burstable-pod1_2.slice:cri-containerd:abc", f"{POD_SLICE}/cri-containerd-abc.scope"),
        ("kubepods-burstable-pod1_2.slice:crio:abc", f"{POD_SLICE}/crio-abc.scope"),
        ("", None),
        ("/", None),
        ("/kubepods/../../etc", None),
    ],
)
def test_cgroup_names(name, directory):
    assert cgroup_directory(name) == directory


@pytest.fixture(params=["v1", "v2"])
def cgroups(request, tmp_path):
    files = {
        "v1": {
            "cpuset/a/cpuset.cpus": "0-7",
            "cpu/a/cpu.cfs_quota_us": "210000",
            "cpu/a/cpu.cfs_period_us": "100000",
        },
        "v2": {"cgroup.controllers": "cpuset cpu", "a/cpuset.cpus": "0-7", "a/cpu.max": "210000 100000"},
    }
    for name, text in files[request.param].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    return Cgroups(tmp_path, Files())


def test_a_container_reads_back_as_written(cgroups):
    assert cgroups.read_container("/a", with_quota=True) == ContainerReading(cpus("0-7"), has_quota=True)
    cgroups.write_cpuset("/a", cpus("2"))
    cgroups.lift_quota("/a")
    assert cgroups.read_container("/a", with_quota=True) == ContainerReading(cpus("2"))


def test_a_lifted_pod_quota_is_remembered_on_the_cgroup(cgroups):
    cgroups.lift_pod_quota("/a")
    cgroups.lift_pod_quota("/a")
    assert cgroups.read_pod("/a") == PodQuota(Fraction("2.1"), lifted=True)
    cgroups.restore_pod_quota("/a")
    assert cgroups.read_pod("/a") == PodQuota(Fraction("2.1"))


def test_a_pod_that_never_had_a_quota_gets_none(cgroups):
    cgroups.lift_quota("/a")
    cgroups.restore_pod_quota("/a")
    assert cgroups.read_pod("/a") is None


def test_a_cgroup_that_is_gone_reads_as_none_and_is_not_created(cgroups):
    assert cgroups.read_container("/gone", with_quota=False) is None
    with pytest.raises(FileNotFoundError):
        cgroups.write_cpuset("/gone", cpus("1"))


def test_the_roots_own_mode_does_not_make_the_tree_unwritable(cgroups, tmp_path):
    for root in (tmp_path, *tmp_path.glob("cpuset")):
        root.chmod(0o555)
    assert can_write_cpusets(tmp_path)
    assert not can_write_cpusets(tmp_path / "absent")


def test_a_quota_that_the_kubelet_set_meanwhile_is_not_restored_over(cgroups, tmp_path):
    cgroups.lift_pod_quota("/a")
    for name, text in (("cpu.max", "300000 100000"), ("cpu.cfs_quota_us", "300000")):
        for file in tmp_path.rglob(name):
            file.write_text(text)
    cgroups.restore_pod_quota("/a")
    assert cgroups.read_pod("/a") == PodQuota(Fraction(3))
