"""The kubelet's books as last known, so that a restart without API server or kubelet moves no pod."""

from pathlib import Path

import msgspec

from pinfold.host.files import Files, read_record
from pinfold.host.records import VERSION, Header, Large, Small, decode_current
from pinfold.model.books import KubeletBooks
from pinfold.model.cpuset import CpuSet
from pinfold.model.errors import InputError
from pinfold.model.memory import Pool


class _Record(Header, rename="camel"):
    capacity: dict[str, Large]
    allocatable: dict[str, Large]
    reserved_cpus: str
    reserved_memory: list[tuple[Small, Large, Large]]  # NUMA node, page size and bytes.
    has_extended_resources: bool = False


class KubeletRecord:
    def __init__(self, ledger_directory: Path, boot_id: str, files: Files) -> None:
        self._files = files
        self._path = ledger_directory / "kubelet"
        self._boot_id = boot_id

    def read(self) -> KubeletBooks | None:
        """A damaged file counts as none."""
        try:
            if (record := decode_current(read_record(self._path), self._boot_id, _Record)) is None:
                return None
            cpus = CpuSet.parse(record.reserved_cpus)
        except (OSError, InputError):
            return None
        memory = {Pool(node, page_size): size for node, page_size, size in record.reserved_memory}
        return KubeletBooks(record.capacity, record.allocatable, cpus, memory, record.has_extended_resources)

    def write(self, books: KubeletBooks) -> None:
        """Raises OSError."""
        amounts = dict(books.capacity), dict(books.allocatable)
        memory = [(pool.node, pool.page_size, size) for pool, size in books.reserved_memory.items()]
        cpus = str(books.reserved_cpus)
        record = _Record(VERSION, self._boot_id, *amounts, cpus, memory, books.has_extended_resources)
        self._files.replace(self._path, msgspec.json.encode(record))
