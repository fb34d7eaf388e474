"""From what the scheduler allocated, and the claim's parameters, to a booking on each NUMA node."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import PurePosixPath

from pinfold.model.alignment import Alignment
from pinfold.model.allocation import allocated_device, consumed, narrowness, read_alignment, section
from pinfold.model.claim import Claim
from pinfold.model.errors import ClaimError, HeldError, InvalidClaimError
from pinfold.model.memory import Pool
from pinfold.model.quantity import format_bytes
from pinfold.model.tokens import token
from pinfold.resources.memory.rules.grant import MemoryGrant, MemoryShare
from pinfold.resources.memory.rules.offer import SIZE, WOBBLE, Supply

_EXAMPLE = "mountPath: /dev/hugepages"
_KEYS = ("mountPath", "alignment")
_MAX_PATH = 1024
# The runtime needs these as they are.
_KEPT = ("/proc", "/sys", "/dev/pts")


def mount_path(claim: Claim, request: str, *, huge: bool) -> str:
    """Where a request's hugetlbfs goes, or nothing. The claim beats the class, then the narrower config."""
    by_rank: dict[tuple[bool, int], set[str]] = {}
    for config in claim.configs:
        if (rank := narrowness(config, request)) is None:
            continue
        values = section(config, "memoryConfig", _KEYS, _EXAMPLE)
        if "mountPath" in values:
            by_rank.setdefault((not config.from_class, rank), set()).add(_path(values["mountPath"]))
            if not huge and not config.from_class and request in config.requests:
                raise InvalidClaimError(
                    f"request {request!r} has a mountPath but no hugepages; move it to a request for some"
                )
    if not huge or not by_rank:
        return ""
    first, *others = sorted(by_rank[max(by_rank)])
    if others:
        raise InvalidClaimError(
            f"two configs of equal rank mount request {request!r}, at {first} and {others[0]}"
        )
    return first


def alignment_of(claim: Claim, request: str) -> Alignment | None:
    """None: the node's default. Configs rank as for `mount_path`."""
    by_rank: dict[tuple[bool, int], set[Alignment]] = {}
    for config in claim.configs:
        if (rank := narrowness(config, request)) is None:
            continue
        if (value := section(config, "memoryConfig", _KEYS, _EXAMPLE).get("alignment")) is not None:
            alignment = read_alignment("memoryConfig.alignment", value)
            by_rank.setdefault((not config.from_class, rank), set()).add(alignment)
    if not by_rank:
        return None
    first, *others = sorted(by_rank[max(by_rank)])
    if others:
        raise InvalidClaimError(
            f"two configs of equal rank set memoryConfig.alignment, to {first} and {others[0]}; keep one"
        )
    return first


def _path(value: object) -> str:
    is_text = isinstance(value, str) and value.isprintable() and len(value) <= _MAX_PATH
    path = PurePosixPath(str(value))
    if not is_text or path.root != "/" or ".." in path.parts:
        raise InvalidClaimError(f"memoryConfig.mountPath {value!r:.80} is no absolute path; write {_EXAMPLE}")
    if str(path) in ("/", "/dev") or any(map(path.is_relative_to, _KEPT)):
        raise InvalidClaimError(f"no container can start with hugetlbfs at {path}; write {_EXAMPLE}")
    return str(path)


