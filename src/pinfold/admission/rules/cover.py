"""A pod's requests must cover its claims wherever the node's own accounting does not see them."""

from collections.abc import Mapping
from fractions import Fraction

from pinfold.admission.rules.amounts import CPU, MEMORY, Object, spell, spell_request
from pinfold.admission.rules.catalog import Catalog
from pinfold.admission.rules.cost import Cost, spec_cost, total
from pinfold.admission.rules.pods import (
    claims_of,
    containers,
    extended_claim,
    lasts,
    limit_of,
    pod_request,
    request_of,
    stated,
)


def shortfalls(spec: Object, claims: Mapping[str, Object], catalog: Catalog) -> list[str]:
    """What to add, for each resource that is short. `claims` are specs, by the pod's names for them."""
    costs = {name: spec_cost(claim, catalog, unmapped_only=True) for name, claim in claims.items()}
    extended = {
        one["name"]: spec_cost(extended_claim(one, catalog), catalog, unmapped_only=True)
        for one in containers(spec)
    }
    claimed = total([*costs.values(), *extended.values()]).amounts
    messages = []
    for resource in (CPU, MEMORY):
        needed, requested = claimed.get(resource, 0), pod_request(spec, resource)
        if requested < needed:
            messages.append(
                f"the pod's claims take up to {spell(resource, needed)} {resource}, but it requests "
                f"{spell_request(resource, requested)}; {_remedy(spec, resource, needed, costs, extended)}"
            )
    return messages


def _remedy(
    spec: Object, resource: str, needed: int, costs: Mapping[str, Cost], extended: Mapping[str, Cost]
) -> str:
    if resource in stated(spec, "requests"):
        return f"set spec.resources.requests.{resource} to {spell(resource, needed)}"

    def lack(container: Object) -> Fraction:
        names = {use["name"] for use in claims_of(container)} & costs.keys()
        own = total([extended[container["name"]], *(costs[name] for name in names)])
        return own.amounts.get(resource, 0) - request_of(container, resource)

    # Raising a container that lasts always raises the pod's sum.
    lasting = [one for one in containers(spec) if lasts(spec, one)]
    target = max(lasting, key=lack)
    amount = needed - sum(request_of(one, resource) for one in lasting if one is not target)
    text = spell_request(resource, amount)
    remedy = f"set resources.requests.{resource} of container {target['name']} to {text}"
    return remedy + (", and its limit too" if 0 < limit_of(target, resource) < amount else "")
