"""Fits pods by their requests, and claims by the capacity of devices. It knows nothing else."""

from collections import Counter
from typing import NamedTuple

from tests.books.pods import RESOURCES


class Offered(NamedTuple):
    name: str
    resource: str
    capacity: int
    numa_node: int | None


def unsold(allocatable, pods):
    return {name: allocatable[name] - sum(pod.total(name) for pod in pods) for name in RESOURCES}


def fits(pod, left, *, if_raised=False):
    asked = {name: pod.total(name) + pod.lack(name) * if_raised for name in RESOURCES}
    return all(amount <= left[name] for name, amount in asked.items() if amount)


def allocate(random, pod, devices, bound):
    """Whether its claims got devices. Any that fits will do: a selector could have asked for it."""
    taken, chosen = Counter(), {}
    for other in bound:
        for (container, resource), device in other.devices.items():
            taken[device.name] += other.claims[container][resource]
    for container, claim in pod.claims.items():
        for resource, amount in claim.items():
            fitting = [d for d in devices if d.resource == resource and taken[d.name] + amount <= d.capacity]
            if not fitting:
                return False
            device = chosen[container, resource] = random.choice(fitting)
            taken[device.name] += amount
    pod.devices = chosen
    return True
