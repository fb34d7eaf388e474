"""crun, downloaded on first use.

conda-forge's runs on any host, but is built without systemd. Debian's has that, and needs Debian's libraries.
"""

import fnmatch
import tarfile
from pathlib import Path

from lab.programs import debian
from lab.programs.cache import cache_root, cached
from lab.programs.catalog import Programs, architecture
from lab.progress import say

_RELEASE = "1.27"
_SUITE = "trixie"
_PACKAGES = ("crun", "dbus-daemon")
_WANTED = ("./usr/bin/crun", "./usr/bin/dbus-daemon", "./usr/lib/*/lib*.so.*")


def with_crun(programs: Programs) -> Programs:
    """For a native node. A crun that `programs` has already comes first."""
    entry = f"crun-{architecture()}-{_RELEASE}"

    def fill(folder: Path) -> None:
        # Loading rattler is slow, and a warm cache does not need it.
        from lab.programs import conda

        conda.install([f"crun={_RELEASE}"], folder, final=cache_root() / entry)

    return Programs((*programs.folders, cached(entry, fill) / "bin"))


def guest_archive() -> Path:
    """A tar file for a virtual node's root: crun, D-Bus, and those of their libraries that systemd lacks."""

    def fill(folder: Path) -> None:
        archive = debian.Archive(debian.find_mirror(), _SUITE, "amd64")
        packages = set(archive.with_dependencies(_PACKAGES)) - set(archive.with_dependencies(["systemd"]))
        say("Downloading crun and D-Bus for the virtual node")
        with tarfile.open(folder / "root.tar", "w") as packed:
            for package in sorted(packages):
                with archive.open(package) as tar:
                    for member in tar:
                        if any(fnmatch.fnmatch(member.name, pattern) for pattern in _WANTED):
                            packed.addfile(member, tar.extractfile(member) if member.isfile() else None)

    return cached(f"crun-guest-{_SUITE}", fill) / "root.tar"
