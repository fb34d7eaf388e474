"""From what the scheduler allocated to ways and a group on each L3, and what the claim is told of them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pinfold.config.rdt import Ceiling, parse_ceiling
from pinfold.model.allocation import allocated_device, consumed, narrowness, section
from pinfold.model.claim import AllocationResult, Claim, PreparedDevice
from pinfold.model.device import CACHE_DRIVER, Device
from pinfold.model.errors import ClaimError, HeldError, InputError, InvalidClaimError
from pinfold.model.granted import Granted, GrantedDevice
from pinfold.model.health import Fault, FaultKind
from pinfold.model.machine import Machine
from pinfold.resources.rdt.rules.grant import CacheGrant, Hold
from pinfold.resources.rdt.rules.offer import WAYS, CacheCapacity, device_name
from pinfold.resources.rdt.rules.resctrl import in_machine_units

_KEY = "maxBandwidth"


def max_bandwidth(claim: Claim, request: str) -> Ceiling | None:
    """The claim beats the class, then the narrower config."""
    by_rank: dict[tuple[bool, int], set[Ceiling | None]] = {}
    for config in claim.configs:
        if (rank := narrowness(config, request)) is None:
            continue
        values = section(config, "cacheConfig", (_KEY,), f"{_KEY}: 30%")
        if _KEY in values:
            try:
                ceiling = parse_ceiling(f"{values[_KEY]!s:.200}")
            except InputError as error:
                raise InvalidClaimError(f"cacheConfig.{_KEY}: {error}") from None
            by_rank.setdefault((not config.from_class, rank), set()).add(ceiling)
    first, *others = by_rank[max(by_rank)] if by_rank else {None}
    if others:
        raise InvalidClaimError(f"two configs of equal rank set {_KEY} of request {request!r}; keep one")
    return first


CDI_KIND = "dra.k8s.io/cache"
ENV_PREFIX = "DRA_CACHE_WAYS_"
HWDRC_REFUSAL = (
    "the claim sets maxBandwidth, which has no effect while HWDRC is on; "
    "leave it out, or keep the pod off nodes with the label HWDRC=enabled"
)
_ALIGN = "add a constraint with matchAttribute: dra.cpu/cacheL3ID for each pair of CPU and cache requests"


@dataclass(frozen=True, slots=True)
class CpuPart:
    """What a claim was allocated of CPUs. The kubelet may not have prepared them yet."""

    claim_uid: str
    l3s: Mapping[str, frozenset[int | None]]  # By request.
    caches: frozenset[str] = frozenset()  # Its own cache devices.

    def is_under(self, l3: int) -> bool:
        return any(l3 in l3s for l3s in self.l3s.values())


def cpu_part(machine: Machine, devices: Sequence[Device], cpus: Claim, cache: Claim) -> CpuPart:
    """`cpus` and `cache` are one claim, as each driver sees it."""
    by_name = {device.name: device.cpus & machine.online for device in devices}
    l3s: dict[str, frozenset[int | None]] = {}
    for result in cpus.results:
        if not result.admin_access:
            under = {machine.by_id[cpu].l3 for cpu in by_name.get(result.device, ())}
            l3s[result.request] = l3s.get(result.request, frozenset()) | under
    caches = frozenset(result.device for result in cache.results if not result.admin_access)
    return CpuPart(cpus.ref.uid, l3s, caches)


def grant_cache(
    capacity: CacheCapacity,
    node_name: str,
    others: Collection[CacheGrant],
    claim: Claim,
    parts: Sequence[CpuPart],
) -> CacheGrant:
    """`parts` has the claim's own CPUs, or if it has none, those of its pod's other claims."""
    if not claim.allocated or not claim.results:
        raise ClaimError("the claim has no dra.cache device allocated; recreate the pod")
    offered = {device_name(l3): l3 for l3 in capacity.l3s}
    by_l3: dict[int, list[AllocationResult]] = {}
    for result in claim.results:
        l3 = allocated_device(offered, node_name, result)
        if not result.admin_access:
            by_l3.setdefault(l3, []).append(result)
    holds = []
    for l3, results in by_l3.items():
        ways = sum(
            consumed(result, WAYS, capacity.ways, advice="a whole number of ways") for result in results
        )
        if ways < capacity.least:
            raise ClaimError(f"this machine gives no fewer than {capacity.least} ways; ask for that many")
        users = _cpu_claims(claim, results[0].request, l3, by_l3.keys(), parts)
        ceiling = _ceiling(capacity, claim, l3, results)
        holds.append(Hold(l3, _free_slot(capacity, others, l3, ways, users), ways, users, ceiling))
    return CacheGrant(claim.ref, _bare(claim.results), tuple(holds), claim.pod_claim_name)


def _cpu_claims(
    claim: Claim, request: str, l3: int, cached: Collection[int], parts: Sequence[CpuPart]
) -> tuple[str, ...]:
    users = [
        part
        for part in parts
        if part.is_under(l3) and (part.claim_uid == claim.ref.uid or device_name(l3) not in part.caches)
    ]
    if not users:
        places = {under for part in parts for l3s in part.l3s.values() for under in l3s}
        if l3 in places or not places:
            problem = "its pod claims no CPUs that could use it; add a request for dra.cpu to the claim"
        else:
            problem = f"its CPUs are under L3 {_listed(places)}; {_ALIGN}, in one claim"
        raise InvalidClaimError(
            f"request {request!r} of claim {claim.ref} has cache in L3 {l3}, but {problem}"
        )
    for part in users:
        for name, l3s in part.l3s.items():
            if l3 in l3s and (bare := l3s - set(cached)):
                raise InvalidClaimError(
                    f"request {request!r} of claim {claim.ref} has cache in L3 {l3}, but some CPUs of "
                    f"request {name!r} are under L3 {_listed(bare)}; ask for each L3 apart, and {_ALIGN}"
                )
    return tuple(part.claim_uid for part in users)


def _listed(l3s: Collection[int | None]) -> str:
    return ", ".join(sorted(str(l3).lower() for l3 in l3s))


def _ceiling(
    capacity: CacheCapacity, claim: Claim, l3: int, results: Sequence[AllocationResult]
) -> Ceiling | None:
    ceiling, *others = {max_bandwidth(claim, result.request) for result in results}
    if others:
        raise InvalidClaimError(
            f"the claim's requests on L3 {l3} share one group; give them the same maxBandwidth"
        )
    if ceiling:
        try:
            in_machine_units(
                ceiling,
                capacity.bandwidth if capacity.bandwidth and l3 in capacity.bandwidth.domains else None,
            )
        except InputError as error:
            raise ClaimError(f"maxBandwidth of request {results[0].request!r}: {error}") from None
    return ceiling


def _free_slot(
    capacity: CacheCapacity, others: Collection[CacheGrant], l3: int, ways: int, users: Sequence[str]
) -> int:
    held = [(grant.claim, hold) for grant in others for hold in grant.holds if hold.l3 == l3]
    for claim, hold in held:
        if set(hold.cpu_claims) & set(users):
            raise InvalidClaimError(
                f"its CPUs under L3 {l3} already use the cache of claim {claim}, and a CPU has one mask; "
                "ask for all the ways in one claim"
            )
    free = capacity.ways - sum(hold.ways for _, hold in held)
    slots = sorted(set(capacity.slots) - {hold.slot for _, hold in held})
    if slots and ways <= free:
        return slots[0]
    problem = (
        f"the claim needs {ways} ways and a group on L3 {l3}, where {max(free, 0)} of {capacity.ways} "
        f"ways and {len(slots)} of {len(capacity.slots)} groups are free"
    )
    if held and ways <= capacity.ways:
        raise HeldError(problem, {claim.uid: f"{claim} ({hold.ways} ways)" for claim, hold in held})
    raise ClaimError(f"{problem}: the budget has shrunk since it was allocated")


def _bare(results: Sequence[AllocationResult]) -> tuple[AllocationResult, ...]:
    return tuple(replace(result, consumed={}) for result in results)


def is_current(grant: CacheGrant, claim: Claim) -> bool:
    """Whether the grant fits the claim's present allocation: a claim can be allocated anew."""
    return grant.results == _bare(claim.results)


