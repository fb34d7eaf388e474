"""Counts what disturbs each CPU claim, quiet or not, so that the two can be compared."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pinfold.config.programs import AgentConfig
from pinfold.core.state import NodeState
from pinfold.host.cgroupfs import CGROUP_DIRECTORY, cpuset_root, is_unified, read, under
from pinfold.host.cpufiles import CPU_DIR
from pinfold.model.claim import ClaimRef
from pinfold.model.cpuset import CpuSet
from pinfold.resources.cpu.rules.state import CpuState, cpu_hold

_SWITCHES = re.compile(rb"^nonvoluntary_ctxt_switches:\s*([0-9]+)", re.MULTILINE)


class Noise(NamedTuple):
    waited_seconds: float
    switches: int
    interrupts: int


class NoiseMeter:
    """The kernel counts for each thread and interrupt, and forgets those that end. So we add up growth."""

    def __init__(self, config: AgentConfig) -> None:
        cgroups = config.host_path(CGROUP_DIRECTORY)
        self._cpusets = cpuset_root(cgroups)
        self._threads_file = "cgroup.threads" if is_unified(cgroups) else "tasks"
        self._path = config.host_path
        self._last: dict[tuple[str, str, str], int] = {}  # By claim UID, measure, and thread or interrupt.
        self._seen: set[str] = set()

    def growth(self, node: NodeState) -> dict[ClaimRef, Noise]:
        """Since the last call. It blocks."""
        grants = {uid: grant for uid, grant in CpuState.of(node).grants.items() if not grant.anonymous}
        counts = {}
        for tracked in node.containers.values():
            if uids := cpu_hold(tracked).held.keys() & grants.keys():
                for measure, tid, count in self._of_threads(tracked.container.cgroups_path):
                    counts.update({(uid, measure, tid): count for uid in uids})
        for irq, by_cpu in self._of_interrupts() if grants else ():
            for uid, grant in grants.items():
                counts[uid, "interrupts", irq] = sum(int(by_cpu.get(cpu, 0)) for cpu in grant.cpus)

        sums = {uid: {"wait": 0, "switches": 0, "interrupts": 0} for uid in grants}
        for key, count in counts.items():
            uid, measure, _ = key
            # Interrupts are counted from the boot, and so from before the claim.
            if measure != "interrupts" or uid in self._seen:
                sums[uid][measure] += max(count - self._last.get(key, 0), 0)
        self._last, self._seen = counts, set(grants)
        return {
            grants[uid].claim: Noise(own["wait"] / 1e9, own["switches"], own["interrupts"])
            for uid, own in sums.items()
        }

    def _of_threads(self, cgroup: str) -> Iterator[tuple[str, str, int]]:
        tids: list[str] = []
        with contextlib.suppress(OSError):
            for folder, _, _ in os.walk(under(self._cpusets, cgroup)):
                tids += Path(folder, self._threads_file).read_text().split()
        proc = self._path("/proc")
        for tid in tids:
            # Below `task`, or a process's first thread could answer for all.
            folder = f"{proc}/{tid}/task/{tid}"
            with contextlib.suppress(OSError):
                if match := _SWITCHES.search(Path(folder, "status").read_bytes()):
                    yield "switches", tid, int(match[1])
                yield "wait", tid, int(read(f"{folder}/schedstat").split()[1])

    def _of_interrupts(self) -> Iterator[tuple[str, dict[int, str]]]:
        """From sysfs, since the kubelet hides /proc/interrupts from containers."""
        possible: list[int] = []
        with contextlib.suppress(OSError):
            possible += CpuSet.parse(read(f"{self._path(CPU_DIR)}/possible"))
        for folder in self._path("/sys/kernel/irq").glob("*"):
            with contextlib.suppress(OSError):
                counts = read(f"{folder}/per_cpu_count").split(",")
                yield folder.name, dict(zip(possible, counts, strict=False))
