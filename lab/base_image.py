"""A Debian root file system with Python, which stands in for the Dockerfile's base image."""

import hashlib
import io
import re
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lab.programs import debian
from lab.programs.cache import cached
from lab.programs.catalog import architecture
from lab.progress import say

_SUITE = "trixie"
# base-files goes first: it has the links from /bin and /lib into /usr.
_PACKAGES = ("base-files", "busybox", "ca-certificates", "libstdc++6", "python3-venv")
# Needed only by installation scripts, which do not run, or by modules that the agent never loads.
_LEFT_OUT = (
    *("awk", "debconf", "dpkg", "libdb5.3t64", "libncursesw6", "libreadline8t64", "libsqlite3-0"),
    *("libtinfo6", "openssl", "tzdata"),
)
_UNUSED = r"\./usr/(share/(doc|man|locale|lintian|info)|lib/[^/]+/gconv|lib/python3[^/]*/(test|pydoc_data))/"
_APPLETS = ("sh", "cat", "ln", "ls", "rm")
_AUTHORITIES = "ssl/certs/ca-certificates.crt"


def base_root() -> Path:
    """A tar file of the root file system, made on first use."""
    recipe = repr((_SUITE, _PACKAGES, _LEFT_OUT, _UNUSED, _APPLETS))
    entry = f"python-root-{architecture()}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    return cached(entry, _fill) / "root.tar"


def _fill(folder: Path) -> None:
    archive = debian.Archive(debian.find_mirror(), _SUITE, architecture())
    packages = list(_PACKAGES)
    for package in packages:
        packages += sorted(set(archive.dependencies(package)) - {*packages, *_LEFT_OUT})
    size = sum(int(archive.fields(package)["Size"]) for package in packages)
    say(f"Downloading Debian's Python ({size / 10**6:.0f} MB)")
    # What the installation scripts would have made.
    made = {"passwd": b"root:x:0:0::/root:/bin/sh\n", "group": b"root:x:0:\n", _AUTHORITIES: b""}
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
