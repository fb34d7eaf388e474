"""Whether another standby serves the node. They lock a directory, which needs no right to write."""

import fcntl
import os
from pathlib import Path


class Relief:
    def __init__(self, directory: Path) -> None:
        self._descriptor = os.open(directory, os.O_RDONLY)

    def announce(self) -> None:
        fcntl.flock(self._descriptor, fcntl.LOCK_SH)

    def has_come(self) -> bool:
        """It also takes back our own announcement."""
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        return False
