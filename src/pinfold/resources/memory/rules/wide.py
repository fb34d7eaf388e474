"""Under `singleNUMANode`, one device has the main memory of all NUMA nodes, and one each page size.

The books stay by NUMA node: each share of such a device is booked on one.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from pinfold.config.memory import MemoryConfig
from pinfold.model.alignment import anywhere
from pinfold.model.allocation import consumed
from pinfold.model.claim import AllocationResult, Claim
from pinfold.model.device import Device
from pinfold.model.errors import ClaimError, HeldError
from pinfold.model.machine import Machine
from pinfold.model.memory import MemoryKind, resource_name
from pinfold.model.quantity import format_bytes
from pinfold.resources.memory.rules.grant import MemoryGrant
from pinfold.resources.memory.rules.offer import SIZE, Supply, memory_devices, wide_name


def wide_devices(
    machine: Machine, supplies: Mapping[str, Supply], config: MemoryConfig
) -> dict[str, list[Supply]]:
    """By name, the supplies behind each."""
    found: dict[str, list[Supply]] = {}
    if config.single_numa_node and len(machine.numa_nodes) > 1:
        for supply in supplies.values():
            if supply.node.kind is MemoryKind.DRAM and not (supply.on_demand or supply.node.movable_only):
                found.setdefault(wide_name(supply.pool.page_size), []).append(supply)
    return found


def published_memory(
    machine: Machine, supplies: Mapping[str, Supply], config: MemoryConfig, grants: Iterable[MemoryGrant] = ()
) -> tuple[Device, ...]:
    """Less what `grants` hold under a name from before the setting changed: no device is charged for it."""
    wide = wide_devices(machine, supplies, config)
    names = {supply.name: name for name, members in wide.items() for supply in members}
    left = dict(supplies)
    for share in (share for grant in grants for share in grant.shares):
        if (supply := left.get(share.supply)) and share.device != names.get(share.supply, share.supply):
            left[share.supply] = replace(supply, size=max(supply.size - share.size, 0))
    merged = (_merged(machine, name, [left[one.name] for one in wide[name]], config) for name in wide)
    apart = {name: supply for name, supply in left.items() if name not in names}
    return (*filter(None, merged), *memory_devices(machine, apart, config))


def _merged(machine: Machine, name: str, members: Sequence[Supply], config: MemoryConfig) -> Device | None:
    if not (size := sum(supply.size for supply in members)):
        return None
    first, *others = memory_devices(machine, {one.name: replace(one, size=size) for one in members}, config)
    agreed = {k: v for k, v in first.attributes.items() if all(o.attributes.get(k) == v for o in others)}
    return replace(first, name=name, attributes={**agreed, **anywhere(machine)})


def on_numa_nodes(
    wide: Mapping[str, Sequence[Supply]], others: Collection[MemoryGrant], claim: Claim
) -> Claim:
    """As if the scheduler had chosen a NUMA node for each share of a wide device. Raises ClaimError."""
    free = free_bytes((supply for members in wide.values() for supply in members), others)
    results = list(claim.results)
    # Those with a place to be go first.
    for index in sorted(range(len(results)), key=lambda index: results[index].request not in claim.near):
        if not (members := wide.get((result := results[index]).device)):
            continue
        size, near = _size(result, members), claim.near.get(result.request)
        beside = [one for one in members if near and one.node.nearest in near.numa_nodes]
        allowed = beside if beside and near and near.is_required else members
        best = max(allowed, key=lambda one: (free[one.name] >= size, one in beside, free[one.name]))
        if size > max(free[best.name], 0):
            raise _shortage(result, size, best, free[best.name], allowed, others)
        free[best.name] -= size
        results[index] = replace(result, device=best.name)
    return replace(claim, results=tuple(results))


def free_bytes(supplies: Iterable[Supply], grants: Iterable[MemoryGrant]) -> Counter[str]:
    """By supply."""
    free = Counter({supply.name: supply.size for supply in supplies})
    for share in (share for grant in grants for share in grant.shares):
        free[share.supply] -= share.size
    return free


def _size(result: AllocationResult, members: Sequence[Supply]) -> int:
    step, whole = members[0].step, sum(supply.size for supply in members)
    advice = f"a multiple of {format_bytes(step)}"
    return 0 if result.admin_access else consumed(result, SIZE, whole, advice=advice, step=step)


def _shortage(
    result: AllocationResult,
    size: int,
    best: Supply,
    free: int,
    allowed: Sequence[Supply],
    others: Iterable[MemoryGrant],
) -> ClaimError:
    where = f"NUMA node {best.pool.node}, which" if len(allowed) == 1 else "one NUMA node, and the emptiest"
    problem = (
        f"request {result.request!r} needs {format_bytes(size)} of {resource_name(best.pool.page_size)} on "
        f"{where} has {format_bytes(max(free, 0))} free"
    )
    holders = dict(_holders({supply.name for supply in allowed if supply.size >= size}, others))
    return HeldError(problem, holders) if holders else ClaimError(f"{problem}; ask for less")


def _holders(names: Collection[str], grants: Iterable[MemoryGrant]) -> Iterator[tuple[str, str]]:
    for grant in grants:
        if size := sum(share.size for share in grant.shares if share.supply in names):
            yield grant.claim.uid, f"{grant.claim} ({format_bytes(size)})"
