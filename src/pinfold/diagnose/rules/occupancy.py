"""Who holds what on one node, from its agent's report and the cluster's claims."""

from collections.abc import Sequence
from dataclasses import replace

from pinfold.diagnose.rules.amounts import rough
from pinfold.diagnose.rules.cluster_devices import ClusterDevices
from pinfold.diagnose.rules.matching import Object, dig, name_of, untolerated
from pinfold.diagnose.rules.picture import Holder, Occupancy, states_of
from pinfold.diagnose.rules.story import shares_of
from pinfold.diagnose.rules.usage import held_by
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.device import CACHE_DRIVER, CPU_DRIVER
from pinfold.model.machine import Machine
from pinfold.model.report import NodeReport


def occupancy(node: str, report: NodeReport, claims: Sequence[Object], devices: ClusterDevices) -> Occupancy:
    """`claims` are those allocated on the node, as far as the user may see them."""
    machine, parse = Machine(report.cpus), CpuSet.parse
    grants = {uid: parse(cpus) for uid, cpus in report.grants.items()}
    claimed = CpuSet.union(grants.values())
    holders = [
        _holder(claim, grants.pop(claim["metadata"]["uid"], NO_CPUS), devices)
        for claim in claims
        if held_by(claim, devices)
    ]
    holders += [Holder(f"claim with UID {uid}", cpus) for uid, cpus in grants.items() if cpus]
    lent = parse(report.lent)
    holders = [replace(holder, lent=holder.cpus & lent) for holder in holders]
    holders.sort(key=lambda one: (one.cpus.lowest if one.cpus else 1 << 20, one.claim))
    parts = [part for part in devices.local.get(node, ()) if part.pool.driver == CPU_DRIVER]
    open_ = (part for part in parts if not part.pool.flaw and not untolerated(part.taints, ()))
    states = states_of(
        machine,
        CpuSet.union(parse(report.devices.get(part.name, "")) for part in open_),
        claimed,
        **{name: parse(getattr(report, name)) for name in ("offline", "reserved", "shared", "isolated")},
    )
    widest = max((mask.bit_length() for one in holders for mask in one.masks.values()), default=0)
    has_cache = widest or any(part.pool.driver == CACHE_DRIVER for part in devices.local.get(node, ()))
    return Occupancy(node, machine, states, holders, max(report.ways, widest) if has_cache else 0)


def _holder(claim: Object, cpus: CpuSet, devices: ClusterDevices) -> Holder:
    masks: dict[int, int] = {}
    for share in shares_of(claim):
        try:
            if share.driver == CACHE_DRIVER and (mask := int(str(share.granted["mask"]), 16)) < 1 << 64:
                masks[int(str(share.granted["l3Caches"]))] = abs(mask)
        except (KeyError, ValueError):
            continue  # The node has yet to report it.
    held = held_by(claim, devices)
    notes = [f"{rough(size)} {name}" for name, size in held.items() if name not in ("cpu", "ways")]
    if "cpu" in held and not cpus:
        notes.append(f"{held['cpu']} CPUs booked, not yet chosen")
    if "ways" in held and not masks:
        notes.append(f"{held['ways']} ways booked, not yet chosen")
    users = tuple(one["name"] for one in dig(claim, "status", "reservedFor") or ())
    return Holder(name_of(claim), cpus, masks, users, tuple(notes))
