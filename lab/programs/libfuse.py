"""libfuse, for the tests' stand-in for resctrl."""

import ctypes.util
from pathlib import Path, PurePosixPath

from lab.errors import LabError
from lab.programs import debian
from lab.programs.cache import cached
from lab.programs.catalog import architecture

# Later suites' builds need a newer glibc than the lab's other programs do.
_SUITE = "bookworm"
_PACKAGE = "libfuse3-3"
_LIBRARY = "libfuse3.so.3"


def libfuse() -> str:
    """What to load: this machine's library, else Debian's."""
    return ctypes.util.find_library("fuse3") or str(packaged_libfuse())


def packaged_libfuse() -> Path:
    """Downloaded on first use."""
    return cached(f"{_PACKAGE}-{_SUITE}-{architecture()}", _fill) / _LIBRARY


def _fill(folder: Path) -> None:
    with debian.Archive(debian.find_mirror(), _SUITE, architecture()).open(_PACKAGE) as files:
        for member in files:
            is_library = member.isfile() and PurePosixPath(member.name).name.startswith(_LIBRARY)
            if is_library and (content := files.extractfile(member)):
                (folder / _LIBRARY).write_bytes(content.read())
                return
    raise LabError(f"Debian's {_PACKAGE} lacks {_LIBRARY}")
