"""The controller's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, disable_created_metrics

from pinfold.admission.metrics import AdmissionMetrics
from pinfold.preemption.metrics import PreemptionMetrics


class ControllerMetrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.leading = Gauge(
            "pinfold_controller_leading", "1 on the replica that acts.", registry=self.registry
        )
        self.reconciles = Counter(
            "pinfold_controller_reconciles", "Objects looked at.", ["duty", "result"], registry=self.registry
        )
        self.unheld = Gauge(
            "pinfold_controller_unheld",
            "What a node withholds and no placeholder holds, in CPUs or bytes.",
            ["node_name", "resource"],  # Scrapers put the controller's own node into `node`.
            registry=self.registry,
        )
        self._loop_failures = Counter(
            "pinfold_loop_failures", "Times that one of the duties failed.", ["loop"], registry=self.registry
        )
        self.admission = AdmissionMetrics(self.registry, self.reconciles)
        self.preemption = PreemptionMetrics(self.registry, self.reconciles)

    def count_loop_failure(self, name: str) -> None:
        self._loop_failures.labels(name).inc()
