"""The memory and hugepages that a claim holds, and a container's part of them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pinfold.model.claim import ClaimRef
from pinfold.model.cpuset import CpuSet
from pinfold.model.memory import Pool
from pinfold.resources.memory.rules.offer import supply_name


@dataclass(frozen=True, slots=True)
class MemoryShare:
    """What is behind one allocation result. Admin access has no size."""

    request: str
    device: str
    share_id: str | None
    pool: Pool
    size: int
    token: str
    on_demand: bool = False
    mount_path: str = ""
    movable_only: bool = False

    @property
    def supply(self) -> str:
        """What it is booked on: its device, unless that spans the machine."""
        return supply_name(self.pool, on_demand=self.on_demand)

    @property
    def parent_request(self) -> str:
        return self.request.partition("/")[0]


@dataclass(frozen=True, slots=True)
class MemoryGrant:
    claim: ClaimRef
    node_name: str
    shares: tuple[MemoryShare, ...]
    pod_uids: tuple[str, ...] = ()
    pod_claim_name: str | None = None
    # Its hugepages come on top of the pod's own. Otherwise those are taken to repeat them.
    additive: bool = False
    shared: bool = False  # Several pods may use it at once.


@dataclass(frozen=True, slots=True)
class MemoryHold:
    """What one container has proved of its claims."""

    claim_uids: frozenset[str]
    mems: CpuSet
    sizes: Mapping[int, int]  # Bytes, by page size.
    additive: bool = False
    is_request: bool = False  # Admission made it of the container's request, which its limit may exceed.


def bytes_by_page_size(shares: Iterable[MemoryShare]) -> Counter[int]:
    sizes: Counter[int] = Counter()
    for share in shares:
        sizes[share.pool.page_size] += share.size
    return +sizes
