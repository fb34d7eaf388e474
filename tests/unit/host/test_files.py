import errno
import os

import pytest

from pinfold.host.files import Files


def test_short_writes_are_continued(tmp_path):
    class Slow(Files):
        def _write(self, descriptor, data):
            return os.write(descriptor, data[:2])

    Slow().replace(tmp_path / "record", b"seven b")
    assert (tmp_path / "record").read_bytes() == b"seven b"


def test_a_failed_replacement_leaves_only_the_old_file(tmp_path):
    class Full(Files):
        def _write(self, descriptor, data):
            raise OSError(errno.ENOSPC, "no space")

    (path := tmp_path / "record").write_bytes(b"old")
    with pytest.raises(OSError, match="no space"):
        Full().replace(path, b"new")
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == {"record": b"old"}


def test_a_file_that_is_right_stays_and_any_other_is_replaced(tmp_path):
    path = tmp_path / "record"
    path.symlink_to(tmp_path / "nothing")
    Files().replace(str(path), b"same")
    first = path.lstat().st_ino
    Files().replace(str(path), b"same")
    assert (path.lstat().st_ino, [each.name for each in tmp_path.iterdir()]) == (first, ["record"])
    Files().replace(str(path), b"other")
    assert path.read_bytes() == b"other"


def test_a_directory_gets_its_mode_and_a_file_in_its_place_is_an_error(tmp_path):
    for _ in range(2):
        Files().make_directory(tmp_path / "a/b", 0o700)
    assert (tmp_path / "a/b").stat().st_mode & 0o777 == 0o700
    (tmp_path / "file").touch()
    with pytest.raises(FileExistsError):
        Files().make_directory(tmp_path / "file")


def test_removing_a_tree_follows_no_link(tmp_path):
    for name in ("kept", "tree/below"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "file").touch()
    (tmp_path / "tree/link").symlink_to(tmp_path / "kept")
    Files().remove_tree(tmp_path / "tree")
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "kept", tmp_path / "kept/file"]
