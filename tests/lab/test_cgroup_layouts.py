"""Where the lab puts its cgroup, on hosts other than this one."""

from pathlib import Path

import pytest

from lab.errors import UnfitHostError
from lab.isolation.cgroups import find_parent

ALL = "cpuset cpu io memory pids"


def v2_parent(top, delegated):
    for path, controllers in delegated.items():
        (top / path).mkdir(exist_ok=True)
        (top / path / "cgroup.subtree_control").write_text(controllers)
    mountinfo = f"35 24 0:30 / {top} rw shared:9 - cgroup2 cgroup2 rw,nsdelegate"
    return find_parent(mountinfo, "0::/user.slice/session.scope\n", top).paths


@pytest.mark.parametrize(("slice_has", "expected"), [(ALL, "user.slice"), ("memory pids", ".")])
def test_v2_takes_the_nearest_ancestor_that_delegates_enough(tmp_path, slice_has, expected):
    delegated = {".": ALL, "user.slice": slice_has, "user.slice/session.scope": ""}
    assert v2_parent(tmp_path, delegated) == [tmp_path / expected]


def test_v2_without_cpuset_gives_the_remedy(tmp_path):
    with pytest.raises(UnfitHostError, match="Delegate=yes"):
        v2_parent(tmp_path, {".": "cpu memory pids", "user.slice": "", "user.slice/session.scope": ""})


def v1_mounts(*hierarchies):
    return "\n".join(f"1 2 0:3 /outer /sys/fs/cgroup/{h} rw - cgroup cgroup rw,{h}" for h in hierarchies)


def test_v1_takes_our_own_cgroup_in_each_hierarchy():
    membership = "4:cpu,cpuacct:/outer/a\n3:cpuset:/outer\n2:memory:/outer/b\n1:pids:/outer\n"
    parent = find_parent(v1_mounts("cpu,cpuacct", "cpuset", "memory", "pids"), membership)
    assert parent.paths == [
        Path("/sys/fs/cgroup", p) for p in ("cpu,cpuacct/a", "cpuset", "memory/b", "pids")
    ]


def test_v1_names_missing_controllers():
    with pytest.raises(UnfitHostError, match="controllers cpuset, pids"):
        find_parent(v1_mounts("cpu", "memory"), "2:cpu:/outer\n1:memory:/outer\n")