def cdi_edits(grant: CacheGrant) -> dict[str, dict[str, Any]]:
    """For the workload to read. It proves nothing: the cache goes with the CPUs."""
    ways = ",".join(f"{hold.l3}={hold.ways}" for hold in grant.holds)
    uid = grant.claim.uid
    name = ENV_PREFIX + uid.replace("-", "_")  # A shell drops a variable whose name has a hyphen.
    return {f"claim-{uid}": {"env": [f"{name}={ways}"]}} if ways else {}


def prepared_cache(grant: CacheGrant) -> list[PreparedDevice]:
    ids = tuple(f"{CDI_KIND}={name}" for name in cdi_edits(grant))
    return [
        PreparedDevice(
            one.parent_request, one.pool, one.device, () if one.admin_access else ids, one.share_id
        )
        for one in grant.results
    ]


def granted_cache(
    devices: Mapping[str, Device], grant: CacheGrant, masks: Mapping[int, int], faults: Sequence[Fault]
) -> Granted:
    holds = {device_name(hold.l3): hold for hold in grant.holds}
    fault = "; ".join(fault.message for fault in faults if fault.kind is FaultKind.RESCTRL)

    def described(result: AllocationResult) -> GrantedDevice:
        facts: dict[str, int | str] = {}
        # A claim's requests on one L3 have their ways in common.
        if not result.admin_access and (hold := holds.get(result.device)):
            facts = {"ways": hold.ways, "l3Caches": str(hold.l3)}
            if mask := masks.get(hold.l3):
                facts["mask"] = f"{mask:x}"
        return GrantedDevice(
            result, facts, devices.get(result.device, Device(result.device)).attributes, fault
        )

    return Granted(CACHE_DRIVER, grant.claim, tuple(map(described, grant.results)), grant.pod_claim_name)
