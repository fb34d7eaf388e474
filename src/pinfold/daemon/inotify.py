"""Linux's inotify, for which Python has no module."""

import ctypes
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

WRITES = 0x2 | 0x4  # IN_MODIFY, IN_ATTRIB
ENTRIES = 0x40 | 0x80 | 0x100 | 0x200  # IN_MOVED_FROM, IN_MOVED_TO, IN_CREATE, IN_DELETE
ITSELF = 0x400 | 0x800  # IN_DELETE_SELF, IN_MOVE_SELF
OVERFLOW = 0x4000
_MASK_ADD = 0x20000000
_HEADER = struct.Struct("iIII")
_BATCH_BYTES = 1 << 16
_LARGEST_EVENT = _HEADER.size + 256

_libc = ctypes.CDLL(None, use_errno=True)


class Event(NamedTuple):
    watch: int
    mask: int
    name: bytes  # Empty for what is watched itself.


class Inotify:
    """Raises OSError."""

    def __init__(self) -> None:
        self.descriptor = _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))

    def add(self, path: str, mask: int) -> int:
        """An inode has one number, and its masks add up."""
        return _checked(_libc.inotify_add_watch(self.descriptor, os.fsencode(path), mask | _MASK_ADD))

    def remove(self, watch: int) -> None:
        _libc.inotify_rm_watch(self.descriptor, watch)  # It fails if the inode has gone, and the watch too.

    def events(self) -> Iterator[Event]:
        """Those that wait. More than one batch counts as an overflow, as it would hold up the caller."""
        data, offset = self._read(), 0
        if len(data) > _BATCH_BYTES - _LARGEST_EVENT:
            while len(self._read()) > _BATCH_BYTES - _LARGEST_EVENT:
                pass
            yield Event(-1, OVERFLOW, b"")
            return
        while offset < len(data):
            watch, mask, _, length = _HEADER.unpack_from(data, offset)
            offset += _HEADER.size + length
            yield Event(watch, mask, data[offset - length : offset].rstrip(b"\0"))

    def close(self) -> None:
        os.close(self.descriptor)

    def _read(self) -> bytes:
        try:
            return os.read(self.descriptor, _BATCH_BYTES)
        except BlockingIOError:
            return b""


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(code := ctypes.get_errno(), f"inotify: {os.strerror(code)}")
    return result
