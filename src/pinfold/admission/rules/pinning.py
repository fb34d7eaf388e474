"""Gives an ordinary pod its claims."""

import copy
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from pinfold.admission.rules.amounts import CPU, Object, RefusedError
from pinfold.admission.rules.catalog import Catalog
from pinfold.admission.rules.cost import spec_cost
from pinfold.admission.rules.limits import MOST_CLAIMS, at_most, check_claims
from pinfold.admission.rules.pin_request import CPUS_KEY, PinRequest, annotation, pin_requests
from pinfold.admission.rules.pods import claims_of, containers, extended_claim, lasts
from pinfold.admission.rules.shapes import TEMPLATE_NAME, write_claims
from pinfold.model.claim import ADMISSION_PREFIX
from pinfold.model.device import CPU_DRIVER

# On the pods that got claims, and on the templates of those.
PINNED_LABEL = "pinfold.dev/pinned"
# Stored pods and templates may also have a hash for a name.
_TEMPLATE = re.compile(rf"{TEMPLATE_NAME.pattern}|pinfold-[0-9a-f]{{16}}")
_FOR_INIT = ""  # Stands for a container: it holds what init containers need beyond the others' CPUs.


@dataclass(frozen=True, slots=True)
class Pinned:
    pod: Object
    templates: dict[str, Object] = field(default_factory=dict)  # Claim specs, by the template's name.
    warnings: list[str] = field(default_factory=list)


def generated_templates(spec: Object) -> dict[str, str]:
    """By the name that the pod gives the claim."""
    names = {
        one["name"]: one.get("resourceClaimTemplateName") or "" for one in spec.get("resourceClaims") or ()
    }
    return {name: template for name, template in names.items() if _TEMPLATE.fullmatch(template)}


def unpinned(pod: Object) -> Object:
    """A copy without our work. A pod comes by again after other webhooks, or as the copy of an old one."""
    pod = copy.deepcopy(pod)
    spec = pod["spec"]
    (pod.setdefault("metadata", {}).get("labels") or {}).pop(PINNED_LABEL, None)
    if ours := generated_templates(spec):
        spec["resourceClaims"] = [one for one in spec["resourceClaims"] if one["name"] not in ours]
        for container in filter(claims_of, containers(spec)):
            container["resources"]["claims"] = [c for c in claims_of(container) if c["name"] not in ours]
    return pod


def pin(pod: Object, labels: Mapping[str, str], own: Mapping[str, Object], catalog: Catalog) -> Pinned:
    """`labels` are the namespace's. `own` has the specs of those of the pod's claims that exist."""
    result = Pinned(unpinned(pod))
    spec = result.pod["spec"]
    served = {one["name"] for one in containers(spec) if _claims_cpus(one, own, catalog)}
    requests = pin_requests(result.pod, labels, served)
    if not requests:
        if annotation(pod, CPUS_KEY) == "auto" and not served:
            result.warnings.append(
                f"{CPUS_KEY}: auto pins nothing here; make the pod Guaranteed with whole CPUs, "
                "or name the containers, as in app=4"
            )
        return result
    if spec.get("nodeName"):
        problem = "only the scheduler allocates claims, and spec.nodeName bypasses it; use a nodeSelector"
        if annotation(pod, CPUS_KEY):
            raise RefusedError(f"the pod cannot be pinned: {problem}")
        result.warnings.append(f"the pod is not pinned: {problem}")
        return result
    holders, users = _share_out(spec, requests)
    names = {holder: _add_claims(result, holder, request, catalog) for holder, request in holders.items()}
    for container in containers(spec):
        if held := users.get(container["name"]):
            listed = claims_of(container)
            result.warnings.extend(
                f"claim {one['name']} does not exist yet; any CPUs in it come on top of those pinned"
                for one in listed
                if one["name"] not in own
            )
            ours = [{"name": name} for holder in held for name in names[holder]]
            container["resources"] = (container.get("resources") or {}) | {"claims": listed + ours}
    metadata = result.pod["metadata"]
    metadata["labels"] = (metadata.get("labels") or {}) | {PINNED_LABEL: "true"}
    if any(kind.mapped for kind in catalog.kinds(CPU_DRIVER)):
        result.warnings.append(
            "nodes with node allocatable accounting count both its requests and its claims"
        )
    return result


