"""A ResourceClaim as one driver sees it, and what the kubelet is told about it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pinfold.model.alignment import Near

ADMISSION_PREFIX = "pinfold-"  # Of a pod's name for a claim that admission gave it.
SHARING_ANNOTATION = "pinfold.dev/share-between-pods"
SHARING_ADVICE = (
    "give each pod its own claim, with a ResourceClaimTemplate, or recreate the claim with the annotation "
    f'{SHARING_ANNOTATION}: "true"'
)


@dataclass(frozen=True, slots=True)
class ClaimRef:
    namespace: str
    name: str
    uid: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.name else self.uid


@dataclass(frozen=True, slots=True)
class AllocationResult:
    request: str  # `parent/sub` for an alternative of a prioritized list.
    pool: str
    device: str
    share_id: str | None = None
    consumed: Mapping[str, str] = field(default_factory=dict)  # Quantities, as the server wrote them.
    admin_access: bool = False

    @property
    def parent_request(self) -> str:
        return self.request.partition("/")[0]


@dataclass(frozen=True, slots=True)
class OpaqueConfig:
    parameters: object  # Decoded JSON of any shape: the claim's author wrote it.
    requests: tuple[str, ...] = ()  # Empty: every request.
    from_class: bool = False


@dataclass(frozen=True, slots=True)
class Claim:
    """Holds only the results and configs of one driver."""

    ref: ClaimRef
    results: tuple[AllocationResult, ...]
    configs: tuple[OpaqueConfig, ...] = ()
    allocated: bool = True
    pod_uids: tuple[str, ...] = ()  # The pods in `reservedFor`, in its order.
    pod_claim_name: str | None = None  # Set when the claim was made from a template.
    shared: bool = False  # Several pods may use it at once.
    pci_addresses: tuple[str, ...] = ()  # Of its devices of other drivers, where they have been looked up.
    pod_names: tuple[str, ...] = field(default=(), compare=False)  # Of `pod_uids`.
    # The same claim as those of Pinfold's other drivers see it that have a part in it.
    of_other_drivers: Mapping[str, "Claim"] = field(default_factory=dict, compare=False)
    near: Mapping[str, Near] = field(default_factory=dict)  # By request, once it has been aimed.


@dataclass(frozen=True, slots=True)
class PreparedDevice:
    request: str
    pool: str
    device: str
    cdi_ids: tuple[str, ...]
    share_id: str | None = None
