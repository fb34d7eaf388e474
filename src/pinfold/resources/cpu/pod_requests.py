"""Pods' CPU requests, from their cgroups. The kubelet makes a pod's cgroup before it prepares its claims."""

import contextlib
from functools import lru_cache, partial
from pathlib import Path

from pinfold.host.cgroupfs import read
from pinfold.host.pod_cpuset import Kubepods
from pinfold.resources.cpu.rules.account import RequestOf, no_cgroups, requests_behind


class PodRequests:
    def __init__(self, cgroup_root: Path) -> None:
        self._kubepods = Kubepods(cgroup_root)

    def reader(self) -> RequestOf:
        """For any thread. Each of its calls reads one file."""
        top = self._kubepods.cpu_directory()
        return partial(self._read, _pod_prefixes(top), top.suffix == ".slice") if top else no_cgroups

    def _read(self, prefixes: tuple[str, ...], is_systemd: bool, uid: str) -> range:
        is_v2 = not self._kubepods.is_v1
        name = f"{uid.replace('-', '_')}.slice" if is_systemd else uid
        for prefix in prefixes:
            with contextlib.suppress(OSError, ValueError):
                weight = read(f"{prefix}{name}/cpu.{'weight' if is_v2 else 'shares'}")
                return requests_behind(int(weight), is_v2=is_v2)
        return no_cgroups(uid)


@lru_cache(maxsize=1)
def _pod_prefixes(top: Path) -> tuple[str, ...]:
    """A pod's cgroup up to its UID, for each QoS class. A Guaranteed pod has no cgroup of its class above."""
    classes = ("burstable", "", "besteffort")
    if top.suffix != ".slice":
        return tuple(f"{top}/{qos}/pod" for qos in classes)
    parents = (f"{top.stem}-{qos}.slice/{top.stem}-{qos}" if qos else top.stem for qos in classes)
    return tuple(f"{top}/{parent}-pod" for parent in parents)
