"""Raises a pod's requests until they cover its claims, on top of what its other containers request.

What cannot be raised without harm to the pod stays as it is, and its node holds that with a placeholder.
"""

import copy
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from pinfold.admission.rules.amounts import CPU, MEMORY, Object, spell_request
from pinfold.admission.rules.catalog import MEMORY_CLASSES
from pinfold.admission.rules.holdings import Holding
from pinfold.admission.rules.pin_request import CPUS_KEY, annotation
from pinfold.admission.rules.pinning import PINNED_LABEL, generated_templates
from pinfold.admission.rules.pods import (
    claims_of,
    containers,
    is_guaranteed,
    lasts,
    limit_of,
    pod_limit,
    pod_request,
    request_of,
    stated,
)
from pinfold.model.quantity import parse_quantity

# Lists what was raised, as in `app/cpu,app/memory`. The pod's own resources have no container's name.
RAISED = "pinfold.dev/raised"


@dataclass(frozen=True, slots=True)
class Raised:
    pod: Object
    warnings: list[str] = field(default_factory=list)


def lack(spec: Object, held: Sequence[Holding], resource: str) -> Fraction:
    """By how much the pod's request falls short."""
    own = [one for one in held if one.resource == resource]
    return (
        max(_needed(spec, own, resource) - pod_request(spec, resource), Fraction(0)) if own else Fraction(0)
    )


def _needed(spec: Object, held: Sequence[Holding], resource: str) -> Fraction:
    beside = (_for_the_pool(one, held, resource) for one in containers(spec) if lasts(spec, one))
    return sum(beside, Fraction(sum(one.amount for one in held)))


def _for_the_pool(container: Object, held: Sequence[Holding], resource: str) -> Fraction:
    """The part of its request that is for no claim."""
    used = [one for one in held if container["name"] in one.users]
    if used and not any(one.pooled for one in used):
        return Fraction(0)
    return max(request_of(container, resource) - sum(one.amount for one in used), Fraction(0))


def raise_requests(
    pod: Object, claims: Mapping[str, Object], held: Sequence[Holding], limits: Sequence[Object] = ()
) -> Raised:
    """`claims` are specs by the pod's names for them, and `limits` the entries of its LimitRanges."""
    spec, names, warnings = pod["spec"], [], []
    is_windows = (spec.get("os") or {}).get("name") == "windows"  # No agent runs there.
    for resource in sorted({one.resource for one in held}, key=lambda one: (one not in (CPU, MEMORY), one)):
        if is_windows or not lack(spec, held, resource):
            continue
        own, trial = [one for one in held if one.resource == resource], copy.deepcopy(spec)
        changes = list(_cover(trial, own, resource, _fixed(pod, claims, resource)))
        if not (obstacle := _volume_obstacle(spec, resource) or _range_obstacle(trial, resource, limits)):
            spec = _without_heirs(trial, resource) if changes else spec
            names += [f"{name}/{resource}" if name else resource for name, _, _ in changes]
            warnings += [_told(resource, *change) for change in changes]
        if left := lack(spec, held, resource):
            warnings.append(
                f"the pod's requests stay {spell_request(resource, left)} {resource} short of its claims, "
                f"which its node will hold instead; {obstacle or 'to have it counted, request more'}"
            )
    if not names:
        return Raised(pod, warnings)
    metadata = pod.get("metadata") or {}
    told = dict.fromkeys(filter(None, [*(annotation(pod, RAISED) or "").split(","), *names]))
    metadata = metadata | {"annotations": (metadata.get("annotations") or {}) | {RAISED: ",".join(told)}}
    return Raised(pod | {"metadata": metadata, "spec": spec}, warnings)


# A container's name, or none for the pod; what it requested; and its resources now.
_Change = tuple[str, Object, Object]


