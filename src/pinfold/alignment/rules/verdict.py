"""Once a claim is granted: whether it lies beside its plugin devices."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from pinfold.alignment.rules.aim import Part
from pinfold.alignment.rules.devices import Devices, all_nodes, spell_devices, spell_nodes
from pinfold.core.state import NodeState
from pinfold.model.claim import Claim
from pinfold.model.container import Sandbox
from pinfold.model.cpuset import CpuSet
from pinfold.model.errors import ClaimError
from pinfold.model.notice import Notice

ALIGNED, NOT_ALIGNED = "Aligned", "NotAligned"


@dataclass(frozen=True, slots=True)
class Verdict:
    requests: Collection[str]
    is_aligned: bool
    message: str


def judge(node: NodeState, part: Part, grant: object, devices: Devices) -> Verdict | None:
    """Aligned means that each of its NUMA nodes has one of the devices, and each device one of those."""
    if not (devices and (places := part.places(node, grant))):
        return None
    own = CpuSet.union(places.values())
    is_aligned = own <= part.beside(all_nodes(devices)) and _reaches_all(part, places, devices)
    message = f"its {part.rules.noun} on {spell_nodes(own)}, and its containers have {spell_devices(devices)}"
    return Verdict(tuple(places), is_aligned, f"the claim has {message}")


def _reaches_all(part: Part, places: Mapping[str, CpuSet], devices: Devices) -> bool:
    own = CpuSet.union(places.values())
    return all(part.beside(device.numa_nodes) & own for device in devices)


def require_aligned(node: NodeState, part: Part, aimed: Claim, grant: object, devices: Devices) -> None:
    """Raises ClaimError for a request that insists."""
    places = part.places(node, grant)
    for name, place in places.items():
        if not ((near := aimed.near.get(name)) and near.is_required):
            continue
        if place <= near.numa_nodes and _reaches_all(part, places, devices):
            continue
        wanted = f"beside {spell_devices(devices)}" if devices else "on one NUMA node"
        raise ClaimError(
            f"request {name!r} must lie {wanted}, but here it would have its {part.rules.noun} on "
            f"{spell_nodes(place)}; set its alignment to preferred if that will do"
        )


def notices(claim: Claim, verdict: Verdict) -> Iterator[Notice]:
    if verdict.is_aligned:
        return
    advice = "set alignment: required to have such a pod placed again, or have an admin set singleNUMANode"
    yield Notice("NotAligned", f"{verdict.message}; {advice}", claim.ref)
    for uid, name in zip(claim.pod_uids, claim.pod_names, strict=False):
        pod = Sandbox("", uid, claim.ref.namespace, name)
        yield Notice("NotAligned", f"{claim.ref.name}: {verdict.message}; {advice}", pod)
