"""A Debian root file system with Python, which stands in for the Dockerfile's base image."""

import hashlib
import io
import re
import tarfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from lab.programs import debian
from lab.programs.cache import cached
from lab.programs.catalog import architecture
from lab.progress import say

_SUITE = "trixie"
# base-files goes first: it has the links from /bin and /lib into /usr.
_BASE = ("base-files", "busybox")
_PACKAGES = ("ca-certificates", "libstdc++6", "python3-venv")
_FOR_INSTALLING = ("awk", "debconf", "dpkg", "openssl")  # Installation scripts do not run.
# For modules that the agent never loads.
_LEFT_OUT = ("libdb5.3t64", "libncursesw6", "libreadline8t64", "libsqlite3-0", "libtinfo6", "tzdata")
_UNUSED = r"\./usr/(share/(doc|man|locale|lintian|info)|lib/[^/]+/gconv|lib/python3[^/]*/(test|pydoc_data))/"
_APPLETS = ("sh", "cat", "ln", "ls", "rm")
_AUTHORITIES = "ssl/certs/ca-certificates.crt"


def base_root(arch: str | None = None) -> Path:
    return debian_root(_PACKAGES, _LEFT_OUT, arch)


def debian_root(packages: Sequence[str], left_out: Sequence[str], arch: str | None = None) -> Path:
    """A tar file of a root file system with these and what they need, made on first use."""
    packages, left_out = (*_BASE, *packages), (*_FOR_INSTALLING, *left_out)
    recipe = repr((_SUITE, packages, left_out, _UNUSED, _APPLETS))
    arch = arch or architecture()
    entry = f"python-root-{arch}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    return cached(entry, partial(_fill, list(packages), left_out, arch)) / "root.tar"


def _fill(packages: list[str], left_out: Sequence[str], arch: str, folder: Path) -> None:
    archive = debian.Archive(debian.find_mirror(), _SUITE, arch)
    for package in packages:
        packages += sorted(set(archive.dependencies(package)) - {*packages, *left_out})
    size = sum(int(archive.fields(package)["Size"]) for package in packages)
    say(f"Downloading {len(packages)} of Debian's packages for an image ({size / 10**6:.0f} MB)")
    # What the installation scripts would have made.
    users = b"root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"
    made = {"passwd": users, "group": b"root:x:0:\n", _AUTHORITIES: b""}
    with ThreadPoolExecutor(4) as threads, tarfile.open(folder / "root.tar", "w") as root:
        for files in threads.map(archive.open, packages):
            with files:
                for member in files:
                    content = files.extractfile(member) if member.isfile() else None
                    if content and member.name.startswith("./usr/share/ca-certificates/"):
                        made[_AUTHORITIES] += content.read()
                    elif not re.match(_UNUSED, member.name):
                        root.addfile(member, content)
        for applet in _APPLETS:
            link = tarfile.TarInfo(f"./usr/bin/{applet}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            root.addfile(link)
        for name, text in made.items():
            member = tarfile.TarInfo(f"./etc/{name}")
            member.size = len(text)
            root.addfile(member, io.BytesIO(text))
