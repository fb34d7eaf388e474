"""The ledger's folder: its lock, and a copy on another mount. Tidying /var/run/cdi must end no grant."""

import contextlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

import msgspec

from pinfold.host.files import TEMPORARY_SUFFIX, Files, read_record
from pinfold.model.device import CPU_DRIVER
from pinfold.model.errors import InputError
from pinfold.model.layout import CDI_DIRECTORY, LEDGER_FOLDER

# The oldest version that has all that we use, so that every runtime reads it.
CDI_VERSION = "0.5.0"
LOCK_FILE = "agent.lock"
_GRANT_RECORD = re.compile(r".+_.+\.json")  # A driver and a claim's UID. No other file has an underscore.


class Ledger:
    """Its methods raise OSError."""

    def __init__(self, cdi_directory: Path, kubelet_root: Path, boot_id: str, files: Files) -> None:
        self._files = files
        self.directory = cdi_directory / LEDGER_FOLDER
        self._copy = kubelet_root / "plugins" / CPU_DRIVER / "ledger-copy" / boot_id

    def try_lock(self) -> bool:
        """Become the node's one agent, until `unlock` or the end of this process."""
        self._files.make_directory(self.directory, 0o700)
        return self._files.try_lock(self.directory / LOCK_FILE)

    def take(self) -> bool:
        """As `try_lock`, for an agent that starts. Raises InputError."""
        try:
            return self.try_lock()
        except OSError as error:
            raise InputError(
                f"cannot keep the ledger in {self.directory}: {error.strerror}; run as root, with the host's "
                f"{CDI_DIRECTORY} mounted writable"
            ) from error

    def unlock(self) -> None:
        self._files.unlock(self.directory / LOCK_FILE)

    def is_lost(self) -> bool:
        """The lock file is the one that no agent removes."""
        return not (self.directory / LOCK_FILE).exists()

    def restore(self, *, with_grants: bool = True) -> list[str]:
        """Put back what is damaged, and all of a ledger that is lost. Gives the files' names."""
        is_lost, present = self.is_lost(), read_files(self.directory)
        due = {
            name: content
            for name, content in read_files(self._copy).items()
            if (with_grants or not _GRANT_RECORD.fullmatch(name))
            and (_is_damaged(present[name]) if name in present else is_lost)
        }
        for name, content in due.items():
            self._files.make_directory(self.directory, 0o700)
            self._files.replace(self.directory / name, content)
        return sorted(due)

    def update_copy(self, records: Mapping[str, bytes]) -> None:
        for other in self._copy.parent.glob("*"):
            if other != self._copy or not records:
                self._files.remove_tree(other)
        # Removals first, so that no moment's copy has one CPU in two grants.
        for name in read_files(self._copy).keys() - records.keys():
            self._files.remove(self._copy / name)
        for name, content in records.items():
            self._files.make_directory(self._copy, 0o700)
            if not _is_damaged(content):
                self._files.replace(self._copy / name, content)


def read_files(directory: Path, prefix: str | tuple[str, ...] = "") -> dict[str, bytes]:
    files = {}
    with contextlib.suppress(FileNotFoundError):
        for name in sorted(os.listdir(directory)):  # noqa: PTH208
            if name.startswith(prefix) and name != LOCK_FILE and not name.endswith(TEMPORARY_SUFFIX):
                with contextlib.suppress(FileNotFoundError, InputError):
                    files[name] = read_record(directory / name)
    return files


def _is_damaged(content: bytes) -> bool:
    try:
        msgspec.json.decode(content, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return True
    return False
