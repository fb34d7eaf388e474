"""Merges patches into one driver's devices on one node. A patch applies there wholly or not at all."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.device import CPU_DRIVER, Carving, Device
from pinfold.model.errors import InputError
from pinfold.model.machine import Machine
from pinfold.patches.rules.carve import piece, split, units
from pinfold.patches.rules.edit import NO_EDIT, Edit, edited, with_taints, with_values
from pinfold.patches.rules.match import Match
from pinfold.patches.rules.patch import PRIORITY, Patch


@dataclass(frozen=True, slots=True)
class Outcome:
    patch: Patch
    devices: frozenset[str] = frozenset()  # As they are named before any is carved.
    cpus: CpuSet = NO_CPUS  # Those that it taints.
    refusal: str = ""
    error: str = ""


@dataclass(frozen=True, slots=True)
class Merged:
    edits: Mapping[str, Edit] = field(default_factory=dict)  # For every device, carved ones too.
    carving: Carving = field(default_factory=Carving)
    outcomes: tuple[Outcome, ...] = ()

    def apply(self, devices: Iterable[Device]) -> tuple[Device, ...]:
        """Highest priority first. A device that the patches have yet to be held against is left out."""
        patched = (edited(one, self.edits[one.name]) for one in devices if one.name in self.edits)
        return tuple(sorted(patched, key=_rank))


@dataclass(slots=True)
class _Unit:
    """The least that a patch can single out: a device, or a CPU or core of a grouped one."""

    parent: Device
    device: Device
    is_part: bool
    edit: Edit = NO_EDIT
    cut_by: tuple[int, ...] = ()  # The patches that named its CPUs.
    alone: bool = False


def merge(
    machine: Machine,
    driver: str,
    devices: Sequence[Device],
    matches: Iterable[Match],
    *,
    local: Iterable[Match] = (),
    max_taints: int,
) -> Merged:
    ordered = [*local, *sorted(matches, key=lambda one: one.patch.precedence)]
    named = CpuSet.union(one.patch.filter.cpus or NO_CPUS for one in ordered)
    parts = {
        device.name: _units(machine, device, named if driver == CPU_DRIVER else NO_CPUS) for device in devices
    }
    everything = [unit for own in parts.values() for unit in own]
    spare = machine.online - CpuSet.union(device.cpus for device in devices)
    outcomes, vacated = [], NO_CPUS
    for number, one in enumerate(ordered):
        try:
            outcome = _admit(number, one, driver, everything, spare, max_taints)
        except InputError as error:
            outcome = Outcome(one.patch, refusal=str(error))
        outcomes.append(outcome)
        if one.patch.vacates and not one.patch.dry_run:
            vacated |= outcome.cpus
    carving = _carving(everything, vacated)
    edits = {}
    for device in devices:
        own = parts[device.name]
        if not own[0].is_part:
            edits[device.name] = own[0].edit
            continue
        by_cpu = {cpu: unit.edit for unit in own for cpu in unit.device.cpus}
        edits |= {one.name: by_cpu[one.cpus.lowest] for one in split(machine, device, carving)}
    return Merged(edits, carving, tuple(outcomes))


def _units(machine: Machine, device: Device, named: CpuSet) -> list[_Unit]:
    if not (device.shareable and device.cpus & named):
        return [_Unit(device, device, is_part=False)]
    # With the whole device's capacity, which is what a patch's is held against.
    singles = (
        replace(piece(machine, device, device.name, cpus), capacity=device.capacity) for cpus in units(device)
    )
    return [_Unit(device, single, is_part=True) for single in singles]


def _admit(
    number: int, one: Match, driver: str, everything: list[_Unit], spare: CpuSet, most: int
) -> Outcome:
    """Changes the units only once all of them can take the patch. Raises InputError."""
    if one.refusal:
        raise InputError(one.refusal)
    patch, named = one.patch, one.patch.filter.cpus
    touched = [
        u for u in everything if u.parent.name in one.devices and (named is None or u.device.cpus & named)
    ]
    # An attribute must be true of all of a device, while one bad CPU is enough to taint it.
    valued = [u for u in touched if named is None or u.device.cpus <= named]
    tainted, cpus = touched if patch.taints else [], NO_CPUS
    if patch.taints and driver == CPU_DRIVER:
        cpus = CpuSet.union(unit.device.cpus for unit in touched)
        if named is not None:
            by_cpus_alone = not (patch.filter.device or patch.filter.device_class or patch.filter.selectors)
            cpus = (cpus | spare if by_cpus_alone else cpus) & named
        tainted = [unit for unit in everything if unit.device.cpus & cpus]
    changes = {id(unit): (unit, with_taints(unit.edit, patch, unit.device, most)) for unit in tainted}
    for unit in valued if patch.attributes or patch.capacity else ():
        _, edit = changes.get(id(unit), (unit, unit.edit))
        changes[id(unit)] = unit, with_values(edit, patch, driver, unit.device, unit.parent)
    for unit, edit in () if patch.dry_run else changes.values():
        unit.edit = edit
        if named is not None and unit.is_part:
            unit.cut_by += (number,)
            unit.alone |= bool(patch.taints)
    return Outcome(patch, frozenset(unit.parent.name for unit, _ in changes.values()), cpus, error=one.error)


def _carving(everything: Iterable[_Unit], vacated: CpuSet) -> Carving:
    singles = NO_CPUS
    groups: dict[tuple[str, tuple[int, ...]], CpuSet] = {}
    for unit in everything:
        if unit.alone:
            singles |= unit.device.cpus
        elif unit.cut_by:
            key = unit.parent.name, unit.cut_by
            groups[key] = groups.get(key, NO_CPUS) | unit.device.cpus
    return Carving(singles, tuple(groups.values()), vacated)


def _rank(device: Device) -> int:
    priority = device.attributes.get(PRIORITY, 0)
    return -priority if isinstance(priority, int) else 0