def json_patch(before: Object, after: Object) -> list[Object]:
    """`add` also replaces."""
    changes = [
        ("/metadata/labels", before.get("metadata", {}).get("labels"), after["metadata"].get("labels")),
        ("/spec/resourceClaims", before["spec"].get("resourceClaims"), after["spec"].get("resourceClaims")),
    ]
    for group in ("initContainers", "containers"):
        pairs = zip(before["spec"].get(group) or (), after["spec"].get(group) or (), strict=True)
        for index, (old, new) in enumerate(pairs):
            changes.append((f"/spec/{group}/{index}/resources", old.get("resources"), new.get("resources")))
    return [{"op": "add", "path": path, "value": new} for path, old, new in changes if old != new]


def _claims_cpus(container: Object, own: Mapping[str, Object], catalog: Catalog) -> bool:
    specs = [extended_claim(container, catalog)]
    for use in claims_of(container):
        requests = (own.get(use["name"], {}).get("devices") or {}).get("requests") or ()
        used = [one for one in requests if use.get("request") in (None, "", one["name"])]
        specs.append({"devices": {"requests": used}})
    return any(spec_cost(spec, catalog).has(CPU) for spec in specs)


def _share_out(
    spec: Object, requests: Mapping[str, PinRequest]
) -> tuple[dict[str, PinRequest], dict[str, list[str]]]:
    """Who holds claims, and whose each container uses.

    As under the static policy, an init container borrows the CPUs of containers that start after it.
    """
    ordered = [one for one in containers(spec) if one["name"] in requests]
    holders = {one["name"]: requests[one["name"]] for one in ordered if lasts(spec, one)}
    users = {name: [name] for name in holders}
    for index, container in enumerate(ordered):
        if (name := container["name"]) in users:
            continue
        request, later = requests[name], [one["name"] for one in ordered[index:] if lasts(spec, one)]
        lacking, users[name] = request.cpus, []
        for lender in sorted(
            later, key=lambda one: (requests[one].cpus != request.cpus, -requests[one].cpus)
        ):
            if lacking > 0:
                users[name].append(lender)
                lacking -= requests[lender].cpus
        if lacking > 0:
            users[name].append(_FOR_INIT)
            if lacking > holders.get(_FOR_INIT, PinRequest(0)).cpus:
                holders[_FOR_INIT] = PinRequest(lacking, {} if later else request.memory)
    return holders, users


def _add_claims(result: Pinned, holder: str, request: PinRequest, catalog: Catalog) -> list[str]:
    who = f"container {holder}" if holder else "an init container"
    try:
        written = write_claims(request, catalog)
    except RefusedError as error:
        raise RefusedError(f"{who} cannot be pinned: {error}") from None
    result.warnings.extend(f"{who}: {warning}" for warning in written.warnings)
    spec = result.pod["spec"]
    entries = spec["resourceClaims"] = spec.get("resourceClaims") or []
    names = []
    at_most(MOST_CLAIMS, len(entries) + len(written.templates), "claims")
    check_claims([*result.templates.values(), *(claim for _, claim in written.templates)])
    for template, claim in written.templates:
        result.templates[template] = claim
        name = base = f"{ADMISSION_PREFIX}{holder or 'init'}"[:58].rstrip("-")
        taken = {one["name"] for one in entries}
        if name in taken:
            name = next(one for n in range(2, len(taken) + 3) if (one := f"{base}-{n}") not in taken)
        entries.append({"name": name, "resourceClaimTemplateName": template})
        names.append(name)
    return names
