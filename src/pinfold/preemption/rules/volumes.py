"""Where a waiting pod's volumes let it run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pinfold.diagnose.rules.matching import Object, dig, selects
from pinfold.preemption.rules.cluster import Cluster
from pinfold.preemption.rules.pods import DISKS, Pod
from pinfold.preemption.rules.victims import RuledOutError

_TOPOLOGY = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")
_LEGACY = {name.replace("topology.", "failure-domain.beta."): name for name in _TOPOLOGY}
_ZONE_LABELS = (*_TOPOLOGY, *_LEGACY)
_SELECTED_NODE = "volume.kubernetes.io/selected-node"


@dataclass(frozen=True, slots=True)
class Volume:
    """A PersistentVolumeClaim, and what stands behind it. Each is None if there is none."""

    name: str
    claim: Object | None
    volume: Object | None = None
    storage_class: Object | None = None  # Read only while there is no volume, as is the next.
    driver: Object | None = None  # The CSIDriver of its provisioner.

    @property
    def csi_driver(self) -> str:
        """Empty for a volume that needs none, and for one whose in-tree plugin may stand for one."""
        if self.volume:
            return dig(self.volume, "spec", "csi", "driver") or ""
        return dig(self.driver, "metadata", "name") or ""

    @property
    def is_attached(self) -> bool:
        return not self.volume or "csi" in self.volume["spec"] or not DISKS.isdisjoint(self.volume["spec"])


def check_volumes(pod: Pod, volumes: Sequence[Volume], cluster: Cluster) -> None:
    """What holds on every node. Raises RuledOutError."""
    if "" in pod.volumes:
        raise RuledOutError("Pinfold cannot tell where its inline disk may go; use a PersistentVolumeClaim")
    for one in volumes:
        if why := _flaw(one, pod, cluster):
            raise RuledOutError(f"its PersistentVolumeClaim {one.name} {why}")


def _flaw(one: Volume, pod: Pod, cluster: Cluster) -> str:
    if not one.claim or "deletionTimestamp" in one.claim["metadata"]:
        return "is missing or being deleted"
    if "ReadWriteOncePod" in (one.claim["spec"].get("accessModes") or ()) and any(
        other.node and other.namespace == pod.namespace and one.name in other.volumes
        for other in cluster.by_uid.values()
    ):
        return "serves one pod at a time, and another has it"
    if one.claim["spec"].get("volumeName"):
        return "" if one.volume and dig(one.claim, "status", "phase") == "Bound" else "is not bound yet"
    if not one.storage_class or one.storage_class.get("volumeBindingMode") != "WaitForFirstConsumer":
        return "is not bound yet"
    if one.storage_class["provisioner"] == "kubernetes.io/no-provisioner":
        return "is not bound yet, and Pinfold cannot tell which node has a volume for it"
    if dig(one.driver, "spec", "storageCapacity"):
        return "is not bound yet, and Pinfold cannot tell which node has the storage capacity for it"
    return ""


def check_node(
    volumes: Sequence[Volume], node: Object, others: Sequence[Pod], limits: Mapping[str, int | None]
) -> None:
    """`others` are the node's pods, and `limits` those of its CSI drivers. Raises RuledOutError."""
    for one in volumes:
        if not _reaches(one, node):
            raise RuledOutError(f"the volume of {one.name} cannot be used there")
        if one.csi_driver and one.csi_driver not in limits:
            raise RuledOutError(f"it lacks the CSI driver {one.csi_driver}")
        if not one.is_attached:
            continue
        # Every volume on the node counts against every driver, which spares reading them all.
        used = len(volumes) + sum(len(pod.volumes) for pod in others)
        applying = [limits[one.csi_driver]] if one.csi_driver else limits.values()
        if any(limit is not None and used > limit for limit in applying):
            raise RuledOutError("it may be at its limit of attached volumes")


def _reaches(one: Volume, node: Object) -> bool:
    labels = node["metadata"]["labels"]
    if one.volume:
        required = dig(one.volume, "spec", "nodeAffinity", "required")
        return (not required or selects(required, node)) and _is_in_zone(one.volume, labels)
    if (dig(one.claim, "metadata", "annotations", _SELECTED_NODE) or "") not in (
        "",
        node["metadata"]["name"],
    ):
        return False
    terms = dig(one.storage_class, "allowedTopologies") or ()
    return not terms or any(
        tests and all(labels.get(test["key"]) in test["values"] for test in tests)
        for tests in (term.get("matchLabelExpressions") for term in terms)
    )


def _is_in_zone(volume: Object, labels: Mapping[str, str]) -> bool:
    """Old volumes name their zones in labels, which bind only a node that has a zone."""
    wanted = volume["metadata"].get("labels") or {}
    return labels.keys().isdisjoint(_ZONE_LABELS) or all(
        labels.get(key, labels.get(_LEGACY.get(key, key))) in wanted[key].split("__")
        for key in _ZONE_LABELS
        if key in wanted
    )
