"""What `pinfold explain` says of preemption. It makes the controller's decision, with the user's rights."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from pinfold.diagnose.cluster import PODS, listed
from pinfold.diagnose.rules.matching import Object, dig
from pinfold.diagnose.rules.story import Outlook, Victim
from pinfold.diagnose.rules.wants import Answers
from pinfold.diagnose.stories import Findings
from pinfold.kube.client import ApiError, Client
from pinfold.preemption.reading import BUDGETS, CSI_NODES, NAMESPACES, read_volumes, with_holders
from pinfold.preemption.rules.cluster import Cluster, read_node, read_volume_limits
from pinfold.preemption.rules.plan import decide
from pinfold.preemption.rules.pods import Pod, read_pod
from pinfold.preemption.rules.preemptor import Preemptor, preemptor_of

_CONTROLLER = {"app.kubernetes.io/name": "pinfold", "app.kubernetes.io/component": "controller"}
_OFF = "No controller runs with preemption on; see the chart's preemption.enabled"


async def outlooks(client: Client, pods: Sequence[Object], found: Findings) -> list[Outlook | None]:
    """One for each pod. None for a pod that waits for none of Pinfold's devices."""
    now = client.clock.time()
    preemptors = [preemptor_of(read_pod(dict(pod), ""), found.claims, found.classes) for pod in pods]
    if all(not one or one.obstacle(now) for one in preemptors):  # That spares a list of all pods.
        return [Outlook("impossible", message=one.obstacle(now)) if one else None for one in preemptors]
    try:
        cluster, is_on = await _read_cluster(client, found)
        answers = await with_holders(found.answers, cluster, {})
        told = [await _outlook(client, one, cluster, answers) if one else None for one in preemptors]
    except ApiError as error:
        if error.status != 403:
            raise
        return [Outlook("unknown", message=str(error)) if one else None for one in preemptors]
    return [
        replace(one, message=_OFF) if one and one.state == "possible" and not is_on else one for one in told
    ]


async def _read_cluster(client: Client, found: Findings) -> tuple[Cluster, bool]:
    """With whether a controller preempts."""
    pods, budgets, namespaces, csi_nodes = await asyncio.gather(
        *(listed(client, path) for path in (PODS, BUDGETS, NAMESPACES, CSI_NODES))
    )
    controllers = [
        one for one in pods if _CONTROLLER.items() <= (one["metadata"].get("labels") or {}).items()
    ]
    own = controllers[0]["metadata"]["namespace"] if controllers else "kube-system"
    cluster = Cluster(
        now=client.clock.time(),
        nodes={one["metadata"]["name"]: read_node(one) for one in found.nodes},
        pods=[read_pod(dict(one), own) for one in pods],
        devices=found.devices,
        claims=found.claims,
        classes=found.classes,
        budgets=budgets,
        namespaces={one["metadata"]["name"]: dig(one, "metadata", "labels") or {} for one in namespaces},
        volume_limits={one["metadata"]["name"]: read_volume_limits(one) for one in csi_nodes},
    )
    flags = (each.get("args") or () for one in controllers for each in one["spec"]["containers"])
    return cluster, any("--preemption" in own for own in flags)


async def _outlook(client: Client, preemptor: Preemptor, cluster: Cluster, answers: Answers) -> Outlook:
    pod = preemptor.pod
    holds = {node: hold for node, own in cluster.holds.items() for hold, other in own if other.uid == pod.uid}
    for node, hold in holds.items():
        return Outlook(
            "started", node, _victims([cluster.by_uid[uid] for uid in hold.victims if uid in cluster.by_uid])
        )
    decision = decide(preemptor, cluster, answers, await read_volumes(client, pod))
    if plan := decision.plan:
        return Outlook("possible", plan.node, _victims(plan.victims))
    return Outlook("impossible", message=decision.cause, nodes=decision.nodes)


def _victims(pods: Sequence[Pod]) -> tuple[Victim, ...]:
    return tuple(Victim(pod.key, pod.priority) for pod in pods)
