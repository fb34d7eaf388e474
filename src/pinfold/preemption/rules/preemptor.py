"""A pod that waits for Pinfold's devices, and whether it may preempt at all."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

import msgspec

from pinfold.admission.rules.amounts import Object
from pinfold.admission.rules.catalog import Catalog
from pinfold.admission.rules.pods import containers
from pinfold.diagnose.rules import matching
from pinfold.diagnose.rules.matching import dig
from pinfold.diagnose.rules.story import Case, case_of_pod
from pinfold.diagnose.rules.wants import Request, requests_of
from pinfold.preemption.rules.pods import CLAIMANT, ORDINARY, Pod, condition_of, is_in_a_group

PAUSED = "paused-until-"  # Followed by seconds since the epoch, as a value of CLAIMANT.

Objects = Mapping[str, matching.Object]


@dataclass(frozen=True)
class Preemptor:
    pod: Pod
    whole: Object
    case: Case

    @property
    def spec(self) -> Object:
        spec: Object = self.whole["spec"]
        return spec

    @cached_property
    def claims(self) -> frozenset[str]:
        """Those that exist, as `namespace/name`."""
        return frozenset(matching.name_of(one) for one in self.case.claims if "namespace" in one["metadata"])

    @cached_property
    def _unallocated(self) -> list[matching.Object]:
        return [claim for claim in self.case.claims if not dig(claim, "status", "allocation")]

    @cached_property
    def _shape(self) -> bytes:
        specs = [claim["spec"] for claim in self._unallocated]
        return msgspec.json.encode((self.pod.priority, specs), order="sorted")

    def ticket(self, node: str) -> str:
        """Equal for pods that could take each other's devices there with no harm done."""
        return hashlib.sha256(self._shape + node.encode()).hexdigest()[:20]

    def renamed_requests(self, number: int, classes: Objects) -> list[Request]:
        """Under names that no other pod's claims have, to be searched for along with those."""
        renamed = (
            {"metadata": {"name": f"{number}/{place}"}, "spec": claim["spec"]}
            for place, claim in enumerate(self._unallocated)
        )
        return [request for claim in renamed for request in requests_of(claim, classes)]

    @cached_property
    def features(self) -> frozenset[str]:
        """What its node must declare."""
        actions = {
            rule["action"] for one in containers(self.spec) for rule in one.get("restartPolicyRules") or ()
        }
        needed = {
            "RestartAllContainersOnContainerExits": "RestartAllContainers" in actions,
            "UserNamespacesHostNetworkSupport": self.spec.get("hostNetwork")
            and self.spec.get("hostUsers") is False,
        }
        return frozenset(name for name, is_needed in needed.items() if is_needed)

    def obstacle(self, now: float) -> str:
        """Why it preempts on no node. Empty if it may."""
        spec, label = self.spec, self.pod.labels.get(CLAIMANT, "")
        if spec.get("preemptionPolicy") == "Never":
            return "its preemptionPolicy is Never"
        if (scheduler := spec.get("schedulerName", "default-scheduler")) != "default-scheduler":
            return f"Pinfold does not know the filters of its scheduler, {scheduler}"
        if is_in_a_group(spec):
            return "it belongs to a PodGroup, whose other pods may not fit"
        if self.case.obstacles:
            return self.case.obstacles[0].message
        if condition_of(self.whole, "PodScheduled").get("reason") != "Unschedulable":
            return "the scheduler has not found it unschedulable"
        if (node := self.pod.nominated) and label != self.ticket(node):
            return f"the scheduler is making room for it on {node}"
        if (until := _pause_of(label)) > now:
            return (
                "it did not start in the room that was made for it. Pinfold tries again at "
                f"{datetime.fromtimestamp(until, UTC):%H:%M} UTC, or once you label it {CLAIMANT}={ORDINARY}"
            )
        return ""


def _pause_of(label: str) -> int:
    digits = label.removeprefix(PAUSED)
    return int(digits) if label.startswith(PAUSED) and digits.isdecimal() and len(digits) <= 10 else 0


def preemptor_of(pod: Pod, claims: Objects, classes: Objects) -> Preemptor | None:
    """None unless it has no node, and a claim on Pinfold's devices that is not allocated."""
    if pod.whole is None or pod.has_ended:
        return None
    case = case_of_pod(pod.whole, claims, classes)
    names = {ask.device_class for request in case.requests for ask in request}
    catalog = Catalog(classes={name: classes[name].get("spec") or {} for name in names & classes.keys()})
    return Preemptor(pod, pod.whole, case) if any(map(catalog.scopes, names)) else None
