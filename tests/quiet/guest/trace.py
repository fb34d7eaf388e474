"""Keeps a claim's CPUs and all others busy, runs a fixed host load, and prints what ran on the claim's.

Arguments: the claimant's cgroup, its CPUs with commas, and the cgroup of a container in the shared pool.
"""

import json
import os
import re
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

TRACING = Path("/sys/kernel/tracing")
KTHREAD = 0x00200000
LOAD = """for round in $(seq 20); do
  ls /proc > /dev/null; dd if=/dev/zero of=/var/tmp/load bs=4k count=4 conv=fsync 2> /dev/null
  ping -c 1 -W 5 "$(ip route | awk '/default/ {print $3}')" > /dev/null
done"""


def spin(cgroup, cpu=None):
    process = subprocess.Popen(["sh", "-c", "read go; while :; do :; done"], stdin=subprocess.PIPE)
    Path(cgroup, "cgroup.procs").write_text(str(process.pid))
    if cpu is not None:
        os.sched_setaffinity(process.pid, {cpu})
    return process


def switches(processes):
    texts = (Path(f"/proc/{one.pid}/status").read_text() for one in processes)
    return sum(int(re.search(r"nonvoluntary_ctxt_switches:\s*(\d+)", text)[1]) for text in texts)


def interrupts(cpus):
    rows = (line.split() for line in Path("/proc/interrupts").read_text().splitlines())
    return Counter(
        {row[0][:-1]: sum(int(row[1 + cpu]) for cpu in cpus) for row in rows if row[0][0].isdigit()}
    )


def kind_of(pid, name, claimant):
    try:
        flags = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[6])
        is_own = str(pid) in Path(claimant, "cgroup.procs").read_text().split()
        is_bound = len(os.sched_getaffinity(pid)) == 1
    except OSError:  # It has ended, so only its name tells.
        flags, is_own, is_bound = KTHREAD * name.startswith("kworker/"), False, "/u" not in name
    if flags & KTHREAD:
        return "per-CPU threads" if is_bound else "unbound kernel threads"
    return "own" if is_own else "host processes"


def main(claimant, cpus, shared):
    if not (TRACING / "instances").exists():
        subprocess.run(["mount", "-t", "tracefs", "tracefs", TRACING], check=True)
    instance = TRACING / "instances/quiet"
    instance.mkdir()
    spinners = [spin(claimant, cpu) for cpu in cpus]
    hogs = [spin(shared) for _ in range(os.cpu_count() - len(cpus))]
    try:
        (instance / "tracing_cpumask").write_text(f"{sum(1 << cpu for cpu in cpus):x}")
        (instance / "events/sched/sched_switch/enable").write_text("1")
        for process in spinners + hogs:
            process.stdin.close()
        time.sleep(1)
        (instance / "trace").write_text("")
        before = switches(spinners), interrupts(cpus)
        subprocess.run(["sh", "-c", LOAD], check=True, timeout=240)
        found = {"switches": switches(spinners) - before[0], "interrupts": interrupts(cpus) - before[1]}
        (instance / "tracing_on").write_text("0")
        arrivals = Counter(
            re.findall(r"next_comm=(.*) next_pid=([1-9]\d*)", (instance / "trace").read_text())
        )
        for (name, pid), count in arrivals.items():
            found.setdefault(kind_of(int(pid), name, claimant), Counter())[name] += count
    finally:
        for process in spinners + hogs:
            process.kill()
            process.wait()
        instance.rmdir()
    print(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1], [int(cpu) for cpu in sys.argv[2].split(",")], sys.argv[3])
