"""Kubernetes' rules for selectors and tolerations."""

from collections.abc import Iterable, Mapping
from typing import Any

Object = Mapping[str, Any]


def name_of(item: Object) -> str:
    """`namespace/name`, or the name alone."""
    metadata = item["metadata"]
    return f"{metadata['namespace']}/{metadata['name']}" if metadata.get("namespace") else metadata["name"]


def dig(item: Any, *keys: str) -> Any:
    for key in keys:
        item = item.get(key) if isinstance(item, dict) else None
    return item


def untolerated(taints: Iterable[Object], tolerations: Iterable[Object]) -> list[Object]:
    return [
        taint
        for taint in taints
        if taint.get("effect") in ("NoSchedule", "NoExecute")
        and not any(_tolerates(toleration, taint) for toleration in tolerations)
    ]


def taint_text(taint: Object) -> str:
    value = f"={taint['value']}" if taint.get("value") else ""
    return f"{taint['key']}{value}:{taint['effect']}"


def _tolerates(toleration: Object, taint: Object) -> bool:
    if any(toleration.get(field) and toleration[field] != taint[field] for field in ("key", "effect")):
        return False
    if (operator := toleration.get("operator")) in ("Gt", "Lt"):
        test = {"key": "", "operator": operator, "values": [toleration.get("value", "")]}
        return _holds(test, {"": taint.get("value", "")})
    return operator == "Exists" or toleration.get("value", "") == taint.get("value", "")


def matches(selector: Object | None, labels: Mapping[str, str]) -> bool:
    """Of a label selector. An empty one matches everything, and a missing one nothing."""
    return (
        selector is not None
        and (selector.get("matchLabels") or {}).items() <= labels.items()
        and all(_holds(test, labels) for test in selector.get("matchExpressions") or ())
    )


def selects(selector: Object, node: Object) -> bool:
    labels, fields = node["metadata"].get("labels") or {}, {"metadata.name": node["metadata"]["name"]}
    for term in selector.get("nodeSelectorTerms") or ():
        tests = [_holds(test, labels) for test in term.get("matchExpressions") or ()]
        tests += [_holds(test, fields) for test in term.get("matchFields") or ()]
        if tests and all(tests):
            return True
    return False


def _holds(test: Object, known: Mapping[str, str]) -> bool:
    value, values, operator = known.get(test["key"]), test.get("values") or [], str(test["operator"])
    if operator in ("In", "NotIn"):
        return (value in values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    try:
        number, bound = int(value or ""), int(values[0])
    except (ValueError, IndexError):
        return False
    return number > bound if operator == "Gt" else number < bound


def leaves_out(pod: Object, node: Object) -> str:
    """Which of the pod's wishes the node's labels fail. Empty if none."""
    spec, labels = pod["spec"], node["metadata"].get("labels") or {}
    if any(labels.get(key) != value for key, value in (spec.get("nodeSelector") or {}).items()):
        return "the pod's nodeSelector leaves it out"
    affinity = dig(spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    if affinity and not selects(affinity, node):
        return "the pod's node affinity leaves it out"
    return ""


def keeps_off(pod: Object, node: Object) -> str:
    """Why the pod may not go to the node, whatever its claims. Empty if it may."""
    if why := leaves_out(pod, node):
        return why
    taints = list(dig(node, "spec", "taints") or ())
    if dig(node, "spec", "unschedulable"):
        taints.append({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"})
    if left := untolerated(taints, pod["spec"].get("tolerations") or ()):
        return f"the pod does not tolerate its taint {taint_text(left[0])}"
    return ""
