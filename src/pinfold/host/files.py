"""File operations that a crash cannot leave half done."""

import os
from pathlib import Path

TEMPORARY_SUFFIX = ".pinfold-tmp"


def replace_file(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Write by rename, within one directory: runtimes do not notice a CDI spec moved in from another."""
    temporary = path.with_name(f".{path.name}{TEMPORARY_SUFFIX}")
    try:
        with os.fdopen(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
            file.write(content)
        temporary.replace(path)
    except OSError:
        remove_file(temporary)
        raise


def remove_file(path: Path) -> None:
    # A read-only file system refuses to unlink even what is not there.
    if os.path.lexists(path):
        path.unlink(missing_ok=True)


def remove_temporaries(directory: Path) -> None:
    for path in directory.glob(f".*{TEMPORARY_SUFFIX}"):
        remove_file(path)
