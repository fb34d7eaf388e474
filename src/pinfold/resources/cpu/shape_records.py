"""What is remembered of the node's shape: the machine as the claims know it, and the devices' names."""

import contextlib
from dataclasses import replace
from pathlib import Path

import msgspec

from pinfold.host.files import Files, read_record
from pinfold.host.records import VERSION, Header, Small, decode_current
from pinfold.model.cpuset import CpuSet
from pinfold.model.device import CPU_DRIVER, DeviceNames
from pinfold.model.errors import InputError
from pinfold.model.machine import CoreType, Cpu, Machine
from pinfold.resources.cpu.rules.reshape import joined


class _Names(msgspec.Struct):
    devices: dict[str, str]
    groups: dict[str, str]


class NamesFile:
    def __init__(self, kubelet_root: Path, files: Files) -> None:
        self._files = files
        self.path = kubelet_root / "plugins" / CPU_DRIVER / "device-names"

    def read(self) -> DeviceNames | None:
        """None if there is no such file. Raises InputError for a damaged one."""
        try:
            record = msgspec.json.decode(read_record(self.path), type=_Names)
            return DeviceNames(_parsed(record.devices), _parsed(record.groups))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"cannot read {self.path}: {error}") from None

    def write(self, names: DeviceNames) -> None:
        """Raises OSError."""
        devices, groups = (
            {name: str(cpus) for name, cpus in table.items()} for table in (names.devices, names.groups)
        )
        self._files.make_directory(self.path.parent, 0o750)
        self._files.replace(self.path, msgspec.json.encode(_Names(devices, groups)))
        self._files.sync(self.path)

    def remove(self) -> None:
        self._files.remove(self.path)


def _parsed(table: dict[str, str]) -> dict[str, CpuSet]:
    return {name: CpuSet.parse(cpus) for name, cpus in table.items()}


_MACHINE_FILE = "machine"


class _Machine(Header, rename="camel"):
    smt_enabled: bool
    cpus: list[tuple[Small, int, int | None, int, int, CoreType, int]]
    ranks: dict[Small, Small] = msgspec.field(default_factory=dict)  # By CPU, where it is not 0.


def recorded(ledger_directory: Path, boot_id: str, found: Machine) -> Machine | None:
    """The machine of the last agent since boot. What the record does not tell is as in `found`."""
    with contextlib.suppress(OSError, InputError):
        if record := decode_current(read_record(ledger_directory / _MACHINE_FILE), boot_id, _Machine):
            cpus = tuple(Cpu(*fields, rank=record.ranks.get(fields[0], 0)) for fields in record.cpus)
            known = replace(found, cpus=cpus, smt_enabled=record.smt_enabled)
            return replace(known, offline=(found.offline | found.online) - known.online)
    return None


def remembered(ledger_directory: Path, boot_id: str, found: Machine) -> Machine:
    """`found`, and while claims are held also the CPUs that have been unplugged under them."""
    known = recorded(ledger_directory, boot_id, found)
    return joined(known, found) if known and are_claims_held(ledger_directory) else found


def are_claims_held(ledger_directory: Path) -> bool:
    return any(ledger_directory.glob(f"{CPU_DRIVER}_*.json"))


def remember(ledger_directory: Path, boot_id: str, machine: Machine, files: Files) -> None:
    cpus = [(c.id, c.core, c.l3, c.numa, c.socket, c.type, c.raw_core_id) for c in machine.cpus]
    record = _Machine(
        VERSION, boot_id, machine.smt_enabled, cpus, {c.id: c.rank for c in machine.cpus if c.rank}
    )
    files.replace(ledger_directory / _MACHINE_FILE, msgspec.json.encode(record))
