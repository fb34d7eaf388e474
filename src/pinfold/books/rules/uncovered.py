"""The least that pods' requests leave uncovered of their claims, by the API's objects alone."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from pinfold.admission.rules.amounts import CPU, MEMORY, Object, whole
from pinfold.admission.rules.catalog import ON_DEMAND, Catalog
from pinfold.admission.rules.pods import pod_request
from pinfold.model.device import CAPACITIES, CPU_DRIVER, MEMORY_DRIVER
from pinfold.model.placeholder import RESIZABLE


def results_of(claim: Object) -> list[Object]:
    """Those that take CPUs or memory."""
    allocation = (claim.get("status") or {}).get("allocation") or {}
    results = (allocation.get("devices") or {}).get("results") or ()
    return [
        one for one in results if one["driver"] in (CPU_DRIVER, MEMORY_DRIVER) and not one.get("adminAccess")
    ]


def unseen(results: Iterable[Object], catalog: Catalog) -> Counter[str] | None:
    """The millicores and bytes that the scheduler does not count. None while a device is not published."""
    found: Counter[str] = Counter()
    for result in results:
        kind = catalog.pools.get((result["driver"], result["pool"]), {}).get(result["device"])
        if kind is None:
            return None
        resource = MEMORY if ON_DEMAND in kind.traits else kind.resource
        if resource in RESIZABLE and not kind.mapped:
            share = (result.get("consumedCapacity") or {}).get(CAPACITIES[result["driver"]], kind.size)
            found[resource] += whole(share) * _unit(resource)
    return found


def uncovered(claimed: Counter[str], pods: Sequence[Object]) -> Counter[str]:
    """All of a request may stand for the claims here, so the agent never finds less."""
    requested = {
        name: math.ceil(sum(pod_request(pod["spec"], name) for pod in pods) * _unit(name)) for name in claimed
    }
    return claimed - Counter(requested)


def _unit(resource: str) -> int:
    return 1000 if resource == CPU else 1
