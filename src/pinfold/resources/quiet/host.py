"""Reads and writes the host's settings, through the part of the host that has each. For one thread."""

import contextlib
import errno
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from pinfold.config.programs import AgentConfig
from pinfold.host.cgroupfs import CGROUP_DIRECTORY, GONE, read
from pinfold.host.cpufiles import CPU_DIR
from pinfold.host.files import Files
from pinfold.model.cpuset import CpuSet
from pinfold.resources.quiet.cpusets import Cpusets
from pinfold.resources.quiet.irqbalance import Irqbalance
from pinfold.resources.quiet.journal import Journal
from pinfold.resources.quiet.masks import KernelMasks, parse_mask
from pinfold.resources.quiet.power import Power
from pinfold.resources.quiet.rules.desired import Desired
from pinfold.resources.quiet.rules.settings import (
    BANS,
    POWER,
    Change,
    Kind,
    Leftovers,
    Notes,
    Observed,
    Remember,
    Setting,
    Write,
    agree,
    ancestors,
    is_among,
)
from pinfold.resources.quiet.tasks import RootTasks

_GONE = (*GONE, errno.ESRCH)


class Part(Protocol):
    """Both raise OSError. With an errno of `_GONE`, there is no such setting any more."""

    def read(self, setting: Setting) -> str: ...

    def write(self, setting: Setting, value: str) -> None: ...


class QuietHost:
    def __init__(self, config: AgentConfig, files: Files, journal: Journal) -> None:
        self._path = config.host_path
        self._journal = journal
        root, exempt = config.quiet.root or config.host_root, config.quiet.exempt
        cgroups = config.host_path(CGROUP_DIRECTORY)
        self._cpusets = Cpusets(cgroups, config.host_path(CPU_DIR), exempt, files)
        self._tasks = RootTasks(cgroups, config.host_path("/proc"), exempt, files)
        self._masks = KernelMasks(root, files)
        self._irqbalance = Irqbalance(root)
        self._power = Power(root / CPU_DIR.lstrip("/"), config.host_path("/sys/class/thermal"), files)
        self._parts: dict[Kind, Part] = {
            **dict.fromkeys((Kind.WORKQUEUES, Kind.WATCHDOG, Kind.IRQ_DEFAULT, Kind.IRQ), self._masks),
            **dict.fromkeys((Kind.CONTROLLER, Kind.CPUSET, Kind.PAUSE), self._cpusets),
            **dict.fromkeys((Kind.THREAD, Kind.SHELTER), self._tasks),
            **dict.fromkeys(BANS, self._irqbalance),
            **dict.fromkeys(POWER, self._power),
        }

    def observe(self, desired: Desired, containers: Collection[str | None] | None) -> Observed:
        """`containers` has the cgroups of all containers. With None, no new pause container is looked for."""
        notes, needed, failures = self._journal.notes, list[Setting](), dict[Setting, str]()

        def find(settings: Callable[[], Iterable[Setting]], *kinds: Kind) -> None:
            try:
                needed.extend(settings())
            except (OSError, ValueError) as error:
                failures[Setting(kinds[0], "*")] = _failure("find the host's settings of", kinds[0], error)
                needed.extend(setting for setting in notes if setting.kind in kinds)

        inherited = ancestors(notes)  # Up to the round that restores them.
        moves_irqs = desired.quiet or desired.pci_addresses
        if moves_irqs or Kind.IRQ in inherited:
            find(self._masks.settings, Kind.IRQ, Kind.IRQ_DEFAULT, Kind.WORKQUEUES, Kind.WATCHDOG)
            find(self._irqbalance.settings, *BANS)
        if desired.quiet or Kind.THREAD in inherited:
            find(self._tasks.settings, Kind.THREAD, Kind.SHELTER)
        if desired.quiet:
            find(self._cpusets.of_host, Kind.CPUSET, Kind.CONTROLLER)
        if desired.for_pauses:
            needed += (
                one for one in notes if one.kind is Kind.PAUSE and not is_among(one.name, containers or ())
            )
            if containers is not None:
                others = (name for name in self._cpusets.of_pods() if not is_among(name, containers))
                find(lambda: (Setting(Kind.PAUSE, name) for name in others), Kind.PAUSE)
        policies = self._power.policies(desired.tuned)
        needed += self._power.settings(desired.tuned, policies)

        values = {}
        for setting in dict.fromkeys((*needed, *notes)):
            try:
                values[setting] = self._parts[setting.kind].read(setting)
            except (OSError, ValueError) as error:
                if not _is_gone(error):
                    failures[setting] = _failure("read", setting, error)
        return Observed(
            values,
            stale=notes.keys() - needed,
            idle_pauses={one for one in values if one.kind is Kind.PAUSE and self._cpusets.is_idle(one.name)},
            notes=notes,
            failures=failures,
            device_irqs=self._device_irqs(desired.pci_addresses),
            policies=policies,
            leftovers=self._leftovers() if moves_irqs else Leftovers(),
        )

    def apply(self, observed: Observed, writes: Sequence[Write], online: CpuSet) -> Observed:
        """Undoing needs no new note, so it goes on with a full disk."""
        notes, failures, unnoted = dict(observed.notes), dict(observed.failures), None
        for write in writes:
            if isinstance(write, Remember):
                notes = dict(write.notes)
                unnoted = self._store(notes)
            elif unnoted and not write.is_undoing:
                failures[write.setting] = unnoted
            else:
                try:
                    self._make(write, online)
                    note = write.note
                except (OSError, ValueError) as error:
                    if not _is_gone(error):
                        failures[write.setting] = _failure("set", write.setting, error)
                        continue
                    note = None
                notes.pop(write.setting, None)
                notes.update({write.setting: note} if note else {})
        self._store(notes)  # The notes before these cover the same values, and the next round tries again.
        return replace(observed, notes=self._journal.notes, failures=failures)

    def _make(self, change: Change, online: CpuSet) -> None:
        setting, part = change.setting, self._parts[change.setting.kind]
        part.write(setting, change.value)
        if change.is_undoing or setting.kind in BANS:
            return
        if not agree(setting.kind, shown := part.read(setting), change.value, online):
            raise ValueError(f"the kernel shows {shown!r}, not {change.value!r}")

    def _store(self, notes: Notes) -> str | None:
        try:
            self._journal.store(notes)
        except OSError as error:
            return f"cannot note the host's settings before changing them: {error}"
        return None

    def _device_irqs(self, pci_addresses: Iterable[str]) -> dict[str, list[int]]:
        """A device has none until its driver starts it."""
        devices = self._path("/sys/bus/pci/devices")
        return {
            address: [int(path.name) for path in (devices / address).glob("msi_irqs/*")]
            for address in pci_addresses
            if (devices / address).exists()
        }

    def _leftovers(self) -> Leftovers:
        def text(path: Path) -> str:
            with contextlib.suppress(OSError, ValueError):
                return read(str(path))
            return ""

        queues: list[Path] = []
        with contextlib.suppress(OSError):  # Interfaces come and go with pods.
            queues += self._path("/sys/class/net").glob("*/queues/rx-*/rps_cpus")
        rps_cpus = CpuSet.union(parse_mask(text(path)) for path in queues)
        return Leftovers(text(self._path("/proc/cmdline")), tuple(self._masks.fixed_irqs()), rps_cpus)


def _is_gone(error: OSError | ValueError) -> bool:
    return isinstance(error, OSError) and error.errno in _GONE


def _failure(verb: str, what: object, error: OSError | ValueError) -> str:
    return f"cannot {verb} {what}: {getattr(error, 'strerror', None) or error}"
