"""A hold keeps the room that is made for one pod from all other pods with claims.

The scheduler keeps no device for a nominated pod, and retries a victim's replacement before a pod that has
failed more often. So a placeholder on the node repels, by anti-affinity, every pod that has the label
CLAIMANT with another value than the hold's ticket, and the victims' replacements.
"""

import hashlib
import math
from collections.abc import Iterable, Iterator
from enum import StrEnum

import msgspec

from pinfold.admission.rules.amounts import Object
from pinfold.books.rules.placeholders import new_pod
from pinfold.diagnose.rules.matching import matches
from pinfold.model.container import PLACEHOLDER_LABEL
from pinfold.preemption.rules.cluster import HOSTNAME, Cluster
from pinfold.preemption.rules.plan import Plan
from pinfold.preemption.rules.pods import (
    ADMITTED,
    CLAIMANT,
    HOLD,
    HOLD_ANNOTATION,
    ORDINARY,
    REQUIRED,
    RETRIED,
    Hold,
    Pod,
)
from pinfold.preemption.rules.preemptor import PAUSED, Preemptor

PAUSE_SECONDS = 1800
_PATIENCE_SECONDS = 90  # Beyond the longest grace period.
_FLUSH_SECONDS = 330  # The scheduler tries every pod again by then, whatever has happened.
_MOST_RETRIED = 100
_EXPIRY_SECONDS = 30  # Beyond that the kubelet ends the hold, should no controller run.
_LONGEST_SECONDS = 900  # Of a hold and all that take its place.
_OF_A_TEMPLATE = {"pod-template-hash", "controller-revision-hash", "batch.kubernetes.io/controller-uid"}
_ADDED_LATER = {CLAIMANT, RETRIED, HOSTNAME, "topology.kubernetes.io/zone", "topology.kubernetes.io/region"}


class Ending(StrEnum):
    PLACED = "placed"
    ABANDONED = "abandoned"  # The pod has gone, or the node is no longer the place for it.
    FAILED = "failed"  # The pod is paused, or its victims' replacements would be evicted in turn.


def _seconds_for(pod: Pod, plan: Plan, now: float) -> int:
    waits = [*(one.grace for one in plan.victims), *((one.deadline or now) - now for one in plan.leaving)]
    # Before Kubernetes 1.36, nothing else wakes a pod that only another's hold has kept out.
    return math.ceil(max([_FLUSH_SECONDS * pod.is_repelled, *waits])) + _PATIENCE_SECONDS


def may_renew(note: Hold, pod: Pod, plan: Plan, now: float) -> bool:
    """Pods that keep slipping into the room must not keep the node closed for ever."""
    return now + _seconds_for(pod, plan, now) <= note.since + _LONGEST_SECONDS


def new_hold(
    template: Object, preemptor: Preemptor, plan: Plan, cluster: Cluster, before: Pod | None = None
) -> Object:
    """`before` is the hold that it replaces."""
    pod, ticket, now = preemptor.pod, preemptor.ticket(plan.node), cluster.now
    seconds = _seconds_for(pod, plan, now)
    victims = tuple(one.uid for one in plan.victims)
    # The same for the same plan, so that a request that is repeated makes no second one.
    digest = hashlib.sha256(" ".join((pod.uid, plan.node, *victims)).encode()).hexdigest()[:12]
    hold = new_pod(template, f"{template['metadata']['name']}-{HOLD}-{digest}", plan.node, "cpu", 0)
    since = before.hold.since if before and before.hold else now
    note = Hold(pod.key, pod.uid, ticket, victims, now + seconds, now, since)
    metadata = hold["metadata"]
    metadata["labels"][PLACEHOLDER_LABEL] = HOLD
    metadata["annotations"] = metadata.get("annotations", {}) | {
        HOLD_ANNOTATION: msgspec.json.encode(note).decode()
    }
    other = {"key": CLAIMANT, "operator": "NotIn", "values": [ticket]}
    labelled = {"matchExpressions": [{"key": CLAIMANT, "operator": "Exists"}, other]}
    terms: list[Object] = [{"namespaceSelector": {}, "labelSelector": labelled}]
    for namespace, labels in _replacements(plan, cluster):
        selector = {"matchLabels": labels, "matchExpressions": [other]}
        terms.append({"namespaces": [namespace], "labelSelector": selector})
    terms = [term | {"topologyKey": HOSTNAME} for term in terms]
    if before and before.node == plan.node:  # The earlier victims' workloads can still bring new pods.
        terms += [term for term in before.repels if "namespaces" in term and term not in terms]
    hold["spec"] |= {
        "activeDeadlineSeconds": seconds + _EXPIRY_SECONDS,
        "affinity": {"podAntiAffinity": {REQUIRED: terms}},
    }
    return hold


