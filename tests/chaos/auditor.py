"""Runs on the node, and prints a line of JSON whenever the kernel shows something new.

It needs only the standard library, and asks the agent nothing. Its one argument is the seconds between scans.
"""

import contextlib
import ctypes
import json
import os
import re
import socket
import struct
import sys
import time
from pathlib import Path

CGROUPS = "/sys/fs/cgroup"
BUNDLES = "/run/containerd/io.containerd.runtime.v2.task/k8s.io"
PIPES = "/run/containerd/io.containerd.grpc.v1.cri/containers"
CONTAINER_ID = re.compile(r"[0-9a-f]{64}")
ALLOWED = re.compile(r"Cpus_allowed_list:\s*(\S+)\n")
FIRST = re.compile(ALLOWED.pattern + r".*^(\d+|max)\n", re.DOTALL | re.MULTILINE)
PIDFD_OPEN, PIDFD_GETFD = 434, 438  # On every architecture. A guest's Python has neither.
ANNOUNCEMENT = "DRA_CPUSET_"
UNLIMITED = 1 << 62
HEARTBEAT_SECONDS = 1.0
REST_FACTOR = 4  # Under emulation a scan is dear, and must leave time for what it watches.


def read(path):
    """Empty for what has just gone."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - pathlib would double a scan's cost.
            return file.readall().decode(errors="replace")
    except OSError:
        return ""


def container_cgroups(folder):
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                if found := CONTAINER_ID.search(entry.name):
                    yield found[0], entry.path
                else:
                    yield from container_cgroups(entry.path)


def is_workload(pid):
    """Until the container's first instruction, its cgroup holds runc or crun."""
    argv = read(f"/proc/{pid}/cmdline").split("\0")
    return (
        bool(argv[0])
        and not argv[0].rpartition("/")[2].startswith(("runc", "crun"))
        and argv[1:2] != ["init"]
    )


def allowed_cpus(pids):
    statuses = (read(f"/proc/{pid}/status") for pid in pids)
    # A task without memory is exiting, and the kernel no longer moves it.
    return ",".join(sorted({ALLOWED.search(status)[1] for status in statuses if "VmSize" in status}))


def identify(container_id):
    """Empty for a pause container, and None if the runtime has no bundle for it."""
    if not (text := read(f"{BUNDLES}/{container_id}/config.json")):
        return None
    spec = json.loads(text)
    notes = spec["annotations"]
    if notes["io.kubernetes.cri.container-type"] == "sandbox":
        return {}
    env = dict(entry.split("=", 1) for entry in spec["process"]["env"])
    return {
        "pod": notes["io.kubernetes.cri.sandbox-name"],
        "name": notes["io.kubernetes.cri.container-name"],
        "told": {k.removeprefix(ANNOUNCEMENT): v for k, v in env.items() if k.startswith(ANNOUNCEMENT)},
        "bare": not spec["linux"].get("resources", {}).get("cpu", {}).get("cpus"),
        "created": creation_time(container_id),
    }


def creation_time(container_id):
    """The runtime makes the folder for a container's pipes just before it asks its plugins."""
    try:
        return round(Path(PIPES, container_id).stat().st_mtime - time.time() + now(), 3)
    except OSError:
        return 0.0


def runtime_descriptors():
    for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208 - it is many times faster.
        if read(f"/proc/{pid}/comm") == "containerd\n":
            with contextlib.suppress(OSError):
                yield from ((int(pid), path) for path in Path(f"/proc/{pid}/fd").iterdir())


def peer_of(pid, descriptor):
    """Who dialled that socket of that process. Not every kernel has the sock_diag that `ss` would use."""
    syscall = ctypes.CDLL(None).syscall
    if (process := syscall(PIDFD_OPEN, pid, 0)) < 0:
        raise ProcessLookupError
    copy = syscall(PIDFD_GETFD, process, descriptor, 0)
    os.close(process)
    if copy < 0:
        raise ProcessLookupError
    with socket.socket(fileno=copy) as connection:
        return struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]


def plugin_behind(inode):
    """Its container, or None if the connection has just ended."""
    for pid, path in runtime_descriptors():
        with contextlib.suppress(OSError):
            if str(path.readlink()) == f"socket:[{inode}]":
                found = CONTAINER_ID.search(read(f"/proc/{peer_of(pid, int(path.name))}/cgroup"))
                return found and identify(found[0])
    return None


