"""Which pods are handed back, how soon, and what they are told."""

from collections.abc import Mapping
from typing import Any

from pinfold.model.handback import UNDELIVERABLE, Mark

Json = Mapping[str, Any]

HANDED_BACK = "pinfold.dev/handed-back"
_LONGEST_DELAY_SECONDS = 12.0  # With the node's own tries, that is still within 30 s.
_RESTART_SECONDS = 100.0  # The kubelet tries again within 90 s.


def has_ended(pod: Json) -> bool:
    return "deletionTimestamp" in pod["metadata"] or pod["status"].get("phase") in ("Succeeded", "Failed")


def is_running(pod: Json) -> bool:
    return any("running" in (one.get("state") or {}) for one in _containers(pod))


def has_run(pod: Json) -> bool:
    return pod["status"].get("phase") == "Running" or any(
        one.get("containerID") or one.get("lastState") for one in _containers(pod)
    )


def owner_of(pod: Json) -> Json:
    """The reference to its controller. Empty for a bare pod."""
    return next((one for one in pod["metadata"].get("ownerReferences") or () if one.get("controller")), {})


def delay(pod: Json, predecessors: int) -> float:
    """The seconds from a mark to its hand-back. `predecessors` are its owner's recent hand-backs."""
    if has_run(pod):  # Its node has rebooted, and may still be setting up. The pod has local data to lose.
        return _RESTART_SECONDS
    return min(2.0 ** min(predecessors, 8) - 1, _LONGEST_DELAY_SECONDS)


def is_removed(pod: Json) -> bool:
    """A Job keeps its failed pods and counts them by its policy. Nobody would bring back a bare pod."""
    owner = owner_of(pod)
    return bool(owner) and (owner.get("apiVersion"), owner.get("kind")) != ("batch/v1", "Job")


def message_for(pod: Json, claim_name: str, mark: Mark) -> str:
    sequel = (
        "Its controller makes another" if owner_of(pod) else "Create the pod again to have it placed anew"
    )
    cause = f"node {mark.node} cannot deliver claim {claim_name}: {mark.cause}"
    return f"The pod was handed back, since {cause}. {sequel}"


def failure_patch(pod: Json, message: str, now: str) -> dict[str, Any]:
    """As the kubelet fails a pod that it cannot admit. It holds only if the pod is still as it was read."""
    others = [one for one in pod["status"].get("conditions") or () if one["type"] != "DisruptionTarget"]
    told = {"reason": UNDELIVERABLE, "message": message}
    disrupted = {"type": "DisruptionTarget", "status": "True", "lastTransitionTime": now, **told}
    return {
        "metadata": {
            "uid": pod["metadata"]["uid"],
            "resourceVersion": pod["metadata"]["resourceVersion"],
            # A kubelet does not act on a change of status alone, and would write Pending back.
            "annotations": {HANDED_BACK: now},
        },
        "status": {"phase": "Failed", "conditions": [*others, disrupted], **told},
    }


def _containers(pod: Json) -> list[Json]:
    kinds = ("initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses")
    return [one for kind in kinds for one in pod["status"].get(kind) or ()]
