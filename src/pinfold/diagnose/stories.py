"""Gathers what `pinfold explain` tells."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from pinfold.diagnose.cluster import NODES, Warn, answer, listed, read_classes, read_devices, segment, unless
from pinfold.diagnose.rules.cluster_devices import ClusterDevices
from pinfold.diagnose.rules.matching import Object, dig, name_of
from pinfold.diagnose.rules.reasons import Reason
from pinfold.diagnose.rules.story import (
    Outlook,
    Story,
    case_of_claim,
    case_of_pod,
    claim_names,
    tell,
    wants_devices,
)
from pinfold.diagnose.rules.wants import Answers, expressions_of
from pinfold.kube.client import Client
from pinfold.kube.paths import DRA
from pinfold.model.books import spell
from pinfold.model.errors import InputError
from pinfold.model.placeholder import read_placeholder

_EVENTS_SHOWN = 3


@dataclass(frozen=True)
class Findings:
    """What has been read of the whole cluster."""

    nodes: Sequence[Object]
    devices: ClusterDevices
    claims: Mapping[str, Object]  # By `namespace/name`.
    classes: Mapping[str, Object]
    answers: Answers


# Tells what preemption does for each of some pods.
Foresee = Callable[[Client, Sequence[Object], Findings], Awaitable[list[Outlook | None]]]


async def gather_stories(
    client: Client, warn: Warn, kind: str, name: str, namespace: str, foresee: Foresee
) -> list[Story]:
    """An empty `namespace` is every one."""
    scope = f"/namespaces/{segment(namespace)}" if namespace else ""

    async def find(root: str, collection: str) -> list[Object]:
        if not namespace:
            return [o for o in await listed(client, f"{root}/{collection}") if o["metadata"]["name"] == name]
        found = await unless([404], client.get(f"{root}{scope}/{collection}/{segment(name)}"))
        return [found] if found else []

    bare: list[Object] = []
    if not name:
        pods = await listed(client, f"/api/v1{scope}/pods", fieldSelector="status.phase=Pending")
    else:
        pods = await find("/api/v1", "pods") if kind != "claim" else []
        bare = await find(DRA, "resourceclaims") if kind != "pod" and not pods else []
        if not pods and not bare:
            where = f"namespace {namespace}" if namespace else "any namespace"
            raise InputError(f"there is no {kind or 'pod or claim'} {name} in {where}; check the name and -n")

    # What is allocated is told with the rights of its namespace alone.
    own = await listed(client, f"{DRA}{scope}/resourceclaims") if pods else []
    by_name = {name_of(claim): claim for claim in own}
    placed = all(pod["spec"].get("nodeName") for pod in pods) and all(
        dig(claim, "status", "allocation") for claim in bare
    )
    classes = {} if placed and not _lack_allocation(pods, by_name) else await read_classes(client)
    cases = [case_of_pod(pod, by_name, classes) for pod in pods] + [case_of_claim(c, classes) for c in bare]
    nodes: list[Object] = []
    devices = ClusterDevices([], [], [])
    if not placed:
        nodes, found = await asyncio.gather(listed(client, NODES), read_devices(client, warn))
        devices = ClusterDevices(*found)
        by_name = {name_of(claim): claim for claim in found[1]}
    expressions = expressions_of(request for case in cases for request in case.requests)
    answers = await answer(expressions, devices.parts)
    told = [tell(case, nodes, devices, answers) for case in cases]
    # One whose claims fit somewhere can still be kept off that node, by a hold or for its requests.
    unplaced = [case.subject for case, story in zip(cases, told, strict=True) if case.is_pod and story.nodes]
    outlooks = await foresee(client, unplaced, Findings(nodes, devices, by_name, classes, answers))
    outlook_of = dict(zip(map(name_of, unplaced), outlooks, strict=True))
    stories = []
    for case, story in zip(cases, told, strict=True):
        story = replace(story, preemption=outlook_of.get(story.name))
        if pods and (ours := read_placeholder(case.subject)):
            message = (
                "it is Pinfold's own, and keeps the scheduler from selling "
                f"{spell(ours.resource, ours.held)} of {ours.resource}; see `pinfold top {ours.node}`"
            )
            story = replace(story, reasons=(Reason("placeholder", message),))
        if name or (story.state != "unclaimed" and wants_devices(case)):
            stuck = story.node and dig(case.subject, "status", "phase") == "Pending"
            stories.append(replace(story, events=await _warnings(client, case.subject)) if stuck else story)
    return stories


def _lack_allocation(pods: Sequence[Object], claims: Object) -> bool:
    names = (f"{pod['metadata']['namespace']}/{name}" for pod in pods for name in claim_names(pod).values())
    return not all(dig(claims.get(name), "status", "allocation") for name in names)


async def _warnings(client: Client, pod: Object) -> tuple[str, ...]:
    path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/events"
    selector = f"involvedObject.uid={pod['metadata']['uid']},type=Warning,reason!=FailedScheduling"
    events = await unless([403], listed(client, path, fieldSelector=selector)) or []
    events.sort(key=lambda event: event.get("lastTimestamp") or event.get("eventTime") or "")
    return tuple(dict.fromkeys(event.get("message", "") for event in events))[-_EVENTS_SHOWN:]
