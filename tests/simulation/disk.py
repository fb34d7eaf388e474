"""The host's files. They are real, and the agent's writes are caught where Python calls the kernel."""

import errno
import fcntl
import io
import os
from functools import partial
from types import SimpleNamespace

from tests.simulation.process import CURRENT

_CAUGHT = ("open", "write", "pwrite", "replace", "rename", "unlink", "rmdir", "mkdir")
_real = SimpleNamespace(**{name: getattr(os, name) for name in _CAUGHT}, file=io.open, flock=fcntl.flock)


class Disk:
    def __init__(self, story, root):
        self.root = str(root)
        self.is_full = False
        self.failed_at = -1.0
        self.attributes = {}  # Extended ones, which not every tmpfs has.
        self.kernel_files = {}  # By path: what the kernel does with a write, if more than to keep it.
        self.changed = set()  # Paths outside /sys. Their reader clears it.
        self._story = story
        self._kernel = f"{root}/sys/"
        self._texts = {}

    def text(self, path):
        """Of a file under /sys."""
        if path not in self._texts:
            with _real.file(path) as file:
                self._texts[path] = file.read().strip()
        return self._texts[path]

    def put(self, path, text):
        self._texts[path] = text = str(text).strip()
        descriptor = _real.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        _real.write(descriptor, f"{text}\n".encode())
        os.close(descriptor)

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
        text = data if isinstance(data, str) else bytes(data).decode()
        take = self.kernel_files.get(path) or partial(self.put, path)
        CURRENT.get().write("kernel write", f"{path} = {text}", partial(take, text))
        return len(data)


class _File:
    """What `open` gives the agent for writing."""

    def __init__(self, disk, path, file):
        self._disk, self._path, self._file = disk, path, file

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()

    def __getattr__(self, name):
        return getattr(self._file, name)

    def write(self, data):
        return self._disk.write(self._path, data, self._write_through)

    def _write_through(self, data):
        count = self._file.write(data)
        self._file.flush()
        return count


def _path(name, directory=None):
    if isinstance(name, int):
        return os.readlink(f"/proc/self/fd/{name}")  # noqa: PTH115
    return os.fsdecode(name) if directory is None else f"{_path(directory)}/{os.fsdecode(name)}"


def _open(disk, name, flags, *rest, dir_fd=None):
    opening = partial(_real.open, name, flags, *rest, dir_fd=dir_fd)
    if not flags & (os.O_CREAT | os.O_TRUNC):
        return opening()
    if disk.is_kernel(path := _path(name, dir_fd)):
        return _real.open(name, flags & ~os.O_TRUNC, *rest, dir_fd=dir_fd)
    # A full disk has room for an empty file, as a rule.
    return disk.change("open", path, opening)


def _open_file(disk, name, mode="r", *rest, **options):
    opening = partial(_real.file, name, mode, *rest, **options)
    if mode in ("r", "rb"):
        return opening()
    path = _path(name)
    if isinstance(name, int):
        return _File(disk, path, opening())
    return _File(disk, path, _real.file(name) if disk.is_kernel(path) else disk.change("open", path, opening))


def _write(disk, descriptor, data):
    return disk.write(_path(descriptor), data, partial(_real.write, descriptor))


def _write_at(disk, descriptor, data, offset):
    return disk.write(_path(descriptor), data, lambda part: _real.pwrite(descriptor, part, offset))


def _rename(disk, old, new, **directories):
    disk.changed.add(_path(old, directories.get("src_dir_fd")))
    path = _path(new, directories.get("dst_dir_fd"))
    disk.change("rename", path, partial(_real.replace, old, new, **directories))


def _remove(remove, disk, name, *, dir_fd=None):
    disk.change("unlink", _path(name, dir_fd), partial(remove, name, dir_fd=dir_fd))


def _make_directory(disk, name, *rest, dir_fd=None):
    path, making = _path(name, dir_fd), partial(_real.mkdir, name, *rest, dir_fd=dir_fd)
    if os.path.lexists(path) or not os.path.lexists(path.rpartition("/")[0]):
        return making()  # It fails, and so is no write.
    return disk.change("mkdir", path, making, needs_room=True)


def _set_attribute(disk, path, name, value):
    os.lstat(path)
    CURRENT.get().write(
        "kernel write", f"{path} {name}", lambda: disk.attributes.update({(path, name): value})
    )


def _get_attribute(disk, path, name):
    os.lstat(path)
    if (path, name) not in disk.attributes:
        raise OSError(errno.ENODATA, os.strerror(errno.ENODATA))
    return disk.attributes[path, name]


def _lock(_, descriptor, operation):
    _real.flock(descriptor, operation)
    CURRENT.get().at_death.append(partial(os.close, descriptor))


def replacements():
    """Each module, name and function that puts a Disk between the agent and the kernel."""

    def for_agent(module, name, caught):
        real = getattr(module, name)

        def call(*args, **options):
            if (process := CURRENT.get()) is None:
                return real(*args, **options)
            return caught(process.world.disk, *args, **options)

        return module, name, call

    return [
        for_agent(os, "open", _open),
        for_agent(io, "open", _open_file),
        for_agent(os, "write", _write),
        for_agent(os, "pwrite", _write_at),
        for_agent(os, "replace", _rename),
        for_agent(os, "rename", _rename),
        for_agent(os, "unlink", partial(_remove, _real.unlink)),
        for_agent(os, "rmdir", partial(_remove, _real.rmdir)),
        for_agent(os, "mkdir", _make_directory),
        for_agent(os, "setxattr", _set_attribute),
        for_agent(os, "getxattr", _get_attribute),
        for_agent(fcntl, "flock", _lock),
    ]
