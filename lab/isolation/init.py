"""Process 1 of an enclosure: arranges its file systems, then lives as long as its stdin is open.

Its stdin is a socket, on which each byte asks for a TCP socket of the enclosure's network.
When it ends, the kernel kills every other process in the enclosure and drops the mounts.
"""

import json
import os
import signal
import socket
import sys
from pathlib import Path

from lab.isolation import syscalls
from lab.isolation.syscalls import MS_BIND, MS_REC, mount

_EMPTIED = (Path("/run"), Path("/var/lib"), Path("/var/log"))
# The host may be a node itself.
_EMPTIED_IN_ETC = ("cdi", "cni", "containerd", "kubernetes", "nri")
_SCRATCH = Path("/run/.lab")
_CGROUPS = Path("/sys/fs/cgroup")
# The kubelet sets these for the whole machine unless it reads these values.
_KUBELET_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


def _empty(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    mount("tmpfs", folder, "tmpfs", options="mode=755")


def _make_private_folders(writable: list[Path], visible: list[Path]) -> None:
    covered = [path for path in visible if any(path.is_relative_to(folder) for folder in _EMPTIED)]
    # Opened first, since their names may be about to vanish.
    kept = {path: os.open(path, os.O_PATH) for path in sorted({*writable, *covered})}
    for folder in _EMPTIED:
        _empty(folder)
    for path, fd in kept.items():
        path.mkdir(parents=True, exist_ok=True)
        mount(f"/proc/self/fd/{fd}", path, flags=MS_BIND | MS_REC)
        os.close(fd)


def _overlay_etc(hostname: str) -> None:
    upper, work = _SCRATCH / "etc", _SCRATCH / "etc-work"
    upper.mkdir(parents=True)
    work.mkdir()
    (upper / "hosts").write_text(f"127.0.0.1 localhost {hostname}\n")
    (upper / "hostname").write_text(f"{hostname}\n")
    (upper / "resolv.conf").touch()
    mount("overlay", "/etc", "overlay", options=f"lowerdir=/etc,upperdir={upper},workdir={work}")
    for name in _EMPTIED_IN_ETC:
        _empty(Path("/etc", name))


def _mask_sysctls() -> None:
    for name, value in _KUBELET_SYSCTLS.items():
        real, double = Path("/proc/sys", name), _SCRATCH / name.replace("/", ".")
        if real.exists():
            double.write_text(f"{value}\n")
            mount(double, real, flags=MS_BIND)


def _hide_kernel_settings() -> None:
    """Quiet CPUs would change these for the whole machine. Read-only would not do: a pod can remount."""
    cpus = Path("/sys/devices/system/cpu")
    folders = [Path("/proc/irq"), Path("/sys/devices/virtual/workqueue"), cpus / "cpufreq"]
    for folder in filter(Path.is_dir, [*folders, *cpus.glob("cpu[0-9]*/power")]):
        _empty(folder)
    if (watchdog := Path("/proc/sys/kernel/watchdog_cpumask")).exists():
        (_SCRATCH / watchdog.name).write_text(watchdog.read_text())
        mount(_SCRATCH / watchdog.name, watchdog, flags=MS_BIND)


def _show_only(cgroups: dict[str, str]) -> None:
    """Put our own cgroup at each mount point of a hierarchy."""
    staging = _SCRATCH / "cgroup"
    staging.mkdir()
    if str(_CGROUPS) not in cgroups:
        _empty(staging)
        for alias in filter(Path.is_symlink, _CGROUPS.iterdir()):
            (staging / alias.name).symlink_to(alias.readlink())
    for mount_point, ours in cgroups.items():
        target = staging / Path(mount_point).relative_to(_CGROUPS)
        target.mkdir(exist_ok=True)
        mount(ours, target, flags=MS_BIND)
    # Covering is not enough: runc and the kubelet would still find the host's in the mount table.
    while _CGROUPS.is_mount():
        syscalls.detach(_CGROUPS)
    mount(staging, _CGROUPS, flags=syscalls.MS_MOVE)


def _hand_out_sockets() -> None:
    # A socket stays in the network namespace where it was made.
    with socket.socket(fileno=sys.stdin.fileno()) as owner:
        while owner.recv(1):
            with socket.socket() as made:
                socket.send_fds(owner, [b"."], [made.fileno()])


def main() -> None:
    if os.getpid() != 1:
        sys.exit("This runs only as the first process of an enclosure.")
    plan = json.loads(sys.argv[1])
    # Before any other mount, or it would reach the host.
    mount("none", "/", flags=MS_REC | syscalls.MS_PRIVATE)
    mount("proc", "/proc", "proc")
    socket.sethostname(plan["hostname"])
    _make_private_folders([*map(Path, plan["writable"])], [*map(Path, plan["visible"])])
    # An ordinary user may do none of this, and cannot change what it protects.
    if not plan["rootless"]:
        _overlay_etc(plan["hostname"])
        _mask_sysctls()
        _hide_kernel_settings()
        _show_only(plan["cgroups"])
        mount("none", "/", flags=syscalls.MS_REMOUNT | MS_BIND | syscalls.MS_RDONLY)
    mount("none", "/", flags=MS_REC | syscalls.MS_SHARED)
    # The kernel then reaps orphans, such as containerd's shims, for us.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    print("ready", flush=True)
    _hand_out_sockets()


if __name__ == "__main__":
    main()
