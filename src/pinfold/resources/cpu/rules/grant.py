"""What a prepared claim holds."""

from dataclasses import dataclass

from pinfold.model.claim import ClaimRef
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.tuning import NO_TUNING, Tuning
from pinfold.resources.cpu.rules.placement.place import Placement


@dataclass(frozen=True, slots=True)
class Relocation:
    """What a share that may be moved must keep."""

    placement: Placement = Placement.PACKED
    whole_cores: bool = False


@dataclass(frozen=True, slots=True)
class Share:
    """The CPUs behind one allocation result. Admin access has none."""

    cpus: CpuSet
    token: str
    request: str = ""
    pool: str = ""
    device: str = ""
    share_id: str | None = None
    shared_pool: bool = False  # Its containers also run in the shared pool.
    tuning: Tuning = NO_TUNING
    lends_idle: bool = False
    relocation: Relocation | None = None  # None: it is never moved.
    transit: CpuSet = (
        NO_CPUS  # While it moves: the place that its containers are about to enter, or have left.
    )

    @property
    def parent_request(self) -> str:
        return self.request.partition("/")[0]


@dataclass(frozen=True, slots=True)
class CpuGrant:
    """Held from prepare to unprepare, whatever becomes of the containers."""

    claim: ClaimRef
    shares: tuple[Share, ...]
    pod_uids: tuple[str, ...] = ()
    pod_claim_name: str | None = None
    # Made by dra-driver-cpu. Its running containers have no token, and each gets the whole claim.
    adopted: bool = False
    shared: bool = False  # Several pods may use it at once.

    @property
    def cpus(self) -> CpuSet:
        return CpuSet.union(share.cpus for share in self.shares)

    @property
    def held(self) -> CpuSet:
        """All that nobody else may have."""
        return CpuSet.union(share.cpus | share.transit for share in self.shares)

    @property
    def is_moving(self) -> bool:
        return any(share.transit for share in self.shares)

    @property
    def is_tuned(self) -> bool:
        return any(share.tuning != NO_TUNING for share in self.shares)

    @property
    def anonymous(self) -> bool:
        """Recovered from a CDI spec, which tells CPUs and tokens but no names."""
        return not self.claim.name

    @property
    def tokenless(self) -> bool:
        """As dra-driver-cpu left it."""
        return self.adopted and not any(share.token for share in self.shares)
