"""Pods as the API server has them, and what they truly ask for. Amounts are millicores and bytes."""

import re
from dataclasses import dataclass, field
from functools import cache

MIB, GIB = 1 << 20, 1 << 30
CPU, MEMORY = "cpu", "memory"
HUGEPAGES = {"hugepages-2Mi": 2 * MIB, "hugepages-1Gi": GIB}
PAGE_SIZES = {MEMORY: 0, **HUGEPAGES}
RESOURCES = (CPU, *PAGE_SIZES)
STEPS = {CPU: 1, MEMORY: MIB, **HUGEPAGES}
GUARANTEED, BURSTABLE, BEST_EFFORT = "", "burstable", "besteffort"  # As in their cgroups' names.

_UNITS = {"m": 1, "": 1000, "Ki": 1000 << 10, "Mi": 1000 * MIB, "Gi": 1000 * GIB}


@cache
def amount(resource, text):
    number, unit = re.fullmatch(r"(\d+)(\D*)", text).groups()
    return int(number) * _UNITS[unit] // (1 if resource == CPU else 1000)


def quantity(resource, value):
    if resource == CPU:
        return f"{value}m"
    return str(value) if value % MIB else f"{value // MIB}Mi"


def request(container, resource):
    return amount(resource, container["resources"].get("requests", {}).get(resource, "0"))


def limit(container, resource):
    return amount(resource, container["resources"].get("limits", {}).get(resource, "0"))


def is_sidecar(container):
    return container.get("restartPolicy") == "Always"


@dataclass(eq=False)
class Pod:
    body: dict
    # A container has at most one claim, of its own name. These are amounts, by container and resource.
    claims: dict = field(default_factory=dict)
    devices: dict = field(default_factory=dict)  # What the scheduler has allocated, by the same two keys.

    @property
    def name(self):
        return self.body["metadata"]["name"]

    @property
    def is_placeholder(self):
        return "ownerReferences" in self.body["metadata"]

    @property
    def containers(self):
        return [*self.body["spec"].get("initContainers", ()), *self.body["spec"]["containers"]]

    @property
    def lasting(self):
        spec = self.body["spec"]
        return [*filter(is_sidecar, spec.get("initContainers", ())), *spec["containers"]]

    @property
    def qos(self):
        pairs = [(request(one, r), limit(one, r)) for one in self.containers for r in (CPU, MEMORY)]
        if all(0 < low == high for low, high in pairs):
            return GUARANTEED
        return BURSTABLE if any(map(any, pairs)) else BEST_EFFORT

    def total(self, resource, part=request):
        """As the scheduler counts it. An init container comes before any sidecar here."""
        lasting = sum(part(one, resource) for one in self.lasting)
        return max(lasting, *(part(one, resource) for one in self.containers))

    def claim_of(self, container, resource):
        return self.claims.get(container["name"], {}).get(resource, 0)

    def claimed(self, resource):
        return sum(claim.get(resource, 0) for claim in self.claims.values())

    def beside(self, resource):
        """What its containers without a claim on the resource request of it."""
        return sum(request(one, resource) for one in self.lasting if not self.claim_of(one, resource))

    def lack(self, resource):
        """By how much it fails to cover its claims."""
        return max(self.claimed(resource) + self.beside(resource) - self.total(resource), 0)

    def __str__(self):
        def amounts(values):
            return ",".join(f"{name}={quantity(name, value)}" for name, value in values.items() if value)

        def told(one):
            claim, asked = self.claims.get(one["name"]), {name: request(one, name) for name in RESOURCES}
            return f"{one['name']}[{amounts(asked)}]" + (f" claims [{amounts(claim)}]" if claim else "")

        return f"{self.name} ({self.qos or 'guaranteed'}: {'; '.join(map(told, self.containers))})"


def random_pod(random, name, unsold, allocatable):
    """Many ask for just what the scheduler has left, as that is where the books are tried."""
    left, claims = dict(unsold), {}
    sizes = [one for one in HUGEPAGES if allocatable[one]]
    has_claims, qos = random.random() < 0.55, random.choice([GUARANTEED, BURSTABLE, BURSTABLE, BEST_EFFORT])

    def some(resource, step):
        value = (
            random.randint(1, max(allocatable[resource] // random.choice([2, 4, 4, 16]) // step, 1)) * step
        )
        value = max(left[resource] // step, 1) * step if random.random() < 0.2 else value
        left[resource] -= value
        return value

    def container(name, may_claim):
        wanted = [one for one in (CPU, MEMORY, *sizes) if may_claim and random.random() < 0.5]
        if claim := {one: some(one, 1000 if one == CPU else STEPS[one]) for one in wanted}:
            claims[name] = claim
        asked = {}
        for one in (CPU, MEMORY, *sizes) if qos != BEST_EFFORT else ():
            is_needed = qos == GUARANTEED and one in (CPU, MEMORY)
            step = random.choice([1, 50, 1000]) if one == CPU else STEPS[one]
            if one in claim:
                part = max(claim[one] // 2 // STEPS[one], 1) * STEPS[one]
                asked[one] = random.choice([claim[one], claim[one] + step, part, part * is_needed])
            elif is_needed or random.random() < (0.3 if one in sizes else 0.7):
                asked[one] = max(some(one, step), 3)  # The kubelet weighs 2m as it does none.
        requests = {one: quantity(one, value) for one, value in asked.items() if value}
        limits = {one: text for one, text in requests.items() if qos == GUARANTEED or one in sizes}
        uses = {"claims": [{"name": name}]} if claim else {}
        return {"name": name, "resources": {"requests": requests, "limits": limits, **uses}}

    spec = {"containers": [container("main", has_claims)], "initContainers": []}
    if random.random() < 0.3:
        spec["containers"].append(container("second", has_claims and random.random() < 0.5))
        random.shuffle(spec["containers"])
    if random.random() < 0.1:
        spec["initContainers"].append(container("init", False))
    if random.random() < 0.1:
        spec["initContainers"].append(container("sidecar", False) | {"restartPolicy": "Always"})
    spec["resourceClaims"] = [{"name": one, "resourceClaimTemplateName": one} for one in claims]
    return Pod({"metadata": {"name": name, "namespace": "default"}, "spec": spec}, claims)
