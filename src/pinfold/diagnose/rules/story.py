"""The whole answer for one pod or claim."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pinfold.diagnose.rules.cluster_devices import ClusterDevices, node_of, results_of
from pinfold.diagnose.rules.matching import Object, dig, keeps_off, name_of, selects
from pinfold.diagnose.rules.reasons import NodeVerdict, Reason, judge
from pinfold.diagnose.rules.wants import Answers, Request, requests_of
from pinfold.model.handback import handback_of, marks_of

_IMPLICIT = "deviceclass.resource.kubernetes.io/"
_ALL_NODES_TRIED = 100  # In a larger cluster the scheduler stops once it has found enough.
_MOST_USERS = 256


@dataclass(frozen=True, slots=True)
class Share:
    claim: str
    request: str
    driver: str
    device: str
    consumed: Mapping[str, str]
    granted: Mapping[str, object]  # What the node chose. Empty until it has said.
    problem: str = ""


@dataclass(frozen=True, slots=True)
class Victim:
    pod: str
    priority: int


@dataclass(frozen=True, slots=True)
class Outlook:
    """What preemption does for a pod that no node can take."""

    state: str  # `started`, `possible`, `impossible` or `unknown`.
    node: str = ""
    victims: tuple[Victim, ...] = ()
    message: str = ""
    nodes: Mapping[str, str] = field(default_factory=dict)  # Why it is impossible on each.


@dataclass(frozen=True, slots=True)
class Story:
    kind: str
    name: str
    state: str  # `allocated`, `waiting` or `unclaimed`.
    node: str = ""
    fits: bool | None = None
    reasons: tuple[Reason, ...] = ()  # Those that hold on every node.
    nodes: tuple[NodeVerdict, ...] = ()
    shares: tuple[Share, ...] = ()
    scheduler: str = ""  # Its own last word.
    events: tuple[str, ...] = ()
    preemption: Outlook | None = None


@dataclass(frozen=True)
class Case:
    """A pod or a bare claim, with the claims behind it."""

    subject: Object
    is_pod: bool
    claims: Sequence[Object]
    requests: Sequence[Request]  # Of the claims that are not allocated.
    obstacles: Sequence[Reason]


def claim_names(pod: Object) -> dict[str, str | None]:
    """From the pod's own name for each claim. None for one that has yet to be made."""
    made = {one["name"]: one for one in dig(pod, "status", "resourceClaimStatuses") or ()}
    names: dict[str, str | None] = {}
    for entry in pod["spec"].get("resourceClaims") or ():
        name = entry.get("resourceClaimName") or made.get(entry["name"], {}).get("resourceClaimName")
        if name or entry["name"] not in made:  # A status without a name says that none is needed.
            names[entry["name"]] = name
    if extended := dig(pod, "status", "extendedResourceClaimStatus", "resourceClaimName"):
        names[""] = extended
    return names


def containers_of(pod: Object) -> list[Object]:
    return [*(pod["spec"].get("initContainers") or ()), *(pod["spec"].get("containers") or ())]


def case_of_claim(claim: Object, classes: Mapping[str, Object]) -> Case:
    return _case(claim, False, [claim], classes, [])


def case_of_pod(pod: Object, claims: Mapping[str, Object], classes: Mapping[str, Object]) -> Case:
    """`claims` are by `namespace/name`."""
    found: dict[str, Object] = {}
    obstacles = []
    templates = {
        e["name"]: e.get("resourceClaimTemplateName") for e in pod["spec"].get("resourceClaims") or ()
    }
    for own, name in (names := claim_names(pod)).items():
        if name is None:
            message = f"no claim has been made from the template {templates[own]}; check that it exists"
            obstacles.append(Reason("claim", message, own))
        elif (claim := claims.get(f"{pod['metadata']['namespace']}/{name}")) is None:
            obstacles.append(Reason("claim", "there is no such ResourceClaim; create it", name))
        else:
            found[name] = claim
    if not pod["spec"].get("nodeName"):
        for gate in pod["spec"].get("schedulingGates") or ():
            obstacles.append(Reason("gate", f"the scheduling gate {gate['name']} holds the pod; remove it"))
        for name, claim in found.items():
            if "deletionTimestamp" in claim["metadata"]:
                obstacles.append(Reason("claim", "it is being deleted; create it anew", name))
            elif len(dig(claim, "status", "reservedFor") or ()) >= _MOST_USERS:
                obstacles.append(Reason("limit", f"it has {_MOST_USERS} users already; use another", name))
        if "" not in names and (implied := _extended_claim(pod, classes, obstacles)):
            found[""] = implied
    return _case(pod, True, list(found.values()), classes, obstacles)


def _extended_claim(pod: Object, classes: Mapping[str, Object], obstacles: list[Reason]) -> Object | None:
    """The claim that the scheduler would write for the pod's extended resources."""
    named = {dig(one, "spec", "extendedResourceName"): name for name, one in classes.items()}
    requests = []
    for container in containers_of(pod):
        for resource, count in (dig(container, "resources", "limits") or {}).items():
            name = resource.removeprefix(_IMPLICIT) if resource.startswith(_IMPLICIT) else named.get(resource)
            if name and str(count).isdecimal() and int(count):
                exactly = {"deviceClassName": name, "count": int(count)}
                requests.append({"name": f"{container['name']}:{resource}", "exactly": exactly})
            elif not name and resource.startswith("pinfold.dev/"):
                message = (
                    f"no DeviceClass serves {resource}; turn on DRAExtendedResource, then `helm upgrade`"
                )
                obstacles.append(Reason("gate", message))
    claim = {"metadata": {"name": "(extended resources)"}, "spec": {"devices": {"requests": requests}}}
    return claim if requests else None


