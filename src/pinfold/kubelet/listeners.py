"""The listening sockets of a process. They can outlast their servers, and pass to another process."""

import socket
from contextlib import suppress
from pathlib import Path


class Listeners:
    """The kubelet notices nothing of that: a driver stays registered while its socket's file stays."""

    def __init__(self) -> None:
        # Another process has them too, and may go on with them. So their files must stay.
        self.are_shared = False
        self.wanted: set[Path] = set()  # Those that a server has been made for.
        self._kept: dict[Path, tuple[socket.socket, tuple[int, int] | None]] = {}

    def owns(self, path: Path) -> bool:
        # A bound socket pins its inode, so no other file can have this number meanwhile.
        return path in self._kept and (found := _file_id(path)) is not None and found == self._kept[path][1]

    def owned(self) -> dict[Path, socket.socket]:
        return {path: listener for path, (listener, _) in self._kept.items() if self.owns(path)}

    def duplicate(self, path: Path) -> int:
        """A descriptor for a server."""
        return self._kept[path][0].dup().detach()

    def bind(self, path: Path) -> None:
        """Put a new socket in the place of whatever is at the path. Raises OSError."""
        path.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        try:
            listener.bind(str(path))
            path.chmod(0o600)
        except OSError:
            listener.close()
            raise
        self.keep(path, listener)

    def keep(self, path: Path, listener: socket.socket) -> None:
        """`listener` must be bound to the file that is at the path now."""
        self._close(path)
        self._kept[path] = listener, _file_id(path)

    def release(self, path: Path) -> None:
        """Its server has ended."""
        if not self.are_shared:
            with suppress(OSError):
                if self.owns(path):
                    path.unlink()
            self._close(path)

    def take_sole_charge(self) -> None:
        """The other process has gone. Those of its drivers that we do not serve leave the kubelet now."""
        self.are_shared = False
        for path in self._kept.keys() - self.wanted:
            self.release(path)

    def abandon(self) -> None:
        """Leave all to the other process."""
        for path in list(self._kept):
            self._close(path)
        self.are_shared = False

    def _close(self, path: Path) -> None:
        if kept := self._kept.pop(path, None):
            kept[0].close()


def _file_id(path: Path) -> tuple[int, int] | None:
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino
