"""Packages from conda-forge, without conda."""

import asyncio
import shutil
from collections.abc import Sequence
from pathlib import Path

import rattler

from lab.errors import LabError
from lab.progress import say


def install(specs: Sequence[str], into: Path, final: Path) -> None:
    """Install into `into`, for use once that folder is renamed to `final`."""
    try:
        asyncio.run(_install(specs, into, final))
    except Exception as error:  # rattler's exceptions share no base class
        raise LabError(f"Cannot install {', '.join(specs)} from conda-forge: {error}") from error


async def _install(specs: Sequence[str], into: Path, final: Path) -> None:
    downloads = into / ".downloads"
    say("Reading conda-forge's index")
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    say(f"Downloading {', '.join(specs)} ({sum(record.size or 0 for record in records) // 10**6} MB)")
    await rattler.install(
        records,
        into,
        cache_dir=downloads / "packages",
        alternative_target_prefix=final,
        execute_link_scripts=False,
        show_progress=False,
    )
    shutil.rmtree(downloads)
