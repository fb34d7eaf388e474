"""Keeps the claims' users on record, so that a restart gives no pod's claim to another."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from pinfold.core.state import NodeState
from pinfold.daemon.recording import keep_on_record
from pinfold.daemon.signal import Signal
from pinfold.daemon.store import Store
from pinfold.host.files import Files, read_record
from pinfold.host.records import VERSION, Header, decode_current
from pinfold.model.container import Sandbox
from pinfold.model.errors import InputError


class _Pod(msgspec.Struct, rename="camel"):
    sandbox_id: str
    uid: str
    namespace: str
    name: str
    cgroup_parent: str


class _Record(Header, rename="camel"):
    users: dict[str, _Pod]


class UsersRecord:
    def __init__(self, ledger_directory: Path, boot_id: str, files: Files) -> None:
        self._files = files
        self._path = ledger_directory / "users"
        self._boot_id = boot_id

    def read(self) -> dict[str, Sandbox]:
        """By claim UID. A damaged file counts as none: running containers restore most of it."""
        try:
            record = decode_current(read_record(self._path), self._boot_id, _Record)
        except (OSError, InputError):
            return {}
        users = record.users if record else {}
        return {uid: Sandbox(*msgspec.structs.astuple(pod)) for uid, pod in users.items()}

    def write(self, users: Mapping[str, Sandbox]) -> None:
        """Raises OSError."""
        if not users:
            self._files.remove(self._path)
            return
        pods = {uid: _Pod(p.id, p.uid, p.namespace, p.name, p.cgroup_parent) for uid, p in users.items()}
        self._files.replace(self._path, msgspec.json.encode(_Record(VERSION, self._boot_id, pods)))


async def record_users(store: Store[NodeState], changed: Signal, record: UsersRecord) -> None:
    await store.until(lambda node: node.in_sync)  # Before that, the record knows more than the state.
    await keep_on_record("which pods use the claims", changed, lambda: store.state.users, record.write)
