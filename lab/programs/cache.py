"""A cache whose entries are either whole or absent."""

import fcntl
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from lab.progress import say


def cache_root() -> Path:
    if chosen := os.environ.get("PINFOLD_LAB_CACHE"):
        return Path(chosen).resolve()
    return (Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pinfold-lab").resolve()


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """Return the folder `name`. If it is missing, `fill` writes its content into an empty folder first."""
    entry = cache_root() / name
    if entry.is_dir():
        return entry
    entry.parent.mkdir(parents=True, exist_ok=True)
    with (entry.parent / f".{entry.name}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"Waiting for another process to make {entry}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not entry.is_dir():
            # One fixed name, so that what a killed download left is removed by the next.
            staging = entry.parent / f".{entry.name}.partial"
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir()
            try:
                fill(staging)
                staging.rename(entry)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    return entry
