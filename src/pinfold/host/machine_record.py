"""The machine as the claims know it. An unplugged CPU leaves no trace of its place in sysfs."""

import contextlib
from dataclasses import replace
from itertools import starmap
from pathlib import Path

import msgspec

from pinfold.host.files import read_record, replace_file
from pinfold.host.records import VERSION, Header, Small, decode_current
from pinfold.model.device import CPU_DRIVER
from pinfold.model.errors import InputError
from pinfold.model.machine import CoreType, Cpu, Machine

_NAME = "machine"


class _Record(Header, rename="camel"):
    smt_enabled: bool
    cpus: list[tuple[Small, int, int | None, int, int, CoreType, int]]


def remembered(ledger_directory: Path, boot_id: str, found: Machine, *, may_grow: bool = True) -> Machine:
    """`found`, unless it differs while claims are held: their devices must keep their names.

    `may_grow` says that a further CPU renames no device.
    """
    with contextlib.suppress(OSError, InputError):
        record = decode_current(read_record(ledger_directory / _NAME), boot_id, _Record)
        if record and any(ledger_directory.glob(f"{CPU_DRIVER}_*.json")):
            known = replace(found, cpus=tuple(starmap(Cpu, record.cpus)), smt_enabled=record.smt_enabled)
            if known.online - found.online or (found.online - known.online and not may_grow):
                return replace(known, offline=(found.offline | found.online) - known.online)
    return found


def remember(ledger_directory: Path, boot_id: str, machine: Machine) -> None:
    cpus = [(c.id, c.core, c.l3, c.numa, c.socket, c.type, c.raw_core_id) for c in machine.cpus]
    record = _Record(VERSION, boot_id, machine.smt_enabled, cpus)
    replace_file(ledger_directory / _NAME, msgspec.json.encode(record))
