"""Programs and files out of Debian's packages, with nothing installed on the host."""

import hashlib
import http.client
import io
import lzma
import os
import re
import shutil
import subprocess
import tarfile
import urllib.request
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from lab.errors import LabError, UnfitHostError
from lab.progress import say

MIRROR_VARIABLE = "PINFOLD_LAB_DEBIAN_MIRROR"
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_ARCHIVE_URL = re.compile(r"(?<!\S)(https?://\S+/debian)/?(?!\S)")
_ONE_LINE_SOURCE = re.compile(r"^deb\s+(?:\[.*?\]\s*)?(\S+)\s+\S+\s+(.*)$", re.MULTILINE)


def find_mirror(root: Path = Path("/")) -> str:
    """The Debian archive that the user names, else the one that apt uses, else debootstrap's default."""
    if chosen := os.environ.get(MIRROR_VARIABLE):
        return chosen.rstrip("/")
    apt = root / "etc/apt"
    # Debian's own files come first: vendors' repositories often end in /debian too.
    files = [apt / "sources.list.d/debian.sources", apt / "sources.list", *sorted(apt.glob("mirrors/*"))]
    for file in files:
        if file.is_file() and (found := _ARCHIVE_URL.search(_main_sources(file.read_text()))):
            return found[1]
    debootstrap = root / "usr/sbin/debootstrap"
    if debootstrap.is_file() and (
        found := re.search(r'DEF_MIRROR="(http\S+/debian)"', debootstrap.read_text())
    ):
        return found[1]
    raise UnfitHostError(
        "The lab takes containerd, etcd and busybox from Debian's archive, and apt names no mirror of it. "
        f"Set {MIRROR_VARIABLE} to one (https://HOST/debian), or install debootstrap, whose default is used."
    )


def _main_sources(text: str) -> str:
    text = re.sub(r"#.*", "", text)
    return _ONE_LINE_SOURCE.sub(lambda line: line[1] if "main" in line[2].split() else "", text)


class Archive:
    """One suite of a mirror."""

    def __init__(self, mirror: str, suite: str, arch: str) -> None:
        say(f"Reading Debian {suite}'s index")
        index_name = f"main/binary-{arch}/Packages.xz"
        release = _release(mirror, suite)
        listed = re.search(rf"^ ([0-9a-f]{{64}}) +\d+ {re.escape(index_name)}$", release, re.MULTILINE)
        if not listed:
            raise LabError(f"Debian {suite} at {mirror} has no {index_name}")
        self._mirror = mirror
        packed = _checked(f"{mirror}/dists/{suite}/{index_name}", listed[1])
        self._index = "\n" + lzma.decompress(packed).decode()

    def fields(self, package: str) -> dict[str, str]:
        start = self._index.find(f"\nPackage: {package}\n")
        if start < 0:
            raise LabError(f"Debian's index has no package {package}")
        end = self._index.find("\n\n", start)
        return dict(re.findall(r"^(\S+): (.*)$", self._index[start : end if end > 0 else None], re.MULTILINE))

    def dependencies(self, package: str) -> list[str]:
        """What a package needs directly. Of alternatives, the first."""
        fields = self.fields(package)
        listed = f"{fields.get('Pre-Depends', '')},{fields.get('Depends', '')}"
        return re.findall(r"(?:^|,)\s*([a-z0-9][a-z0-9+.-]*)", listed)

    def with_dependencies(self, packages: Sequence[str]) -> list[str]:
        found = list(packages)
        for package in found:
            found.extend(name for name in dict.fromkeys(self.dependencies(package)) if name not in found)
        return found

    def open(self, package: str) -> tarfile.TarFile:
        """Download a package, and give its files as a stream."""
        fields = self.fields(package)
        deb = _checked(f"{self._mirror}/{fields['Filename']}", fields["SHA256"])
        return tarfile.open(fileobj=io.BytesIO(_data_member(deb)), mode="r|*")


def extract(mirror: str, suite: str, arch: str, wanted: Mapping[str, Sequence[str]], into: Path) -> None:
    """Put the programs that `wanted` lists for each package into `into`."""
    archive = Archive(mirror, suite, arch)
    for package, programs in wanted.items():
        fields = archive.fields(package)
        say(f"Downloading {package} {fields['Version']} ({int(fields['Size']) / 10**6:.0f} MB)")
        _unpack(archive.open(package), programs, into)


def _release(mirror: str, suite: str) -> str:
    """The root of the chain of hashes, vouched for by Debian's signature or else by TLS."""
    url = f"{mirror}/dists/{suite}/InRelease"
    if not (KEYRING.is_file() and shutil.which("gpgv")):
        return _download(re.sub("^http:", "https:", url)).decode()
    check = subprocess.run(
        ["gpgv", "--keyring", KEYRING, "--status-fd", "2", "--output", "-"],
        input=_download(url),
        capture_output=True,
    )
    # The file has several signatures. An older keyring knows only some, which fails gpgv's exit status.
    verdicts = re.findall(rb"^\[GNUPG:\] (GOODSIG|BADSIG) ", check.stderr, re.MULTILINE)
    if set(verdicts) != {b"GOODSIG"}:
        raise LabError(f"{url} is not signed by a key in {KEYRING}. Update debian-archive-keyring.")
    return check.stdout.decode()


def _download(url: str) -> bytes:
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            return bytes(response.read())
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise LabError(f"Cannot download {url}: {error}. {MIRROR_VARIABLE} names another mirror.") from error


def _checked(url: str, sha256: str) -> bytes:
    data = _download(url)
    if hashlib.sha256(data).hexdigest() != sha256:
        raise LabError(f"{url} does not have the hash that the index gives. Try again or use another mirror.")
    return data


def _unpack(tar: tarfile.TarFile, programs: Sequence[str], into: Path) -> None:
    missing = set(programs)
    with tar:
        for member in tar:
            path = PurePosixPath(member.name)
            if path.parent.name in ("bin", "sbin", "cni") and path.name in missing and member.isfile():
                content = tar.extractfile(member)
                assert content is not None
                (into / path.name).write_bytes(content.read())
                (into / path.name).chmod(0o755)
                missing.remove(path.name)
    if missing:
        raise LabError(f"Debian's package lacks {', '.join(sorted(missing))}")


def _data_member(deb: bytes) -> bytes:
    """A .deb is an ar archive: 8 bytes of magic, then members with 60-byte headers, at even offsets."""
    offset = 8
    while header := deb[offset : offset + 60]:
        size = int(header[48:58])
        offset += 60
        if header.startswith(b"data.tar"):
            return deb[offset : offset + size]
        offset += size + size % 2
    raise LabError("Debian's package has no data archive")
