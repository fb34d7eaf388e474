"""Pods' CPU requests, from their cgroups. The kubelet makes a pod's cgroup before it prepares its claims."""

import contextlib
from functools import partial
from pathlib import Path

from pinfold.host.cgroupfs import read
from pinfold.host.pod_cpuset import Kubepods
from pinfold.resources.cpu.rules.account import RequestOf, no_cgroups, requests_behind


class PodRequests:
    def __init__(self, cgroup_root: Path) -> None:
        self._kubepods = Kubepods(cgroup_root)

    def reader(self) -> RequestOf:
        """For any thread. Each of its calls reads one file."""
        return partial(self._read, top) if (top := self._kubepods.cpu_directory()) else no_cgroups

    def _read(self, top: Path, uid: str) -> range:
        is_v2 = not self._kubepods.is_v1
        for qos in ("burstable", "", "besteffort"):
            with contextlib.suppress(OSError, ValueError):
                weight = read(f"{top}/{_pod_cgroup(top, qos, uid)}/cpu.{'weight' if is_v2 else 'shares'}")
                return requests_behind(int(weight), is_v2=is_v2)
        return no_cgroups(uid)


def _pod_cgroup(top: Path, qos: str, uid: str) -> str:
    """A Guaranteed pod has no cgroup of its class above it."""
    if top.suffix != ".slice":
        return f"{qos}/pod{uid}"
    pod = f"pod{uid.replace('-', '_')}.slice"
    return f"{top.stem}-{qos}.slice/{top.stem}-{qos}-{pod}" if qos else f"{top.stem}-{pod}"
