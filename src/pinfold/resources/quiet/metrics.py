"""How much each claim is disturbed. Every agent lists these, so this imports nothing else of the resource."""

from collections.abc import Mapping, Sequence

from prometheus_client import CollectorRegistry, Counter

from pinfold.model.claim import ClaimRef

_COUNTERS = {
    "run_queue_wait_seconds": "Time for which each claim's threads were ready to run, and had no CPU.",
    "involuntary_switches": "How often each claim's threads were taken off their CPU.",
    "device_interrupts": "Interrupts of devices on each claim's CPUs.",
}


class QuietMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._counters = [
            Counter(f"pinfold_claim_{name}", text, ["claim_namespace", "claim"], registry=registry)
            for name, text in _COUNTERS.items()
        ]
        self._shown: set[tuple[str, str]] = set()

    def add(self, growth: Mapping[ClaimRef, Sequence[float]]) -> None:
        """In the order of the counters. A claim that is left out has ended."""
        names = {(claim.namespace, claim.name) for claim in growth}
        for index, counter in enumerate(self._counters):
            for ended in self._shown - names:
                counter.remove(*ended)
            for claim, amounts in growth.items():
                counter.labels(claim.namespace, claim.name).inc(amounts[index])
        self._shown = names