def _case(
    subject: Object, is_pod: bool, claims: list[Object], classes: Mapping[str, Object], found: list[Reason]
) -> Case:
    waiting = [claim for claim in claims if not dig(claim, "status", "allocation")]
    requests = [request for claim in waiting for request in requests_of(claim, classes)]
    for ask in (ask for request in requests for ask in request if ask.class_selectors is None):
        message = f"there is no DeviceClass {ask.device_class}; see `kubectl get deviceclasses`"
        found.append(Reason("class", message, ask.claim, ask.name))
    return Case(subject, is_pod, claims, requests, found)


def wants_devices(case: Case) -> bool:
    """Each scheduling gate is one obstacle. All others come from claims."""
    return bool(case.claims) or len(case.obstacles) > len(dig(case.subject, "spec", "schedulingGates") or ())


def tell(case: Case, nodes: Sequence[Object], devices: ClusterDevices, answers: Answers) -> Story:
    subject, bound = case.subject, dig(case.subject, "spec", "nodeName") or ""
    refusals = [c for c in dig(subject, "status", "conditions") or () if c["type"] == "PodScheduled"]
    story = Story(
        "Pod" if case.is_pod else "ResourceClaim",
        name_of(subject),
        "waiting",
        node=bound if case.is_pod else node_of(subject),
        reasons=tuple(case.obstacles),
        shares=tuple(share for claim in case.claims for share in shares_of(claim)),
        scheduler=refusals[0].get("message", "") if refusals else "",
    )
    if (cause := handback_of(subject)) is not None:
        return replace(story, state="unclaimed", reasons=(Reason("handback", cause),), shares=())
    if dig(subject, "status", "phase") in ("Succeeded", "Failed"):
        return replace(story, state="unclaimed", reasons=())
    if dig(subject, "status", "phase") == "Running" and case.obstacles:
        message = "it was deleted under the running pod, so its devices can be given away; recreate the pod"
        lost = tuple(replace(one, message=message) for one in case.obstacles if one.cause == "claim")
        return replace(story, state="allocated", fits=True, reasons=lost)
    if "feature is disabled" in story.scheduler:
        gate = Reason("gate", "the scheduler lacks a feature gate; turn on the one that its message names")
        return replace(story, fits=False, reasons=(*story.reasons, gate))
    if case.obstacles:
        return replace(story, fits=False)
    if not case.claims:
        return replace(story, state="unclaimed")
    if refused := tuple(reason for claim in case.claims for reason in _refusals(claim)):
        return replace(story, fits=False, reasons=refused, shares=())
    if not case.requests and (bound or not case.is_pod):
        return replace(story, state="allocated", fits=True)
    if bound:
        message = "the pod names its node, so no scheduler allocates its claims; use a nodeSelector instead"
        return replace(story, fits=False, reasons=(Reason("node", message),))
    verdicts = tuple(_on_node(case, node, devices, answers) for node in nodes)
    outcomes = {verdict.fits for verdict in verdicts}
    outcome = True if True in outcomes else None if None in outcomes else False
    if any(verdict.aborts for verdict in verdicts):
        outcome = None if outcome and len(nodes) >= _ALL_NODES_TRIED else False
    return replace(story, fits=outcome, nodes=verdicts)


def _refusals(claim: Object) -> Iterator[Reason]:
    for mark in marks_of(claim):
        message = (
            f"node {mark.node} cannot deliver it: {mark.cause}. The controller hands the pod back; "
            "if that does not happen, run `pinfold doctor`"
        )
        yield Reason("handback", message, claim["metadata"]["name"])


def _on_node(case: Case, node: Object, devices: ClusterDevices, answers: Answers) -> NodeVerdict:
    name = node["metadata"]["name"]
    if case.is_pod and (why := keeps_off(case.subject, node)):
        return NodeVerdict(name, False, (Reason("node", why),))
    for claim in case.claims:
        if (selector := dig(claim, "status", "allocation", "nodeSelector")) and not selects(selector, node):
            reason = Reason("node", "the claim is allocated on another node", claim["metadata"]["name"])
            return NodeVerdict(name, False, (reason,))
    return judge(name, case.requests, devices.on(node), answers)


def shares_of(claim: Object) -> Iterator[Share]:
    statuses = {_identity(one): one for one in dig(claim, "status", "devices") or ()}
    for result in results_of(claim):
        status = statuses.get(_identity(result), {})
        conditions = status.get("conditions") or ()
        met = {one["type"] for one in conditions if one["status"] == "True"}
        problems = [
            one.get("message") or f"not {one['type']}" for one in conditions if one["type"] not in met
        ]
        problems += [f"waits for {one}" for one in result.get("bindingConditions") or () if one not in met]
        yield Share(
            claim["metadata"]["name"],
            result["request"],
            result["driver"],
            result["device"],
            result.get("consumedCapacity") or {},
            status["data"] if isinstance(status.get("data"), dict) else {},
            "; ".join(problems),
        )


def _identity(entry: Object) -> tuple[object, ...]:
    return tuple(entry.get(key) for key in ("driver", "pool", "device", "shareID"))