def _cover(spec: Object, held: Sequence[Holding], resource: str, fixed: Collection[str]) -> Iterator[_Change]:
    needed = _needed(spec, held, resource)
    if resource in stated(spec, "requests") | stated(spec, "limits"):
        yield _set(spec, resource, needed)
        return
    lasting = [one for one in containers(spec) if lasts(spec, one)]
    free = [one for one in containers(spec) if one["name"] not in fixed]
    # A request of the claim that several containers use is put on the one that asks for most.
    shares: dict[str, int] = {}
    for holding in held:
        users = [one for one in lasting if one["name"] in holding.users]
        if users:
            name = max(users, key=lambda one: (one in free, request_of(one, resource)))["name"]
            shares[name] = shares.get(name, 0) + holding.amount
    targets = {one["name"]: request_of(one, resource) for one in lasting}
    unshared = sum(one.amount for one in held) - sum(shares.values())
    missing = needed - sum(targets.values())
    for name in (one["name"] for one in free if one["name"] in shares):
        more = max(min(shares[name] - targets[name], missing - unshared), Fraction(0))
        targets[name] += more
        missing -= more
    # The claims of init containers, and of none, are held for the pod's whole life as well.
    users = [one for one in free if any(one["name"] in holding.users for holding in held)]
    pooled = {name for holding in held if holding.pooled for name in holding.users}
    carriers = [one for one in users if not lasts(spec, one) or one["name"] not in pooled]
    if missing > 0 and carriers:
        carrier = min(carriers, key=lambda one: lasts(spec, one))
        if lasts(spec, carrier):
            targets[carrier["name"]] += missing
        else:
            earlier = containers(spec)[: containers(spec).index(carrier)]
            targets[carrier["name"]] = needed - sum(targets.get(one["name"], 0) for one in earlier)
    for one in free:
        if targets.get(one["name"], 0) > request_of(one, resource):
            yield _set(one, resource, targets[one["name"]])
    # Resources of its own decide a pod's class and spread its hugepages, and pinning passes it over.
    is_harmless = resource in (CPU, MEMORY) and not (fixed or is_guaranteed(spec) or _page_sizes(spec))
    if missing > 0 and not carriers and is_harmless:
        yield _set(spec, resource, needed)


def _without_heirs(spec: Object, resource: str) -> Object:
    """A pod with resources of its own gets its containers' hugepages as a limit, which all inherit."""
    own = stated(spec, "requests") | stated(spec, "limits")
    if own and resource not in (CPU, MEMORY, *own):
        for one in containers(spec):
            if resource not in stated(one, "limits"):
                _set(one, resource, Fraction(0))
        # From 1.37 on this is defaulted after admission, when a container's zero would beat the limit.
        limit = limit_of(spec, MEMORY)
        if MEMORY not in stated(spec, "requests") and 0 < limit == pod_request(spec, MEMORY):
            _set(spec, MEMORY, limit)
    return spec


def _set(holder: Object, resource: str, amount: Fraction) -> _Change:
    before, text = holder.get("resources") or {}, spell_request(resource, amount)
    requests, limits = stated(holder, "requests") | {resource: text}, stated(holder, "limits")
    if resource not in (CPU, MEMORY):
        # The API takes hugepages only beside one of these, and zero leaves the pod's class as it is.
        if resource not in limits and not {CPU, MEMORY} & (requests | limits).keys():
            requests[MEMORY] = "0"
        limits = limits | {resource: text}
    elif resource in limits and limit_of(holder, resource) < parse_quantity(text):
        limits = limits | {resource: text}
    holder["resources"] = before | {"requests": requests} | ({"limits": limits} if limits else {})
    return holder.get("name", ""), {"resources": before}, {"resources": holder["resources"]}


def _told(resource: str, name: str, before: Object, after: Object) -> str:
    what = "request" if limit_of(before, resource) == limit_of(after, resource) else "request and limit"
    old, new = (spell_request(resource, request_of(one, resource)) for one in (before, after))
    whose = f"container {name}" if name else "the pod"
    return f"raised the {resource} {what} of {whose} from {old} to {new}, to cover the pod's claims"


