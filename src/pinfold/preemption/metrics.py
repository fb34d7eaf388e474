"""Preemption's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Histogram

from pinfold.preemption.rules.holds import Ending


class PreemptionMetrics:
    def __init__(self, registry: CollectorRegistry, reconciles: Counter) -> None:
        """`reconciles` is the program's own, in which preemption is one duty among others."""
        self.reconciles = reconciles
        self.ended = Counter(
            "pinfold_controller_preemptions", "Preemptions that have ended.", ["outcome"], registry=registry
        )
        for ending in Ending:
            self.ended.labels(ending)
        self.victims = Counter(
            "pinfold_controller_preemption_victims", "Pods evicted for another.", registry=registry
        )
        self.decision_seconds = Histogram(
            "pinfold_controller_preemption_decision_seconds",
            "Time to choose the node and the victims for one pod.",
            buckets=(0.01, 0.03, 0.1, 0.3, 1, 3, 10),
            registry=registry,
        )
