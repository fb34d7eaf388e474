"""Disk images, made without root."""

import os
import shutil
import subprocess
from pathlib import Path

from lab.errors import CommandError


def find_mke2fs() -> str | None:
    # An ordinary user's PATH often lacks sbin.
    return shutil.which("mke2fs") or shutil.which("mke2fs", path="/usr/sbin:/sbin")


def write_ext4(tree: Path, image: Path, spare_mebibytes: int) -> None:
    """Write a sparse image of `tree`. It has no journal, so a guest must flush it before it resets."""
    used = sum(
        Path(folder, name).lstat().st_size + 4096
        for folder, folders, files in os.walk(tree)
        for name in folders + files
    )
    size = (used * 5 // 4 >> 20) + 32 + spare_mebibytes
    argv = [
        find_mke2fs() or "mke2fs",
        *("-q", "-t", "ext4", "-b", "4096", "-i", "16384", "-m", "0"),
        # Checksums are dear under emulation.
        *("-O", "^has_journal,^metadata_csum,^resize_inode"),
        *("-d", str(tree), str(image), f"{size}M"),
    ]
    done = subprocess.run(argv, capture_output=True, errors="replace")
    if done.returncode != 0:
        raise CommandError(argv, done.returncode, done.stdout + done.stderr)
