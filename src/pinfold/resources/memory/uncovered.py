"""Keeps on record what pods do not request of their claims, which only a running container shows."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import msgspec

from pinfold.core.state import NodeState
from pinfold.daemon.recording import keep_on_record
from pinfold.daemon.store import Store
from pinfold.host.files import Files, read_record
from pinfold.host.records import VERSION, Header, decode_current
from pinfold.model.errors import InputError
from pinfold.resources.memory.rules.state import MemoryState


class _Record(Header):
    claims: Mapping[str, Mapping[int, int]]  # Bytes, by claim UID and page size.


class UncoveredRecord:
    def __init__(self, store: Store[NodeState], ledger: Path, boot_id: str, files: Files) -> None:
        self._store, self._boot_id, self._files = store, boot_id, files
        self._path = ledger / "uncovered"
        self._changed = store.changes(lambda node: (MemoryState.of(node).uncovered,))

    def recover(self) -> None:
        """A damaged file counts as none: each pod's next container restores its part."""
        with contextlib.suppress(OSError, InputError):
            if record := decode_current(read_record(self._path), self._boot_id, _Record):
                node = self._store.state
                state = MemoryState.of(node)
                held = {uid: lack for uid, lack in record.claims.items() if uid in state.grants}
                self._store.commit(node.having(replace(state, uncovered=held)))

    async def run(self) -> None:
        what = "what pods do not request of their memory claims"
        await keep_on_record(
            what, self._changed, lambda: MemoryState.of(self._store.state).uncovered, self._write
        )

    def _write(self, claims: Mapping[str, Mapping[int, int]]) -> None:
        if claims:
            self._files.replace(self._path, msgspec.json.encode(_Record(VERSION, self._boot_id, claims)))
        else:
            self._files.remove(self._path)
