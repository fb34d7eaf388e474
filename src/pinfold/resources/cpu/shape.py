"""The node's CPUs, and the devices made of them: at start, and as they change."""

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import structlog

from pinfold.config.programs import AgentConfig
from pinfold.core.state import NodeState
from pinfold.daemon.signal import wait_or_timeout
from pinfold.daemon.store import Store
from pinfold.daemon.watches import Watch
from pinfold.environment import Environment
from pinfold.host.cgroup_sources import pod_cpuset_sources
from pinfold.host.cgroupfs import CGROUP_DIRECTORY
from pinfold.host.cpufiles import CPU_DIR
from pinfold.host.files import Files
from pinfold.host.pod_cpuset import Kubepods, PodCpuset
from pinfold.host.sysfs import Sysfs
from pinfold.host.topology import read_machine
from pinfold.model.books import KubeletBooks
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.device import NO_NAMES, CpuOffer, DeviceNames
from pinfold.model.errors import InputError
from pinfold.model.layout import CDI_DIRECTORY, LEDGER_FOLDER
from pinfold.model.machine import Machine
from pinfold.model.notice import Notice
from pinfold.model.sources import Source
from pinfold.resources.cpu.rules.names import with_held
from pinfold.resources.cpu.rules.offer import offer
from pinfold.resources.cpu.rules.reshape import found_at_start, joined, reshaped
from pinfold.resources.cpu.rules.state import CpuState
from pinfold.resources.cpu.shape_records import NamesFile, are_claims_held, recorded, remember, remembered

log = structlog.get_logger()

_LOOK_SECONDS = 1.0
# The kernel lists a CPU as online before its caches, its NUMA node and the cpusets show it.
_SETTLE_SECONDS = 0.25


def read_shape(
    config: AgentConfig, books: KubeletBooks | None, ledger_directory: Path, boot_id: str, files: Files
) -> tuple[Machine, CpuOffer]:
    found = read_machine(config.host_root, config.sysfs_overlay)
    names = None
    with contextlib.suppress(InputError):  # `Shape` reports it.
        names = NamesFile(config.host_path(config.kubelet_root), files).read()
    last = recorded(ledger_directory, boot_id, found)
    if names is None and last:
        with contextlib.suppress(InputError):  # The flags may not fit that machine.
            names = _offer(config, books or KubeletBooks(), replace(last, barred=NO_CPUS), NO_NAMES).names
    machine, names = remembered(ledger_directory, boot_id, found), names or NO_NAMES
    if last and are_claims_held(ledger_directory):  # They need an agent, whatever has become of the CPUs.
        return _fitted(config, books, machine, last, names)[:2]
    return machine, _offer(config, books, machine, names)


def cpu_sources(sysfs: Sysfs, kubepods: Kubepods) -> Iterator[Source]:
    """Of the CPUs that are online, and of those that pods may use."""
    yield Source(str(sysfs.locate(CPU_DIR)), ("online",))  # Under a --host-root it may be a plain file.
    yield from pod_cpuset_sources(kubepods)


def _fitted(
    config: AgentConfig, books: KubeletBooks | None, machine: Machine, known: Machine, names: DeviceNames
) -> tuple[Machine, CpuOffer, Notice | None]:
    """The offer for `machine`, or else what is left of that for `known`. Raises InputError if none fits."""
    try:
        return machine, _offer(config, books, machine, names), None
    except InputError as error:
        message = f"the node's CPUs have changed, and the agent's settings no longer fit: {error}"
    barred = machine.barred & known.online
    before = _offer(config, books, replace(known, barred=NO_CPUS), names)
    left = tuple(device for device in before.devices if not device.cpus & barred)
    offered = replace(before, devices=left, barred=barred)
    return replace(known, barred=barred), offered, Notice("CPUsNotOffered", message)


def _offer(config: AgentConfig, books: KubeletBooks | None, machine: Machine, names: DeviceNames) -> CpuOffer:
    if config.retire or config.rdt.only:
        return CpuOffer((), NO_CPUS, shared=machine.usable, names=names)
    offered = offer(machine, config.cpu, names, books)
    # Without the books nothing is published, so such an offer uses up no names.
    return offered if books else replace(offered, names=names)