def _fixed(pod: Object, claims: Mapping[str, Object], resource: str) -> set[str]:
    """The containers from whose request pinning makes a claim: raising it would enlarge the claim again."""
    if PINNED_LABEL not in ((pod.get("metadata") or {}).get("labels") or {}):
        return set()
    generated = set(generated_templates(pod["spec"]))
    if resource != CPU:
        generated = {name for name in generated if _has_memory(claims.get(name) or {})}
    elif annotation(pod, CPUS_KEY) not in (None, "auto"):
        return set()
    return {
        one["name"] for one in containers(pod["spec"]) for use in claims_of(one) if use["name"] in generated
    }


def _has_memory(claim: Object) -> bool:
    asks = (one.get("exactly") or {} for one in (claim.get("devices") or {}).get("requests") or ())
    return any(ask.get("deviceClassName") == MEMORY_CLASSES[MEMORY] for ask in asks)


def _page_sizes(spec: Object) -> set[str]:
    return {
        name
        for one in (spec, *containers(spec))
        for name in stated(one, "requests") | stated(one, "limits")
        if name.startswith("hugepages-")
    }


def _volume_obstacle(spec: Object, resource: str) -> str | None:
    """The kubelet takes the page size of such a volume from the pod's requests, and wants only one."""
    if resource not in (CPU, MEMORY) and _page_sizes(spec) - {resource}:
        for volume in spec.get("volumes") or ():
            if (volume.get("emptyDir") or {}).get("medium") == "HugePages":
                return f"name the page size in the medium of volume {volume['name']}, as in HugePages-2Mi"
    return None


def _range_obstacle(spec: Object, resource: str, limits: Sequence[Object]) -> str | None:
    """LimitRanges are checked after all mutation, and would refuse the pod."""
    amounts = {
        "Container": [(request_of(one, resource), limit_of(one, resource)) for one in containers(spec)],
        "Pod": [(pod_request(spec, resource), pod_limit(spec, resource))],
    }
    for entry in limits:
        most, ratio = ((entry.get(key) or {}).get(resource) for key in ("max", "maxLimitRequestRatio"))
        for request, limit in amounts.get(entry["type"], ()):
            if most and max(request, limit) > parse_quantity(most):
                return f"a LimitRange allows a {entry['type'].lower()} at most {most}"
            if ratio and limit > request * parse_quantity(ratio):
                return f"a LimitRange allows a {entry['type'].lower()} a limit of {ratio} times its request"
    return None


def patch_for(before: Object, after: Object) -> list[Object]:
    """`add` also replaces."""
    old, new = before["spec"], after["spec"]
    places = [("/metadata", "annotations", before.get("metadata") or {}, after.get("metadata") or {})]
    places.append(("/spec", "resources", old, new))
    for group in ("initContainers", "containers"):
        pairs = enumerate(zip(old.get(group) or (), new.get(group) or (), strict=True))
        places += [(f"/spec/{group}/{index}", "resources", *pair) for index, pair in pairs]
    return [
        {"op": "add", "path": f"{path}/{key}", "value": now[key]}
        for path, key, was, now in places
        if was.get(key) != now.get(key)
    ]


def resize_problems(old: Object, new: Object, held: Sequence[Holding]) -> list[str]:
    """Of two specs. A pod that was short before may stay so, and any request may grow."""
    problems = []
    for resource in (CPU, MEMORY):
        before = {one.get("name"): request_of(one, resource) for one in (old, *containers(old))}
        shrinks = any(
            request_of(one, resource) < before.get(one.get("name"), 0) for one in (new, *containers(new))
        )
        if shrinks and (more := lack(new, held, resource) - lack(old, held, resource)) > 0:
            own = [one for one in held if one.resource == resource]
            users = ", ".join(sorted({name for one in own for name in one.users}))
            is_the_pods = resource in stated(new, "requests") or not users
            problems.append(
                f"the pod's claims hold {spell_request(resource, sum(one.amount for one in own))} {resource} "
                f"for as long as it runs; request {spell_request(resource, more)} more for "
                f"{'the pod' if is_the_pods else f'container {users}'}, or recreate it with a smaller claim"
            )
    return problems
