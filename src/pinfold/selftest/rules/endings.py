"""What has become of a trial's pod. Only what Pinfold answers for is a failure."""

import signal
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from pinfold.diagnose.rules.matching import Object, dig
from pinfold.model.handback import handback_of
from pinfold.selftest.rules.objects import PROBE
from pinfold.selftest.rules.reading import Reading
from pinfold.selftest.rules.results import FAILED, NOT_MEASURED, SKIPPED, Verdict

_NO_IMAGE = ("ErrImageNeverPull", "ImagePullBackOff", "InvalidImageName")
_SAME_VERSION = "use the agent's version of pinfold"


def ending(pod: Object) -> Reading | Verdict | None:
    """None while it may still come to a reading."""
    status, state = pod.get("status") or {}, _state(pod)
    end = state.get("terminated") or {}
    if (cause := handback_of(pod)) is not None:
        return Verdict(FAILED, f"the node could not deliver what it offers: {cause}")
    if end.get("exitCode") == 0:
        return _reading(pod, end.get("message", ""))
    # It is the first to be evicted or preempted, and a kubelet can have less room than the scheduler saw.
    if told := _condition(pod, "DisruptionTarget", "True") or (status.get("reason") and status):
        return Verdict(SKIPPED, f"the pod had to give way: {told.get('message') or told.get('reason')}")
    if pod["metadata"].get("deletionTimestamp"):
        return Verdict(NOT_MEASURED, "something else deleted the pod")
    if end:
        return _crash(end)
    if dig(state, "waiting", "reason") in _NO_IMAGE:
        return Verdict(NOT_MEASURED, f"the pod lacks the agent's image: {dig(state, 'waiting', 'message')}")
    return None


def without_room(pod: Object) -> Verdict | None:
    told = _condition(pod, "PodScheduled", "False")
    if told and told.get("reason") == "Unschedulable":
        return Verdict(SKIPPED, f"the scheduler finds no room: {told.get('message')}")
    return None


def without_pod(warnings: Sequence[Object]) -> Verdict | None:
    """By the events of the Job."""
    causes = [one.get("message") for one in warnings if one.get("reason") == "FailedCreate"]
    return Verdict(SKIPPED, f"the namespace refuses the pod: {causes[-1]}") if causes else None


def overdue(pod: Object | None, warnings: Sequence[Object], seconds: int) -> Verdict:
    if pod and (verdict := without_room(pod)):
        return verdict
    state = _state(pod) if pod else {}
    if "running" not in state:
        causes = [
            one.get("message") for one in warnings if one.get("reason") == "FailedPrepareDynamicResources"
        ]
        if dig(state, "waiting", "reason") == "CreateContainerError":
            causes.append(dig(state, "waiting", "message"))
        if causes:
            return Verdict(FAILED, f"the pod did not start in {seconds} s: {causes[-1]}")
    last = f" (last warning: {warnings[-1].get('message')})" if warnings else ""
    return Verdict(NOT_MEASURED, f"the pod did not finish in {seconds} s{last}; raise --timeout")


def _reading(pod: Object, message: str) -> Reading | Verdict:
    try:
        reading = msgspec.json.decode(message, type=Reading)
    except msgspec.DecodeError as error:
        return Verdict(NOT_MEASURED, f"the probe's answer is unreadable ({error}); {_SAME_VERSION}")
    limits = (dig(one, "resources", "limits", "memory") for one in pod["spec"]["containers"])
    if reading.memory and any(limits):  # A LimitRange gave it one, which beats the claim's.
        return replace(reading, memory=replace(reading.memory, limit=None))
    return reading


def _crash(end: Object) -> Verdict:
    last = (end.get("message") or "").strip().rpartition("\n")[2]
    if end.get("reason") == "OOMKilled":
        return Verdict(FAILED, "the probe was killed for lack of memory that its pod was promised")
    if end["exitCode"] == 128 + signal.SIGBUS:
        return Verdict(FAILED, "the claimed hugepage was not there when the probe touched it")
    if "No module named" in last:
        return Verdict(NOT_MEASURED, "the agent's image has no probe; upgrade the chart")
    if end.get("reason") == "StartError":
        return Verdict(FAILED, f"the runtime could not start the container: {last}")
    return Verdict(NOT_MEASURED, f"the probe ended with status {end['exitCode']}: {last or 'no message'}")


def _state(pod: Object) -> Object:
    statuses = dig(pod, "status", "containerStatuses") or ()
    return next((one.get("state") or {} for one in statuses if one["name"] == PROBE), {})


def _condition(pod: Object, kind: str, status: str) -> Object | None:
    conditions = dig(pod, "status", "conditions") or ()
    return next((one for one in conditions if (one["type"], one["status"]) == (kind, status)), None)