class Shape:
    """It looks once when it is made: the agent may have waited long for its turn since `read_shape`."""

    def __init__(self, config: AgentConfig, env: Environment, store: Store[NodeState]) -> None:
        self._config = config
        self._env = env
        self._store = store
        self._kubepods = Kubepods(config.host_path(CGROUP_DIRECTORY))
        self._sysfs = Sysfs(config.host_root, config.sysfs_overlay)
        self._file = NamesFile(config.host_path(config.kubelet_root), env.files)
        self._saved = self._read_names()
        self._has_warned = False
        self._seen = self._glance()
        self.books = store.state.kubelet  # Those that the offer was made with.
        self._new_books = store.changes(lambda node: (node.kubelet,))
        self._books_changed = self._new_books.connect()
        known, state = store.state.machine, CpuState.of(store.state)
        names = self._saved or with_held(state.whole_offer.names, state.grants.values())
        machine, offered, misfit = _fitted(config, self.books, joined(known, self._read()), known, names)
        self._save(offered.names)
        store.commit(*reshaped(store.state, machine, offered))
        self._remember(machine)
        for notice in filter(None, (misfit, *found_at_start(store.state))):
            store.notify(notice)

    async def _retire(self) -> None:
        await self._store.until(lambda node: not CpuState.of(node).grants)
        with contextlib.suppress(OSError):
            self._file.remove()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            if self._config.retire:
                tasks.create_task(self._retire())
            with self._env.watches.watch("shape", wakes=True) as watch:
                self._new_books.connect(watch.stirred)
                await self._follow(watch)

    async def _follow(self, watch: Watch) -> None:
        while True:
            if self._store.state.kubelet == self.books:
                pause = self._env.clock.until_beat(_LOOK_SECONDS)
                if watch.is_calm:
                    await watch.rest()
                    pause = _LOOK_SECONDS / 2  # As `Unplugging`, which may have CPUs to give back.
                await wait_or_timeout(self._books_changed, pause)
            await watch.renew(cpu_sources(self._sysfs, self._kubepods))
            self._books_changed.clear()
            await self._adopt(self._store.state.machine)
            try:
                while (seen := self._glance()) != self._seen:
                    found = await asyncio.to_thread(self._read)
                    await asyncio.sleep(_SETTLE_SECONDS)
                    if found == await asyncio.to_thread(self._read):
                        await self._adopt(joined(self._store.state.machine, found))
                        self._seen = seen
            except InputError as error:
                log.debug("cannot read the machine's CPUs", error=str(error))
                watch.stirred.set()
            if (
                names := CpuState.of(self._store.state).whole_offer.names
            ) != self._saved and not self._config.retire:
                await asyncio.to_thread(self._save, names)
                watch.stirred.set()

    def _glance(self) -> tuple[CpuSet | None, PodCpuset | None]:
        return self._sysfs.cpu_list(f"{CPU_DIR}/online"), self._kubepods.cpuset()

    def _read(self) -> Machine:
        return read_machine(self._config.host_root, self._config.sysfs_overlay)

    async def _adopt(self, machine: Machine) -> None:
        known, before = self._store.state.machine, CpuState.of(self._store.state).whole_offer
        if machine == known and self._store.state.kubelet == self.books:
            return
        books = self._store.state.kubelet
        machine, offered, misfit = await asyncio.to_thread(
            _fitted, self._config, books, machine, known, before.names
        )
        if misfit:
            self._store.notify(misfit)
        await asyncio.to_thread(self._save, offered.names)  # Before any new name can be allocated.
        self.books = books
        self._store.commit(*reshaped(self._store.state, machine, offered))
        await asyncio.to_thread(self._remember, machine)

    def _remember(self, machine: Machine) -> None:
        with contextlib.suppress(OSError):  # A ledger that cannot be written fails each claim by name.
            remember(
                self._config.host_path(CDI_DIRECTORY) / LEDGER_FOLDER,
                self._env.boot_id,
                machine,
                self._env.files,
            )

    def _read_names(self) -> DeviceNames | None:
        try:
            return self._file.read()
        except InputError as error:
            message = (
                f"{error}; the devices are named anew, so recreate the pods that wait for this node's CPUs"
            )
            self._store.notify(Notice("LedgerDamaged", message))
            return None

    def _save(self, names: DeviceNames) -> None:
        """What fails here is tried again at each look."""
        if names != self._saved and not self._config.retire and self._store.state.kubelet:
            try:
                self._file.write(names)
            except OSError as error:
                if not self._has_warned:
                    log.warning("cannot record the devices' names; trying again", error=str(error))
                self._has_warned = True
            else:
                self._saved, self._has_warned = names, False
