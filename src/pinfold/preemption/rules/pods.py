"""The little that preemption keeps of each of the cluster's pods."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

import msgspec

from pinfold.admission.rules.amounts import Object
from pinfold.admission.rules.footprint import Amounts, counted
from pinfold.admission.rules.pods import containers, lasts, stated
from pinfold.diagnose.rules.matching import dig, name_of
from pinfold.model.container import PLACEHOLDER_LABEL
from pinfold.model.errors import InputError

# The anti-affinity of a hold finds the pods with claims by this label.
CLAIMANT = "pinfold.dev/claimant"
# Its values on a pod that preempts nobody: from the chart's policy, and from the controller or a user.
ADMITTED, ORDINARY = "true", "waited"
# A change of its labels makes the scheduler try a pod again. The value is the hold that had repelled it.
RETRIED = "pinfold.dev/retried-after"
HOLD = "hold"  # A hold's value of the placeholders' label.
HOLD_ANNOTATION = "pinfold.dev/hold"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
ANY_ADDRESS = "0.0.0.0"
_STUCK_SECONDS = 60.0  # Beyond the grace period.
# A pod's author sets its grace period, and must not close a node by it. So no hold waits for a longer one.
LONGEST_GRACE_SECONDS = 300
_SKEW_SECONDS = 10  # A deadline is by the API server's clock.


class Port(NamedTuple):
    number: int
    protocol: str
    address: str


class Hold(msgspec.Struct, frozen=True):
    """What a hold says of itself, so that any replica of the controller can carry on."""

    pod: str  # The preemptor, as `namespace/name`.
    uid: str
    ticket: str  # The value of CLAIMANT that it lets pass.
    victims: tuple[str, ...]  # UIDs.
    until: float  # When the controller gives up.
    made: float
    since: float  # When the first was made, if it takes the place of another on its node.


@dataclass(frozen=True, slots=True)
class Pod:
    key: str  # `namespace/name`.
    uid: str
    namespace: str
    labels: Mapping[str, str]
    node: str
    nominated: str
    priority: int
    started: float  # Infinite until it has.
    grace: int
    deadline: float | None  # Of its termination, once it is deleted.
    requests: Amounts
    ports: tuple[Port, ...]
    repels: tuple[Object, ...]  # The terms of its required anti-affinity.
    volumes: tuple[str, ...]  # Its PersistentVolumeClaims, and an empty name for each disk without one.
    phase: str
    is_ready: bool
    is_repelled: bool  # At the scheduler's last try, by some other pod's anti-affinity.
    has_scheduler_error: bool  # Its last try failed, as when its claims or volumes could not be bound.
    has_claims: bool
    has_controller: bool
    is_protected: bool  # Evicting a static pod or Pinfold's gains nothing, and a PodGroup needs all its pods.
    withholds: str  # The resource of a placeholder.
    hold: Hold | None
    whole: Object | None  # Kept while it has no node, if it may want devices.

    @property
    def name(self) -> str:
        return self.key.partition("/")[2]

    @property
    def has_ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def importance(self) -> tuple[int, float, str]:
        """The scheduler's order, in which the older of two equals counts for more."""
        return self.priority, -self.started, self.key

    def is_leaving(self, now: float) -> bool:
        """Nobody waits for one that takes long, or is stuck, as on a node that does not answer."""
        if self.deadline is None:
            return False
        return -_STUCK_SECONDS < self.deadline - now <= LONGEST_GRACE_SECONDS + _SKEW_SECONDS


# Volumes that a node attaches, and that it has a limit for.
DISKS = {
    *("awsElasticBlockStore", "azureDisk", "cinder", "gcePersistentDisk"),
    *("iscsi", "portworxVolume", "rbd", "vsphereVolume"),
}