class Links:
    """The runtime's NRI sockets, by their inodes."""

    def __init__(self):
        self._plugins = {}

    def scan(self):
        rows = [row.split() for row in read("/proc/net/unix").splitlines() if row.endswith("/nri/nri.sock")]
        accepted = [int(row[6]) for row in rows if row[5] == "03" and row[6] != "0"]
        self._plugins = {
            inode: one for inode in accepted if (one := self._plugins.get(inode) or plugin_behind(inode))
        }
        return {
            "runtime": max((int(row[6]) for row in rows if row[3] == "00010000"), default=0),
            "agents": self._pods("agent"),
            "standbys": self._pods("standby"),
        }

    def _pods(self, name):
        return {inode: one["pod"] for inode, one in self._plugins.items() if one["name"] == name}


class Scanner:
    def __init__(self):
        self._version_1 = Path(CGROUPS, "cpuset").is_dir()
        top = Path(CGROUPS, "cpuset" if self._version_1 else "")
        self._pods = next(top.glob("kubepods*"))
        self._known, self._links = {}, Links()

    def scan(self):
        cgroups = dict(container_cgroups(self._pods))
        self._known = {key: known for key, known in self._known.items() if key in cgroups}
        found = {key[:12]: one for key, path in cgroups.items() if (one := self._container(key, path))}
        return {**self._links.scan(), "containers": found}

    def _container(self, container_id, cgroup):
        known, pod = self._known.get(container_id), cgroup.rpartition("/")[0]
        if cgroup.endswith(".scope") and Path(cgroup, "container").is_dir():  # crun's.
            cgroup += "/container"
        if known == {} or not (pids := sorted(map(int, read(f"{cgroup}/cgroup.procs").split()))):
            return None
        if known is None:
            if not is_workload(pids[0]) or (known := identify(container_id)) is None:
                return None
            self._known[container_id] = known
            if not known:
                return None
            known["pid"] = pids[0]
        if "first" not in known and (first := FIRST.search(read(f"/proc/{known['pid']}/root/tmp/first"))):
            known["first"], known["first_memory"] = first[1], int(first[2].replace("max", "0"))
        limit, cpus = self._memory_limit(cgroup), allowed_cpus(pids)
        if not (cpus and limit):
            return None
        memory = int(limit) if limit.isdigit() else 0
        limits = {"memory": memory, "hugepages": self._hugepage_limit(pod)}
        pod = pod.replace("/cpuset/", "/cpu/", 1)
        is_idle = "besteffort" in pod and read(f"{pod}/cpu.idle") == "1\n"
        return {**known, "cpus": cpus, **limits, "idle": is_idle}

    def _hugepage_limit(self, pod):
        """0 if it has none."""
        pod = pod.replace("/cpuset/", "/hugetlb/", 1)
        limit = read(f"{pod}/hugetlb.2MB.{'limit_in_bytes' if self._version_1 else 'max'}").strip()
        return int(limit) if limit.isdigit() and int(limit) < UNLIMITED else 0

    def _memory_limit(self, cgroup):
        if self._version_1:
            return read(f"{cgroup.replace('/cpuset/', '/memory/', 1)}/memory.limit_in_bytes").strip()
        return read(f"{cgroup}/memory.max").strip()


def now():
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def main():
    interval = float(sys.argv[1])
    with contextlib.suppress(PermissionError):
        os.nice(-20)
    scanner, shown, shown_at, before = Scanner(), None, 0.0, now()
    scans, gap = 0, 0.0
    while True:
        cost = time.process_time()
        state = scanner.scan()
        # A scan is not atomic. What two in a row agree on was all true at once, between them.
        while state != shown and state != (state := scanner.scan()):
            pass
        at = now()
        scans, gap, before = scans + 1, max(gap, at - before), at
        if state != shown or at - shown_at > HEARTBEAT_SECONDS:
            sample = {"time": round(at, 3), "scans": scans, "gap": round(gap, 3), **state}
            print(json.dumps(sample, separators=(",", ":")), flush=True)
            shown, shown_at, scans, gap = state, at, 0, 0.0
        time.sleep(max(interval, REST_FACTOR * (time.process_time() - cost)))


if __name__ == "__main__":
    main()