def read_shares(
    offered: Mapping[str, Supply],
    node_name: str,
    claim: Claim,
    secret: str = "",
    wholes: Mapping[str, int] | None = None,
) -> tuple[MemoryShare, ...]:
    """What the claim asks of this node, whether or not there is room. Raises ClaimError.

    `wholes` has what a request for a whole device gets, where that is less than the supply.
    """
    if not claim.allocated or not claim.results:
        raise ClaimError("the claim has no dra.memory device allocated; recreate the pod")
    shares = []
    for index, result in enumerate(claim.results):
        supply = allocated_device(offered, node_name, result)
        advice = f"a multiple of {format_bytes(supply.step)}"
        whole = (wholes or {}).get(result.device, supply.size)
        size = 0 if result.admin_access else consumed(result, SIZE, whole, advice=advice, step=supply.step)
        if not size and not result.admin_access:
            raise ClaimError(f"request {result.request!r} has {supply.pool}, of which none is left")
        alignment_of(claim, result.request)  # Only to refuse a bad one.
        path = mount_path(claim, result.request, huge=bool(supply.pool.page_size))
        shares.append(
            MemoryShare(
                result.request,
                result.device,
                result.share_id,
                supply.pool,
                size,
                token(secret, index),
                supply.on_demand,
                path if size else "",
                supply.node.movable_only,
            )
        )
    _check_mounts(shares)
    if claim.shared and pages_of(shares):
        raise InvalidClaimError(
            "the claim is shared between pods, and no cgroup could hold them together to its hugepages; "
            "give each pod a claim of its own for those"
        )
    return tuple(shares)


def _check_mounts(shares: Sequence[MemoryShare]) -> None:
    first: dict[str, MemoryShare] = {}
    for share in (share for share in shares if share.mount_path):
        other = first.setdefault(share.mount_path, share)
        if other.request != share.request:
            raise InvalidClaimError(
                f"requests {other.request!r} and {share.request!r} are both mounted at {share.mount_path}; "
                "give each a config of its own, with `requests`"
            )
        if other.pool.page_size != share.pool.page_size:
            raise InvalidClaimError(f"request {share.request!r} mounts two page sizes at once; select one")


def grant_memory(
    offered: Mapping[str, Supply],
    node_name: str,
    others: Collection[MemoryGrant],
    claim: Claim,
    secret: str,
    additive: bool = False,
    wholes: Mapping[str, int] | None = None,
) -> MemoryGrant:
    shares = read_shares(offered, node_name, claim, secret, wholes)
    for name, size in _by_device(shares).items():
        supply = offered[name]
        held = {grant: taken for grant in others if (taken := _by_device(grant.shares)[name])}
        free = supply.size - sum(held.values())
        # A machine comes back from a reboot with a little more or less.
        if size <= free + (0 if supply.pool.page_size else WOBBLE):
            continue
        problem = (
            f"the claim needs {format_bytes(size)} of {supply.pool}, and {format_bytes(max(free, 0))} of "
            f"{format_bytes(supply.size)} is free"
        )
        if held and size <= supply.size:
            holders = {g.claim.uid: f"{g.claim} ({format_bytes(amount)})" for g, amount in held.items()}
            raise HeldError(problem, holders)
        raise ClaimError(f"{problem}: the supply has shrunk since it was allocated")
    return MemoryGrant(
        claim.ref, node_name, shares, claim.pod_uids, claim.pod_claim_name, additive, claim.shared
    )


def _by_device(shares: Iterable[MemoryShare]) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for share in shares:
        sizes[share.supply] += share.size
    return +sizes


def pages_of(shares: Iterable[MemoryShare]) -> Counter[Pool]:
    """The hugepages in each pool."""
    pages: Counter[Pool] = Counter()
    for share in shares:
        if share.pool.page_size:
            pages[share.pool] += share.size // share.pool.page_size
    return +pages


def pages_to_grow(shares: Iterable[MemoryShare]) -> Counter[Pool]:
    return pages_of(share for share in shares if share.on_demand)


def is_current(grant: MemoryGrant, claim: Claim) -> bool:
    """Whether the grant fits the claim's present allocation: a claim can be allocated anew."""
    held = [(share.request, grant.node_name, share.device) for share in grant.shares]
    if held != [(result.request, result.pool, result.device) for result in claim.results]:
        return False
    # A request without an amount takes what the device has at the time, and that changes.
    return all(
        result.admin_access or consumed(result, SIZE, share.size, advice="a number of bytes") == share.size
        for share, result in zip(grant.shares, claim.results, strict=True)
    )
