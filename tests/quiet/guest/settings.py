"""Prints the CPUs that each part of the host may run on, as JSON. It uses nothing of Pinfold."""

import contextlib
import errno
import json
import os
from pathlib import Path

KTHREAD, NO_SETAFFINITY = 0x00200000, 0x04000000


def listed(text):
    ranges = (part.partition("-") for part in text.split(",") if part.strip())
    return [cpu for first, _, last in ranges for cpu in range(int(first), int(last or first) + 1)]


def masked(text):
    mask = int(text.replace(",", ""), 16)
    return [cpu for cpu in range(mask.bit_length()) if mask >> cpu & 1]


def settings():
    found = {
        "workqueues": masked(Path("/sys/devices/virtual/workqueue/cpumask").read_text()),
        "new interrupts": masked(Path("/proc/irq/default_smp_affinity").read_text()),
        "watchdog": listed(Path("/proc/sys/kernel/watchdog_cpumask").read_text()),
    }
    for path in Path("/proc/irq").glob("*/smp_affinity_list"):
        try:
            path.write_text("no list")
        except OSError as error:  # The kernel refuses a managed one before it looks at the text.
            if error.errno == errno.EINVAL:
                found[f"irq {path.parent.name}"] = listed(path.read_text())
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            head, _, tail = (folder / "stat").read_text().rpartition(")")
            name, flags = head.partition("(")[2], int(tail.split()[6])
            if flags & NO_SETAFFINITY or name.startswith("irq/") or folder.name == str(os.getpid()):
                continue
            kind = "kernel thread" if flags & KTHREAD else "process"
            if "kubepods" in (folder / "cgroup").read_text():
                kind = "pause" if "2147483647" in (folder / "cmdline").read_text() else None
            if kind:
                found[f"{kind} {folder.name} {name}"] = sorted(os.sched_getaffinity(int(folder.name)))
    return found


if __name__ == "__main__":
    print(json.dumps(settings()))
