"""The places on the host that a reading comes from, in terms that the kernel can watch."""

from typing import NamedTuple


class Source(NamedTuple):
    directory: str
    files: tuple[str, ...] = ()  # Writes to those count whose names begin with one of these.
    entries: bool = True  # Whether it counts that files and directories come and go in it.


ALL_FILES = ("",)
HOTPLUG = Source("")  # Of CPUs and memory.


class UnwatchableError(Exception):
    """A reading can change with no event."""
