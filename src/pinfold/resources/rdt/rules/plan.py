"""The writes that bring every group's masks, ceilings and CPUs to what they should be."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pinfold.model.cpuset import CpuSet
from pinfold.model.errors import InputError
from pinfold.model.originals import Note, note_for, original_of
from pinfold.resources.rdt.rules.grant import Hold, slot_name, slot_of
from pinfold.resources.rdt.rules.observed import Observed
from pinfold.resources.rdt.rules.rc_conf import RcConf
from pinfold.resources.rdt.rules.resctrl import ROOT_GROUP, CacheResource, Group, GroupMode, in_machine_units
from pinfold.resources.rdt.rules.schemata import Schemata
from pinfold.resources.rdt.rules.zones import legal_part, pack

# A page, the most that one write holds, has room for this many values in any spelling.
_VALUES_PER_WRITE = 128


class Entry(NamedTuple):
    group: str
    resource: str
    domain: int


Loans = Mapping[Entry, Note[int]]  # The values that we changed in groups that are not ours to define.
GroupWrite = tuple[str, Schemata | CpuSet]


@dataclass(slots=True)
class Plan:
    writes: list[GroupWrite] = field(
        default_factory=list
    )  # In an order that keeps claims exclusive throughout.
    loans: dict[Entry, Note[int]] = field(default_factory=dict)  # To be noted before the writes.
    masks: dict[Hold, int] = field(default_factory=dict)  # Once the writes are done.
    unserved: dict[Hold, str] = field(default_factory=dict)  # With the cause.
    shared_problem: str | None = None  # Why the shared pool's ceiling does not hold.


def plan(observed: Observed, conf: RcConf | None, loans: Loans) -> Plan:
    """For the groups that exist. Without a `conf`, its groups only make way for claims."""
    return _Planner(observed, conf, loans).plan()


class _Planner:
    def __init__(self, observed: Observed, conf: RcConf | None, loans: Loans) -> None:
        self._observed = observed
        self._conf = conf
        self._loans = loans
        self._plan = Plan()
        self._caches = {cache.name: cache for cache in observed.info.caches}
        self._masks = {l3: self._packed(l3) for l3 in observed.zones}  # By L3, then slot.
        self._taken = {l3: sum(masks.values()) for l3, masks in self._masks.items()}

    def plan(self) -> Plan:
        observed, writes = self._observed, self._plan.writes
        holds = {hold: cpus for hold, cpus in observed.desired.holds.items() if self._is_placed(hold)}
        self._plan.masks = {hold: self._masks[hold.l3][hold.slot] for hold in holds}
        online = CpuSet.union(group.cpus for group in observed.groups.values())
        cpus = {
            group.name: online & CpuSet.union(own for hold, own in holds.items() if hold.slot == slot)
            for slot, group in observed.slots.items()
        }
        staying = {name: observed.groups[name].cpus & wanted for name, wanted in cpus.items()}
        writes += [(name, kept) for name, kept in staying.items() if kept != observed.groups[name].cpus]

        afterwards: list[GroupWrite] = []
        for name, group in observed.groups.items():
            changes = self._wanted(group) - group.schemata
            in_the_way = Schemata(tuple(entry for entry in changes if self._is_in_the_way(group, *entry[:2])))
            writes += _in_pages(name, in_the_way)
            afterwards += _in_pages(name, changes - in_the_way)
        for l3, masks in self._masks.items():
            for slot, mask in masks.items():
                halves = Schemata.of({cache.name: {l3: mask} for cache in observed.info.l3})
                writes += _in_pages(slot_name(slot), halves - observed.slots[slot].schemata)
        writes += afterwards
        writes += [(name, wanted) for name, wanted in cpus.items() if wanted != staying[name]]
        return self._plan

    def _packed(self, l3: int) -> dict[int, int]:
        observed = self._observed
        ways = {
            hold.slot: hold.ways
            for hold in observed.desired.holds
            if hold.l3 == l3 and hold.slot in observed.slots
        }
        present = {
            slot: observed.slots[slot].schemata.line(observed.info.l3[0].name).get(l3, 0) for slot in ways
        }
        return pack(observed.zones[l3], ways, present)

    def _is_placed(self, hold: Hold) -> bool:
        if hold.slot not in self._observed.slots:
            self._plan.unserved[hold] = (
                f"its group {slot_name(hold.slot)} cannot be made; remove another group"
            )
        elif hold.slot not in self._masks.get(hold.l3, ()):
            has_io = any(cache.io_alloc and hold.l3 in cache.domains for cache in self._observed.info.l3)
            remedy = "narrow the devices' io_alloc_cbm" if has_io else "recreate the pod"
            self._plan.unserved[hold] = f"resctrl no longer has those ways of L3 {hold.l3}; {remedy}"
        else:
            return True
        return False

    def _is_in_the_way(self, group: Group, resource: str, domain: int) -> bool:
        return resource.startswith("L3") and bool(
            group.schemata.line(resource)[domain] & self._taken.get(domain, 0)
        )

    def _wanted(self, group: Group) -> Schemata:
        """All but the masks of claims."""
        if (slot := slot_of(group.name)) is not None:
            return self._of_slot(slot, group)
        entry = self._conf.groups.get(group.name) if self._conf else None
        if entry and (entry.lines or group.ours):
            return self._configured(group, entry.schemata)
        return self._lent(group) if group.mode is GroupMode.SHAREABLE else Schemata()

    def _of_slot(self, slot: int, group: Group) -> Schemata:
        info = self._observed.info
        values = {
            cache.name: {
                l3: mask
                for l3 in cache.domains
                if slot not in self._masks.get(l3, ()) and (mask := self._open_ways(cache, l3, group))
            }
            for cache in info.l3
        }
        if info.mb:
            values["MB"] = dict.fromkeys(info.mb.domains, info.mb.maximum)
        for hold in self._observed.desired.holds:
            if hold.slot == slot and hold.ceiling:
                try:
                    ceiling = in_machine_units(hold.ceiling, info.mb)
                except InputError as error:
                    self._plan.unserved[hold] = str(error)
                else:
                    if hold.l3 in values["MB"]:
                        values["MB"][hold.l3] = ceiling
        return Schemata.of(values)

    def _configured(self, group: Group, given: Schemata) -> Schemata:
        """What is not given goes back to its default. What is given for an offline domain waits."""
        values: dict[str, dict[int, int]] = {}
        for resource in self._observed.info.resources:
            line, own = values.setdefault(resource.name, {}), given.line(resource.name)
            for domain in resource.domains:
                if not isinstance(resource, CacheResource):
                    line[domain] = resource.rounded(own.get(domain, resource.maximum))
                elif domain in own:
                    line[domain] = self._clear_of_claims(resource, domain, own[domain], group)
                elif mask := self._open_ways(resource, domain, group):
                    line[domain] = mask
        return Schemata.of(values)

    def _lent(self, group: Group) -> Schemata:
        """The root and other programs' groups give up what claims take, and get it back afterwards."""
        cap = self._shared_cap() if group.name == ROOT_GROUP else None
        entries = []
        for resource, domain, present in group.schemata:
            key = Entry(group.name, resource, domain)
            loan = self._loans.get(key)
            wanted = original = original_of(loan, present)
            if (cache := self._caches.get(resource)) and cache.level == 3:
                wanted = self._clear_of_claims(cache, domain, original, group)
                if wanted & self._observed.locked_ways(cache, domain) and wanted != present:
                    wanted = self._clear_of_claims(cache, domain, present, group)
            elif resource == "MB" and cap is not None:
                wanted = cap
            if note := note_for(loan, present, wanted):
                self._plan.loans[key] = note
            entries.append((resource, domain, wanted))
        return Schemata(tuple(entries))

    def _shared_cap(self) -> int | None:
        ceiling = self._observed.desired.shared_bandwidth
        try:
            return in_machine_units(ceiling, self._observed.info.mb) if ceiling else None
        except InputError as error:
            self._plan.shared_problem = str(error)
            return None

    def _clear_of_claims(self, cache: CacheResource, domain: int, mask: int, group: Group) -> int:
        if cache.level != 3 or not mask & (taken := self._taken.get(domain, 0)):
            return mask
        left = legal_part(cache, mask & self._observed.zones[domain].beyond(taken))
        return left or self._open_ways(cache, domain, group)

    def _open_ways(self, cache: CacheResource, domain: int, group: Group) -> int:
        """The most that a group can have whatever claims come."""
        zone = self._observed.zones.get(domain) if cache.level == 3 else None
        ways = zone.shared if zone else cache.full_mask
        return legal_part(cache, ways & ~self._observed.locked_ways(cache, domain, but=group.name))


def _in_pages(group: str, changes: Schemata) -> Iterator[GroupWrite]:
    for first in range(0, len(changes.entries), _VALUES_PER_WRITE):
        yield group, Schemata(changes.entries[first : first + _VALUES_PER_WRITE])
