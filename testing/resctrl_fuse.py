"""Serves the resctrl double: python -m testing.resctrl_fuse MOUNTPOINT MACHINE. It needs root.

A JSON list written to the unlisted file `.double` in the mount acts as the hardware would:
["offline", "4-7"], ["counter", GROUP, DOMAIN, EVENT, READING] or ["limbo", RMIDS].
"""

import argparse
import contextlib
import errno
import itertools
import json
import os
import select
import signal
import stat
import sys
import zlib
from pathlib import Path

from lab.isolation.syscalls import detach
from pinfold.model.cpuset import CpuSet
from pinfold.resources.rdt.resctrl.mounts import mount_holding, read_mount_table
from testing.resctrl_kernel import Kernel, failure
from testing.resctrl_machines import MACHINES, SPECIAL, hardware
from testing.resctrl_memory import Directory, MemoryFiles
from testing.resctrl_threads import RealThreads

CONTROL = "/.double"


class Operations:
    use_ns = True

    def __init__(self, kernel, context):
        self._kernel = kernel
        self._files = MemoryFiles(kernel)
        self._context = context
        self._handles = itertools.count(1)
        self._opened = {}  # The directory that each file was opened in.
        self._contents = {}

    def getattr(self, path, handle=None):
        return _attributes(path, None if path == CONTROL else self._files.find(path))

    def readdir(self, path, handle):
        # With bare names every inode is 0, and the C library hides such entries.
        entries = self._files.find(path).entries()
        return [(name, _attributes(f"{path.rstrip('/')}/{name}", node), 0) for name, node in entries.items()]

    def mkdir(self, path, mode):
        self._files.make_directory(path, stat.S_IMODE(mode))

    def rmdir(self, path):
        self._files.remove_directory(path)

    def open(self, path, flags):
        if flags & os.O_ACCMODE != os.O_RDONLY and not self.getattr(path)["st_mode"] & stat.S_IWUSR:
            raise failure(errno.EACCES)
        handle = next(self._handles)
        self._opened[handle] = self._directory_of(path)
        return handle

    def read(self, path, size, offset, handle):
        self._enter(path, handle)
        if offset == 0 or handle not in self._contents:
            self._contents[handle] = os.fsencode(self._files.read(path))
        return self._contents[handle][offset : offset + size]

    def write(self, path, data, offset, handle):
        self._enter(path, handle)
        if path == CONTROL:
            self._act(*json.loads(data))
        else:
            self._files.write(path, os.fsdecode(data))
        return len(data)

    def release(self, path, handle):
        self._opened.pop(handle, None)
        self._contents.pop(handle, None)

    def truncate(self, path, length, handle=None):
        """A shell's `>` asks for this, and resctrl ignores it."""

    def create(self, path, mode, flags):
        raise failure(errno.EACCES)

    def unlink(self, path):
        raise failure(errno.EPERM)

    def rename(self, old, new):
        raise failure(errno.EPERM)

    def _directory_of(self, path):
        return self._files.identity(path.rpartition("/")[0])

    def _enter(self, path, handle):
        self._kernel.threads.caller = self._context()[2]
        if path is None or self._opened[handle] != self._directory_of(path):
            raise failure(errno.ENODEV)

    def _act(self, verb, *arguments):
        if verb == "offline":
            self._kernel.set_offline(CpuSet.parse(*arguments))
        elif verb == "counter":
            self._kernel.set_counter(*arguments)
        elif verb == "limbo":
            (self._kernel.rmids_in_limbo,) = arguments
        else:
            raise failure(errno.EINVAL)


def _attributes(path, node):
    group = getattr(node, "group", None)
    if isinstance(node, Directory):
        mode = stat.S_IFDIR | (group.permissions if group else 0o555)
    else:
        mode = stat.S_IFREG | (0o644 if node is None or node.write else 0o444)
    inode = group.inode if group else 1 << 32 | zlib.crc32(os.fsencode(path))
    return {"st_mode": mode, "st_nlink": 1, "st_ino": inode, "st_size": 0}


def _leave_janitor(point, source, watch_stdin):
    """A process that unmounts once this one is dead, however it died."""
    server = os.pidfd_open(os.getpid())
    if os.fork():
        os.close(server)
        return
    try:
        os.setsid()  # Out of reach of a signal to the server's process group.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if server not in select.select([server, sys.stdin] if watch_stdin else [server], [], [])[0]:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(server, signal.SIGKILL)
            select.select([server], [], [])
        mount = mount_holding(point, read_mount_table())
        if mount and mount.source == source:
            detach(point)
    finally:
        os._exit(0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mountpoint", type=Path)
    parser.add_argument("machine", choices=MACHINES + SPECIAL)
    parser.add_argument("--debug", action="store_true", help="show ctrl_hw_id, as that mount option does")
    parser.add_argument("--until-stdin-closes", action="store_true")
    arguments = parser.parse_args()
    point = arguments.mountpoint.resolve()
    holder = mount_holding(point, read_mount_table())
    if holder and holder.type in ("sysfs", "resctrl"):
        parser.error(f"{point} is part of the real /sys; mount the double on a directory of your own")
    if "FUSE_LIBRARY_PATH" not in os.environ:
        from lab.programs.libfuse import libfuse

        os.environ["FUSE_LIBRARY_PATH"] = libfuse()
    import mfusepy  # It loads the library as it is imported.

    kernel = Kernel(hardware(arguments.machine), debug=arguments.debug, threads=RealThreads())
    source = f"resctrl-double-{os.getpid()}"
    _leave_janitor(point, source, arguments.until_stdin_closes)
    try:
        mfusepy.FUSE(
            Operations(kernel, mfusepy.fuse_get_context),
            str(point),
            foreground=True,
            nothreads=True,
            fsname=source,
            allow_other=True,
            default_permissions=True,
            use_ino=True,
            direct_io=True,
        )
    except RuntimeError as error:
        # libfuse reports a signal as a failure of its loop, after unmounting.
        if error.args not in ((7,), (8,)):
            sys.exit(f"cannot mount on {point}: libfuse ended with status {error}")


if __name__ == "__main__":
    main()
