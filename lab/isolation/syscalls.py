"""The namespace and mount calls that Python 3.11 lacks."""

import ctypes
import os

NAMESPACES = {
    "mnt": 0x00020000,
    "cgroup": 0x02000000,
    "uts": 0x04000000,
    "ipc": 0x08000000,
    "pid": 0x20000000,
    "net": 0x40000000,
}
_FLAGS = {**NAMESPACES, "user": 0x10000000}
MS_RDONLY = 0x1
MS_REMOUNT = 0x20
MS_BIND = 0x1000
MS_MOVE = 0x2000
MS_REC = 0x4000
MS_PRIVATE = 0x40000
MS_SHARED = 0x100000
_MNT_DETACH = 0x2

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int, action: str) -> None:
    if result != 0:
        errno = ctypes.get_errno()
        raise OSError(errno, f"{action}: {os.strerror(errno)}")


def unshare(kind: str) -> None:
    _check(_libc.unshare(_FLAGS[kind]), f"making a {kind} namespace")


def setns(fd: int, kind: str) -> None:
    _check(_libc.setns(fd, _FLAGS[kind]), f"entering a {kind} namespace")


def become_root() -> None:
    """Move into a new user namespace, in which our own ids are 0."""
    maps = {"setgroups": "deny", "uid_map": f"0 {os.geteuid()} 1", "gid_map": f"0 {os.getegid()} 1"}
    unshare("user")
    for name, text in maps.items():
        fd = os.open(f"/proc/self/{name}", os.O_WRONLY)
        os.write(fd, text.encode())
        os.close(fd)


def mount(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    fstype: str = "",
    flags: int = 0,
    options: str = "",
) -> None:
    result = _libc.mount(
        os.fsencode(source), os.fsencode(target), fstype.encode(), ctypes.c_ulong(flags), options.encode()
    )
    _check(result, f"mounting {source} on {target}")


def detach(target: str | os.PathLike[str]) -> None:
    _check(_libc.umount2(os.fsencode(target), _MNT_DETACH), f"unmounting {target}")
