"""Reads more memory than the claimed ways hold, and watches resctrl's counters meanwhile."""

import os
import time
from pathlib import Path

from pinfold.model.cpuset import CpuSet
from pinfold.resources.rdt.rules.schemata import Schemata, parse_schemata
from pinfold.selftest.rules.reading import MOST_NAMED, CacheReading, Task

_SECONDS, _SAMPLES = 2.0, 20
_MASKS = ("L3", "L3CODE", "L3DATA")
# The kernel's own controller goes by the first, and the probe's memory is local.
_TRAFFIC = ("mbm_local_bytes", "mbm_total_bytes")


def read_cache(task: Task, root: Path, l3: int, seconds: float = _SECONDS) -> CacheReading:
    groups = [path.parent for path in sorted(root.glob("*/schemata"))]
    own = _group_of_probe(groups) or root
    counters = own / "mon_data" / f"mon_L3_{l3:02d}"
    event = counters / next((name for name in _TRAFFIC if (counters / name).exists()), _TRAFFIC[-1])
    occupancy = [_count(counters / "llc_occupancy")]
    area = bytearray(b"\1") * task.size

    def watch(duration: float) -> tuple[int | None, int]:
        """Bytes a second, by the counter and by the clock."""
        _count(event)  # On AMD the first reading only takes a counter, and says Unavailable.
        first, began, read = _count(event), time.monotonic(), 0
        for sample in range(1, _SAMPLES + 1):
            while time.monotonic() < began + duration * sample / _SAMPLES:
                area.find(0)  # memchr, which reads as fast as one core can.
                read += len(area)
            occupancy.append(_count(counters / "llc_occupancy"))
        last, took = _count(event), time.monotonic() - began
        return None if first is None or last is None else max(int((last - first) / took), 0), int(read / took)

    traffic, speed = watch(seconds)
    if traffic and task.settling_seconds:
        watch(task.settling_seconds)
        traffic, speed = watch(seconds)
    schemata = _schemata(own)
    masks = _masks(schemata, l3)
    sharers = [
        "/" if group == root else group.name[:64]
        for group in (root, *groups)
        if group != own and any(mask & theirs for theirs in _masks(_schemata(group), l3) for mask in masks)
    ]
    return CacheReading(
        "" if own == root else own.name[:64],
        masks,
        tuple(sharers[:MOST_NAMED]),
        schemata.line("MB").get(l3),
        _least_throttle(root),
        tuple(one for one in occupancy if one is not None),
        traffic,
        speed,
    )


def _group_of_probe(groups: list[Path]) -> Path | None:
    """As the kernel has it: a thread's own group, or else that of its CPU."""
    pid, cpus = str(os.getpid()), CpuSet.of(os.sched_getaffinity(0))
    by_thread = (group for group in groups if pid in _text(group / "tasks").split())
    by_cpu = (group for group in groups if cpus <= CpuSet.parse(_text(group / "cpus_list")))
    return next(by_thread, None) or next(by_cpu, None)


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:  # The machine lacks it, or its group is gone.
        return ""


def _count(path: Path) -> int | None:
    """A counter can also say Unavailable, Unassigned or Error."""
    return int(text) if (text := _text(path).strip()).isdecimal() else None


def _schemata(group: Path) -> Schemata:
    text = _text(group / "schemata")
    # A group that is being pseudo-locked has no ways yet.
    return parse_schemata("" if "uninitialized" in text else text, skip_unknown=True)


def _masks(schemata: Schemata, l3: int) -> tuple[int, ...]:
    return tuple(value for name, domain, value in schemata if name in _MASKS and domain == l3)


def _least_throttle(root: Path) -> int:
    least, step = (_count(root / "info/MB" / name) or 1 for name in ("min_bandwidth", "bandwidth_gran"))
    return -(-least // step) * step
