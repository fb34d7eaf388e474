"""A ResourceSlicePatch, once it has been understood."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from pinfold.model.cpuset import CpuSet
from pinfold.model.device import OFFLINE, AttributeValue, Taint

API_VERSION = "pinfold.dev/v1alpha1"
KIND = "ResourceSlicePatch"
PATCHES = f"/apis/{API_VERSION}/resourceslicepatches"
DEFINITION = "resourceslicepatches.pinfold.dev"

PRIORITY = "kubernetes.io/priority"
MADE_BY_CORDON = "pinfold.dev/cordon"  # The label of the patches that `cordon` and `drain` write.
NO_SCHEDULE, NO_EXECUTE = "NoSchedule", "NoExecute"
# Agents patch the slices of these. All other drivers' devices are the controller's.
MAX_ENTRIES = 32  # Attributes and capacities of one device.


@dataclass(frozen=True, slots=True)
class Filter:
    """Every criterion that is given must hold."""

    device_class: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    node_name: str = ""
    node_labels: tuple[tuple[str, str], ...] = ()
    selectors: tuple[str, ...] = ()
    cpus: CpuSet | None = None


@dataclass(frozen=True, slots=True)
class Patch:
    name: str
    filter: Filter = Filter()
    priority: int = 0
    attributes: Mapping[str, AttributeValue | None] = field(default_factory=dict)  # None removes.
    capacity: Mapping[str, Fraction] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()  # With the one that stands for `kubernetes.io/offline`.
    dry_run: bool = False
    uid: str = ""
    generation: int = 0
    created: str = ""  # RFC 3339 in UTC, which sorts as text.
    message: str = ""  # Why, for the pods that it evicts.

    @property
    def precedence(self) -> tuple[int, bool, str, str]:
        """The least wins. One that has yet to be created is the youngest."""
        return -self.priority, not self.created, self.created, self.name

    @property
    def has_values(self) -> bool:
        return bool(self.attributes or self.capacity)

    @property
    def vacates(self) -> bool:
        """Whether it drains what it selects, as against cordoning or tainting it."""
        return any((taint.key, taint.effect) == (OFFLINE, NO_EXECUTE) for taint in self.taints)


def field_selectors(node_name: str) -> tuple[str, ...]:
    """Each patch that may reach the node's own devices meets one of them. Its pools have its name."""
    node, pool = "spec.devices.filter.nodeName", "spec.devices.filter.pool"
    return f"{node}={node_name}", f"{node}=,{pool}={node_name}", f"{node}=,{pool}="


def max_taints(version: tuple[int, int]) -> int:
    return 16 if version >= (1, 35) else 4


def describe(taint: Taint) -> str:
    if taint.key == OFFLINE:
        return f"offline ({taint.value})"
    return f"tainted {taint.key}" + (f"={taint.value}" if taint.value else "")