def read_pod(pod: Object, own_namespace: str) -> Pod:
    """Anyone can copy Pinfold's labels, so they count only in its namespace."""
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status") or {}
    labels = {sys.intern(key): sys.intern(value) for key, value in (metadata.get("labels") or {}).items()}
    is_own = metadata["namespace"] == own_namespace and labels.get("app.kubernetes.io/name") == "pinfold"
    role = labels.get(PLACEHOLDER_LABEL, "") if is_own else ""
    annotations, deleted = metadata.get("annotations") or {}, metadata.get("deletionTimestamp")
    scheduled = condition_of(pod, "PodScheduled")
    return Pod(
        key=name_of(pod),
        uid=metadata["uid"],
        namespace=sys.intern(metadata["namespace"]),
        labels=labels,
        node=sys.intern(spec.get("nodeName", "")),
        nominated=status.get("nominatedNodeName", ""),
        priority=spec.get("priority", 0),
        started=_seconds(status["startTime"]) if status.get("startTime") else math.inf,
        grace=spec.get("terminationGracePeriodSeconds", 30),
        deadline=_seconds(deleted) if deleted else None,
        requests=_requests(msgspec.json.encode(_sizes(spec, status))),
        ports=_ports(spec),
        repels=_terms(msgspec.json.encode(dig(spec, "affinity", "podAntiAffinity", REQUIRED) or ())),
        volumes=_volumes(metadata["name"], spec),
        phase=sys.intern(status.get("phase", "Pending")),
        is_ready=condition_of(pod, "Ready").get("status") == "True",
        is_repelled="existing pods anti-affinity" in scheduled.get("message", ""),
        has_scheduler_error=scheduled.get("reason") == "SchedulerError",
        has_claims=bool(spec.get("resourceClaims") or status.get("extendedResourceClaimStatus")),
        has_controller=any(one.get("controller") for one in metadata.get("ownerReferences") or ()),
        is_protected=is_own or "kubernetes.io/config.mirror" in annotations or is_in_a_group(spec),
        withholds="" if role == HOLD else role,
        hold=_hold(annotations.get(HOLD_ANNOTATION, "")) if role == HOLD else None,
        whole=_trimmed(pod) if may_wait_for_devices(pod) else None,
    )


def may_wait_for_devices(pod: Object) -> bool:
    spec = pod["spec"]
    if spec.get("nodeName") or "deletionTimestamp" in pod["metadata"]:
        return False
    extended = (name for one in containers(spec) for name in stated(one, "limits") if "/" in name)
    return bool(spec.get("resourceClaims")) or any(extended)


def is_in_a_group(spec: Object) -> bool:
    return bool(spec.get("schedulingGroup") or spec.get("workloadRef"))


def condition_of(pod: Object, kind: str) -> Object:
    return next((one for one in dig(pod, "status", "conditions") or () if one["type"] == kind), {})


def _seconds(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


def _hold(text: str) -> Hold:
    try:
        return msgspec.json.decode(text, type=Hold)
    except msgspec.DecodeError:
        return Hold("", "", "", (), 0, 0, 0)  # It is for nobody, so it will be removed.


def _trimmed(pod: Object) -> Object:
    """Without the bulk that no filter reads. Thousands can be waiting."""
    kept = ("name", "namespace", "uid", "resourceVersion", "creationTimestamp")
    spec = {name: value for name, value in pod["spec"].items() if name != "volumes"}
    return {
        "metadata": {name: pod["metadata"].get(name, "") for name in kept},
        "spec": spec | _outlines(spec, "initContainers", "containers"),
        "status": pod.get("status") or {},
    }


def _outlines(holder: Object, *kinds: str) -> Object:
    """Of containers, or of their statuses."""
    fields = ("name", "resources", "restartPolicy", "restartPolicyRules", "allocatedResources")
    return {
        kind: [{f: one[f] for f in fields if f in one} for one in holder.get(kind) or ()] for kind in kinds
    }


def _sizes(spec: Object, status: Object) -> Object:
    """Equal for the pods of one workload, which then share the result."""
    mapped = status.get("nodeAllocatableResourceClaimStatuses")
    return {
        "spec": _outlines(spec, "initContainers", "containers")
        | {"overhead": spec.get("overhead"), "resources": spec.get("resources")},
        "status": _outlines(status, "initContainerStatuses", "containerStatuses")
        | {"nodeAllocatableResourceClaimStatuses": mapped},
    }


@lru_cache(maxsize=4096)
def _requests(sizes: bytes) -> Amounts:
    pod = msgspec.json.decode(sizes)
    spec = pod["spec"]
    names = {name for one in (spec, *containers(spec)) for name in stated(one, "requests")}
    names |= {"cpu", "memory", *(spec["overhead"] or ())}
    try:
        return counted(pod, names)
    except InputError:  # The API server took it, so it is only enormous.
        return Amounts(dict.fromkeys(names, 1 << 63))


@lru_cache(maxsize=1024)
def _terms(encoded: bytes) -> tuple[Object, ...]:
    return tuple(msgspec.json.decode(encoded))


def _ports(spec: Object) -> tuple[Port, ...]:
    return tuple(
        Port(port["hostPort"], port.get("protocol") or "TCP", port.get("hostIP") or ANY_ADDRESS)
        for one in containers(spec)
        for port in one.get("ports") or ()
        if port.get("hostPort") and lasts(spec, one)
    )


def _volumes(pod_name: str, spec: Object) -> tuple[str, ...]:
    names = []
    for volume in spec.get("volumes") or ():
        if "persistentVolumeClaim" in volume:
            names.append(volume["persistentVolumeClaim"]["claimName"])
        elif "ephemeral" in volume:
            names.append(f"{pod_name}-{volume['name']}")
        elif not DISKS.isdisjoint(volume):
            names.append("")
    return tuple(names)
