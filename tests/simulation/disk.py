"""The host's files. They are real, and the agent's writes are caught at each system call of its `Files`."""

import errno
import fcntl
import os
import sys
from functools import partial
from pathlib import Path

from pinfold.host.files import Files
from tests.simulation.process import CURRENT

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# Python's audit events for the other ways to change a file.
_CHANGES = {"fcntl.flock", "os.chmod", "os.chown", "os.link", "os.mkdir", "os.remove", "os.removexattr"}
_CHANGES |= {"os.rename", "os.rmdir", "os.setxattr", "os.symlink", "os.truncate", "os.utime"}


class Disk:
    def __init__(self, story, root):
        self.root = str(root)
        self.is_full = False
        self.failed_at = -1.0
        self.attributes = {}  # Extended ones, which not every tmpfs has.
        self.kernel_files = {}  # By path: what the kernel does with a write, if more than to keep it.
        self.changed = set()  # Paths outside /sys. Their reader clears it.
        self.is_open = False  # To changes in the agent's name.
        self._story = story
        self._kernel = f"{root}/sys/"
        self._texts = {}

    def text(self, path):
        """Of a file under /sys."""
        if path not in self._texts:
            with Path(path).open() as file:
                self._texts[path] = file.read().strip()
        return self._texts[path]

    def put(self, path, text):
        self._texts[path] = text = str(text).strip()
        descriptor = self.allow(os.open, path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.write(descriptor, f"{text}\n".encode())
        os.close(descriptor)

    def allow(self, call, *args, **options):
        was_open, self.is_open = self.is_open, True
        try:
            return call(*args, **options)
        finally:
            self.is_open = was_open

    def is_kernel(self, path):
        return path.startswith(self._kernel)

    def change(self, kind, path, whole, torn=None, *, needs_room=False):
        def fail():
            if torn:
                torn()
            self.failed_at = self._story.now
            self._story.fire("disk full", path)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)

        self.changed.add(path)
        return CURRENT.get().write(kind, path, fail if needs_room and self.is_full else whole, torn)

    def write(self, path, data, write):
        """The kernel takes a write to one of its own files wholly or not at all."""
        if not self.is_kernel(path):
            halved = partial(write, data[: len(data) // 2])
            return self.change("file write", path, partial(write, data), halved, needs_room=True)
        text = data.decode()
        take = self.kernel_files.get(path) or partial(self.put, path)
        CURRENT.get().write("kernel write", f"{path} = {text}", partial(take, text))
        return len(data)


class GatedFiles(Files):
    """What one life of the agent writes with."""

    def __init__(self, process):
        super().__init__()
        self._process, self._disk = process, process.world.disk

    def _open(self, name, flags, *mode):
        if not flags & (os.O_CREAT | os.O_TRUNC) or self._disk.is_kernel(str(name)):
            return self._disk.allow(os.open, name, flags & ~os.O_TRUNC, *mode)
        # A full disk has room for an empty file, as a rule.
        return self._disk.change("open", str(name), partial(self._disk.allow, os.open, name, flags, *mode))

    def _write(self, descriptor, data):
        return self._disk.write(_path(descriptor), data, partial(os.write, descriptor))

    def _pwrite(self, descriptor, data, offset):
        return self._disk.write(_path(descriptor), data, lambda part: os.pwrite(descriptor, part, offset))

    def _rename(self, old, new):
        self._disk.changed.add(str(old))
        self._disk.change("rename", str(new), partial(self._disk.allow, os.replace, old, new))

    def _unlink(self, path):
        self._disk.change("unlink", str(path), partial(self._disk.allow, os.unlink, path))

    def _rmdir(self, path):
        self._disk.change("unlink", str(path), partial(self._disk.allow, os.rmdir, path))

    def _mkdir(self, path, mode):
        self._disk.change(
            "mkdir", str(path), partial(self._disk.allow, os.mkdir, path, mode), needs_room=True
        )

    def _ftruncate(self, descriptor, length):
        self._disk.allow(os.ftruncate, descriptor, length)

    def _fchmod(self, descriptor, mode):
        self._disk.allow(os.fchmod, descriptor, mode)

    def _utime(self, path, *, ns):
        self._disk.allow(os.utime, path, ns=ns)

    def _setxattr(self, path, name, value):
        os.lstat(path)
        keep = partial(self._disk.attributes.update, {(path, name): value})
        self._process.write("kernel write", f"{path} {name}", keep)

    def _getxattr(self, path, name):
        os.lstat(path)
        if (path, name) not in self._disk.attributes:
            raise OSError(errno.ENODATA, os.strerror(errno.ENODATA))
        return self._disk.attributes[path, name]

    def _flock(self, descriptor, operation):
        self._disk.allow(fcntl.flock, descriptor, operation)
        self._process.at_death.append(partial(os.close, descriptor))


def _path(descriptor):
    return os.readlink(f"/proc/self/fd/{descriptor}")  # noqa: PTH115


def _refuse_other_writes(event, args):
    """No crash and no full disk could reach a write that goes around `Files`."""
    if not (args[2] & _WRITING if event == "open" else event in _CHANGES):
        return
    if (process := CURRENT.get()) is None or process.world.disk.is_open:
        return
    path = _path(args[0]) if isinstance(args[0], int) else os.fsdecode(args[0])
    if "__pycache__" not in path:  # Python's own, for a module that the agent imports late.
        process.world.story.fail(3, f"the agent goes around its Files: {event} {path}")


sys.addaudithook(_refuse_other_writes)
