"""The cache, and Debian packages from a made-up mirror."""

import hashlib
import io
import lzma
import shutil
import tarfile

import pytest

from lab.errors import LabError, UnfitHostError
from lab.programs import debian
from lab.programs.cache import cached


def test_a_failed_fill_leaves_no_entry_and_a_good_one_is_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("PINFOLD_LAB_CACHE", str(tmp_path))

    def fail(folder):
        (folder / "half").touch()
        raise LabError("cut off")

    with pytest.raises(LabError):
        cached("entry", fail)
    entry = cached("entry", lambda folder: (folder / "whole").touch())
    assert [path.name for path in entry.iterdir()] == ["whole"]
    assert cached("entry", fail) == entry


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    monkeypatch.setattr(debian, "KEYRING", tmp_path / "keyring.gpg")
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:xz") as tar:
        for name in ("./etc/init.d/tool", "./usr/bin/tool"):
            member = tarfile.TarInfo(name)
            member.size = len(name)
            tar.addfile(member, io.BytesIO(name.encode()))
    deb = b"!<arch>\n"
    for name, body in ((b"control.tar.xz", b"odd"), (b"data.tar.xz", data.getvalue())):
        deb += b"%-48s%-10d`\n" % (name, len(body)) + body + b"\n" * (len(body) % 2)
    stanza = (
        f"Package: tool\nVersion: 1\nFilename: tool.deb\nSize: 1\nSHA256: {hashlib.sha256(deb).hexdigest()}"
    )
    index = lzma.compress(f"Package: tool-doc\nVersion: 2\n\n{stanza}\n".encode())
    suite = tmp_path / "dists/s"
    (suite / "main/binary-a").mkdir(parents=True)
    (suite / "main/binary-a/Packages.xz").write_bytes(index)
    (suite / "InRelease").write_text(f" {hashlib.sha256(index).hexdigest()} 1 main/binary-a/Packages.xz\n")
    (tmp_path / "tool.deb").write_bytes(deb)
    return tmp_path


def extract(mirror):
    debian.extract(mirror.as_uri(), "s", "a", {"tool": ["tool"]}, mirror)


def test_a_program_comes_out_of_its_package(mirror):
    extract(mirror)
    assert (mirror / "tool").read_text() == "./usr/bin/tool"


@pytest.mark.parametrize("file", ["tool.deb", "dists/s/main/binary-a/Packages.xz"])
def test_a_changed_file_is_refused(mirror, file):
    (mirror / file).write_bytes((mirror / file).read_bytes() + b"\0")
    with pytest.raises(LabError, match="does not have the hash"):
        extract(mirror)
    assert not (mirror / "tool").exists()


@pytest.mark.skipif(not shutil.which("gpgv"), reason="needs gpgv")
def test_an_unsigned_release_is_refused_where_there_is_a_keyring(mirror):
    debian.KEYRING.touch()
    with pytest.raises(LabError, match="is not signed"):
        extract(mirror)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("etc/apt/sources.list.d/debian.sources", "# http://old.test/debian\nURIs: http://m.test/debian/\n"),
        (
            "etc/apt/sources.list",
            "deb http://vendor.test/debian trixie stable\n"
            "deb http://m.test/debian-security trixie-security main\n"
            "deb [arch=amd64] http://m.test/debian trixie main contrib\n",
        ),
        ("etc/apt/mirrors/debian.list", "http://m.test/debian\n"),
        ("usr/sbin/debootstrap", 'DEF_MIRROR="http://m.test/debian"\n'),
    ],
)
def test_the_mirror_is_the_hosts_unless_one_is_named(tmp_path, monkeypatch, file, text):
    monkeypatch.delenv(debian.MIRROR_VARIABLE, raising=False)
    with pytest.raises(UnfitHostError, match=debian.MIRROR_VARIABLE):
        debian.find_mirror(tmp_path)
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(text)
    assert debian.find_mirror(tmp_path) == "http://m.test/debian"
    monkeypatch.setenv(debian.MIRROR_VARIABLE, "https://named.test/debian/")
    assert debian.find_mirror(tmp_path) == "https://named.test/debian"
