"""Reading a pod, or the template of one."""

from collections.abc import Callable
from fractions import Fraction

from pinfold.admission.rules.amounts import CPU, MEMORY, Object
from pinfold.admission.rules.catalog import Catalog
from pinfold.model.quantity import parse_quantity


def pod_of(item: Object) -> Object:
    """A pod itself, or the template in a workload."""
    if item["kind"] == "Pod":
        return item
    spec = item["spec"]["jobTemplate"]["spec"] if item["kind"] == "CronJob" else item["spec"]
    template: Object = spec["template"]
    return template


def keeps_its_pods(request: Object) -> bool:
    """Scaling a workload down, or removing its finalizer, must never be refused."""
    item, old = request["object"], request.get("oldObject")
    return bool(old and item["kind"] != "Pod" and pod_of(item) == pod_of(old))


def containers(spec: Object) -> list[Object]:
    """In the order in which they start."""
    return [*(spec.get("initContainers") or ()), *(spec.get("containers") or ())]


def lasts(spec: Object, container: Object) -> bool:
    """False for an init container that ends before the next starts."""
    return container.get("restartPolicy") == "Always" or container not in (spec.get("initContainers") or ())


def stated(holder: Object, side: str) -> dict[str, str]:
    return (holder.get("resources") or {}).get(side) or {}


def claims_of(container: Object) -> list[Object]:
    return (container.get("resources") or {}).get("claims") or []


def request_of(holder: Object, resource: str) -> Fraction:
    """In a template, a request has not yet been defaulted to the limit."""
    return parse_quantity(str((stated(holder, "limits") | stated(holder, "requests")).get(resource, 0)))


def limit_of(holder: Object, resource: str) -> Fraction:
    return parse_quantity(str(stated(holder, "limits").get(resource, 0)))


def is_guaranteed(spec: Object) -> bool:
    return all(
        0 < request_of(one, resource) == limit_of(one, resource)
        for one in containers(spec)
        for resource in (CPU, MEMORY)
    )


def pod_request(spec: Object, resource: str) -> Fraction:
    """As the scheduler counts it."""
    if resource in stated(spec, "requests"):
        return request_of(spec, resource)
    return _peak(spec, resource, request_of) or request_of(spec, resource)


def pod_limit(spec: Object, resource: str) -> Fraction:
    """As a LimitRange counts it: a container without a limit adds nothing."""
    return limit_of(spec, resource) or _peak(spec, resource, limit_of)


def _peak(spec: Object, resource: str, amount_of: Callable[[Object, str], Fraction]) -> Fraction:
    running = peak = Fraction(0)
    for one in containers(spec):
        peak = max(peak, running + amount_of(one, resource))
        if lasts(spec, one):
            running += amount_of(one, resource)
    return peak


def extended_claim(container: Object, catalog: Catalog) -> Object:
    """The spec that the scheduler will write for a container's extended resources."""
    requests = [
        {"name": resource, "exactly": {"deviceClassName": name, "count": count}}
        for resource in stated(container, "limits")
        if "/" in resource
        and (name := catalog.class_behind(resource))
        and (count := int(request_of(container, resource))) > 0
    ]
    return {"devices": {"requests": requests}}
