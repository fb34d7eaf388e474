"""Patches decide which CPUs a device grants, and which the shared pool has.

The last carving is kept, so that no restart puts a container on an offline CPU before a list says so.
"""

import asyncio
import json
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import structlog

from pinfold.config.programs import AgentConfig
from pinfold.core.state import NodeState
from pinfold.daemon.store import Store
from pinfold.host.files import Files, read_record
from pinfold.model.cpuset import CpuSet
from pinfold.model.device import CPU_DRIVER, Carving, Device, HeldCpus
from pinfold.model.layout import CDI_DIRECTORY, LEDGER_FOLDER
from pinfold.resources.cpu.rules.limits import offered_now
from pinfold.resources.cpu.rules.moving.reasons import leaving
from pinfold.resources.cpu.rules.reshape import carved
from pinfold.resources.cpu.rules.state import CpuState
from pinfold.slices.features import ServerFeatures

log = structlog.get_logger()

MAX_GROUPS = 1024


class CpuCarver:
    def __init__(self, config: AgentConfig, store: Store[NodeState], files: Files) -> None:
        self._store = store
        self._file = CarvingFile(
            config.host_path(config.kubelet_root) / "plugins" / CPU_DRIVER,
            files,
            former=config.host_path(CDI_DIRECTORY) / LEDGER_FOLDER,
            is_retiring=config.retire,
        )
        self.saved = self._file.read()
        self._is_written = False  # What was read may lie in the former place.
        store.commit(carved(store.state, self.saved))

    async def carve(self, carving: Carving, *, is_complete: bool) -> None:
        if not is_complete:
            saved = self.saved
            carving = Carving(saved.singles | carving.singles, saved.groups, saved.vacated | carving.vacated)
        self._store.commit(carved(self._store.state, carving))
        if is_complete and (carving != self.saved or not self._is_written):
            try:
                await asyncio.to_thread(self._file.write, carving)
            except OSError as error:
                log.warning("cannot record the offline CPUs; a restart reads them anew", error=str(error))
            else:
                self.saved, self._is_written = carving, True

    def pieces(self, node: NodeState) -> Sequence[Device]:
        return CpuState.of(node).offer.devices

    def deliverable(
        self, node: NodeState, features: ServerFeatures, usable: Collection[str]
    ) -> Sequence[Device]:
        state = CpuState.of(node)
        left = replace(state.offer, devices=tuple(one for one in state.offer.devices if one.name in usable))
        return offered_now(node, left, features)

    def held(self, node: NodeState) -> Sequence[HeldCpus]:
        return [
            HeldCpus(uid, share.request, share.device, share.cpus | share.transit)
            for uid, grant in CpuState.of(node).grants.items()
            for share in grant.shares
        ]

    def leaving(self, node: NodeState, cpus: CpuSet) -> Collection[str]:
        return leaving(node, cpus)


class CarvingFile:
    def __init__(
        self, directory: Path, files: Files, *, former: Path | None = None, is_retiring: bool = False
    ) -> None:
        """`former` is where release 0.1 kept it. A retiring agent leaves no record behind."""
        self._files = files
        self.path = directory / "carving"
        self._paths = [self.path, *([former / "carving"] if former else ())]
        self._is_retiring = is_retiring

    def read(self) -> Carving:
        """A damaged file counts as none: the patches restore it."""
        try:
            saved = json.loads(read_record(next(filter(os.path.lexists, self._paths), self.path)))
            if len(saved["groups"]) > MAX_GROUPS:
                return Carving()
            groups = tuple(CpuSet.parse(group) for group in saved["groups"])
            return Carving(CpuSet.parse(saved["singles"]), groups, CpuSet.parse(saved["vacated"]))
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
            return Carving()

    def write(self, carving: Carving) -> None:
        """Raises OSError."""
        obsolete = self._paths
        if carving != Carving() and not self._is_retiring:
            groups = [str(group) for group in carving.groups]
            saved = {"singles": str(carving.singles), "groups": groups, "vacated": str(carving.vacated)}
            self._files.make_directory(self.path.parent, 0o750)
            self._files.replace(self.path, json.dumps(saved).encode())
            self._files.sync(self.path)  # A failing CPU may well crash the node.
            obsolete = self._paths[1:]
        for path in obsolete:
            self._files.remove(path)
