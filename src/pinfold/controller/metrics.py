"""The controller's Prometheus metrics."""

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)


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
        self.admissions = Counter(
            "pinfold_admission_reviews", "Requests reviewed.", ["webhook", "result"], registry=self.registry
        )
        self.admission_seconds = Histogram(
            "pinfold_admission_duration_seconds", "Time to review one.", ["webhook"], registry=self.registry
        )
        self.certificate_expiry = Gauge(
            "pinfold_admission_certificate_expiry_seconds",
            "When the certificate in use expires, in Unix time.",
            registry=self.registry,
        )
