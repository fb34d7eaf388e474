import shutil

import pytest

from pinfold.host.files import Files
from pinfold.host.ledger import Ledger, read_files
from pinfold.model.layout import LEDGER_FOLDER

FILES = {"dra.cpu_a.json": b'{"a": 1}', "dra.memory_a.json": b'{"a": 2}', "users": b"{}"}


@pytest.fixture
def ledger(tmp_path):
    (ledger := tmp_path / LEDGER_FOLDER).mkdir()
    for name, content in (FILES | {"agent.lock": b""}).items():
        (ledger / name).write_bytes(content)
    Ledger(tmp_path, tmp_path, "boot", Files()).update_copy(read_files(ledger))
    return ledger


def test_a_lost_ledger_comes_back_whole_but_not_in_another_boot(ledger, tmp_path):
    shutil.rmtree(ledger)
    assert Ledger(tmp_path, tmp_path, "next", Files()).restore() == []
    assert Ledger(tmp_path, tmp_path, "boot", Files()).restore() == sorted(FILES)
    assert read_files(ledger) == FILES


def test_a_damaged_record_comes_back_and_a_released_or_newer_one_is_left_alone(ledger, tmp_path):
    (ledger / "dra.cpu_a.json").unlink()
    (ledger / "dra.memory_a.json").write_bytes(b'{"a"')
    (ledger / "users").write_bytes(b'{"new": 1}')
    copy = Ledger(tmp_path, tmp_path, "boot", Files())
    copy.update_copy(read_files(ledger) | {"dra.cpu_a.json": FILES["dra.cpu_a.json"], "users": b"{}"})
    assert copy.restore() == ["dra.memory_a.json"]
    assert read_files(ledger) == {"dra.memory_a.json": b'{"a": 2}', "users": b'{"new": 1}'}


def test_nothing_stays_of_an_empty_ledger_or_an_earlier_boot(ledger, tmp_path):
    Ledger(tmp_path, tmp_path, "next", Files()).update_copy({})
    assert list((tmp_path / "plugins/dra.cpu/ledger-copy").iterdir()) == []
