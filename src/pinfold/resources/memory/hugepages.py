"""Grows and shrinks the kernel's hugepage pools, and remembers which pages are ours."""

import contextlib
import os
from dataclasses import replace
from pathlib import Path

import msgspec

from pinfold.host.cpufiles import NODE_DIR
from pinfold.host.files import Files, read_record
from pinfold.model.memory import MemoryNode, Pool
from pinfold.resources.memory.reader import MemoryReader

_VERSION = 1


class _Entry(msgspec.Struct, rename="camel"):
    node: int
    page_size: int
    pages: int
    # Set while the pool is being resized: its size without our pages. Ours lie between `pages` and `target`.
    base: int | None = None
    target: int = 0


class _Record(msgspec.Struct, rename="camel"):
    version: int
    boot_id: str
    pools: list[_Entry]


class HugepagePools:
    """For one thread. Growing can take seconds, as the kernel compacts memory."""

    def __init__(
        self, host_root: Path, reader: MemoryReader, ledger_directory: Path, boot_id: str, files: Files
    ) -> None:
        self._files = files
        self.reader = reader
        self._root = host_root
        self._path = ledger_directory / "hugepages.json"
        self._boot_id = boot_id
        self._entries: dict[Pool, _Entry] = {}

    @property
    def writable(self) -> bool:
        try:
            return not os.statvfs(self._root / NODE_DIR.lstrip("/")).f_flag & os.ST_RDONLY
        except OSError:
            return False

    @property
    def has_grown(self) -> bool:
        """For any thread."""
        return bool(self._entries)

    def recover(self) -> str | None:
        """Gives the problem, if the record is damaged."""
        try:
            record = msgspec.json.decode(read_record(self._path), type=_Record)
            if record.version != _VERSION:
                raise ValueError(f"it has format version {record.version}, and this release reads {_VERSION}")
        except FileNotFoundError:
            return None
        except (OSError, ValueError, RecursionError) as error:
            return f"cannot read {self._path} ({error}); hugepages grown before now stay in their pools"
        if record.boot_id == self._boot_id:
            self._entries = {Pool(entry.node, entry.page_size): entry for entry in record.pools}
        return None

    def grown(self) -> dict[Pool, int]:
        """Our pages in each pool."""
        counts = {pool: self._ours(pool, entry) for pool, entry in self._entries.items()}
        entries = {pool: _Entry(*pool, pages) for pool, pages in counts.items() if pages}
        if entries != self._entries or (entries and not self._path.exists()):
            with contextlib.suppress(OSError):  # The old record gives the same counts; the next call retries.
                self._store(entries)
        return {pool: entry.pages for pool, entry in entries.items()}

    def nodes(self) -> tuple[MemoryNode, ...]:
        """The machine's memory as it would be without our pages."""
        grown = self.grown()
        return tuple(
            replace(
                node, hugepages={s: n - grown.get(Pool(node.id, s), 0) for s, n in node.hugepages.items()}
            )
            for node in self.reader.nodes()
        )

    def resize(self, pool: Pool, pages: int) -> int:
        """Try to have this many pages of our own in the pool. Gives how many we have then."""
        had = self.grown().get(pool, 0)
        if pages == had:
            return had
        had = self._ask(pool, had, pages)
        # Older kernels, such as 6.1, add other NUMA nodes' surplus pages to the number that is written.
        # What cannot be written off stays ours, and goes back once that surplus has.
        if had > pages and (surplus := self.reader.surplus_elsewhere(pool)):
            had = self._ask(pool, had, pages - surplus)
        return had

    def _ask(self, pool: Pool, had: int, pages: int) -> int:
        base = self.reader.pages(pool) - had
        count = max(base + pages, 0)
        most = count - base + self.reader.surplus_elsewhere(pool)
        # First, so that after a crash the pool's size tells how far the kernel came.
        self._store(self._entries | {pool: _Entry(*pool, max(min(had, pages), 0), base, max(had, most))})
        path = self._root / self.reader.pool_directory(pool).lstrip("/") / "nr_hugepages"
        self._files.write_value(str(path), str(count))
        return self.grown().get(pool, 0)

    def _ours(self, pool: Pool, entry: _Entry) -> int:
        now = self.reader.pages(pool)
        if entry.base is None:
            return min(entry.pages, now)  # Someone else may have shrunk the pool.
        low, high = sorted((entry.pages, entry.target))
        return min(max(now - entry.base, low), high, now)

    def _store(self, entries: dict[Pool, _Entry]) -> None:
        if entries:
            self._files.replace(
                self._path, msgspec.json.encode(_Record(_VERSION, self._boot_id, [*entries.values()]))
            )
        else:
            self._files.remove(self._path)
        self._entries = entries
