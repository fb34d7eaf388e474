"""What a pod's claims are sure to take of each resource, and which of its containers use that."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from pinfold.admission.rules.amounts import CPU, Amounts, Object, added, largest
from pinfold.admission.rules.catalog import Catalog
from pinfold.admission.rules.cost import least_cost
from pinfold.admission.rules.pods import claims_of, containers, extended_claim, lasts
from pinfold.model.device import CPU_DRIVER

_MOST = 1 << 50  # No node has more, and the scheduler's sums must not overflow.


@dataclass(frozen=True, slots=True)
class Holding:
    """One resource of one request."""

    resource: str
    amount: int
    users: frozenset[str] = field(default_factory=frozenset)  # Containers, by name.
    pooled: bool = False  # They also run in the shared pool.


def holdings(spec: Object, claims: Mapping[str, Object], catalog: Catalog) -> list[Holding]:
    """`claims` has the specs of those that no other pod shares, by the pod's names for them."""
    # A pod may list one ResourceClaim under several names.
    aliases: dict[tuple[bool, str], list[str]] = {}
    for entry in spec.get("resourceClaims") or ():
        if entry["name"] in claims:
            named = entry.get("resourceClaimName")
            aliases.setdefault((bool(named), named or entry["name"]), []).append(entry["name"])
    found = list(_of_extended_resources(spec, catalog))
    for (is_named, _), names in aliases.items():
        devices = claims[names[0]].get("devices") or {}
        for request in devices.get("requests") or ():
            users = frozenset(one["name"] for one in containers(spec) if _uses(one, names, request["name"]))
            # A pod that lists a ResourceClaim without using it may only want to be near the pod that does.
            if users or not is_named:
                pooled = _shares_the_pool(devices, request["name"])
                found += [
                    Holding(resource, amount, users, pooled and resource == CPU)
                    for resource, amount in least_cost(request, catalog).items()
                ]
    return [one for one in found if 0 < one.amount <= _MOST]


def _uses(container: Object, names: list[str], request: str) -> bool:
    return any(
        use["name"] in names and (use.get("request") or request).partition("/")[0] == request
        for use in claims_of(container)
    )


def _shares_the_pool(devices: Object, request: str) -> bool:
    for config in devices.get("config") or ():
        opaque, named = config.get("opaque") or {}, config.get("requests") or [request]
        if opaque.get("driver") == CPU_DRIVER and request in (one.partition("/")[0] for one in named):
            match opaque.get("parameters"):
                case {"cpuConfig": {"sharedPool": True}}:
                    return True
    return False


def _of_extended_resources(spec: Object, catalog: Catalog) -> Iterator[Holding]:
    lasting: dict[str, Amounts] = {}
    passing: dict[str, Amounts] = {}
    for one in containers(spec):
        requests = extended_claim(one, catalog)["devices"]["requests"]
        amounts = added(least_cost(request, catalog) for request in requests)
        (lasting if lasts(spec, one) else passing)[one["name"]] = amounts
    for name, amounts in lasting.items():
        yield from (Holding(resource, amount, frozenset([name])) for resource, amount in amounts.items())
    # The scheduler may give an init container the devices of those that start after it.
    lent = added(lasting.values())
    for resource, amount in largest(passing.values()).items():
        users = frozenset(name for name, amounts in passing.items() if resource in amounts)
        yield Holding(resource, amount - lent.get(resource, 0), users)
