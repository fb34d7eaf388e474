"""Notes the shared pool in the ledger, for the standby."""

import asyncio
from pathlib import Path

import msgspec
import structlog

from pinfold.core.state import NodeState
from pinfold.daemon.store import Store
from pinfold.environment import Environment
from pinfold.host.records import VERSION, Header
from pinfold.model.layout import POOL_FILE
from pinfold.resources.cpu.rules.state import Confinement, CpuState

log = structlog.get_logger()

_RETRY_SECONDS = 5.0


class _Record(Header, rename="camel"):
    cpus: str
    usable: str  # All that pods may have.


class PoolRecord:
    """A prepare call need not wait for it: the standby also keeps to the claims' own records."""

    def __init__(
        self, ledger_directory: Path, env: Environment, store: Store[NodeState], *, is_retiring: bool
    ) -> None:
        self._path = ledger_directory / POOL_FILE
        self._env = env
        self._store = store
        self._is_retiring = is_retiring
        self._changed = store.changes(lambda node: (CpuState.of(node), node.machine, node.unplugged))

    async def keep(self) -> None:
        saved = problem = None
        async for _ in self._changed.follow():
            while (content := self._content(self._store.state)) != saved:
                try:
                    await asyncio.to_thread(self._save, content)
                except OSError as error:
                    if str(error) != problem:
                        log.warning(
                            "cannot note the shared pool for the standby; trying again", error=str(error)
                        )
                    problem = str(error)
                    await asyncio.sleep(_RETRY_SECONDS)
                else:
                    saved, problem = content, None

    def _content(self, node: NodeState) -> bytes:
        """Empty if the standby is to confine nothing."""
        if self._is_retiring and not CpuState.of(node).grants:
            return b""
        cpus = map(str, (Confinement(node).pool, node.machine.usable))
        return msgspec.json.encode(_Record(VERSION, self._env.boot_id, *cpus))

    def _save(self, content: bytes) -> None:
        if content:
            self._env.files.replace(self._path, content)
        else:
            self._env.files.remove(self._path)
