"""Hugepage limits, on cgroup v1 and v2. Reads and writes raise OSError."""

import contextlib
import os
from pathlib import Path, PurePosixPath

from pinfold.host.cgroupfs import (
    cgroup_directory,
    is_unified,
    is_writable,
    read,
    under,
)
from pinfold.host.files import Files
from pinfold.host.layers import Layers, container_layers
from pinfold.host.originals import CgroupOriginals
from pinfold.model.cgroup import page_size_name
from pinfold.resources.memory.rules.free_pages import PageUse
from pinfold.resources.memory.rules.limits import UNLIMITED, HugetlbReading


class Hugetlb:
    def __init__(self, root: Path, files: Files) -> None:
        self._files = files
        self._originals = CgroupOriginals(files, _decimal)
        self._unified = is_unified(root)
        self._root = str(root if self._unified else root / "hugetlb")

    @property
    def usable(self) -> bool:
        if not is_writable(self._root):
            return False
        return not self._unified or "hugetlb" in read(f"{self._root}/cgroup.controllers").split()

    def native_limit(self, name: str, page_size: int) -> int:
        """The limit that the cgroup would have without us. The kubelet writes it anew when it starts."""
        now = self._on_touch(name, page_size)
        return self._originals.original(under(self._root, name), _note_name(page_size), now)

    def is_raised(self, name: str, page_size: int) -> bool:
        with contextlib.suppress(OSError):
            return self.native_limit(name, page_size) != self._on_touch(name, page_size)
        return False

    def raise_limit(self, name: str, page_size: int, limit: int) -> None:
        """Like `set_limit`, but so that `native_limit` stays what it is, also after a crash."""
        now = self._on_touch(name, page_size)
        if now != limit:
            with self._originals.changing(under(self._root, name), _note_name(page_size), now, limit):
                self.set_limit(name, page_size, limit)
        elif self.native_limit(name, page_size) != limit:
            self.set_limit(name, page_size, limit)  # That on reservations may differ.

    def set_limit(self, name: str, page_size: int, limit: int) -> None:
        for directory in self._layers(name, page_size).all:
            on_touch, on_reserve = (f"{directory}/{file}" for file in self._file_names(page_size))
            # With a limit on reservations, from Linux 5.7, a page too many fails mmap and raises no SIGBUS.
            for path in (on_reserve, on_touch) if os.path.exists(on_reserve) else (on_touch,):  # noqa: PTH110
                if _limit(path) != min(limit, UNLIMITED):
                    self._files.write_value(path, str(limit))

    def limits(self, name: str, page_size: int) -> HugetlbReading:
        """Its own, unless the scope around it has lower ones."""
        layers = self._layers(name, page_size)
        own = self._limits_in(layers.own, page_size)
        if not layers.inner or own.on_touch >= UNLIMITED:
            return own
        scope = self._limits_in(layers.outer, page_size)
        return HugetlbReading(min(own.on_touch, scope.on_touch), min(own.on_reserve, scope.on_reserve))

    def _limits_in(self, directory: str, page_size: int) -> HugetlbReading:
        on_touch, on_reserve = (f"{directory}/{file}" for file in self._file_names(page_size))
        limit = _limit(on_touch)
        try:
            return HugetlbReading(limit, _limit(on_reserve))
        except FileNotFoundError:
            return HugetlbReading(limit, limit)

    def use(self, name: str, page_size: int) -> PageUse:
        prefix = f"{under(self._root, name)}/hugetlb.{page_size_name(page_size)}"
        suffix = "current" if self._unified else "usage_in_bytes"
        touched = mapped = int(read(f"{prefix}.{suffix}")) // page_size
        with contextlib.suppress(FileNotFoundError):  # Before Linux 5.7.
            mapped = int(read(f"{prefix}.rsvd.{suffix}")) // page_size  # A touched page stays in it.
        return PageUse(touched, max(mapped - touched, 0))

    def _layers(self, name: str, page_size: int) -> Layers:
        return container_layers(self._root, name, self._file_names(page_size)[0])

    def _on_touch(self, name: str, page_size: int) -> int:
        return _limit(f"{under(self._root, name)}/{self._file_names(page_size)[0]}")

    def _file_names(self, page_size: int) -> tuple[str, str]:
        prefix = f"hugetlb.{page_size_name(page_size)}"
        suffix = "max" if self._unified else "limit_in_bytes"
        return f"{prefix}.{suffix}", f"{prefix}.rsvd.{suffix}"


def ancestors(name: str) -> list[str]:
    """The cgroups above this one, without the root."""
    return [f"/{parent}" for parent in PurePosixPath(cgroup_directory(name) or "").parents if parent.name]


def _note_name(page_size: int) -> str:
    return f"hugetlb.{page_size_name(page_size)}"


def _decimal(word: str) -> int:
    if not word.isdecimal():
        raise ValueError(f"{word!r} is not a limit")
    return int(word)


def _limit(path: str) -> int:
    text = read(path)
    return min(int(text), UNLIMITED) if text.isdecimal() else UNLIMITED
