"""Tries to leave the claimed CPUs, and looks who else may run on them."""

import contextlib
import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from pinfold.model.cpuset import CpuSet
from pinfold.selftest.rules.reading import MOST_NAMED, CpuReading, Intruder, Intruders

# A container that is starting can be on any CPU for a moment, so only what shows at every look counts.
_LOOKS, _SECONDS_BETWEEN = 3, 1.0
_ESCAPES_BETWEEN = 20
_KTHREAD, _NO_SETAFFINITY = 0x00200000, 0x04000000
_POD = re.compile(r"pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})")
_PROC, _CPUS = Path("/proc"), Path("/sys/devices/system/cpu")


def read_cpus(own: CpuSet, seconds_between: float = _SECONDS_BETWEEN) -> CpuReading:
    widest = narrowest = _allowed(0)
    online, counted = CpuSet.parse((_CPUS / "online").read_text()), _interrupts(own)
    suspects: list[tuple[int, int]] | None = None
    pause = 0
    for _ in range(_LOOKS):
        for _ in range(_ESCAPES_BETWEEN):
            os.sched_setaffinity(0, online)
            widest, narrowest = widest | (now := _allowed(0)), narrowest & now
            pause = max(pause, _spin(seconds_between / _ESCAPES_BETWEEN))
        suspects = [one for one in (_threads() if suspects is None else suspects) if _allowed(one[1]) & own]
    fired = {irq: count - counted.get(irq, 0) for irq, count in _interrupts(own).items()}
    intruders = set(_intruders(suspects or ()))
    pods = {_pod_of(_foreign_cgroup(pid)) for pid in _pids()}
    aimed = [irq for irq in sorted(fired) if fired[irq] > 0 and _is_aimed(irq, own)]
    return CpuReading(
        str(widest),
        str(narrowest),
        len(pods - {"", _pod_of(_text(_PROC / "self/cgroup"))}),
        containers=_summed(one for one in intruders if one.pod_uid),
        host=_summed(one for one in intruders if not one.pod_uid),
        sees_kernel=bool(_stat(2, 2)[2] & _KTHREAD),
        workqueues=_workqueues(),
        interrupts=sum(fired.values()) if fired else None,
        movable_interrupts=tuple(aimed[:MOST_NAMED]),
        marks_managed=any(_is_managed(irq) for irq in fired if irq),
        longest_pause_microseconds=pause // 1000,
    )


def _spin(seconds: float) -> int:
    """The most nanoseconds between two readings of the clock."""
    longest, last = 0, time.monotonic_ns()
    end = last + int(seconds * 1e9)
    while last < end:
        now = time.monotonic_ns()
        longest, last = max(longest, now - last), now
    return longest


def _text(path: Path) -> str:
    """Empty once its process or interrupt is gone."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _allowed(tid: int) -> CpuSet:
    try:
        return CpuSet.of(os.sched_getaffinity(tid))
    except ProcessLookupError:
        return CpuSet()


def _pids() -> list[int]:
    return [int(path.name) for path in _PROC.iterdir() if path.name.isdecimal()]


def _threads() -> Iterator[tuple[int, int]]:
    for pid in _pids():
        with contextlib.suppress(OSError):
            yield from [(pid, int(path.name)) for path in (_PROC / f"{pid}/task").iterdir()]


def _stat(pid: int, tid: int) -> tuple[str, str, int]:
    """The name, state and flags. A name can hold brackets."""
    head, _, tail = _text(_PROC / f"{pid}/task/{tid}/stat").rpartition(")")
    fields = tail.split()
    return (head.partition("(")[2], fields[0], int(fields[6])) if fields else ("", "X", 0)


def _foreign_cgroup(pid: int) -> str:
    return "" if pid == os.getpid() else _text(_PROC / f"{pid}/cgroup")


def _pod_of(cgroup: str) -> str:
    """CRI-O keeps its own monitor of each container in the pod's cgroup."""
    uids = [] if "conmon" in cgroup else _POD.findall(cgroup)
    return str(uids[-1]).replace("_", "-") if uids else ""


def _intruders(threads: Iterable[tuple[int, int]]) -> Iterator[Intruder]:
    for pid, tid in threads:
        name, state, flags = _stat(pid, tid)
        # The dead keep their last affinity, and an interrupt's thread follows it only when it next fires.
        is_bound = flags & _NO_SETAFFINITY or (flags & _KTHREAD and name.startswith("irq/"))
        if state not in "ZX" and not is_bound and (cgroup := _foreign_cgroup(pid)):
            yield Intruder(_stat(pid, pid)[0][:16], pid, _pod_of(cgroup))


def _summed(intruders: Iterable[Intruder]) -> Intruders:
    ordered = sorted(intruders, key=lambda one: one.pid)
    return Intruders(len(ordered), tuple(ordered[:MOST_NAMED]))


def _workqueues() -> str | None:
    mask = _text(Path("/sys/devices/virtual/workqueue/cpumask")).strip().replace(",", "")
    return str(CpuSet(int(mask, 16))) if mask else None


def _interrupts(cpus: CpuSet) -> dict[int, int]:
    """From sysfs, since the kubelet hides /proc/interrupts from containers."""
    possible, counts = CpuSet.parse(_text(_CPUS / "possible")), {}
    for folder in Path("/sys/kernel/irq").glob("*"):
        if text := _text(folder / "per_cpu_count").strip():
            by_cpu = zip(possible, text.split(","), strict=False)
            counts[int(folder.name)] = sum(int(count) for cpu, count in by_cpu if cpu in cpus)
    return counts


def _is_managed(irq: int) -> bool:
    with contextlib.suppress(OSError):
        return not (_PROC / f"irq/{irq}/smp_affinity_list").stat().st_mode & 0o200
    return False


def _is_aimed(irq: int, cpus: CpuSet) -> bool:
    """One that was moved fires once more in its old place."""
    return not _is_managed(irq) and bool(CpuSet.parse(_text(_PROC / f"irq/{irq}/smp_affinity_list")) & cpus)
