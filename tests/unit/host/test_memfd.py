import os
from pathlib import Path

import pytest

from pinfold.host.memfd import memory_file


def test_it_needs_no_support_from_python_and_reaches_no_child(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with memory_file("key") as file:
        file.write(b"secret")
        file.flush()
        path = Path(f"/proc/self/fd/{file.fileno()}")
        assert (path.read_bytes(), str(path.readlink())) == (b"secret", "/memfd:key (deleted)")
        assert not os.get_inheritable(file.fileno())


def test_a_refusal_is_an_os_error():
    with pytest.raises(OSError, match="memfd_create: Invalid argument"):
        memory_file("x" * 300)
