"""What a node lacks for a pod of its allocatable resources and its host ports."""

from collections.abc import Iterator, Mapping, Sequence

from pinfold.admission.rules.footprint import PODS, Amounts
from pinfold.preemption.rules.pods import ANY_ADDRESS, Pod, Port
from pinfold.preemption.rules.victims import Lack


def resource_lacks(
    wanted: Amounts,
    allocatable: Amounts,
    staying: Sequence[Pod],
    leaving: Sequence[Pod],
    claimed: Mapping[str, Amounts],
) -> Iterator[tuple[str, Lack]]:
    """`claimed` has, by UID, what each pod's own claims take."""
    placeholders = [pod for pod in staying if pod.withholds]
    for name, amount in wanted.items():
        requests = {pod.uid: pod.requests.get(name, 0) for pod in staying}
        if (short := amount + sum(requests.values()) - allocatable[name]) <= 0:
            continue
        why = "it has too many pods" if name == PODS else f"it has too little allocatable {name}"
        withheld = sum(requests[pod.uid] for pod in placeholders if pod.withholds == name)
        yield why, Lack(short - withheld, requests)
        if withheld:  # A placeholder shrinks by what a pod that leaves had claimed and not requested.
            uncovered = {
                pod.uid: max(claimed[pod.uid][name] - pod.requests[name], 0)
                for pod in (*staying, *leaving)
                if pod.uid in claimed
            }
            short -= sum(uncovered.get(pod.uid, 0) for pod in leaving)
            yield why, Lack(short, {uid: size + uncovered.get(uid, 0) for uid, size in requests.items()})


def port_lacks(pod: Pod, staying: Sequence[Pod]) -> Iterator[tuple[str, Lack]]:
    for port in pod.ports:
        for other in staying:
            if any(_clash(port, taken) for taken in other.ports):
                yield f"a pod that stays has its host port {port.number}", Lack(1, {other.uid: 1})


def _clash(one: Port, other: Port) -> bool:
    is_same_address = one.address == other.address or ANY_ADDRESS in (one.address, other.address)
    return (one.number, one.protocol) == (other.number, other.protocol) and is_same_address
