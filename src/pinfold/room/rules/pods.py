"""Reading what a pod takes of its node, and where one of Pinfold's stands in a rollout."""

from dataclasses import dataclass, field

from pinfold.admission.rules.amounts import CPU, MEMORY, Object
from pinfold.admission.rules.footprint import Amounts, amounts, counted, spelled, total
from pinfold.admission.rules.pods import stated
from pinfold.model.errors import InputError

GATE = "pinfold.dev/room"
SPREAD = "topologySpreadConstraints"
FULL_REQUESTS = "pinfold.dev/full-requests"  # On a pod that was shrunk, as `100m,100663296`.
COMPONENT = "app.kubernetes.io/component"
CONTROLLER = "controller"
COMPONENTS = ("agent", "standby", CONTROLLER)


@dataclass(frozen=True, slots=True)
class Pod:
    """One of Pinfold's own."""

    name: str
    component: str
    node: str  # Where it runs or must run. Empty for a controller that has neither node nor nomination.
    counted: Amounts  # By the scheduler, which still counts the old size during a resize.
    requested: Amounts
    spare: Amounts = field(default_factory=Amounts)  # What a resize can free.
    lent: Amounts = field(default_factory=Amounts)  # What it lacks of its full requests.
    created: str = ""
    revision: str = ""
    is_bound: bool = True
    # The webhook has not seen it, so it cannot be bound beside the pod that it replaces.
    is_held: bool = False
    is_gated: bool = False
    is_nominated: bool = False
    is_ready: bool = True
    is_leaving: bool = False

    @property
    def stage(self) -> tuple[bool, bool]:
        return self.is_nominated, self.is_bound


def has_ended(pod: Object) -> bool:
    return (pod.get("status") or {}).get("phase") in ("Succeeded", "Failed")


def is_hold(constraint: Object) -> bool:
    """Whether it is the chart's. Other admission may have added more."""
    selected = (constraint.get("labelSelector") or {}).get("matchLabels") or {}
    return "minDomains" in constraint and selected.get(COMPONENT) in COMPONENTS


def read_pod(pod: Object) -> Pod:
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status") or {}
    labels, requested = metadata["labels"], total(spec, {})
    conditions = {one["type"]: one["status"] for one in status.get("conditions") or ()}
    return Pod(
        name=metadata.get("name", ""),
        component=labels[COMPONENT],
        node=spec.get("nodeName") or _node_of_daemon(spec) or status.get("nominatedNodeName", ""),
        counted=counted(pod),
        requested=requested,
        # An init container keeps its requests, and the pod counts for no less.
        spare=requested - total(spec, {_main(pod)["name"]: Amounts()}),
        lent=full_requests(pod) - _size(_main(pod)),
        created=metadata.get("creationTimestamp") or "",
        revision=labels.get("pod-template-hash") or labels.get("controller-revision-hash", ""),
        is_bound=bool(spec.get("nodeName")),
        is_held=not spec.get("nodeName") and any(map(is_hold, spec.get(SPREAD) or ())),
        is_gated={"name": GATE} in (spec.get("schedulingGates") or ()),
        is_nominated=bool(status.get("nominatedNodeName")),
        is_ready=conditions.get("Ready") == "True",
        is_leaving="deletionTimestamp" in metadata,
    )


def full_requests(pod: Object) -> Amounts:
    """Of Pinfold's container, before any shrinking."""
    cpu, _, memory = (pod["metadata"].get("annotations") or {}).get(FULL_REQUESTS, "").partition(",")
    try:
        return amounts({CPU: cpu, MEMORY: memory})
    except InputError:
        return _size(_main(pod))


def note_of(requests: Amounts) -> str:
    return ",".join(spelled(requests).values())


def resized(pod: Object, *, less: Amounts | None = None) -> Object:
    """With smaller requests, or else with its full ones."""
    main = _main(pod)
    size = _size(main) - less if less else _size(main) | full_requests(pod)
    # A resize may not remove a request, so one that is given up becomes 0.
    requests = {name: spelled(size).get(name, old) for name, old in stated(main, "requests").items()}
    changed = main | {"resources": main["resources"] | {"requests": requests}}
    everyone = [changed if one is main else one for one in pod["spec"]["containers"]]
    return pod | {"spec": pod["spec"] | {"containers": everyone}}


def _main(pod: Object) -> Object:
    """Other admission may have put a container before ours."""
    everyone: list[Object] = pod["spec"]["containers"]
    return next((one for one in everyone if one["name"] in COMPONENTS), everyone[0])


def _size(container: Object) -> Amounts:
    return amounts(stated(container, "requests"))


def _node_of_daemon(spec: Object) -> str:
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}
    fields = (one for term in required.get("nodeSelectorTerms", ()) for one in term.get("matchFields", ()))
    return next((one["values"][0] for one in fields if one["operator"] == "In"), "")
