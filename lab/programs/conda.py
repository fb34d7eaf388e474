"""Packages from conda-forge, without conda."""

import asyncio
import shutil
from collections.abc import Sequence
from pathlib import Path

import rattler

from lab.errors import LabError
from lab.programs.catalog import architecture
from lab.progress import say

_SUBDIRS = {"amd64": rattler.Subdir("linux-64"), "arm64": rattler.Subdir("linux-aarch64")}


def install(specs: Sequence[str], into: Path, final: Path, arch: str | None = None) -> None:
    """Install into `into`, for use once that folder is renamed to `final`. By default, for this host."""
    try:
        asyncio.run(_install(specs, into, final, _SUBDIRS[arch or architecture()]))
    except Exception as error:  # rattler's exceptions share no base class
        raise LabError(f"Cannot install {', '.join(specs)} from conda-forge: {error}") from error


async def _install(specs: Sequence[str], into: Path, final: Path, subdir: rattler.Subdir) -> None:
    downloads = into / ".downloads"
    say("Reading conda-forge's index")
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        platforms=[subdir, "noarch"],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    say(f"Downloading {', '.join(specs)} ({sum(record.size or 0 for record in records) // 10**6} MB)")
    await rattler.install(
        records,
        into,
        cache_dir=downloads / "packages",
        platform=subdir,
        alternative_target_prefix=final,
        execute_link_scripts=False,
        show_progress=False,
    )
    shutil.rmtree(downloads)