def _replacements(plan: Plan, cluster: Cluster) -> Iterator[tuple[str, dict[str, str]]]:
    """Their namespaces and labels. They may lack CLAIMANT when the scheduler first sees them."""
    gone = [*plan.victims, *(one for one in plan.leaving if one.has_claims)]
    gone = [pod for pod in gone if pod.labels.get(CLAIMANT) != ADMITTED]
    kinds = {(pod.namespace, _first_labels(pod), pod.has_claims) for pod in gone if pod.has_controller}
    plain = [pod for pod in cluster.by_uid.values() if not (pod.has_claims or pod.whole)]
    for namespace, items, has_claims in sorted(kinds):
        labels = dict(items)
        bystanders = (
            one for one in plain if one.namespace == namespace and labels.items() <= one.labels.items()
        )
        if labels and not (has_claims and any(bystanders)):
            yield namespace, labels


def _first_labels(pod: Pod) -> tuple[tuple[str, str], ...]:
    """Those that its replacement will have from the start. Binding adds some, and operators add more."""
    keys = pod.labels.keys() & _OF_A_TEMPLATE or pod.labels.keys() - _ADDED_LATER
    return tuple((key, pod.labels[key]) for key in sorted(keys))


def ending_of(
    hold: Pod, note: Hold, pod: Pod | None, preemptor: Preemptor | None, is_under_way: bool, now: float
) -> Ending | None:
    """None while it must stay. `is_under_way` says whether the room has yet to become free."""
    if pod is None or pod.deadline is not None:
        return Ending.ABANDONED
    if preemptor is None:  # It has its node, or at least its devices.
        return Ending.PLACED if pod.node or pod.nominated else giving_up(pod)
    if pod.nominated not in ("", hold.node):
        return Ending.ABANDONED
    if now >= note.until:
        return giving_up(pod) if is_under_way else Ending.FAILED
    return Ending.FAILED if hold.has_ended else None


def giving_up(pod: Pod) -> Ending:
    """What has failed at binding, such as a quota or a volume, would fail after the next victims too."""
    return Ending.FAILED if pod.has_scheduler_error else Ending.ABANDONED


def is_admitted(hold: Pod) -> bool:
    """The kubelet gives a start time also to a pod that it refuses."""
    return math.isfinite(hold.started) and not hold.has_ended


def would_pass(pods: Iterable[Pod], holds: Iterable[Pod]) -> list[Pod]:
    """Those that a hold is not for, and that lack CLAIMANT or have copied its ticket."""
    notes = [(hold.node, hold.hold) for hold in holds if hold.hold]
    nodes, holders = {note.ticket: node for node, note in notes}, {note.uid for _, note in notes}
    return [
        pod
        for pod in pods
        if pod.uid not in holders
        # One that is nominated has had its own hold, and is being bound.
        if (label := pod.labels.get(CLAIMANT)) is None or nodes.get(label, pod.nominated) != pod.nominated
    ]


def to_retry(hold: Pod, pods: Iterable[Pod]) -> list[Pod]:
    """The end of a hold wakes only a pod that all of its terms repel, so the others need a nudge."""
    repelled = (
        pod
        for pod in pods
        if pod.is_repelled and not pod.node
        if any(
            pod.namespace in term.get("namespaces", [pod.namespace])
            and matches(term["labelSelector"], pod.labels)
            for term in hold.repels
        )
    )
    return sorted(repelled, key=lambda pod: (-pod.priority, pod.key))[:_MOST_RETRIED]


def label_after(ending: Ending, now: float) -> str:
    return f"{PAUSED}{int(now) + PAUSE_SECONDS}" if ending is Ending.FAILED else ORDINARY


def disruption_patch(victim: Object, message: str) -> Object:
    """Only this reason makes the scheduler wait, and not preempt others for the pod's requests."""
    told = {"reason": "PreemptionByScheduler", "message": message}
    conditions = [
        one | told if one["type"] == "DisruptionTarget" else one for one in victim["status"]["conditions"]
    ]
    metadata = {name: victim["metadata"][name] for name in ("uid", "resourceVersion")}
    return {"metadata": metadata, "status": {"conditions": conditions}}
