"""The webhooks' Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

_RESULTS = ("allowed", "patched", "warned", "refused", "error")


class AdmissionMetrics:
    def __init__(self, registry: CollectorRegistry, reconciles: Counter) -> None:
        """`reconciles` is the program's own, in which the certificate is one duty among others."""
        self.reconciles = reconciles
        self.reviews = Counter(
            "pinfold_admission_reviews", "Requests reviewed.", ["webhook", "result"], registry=registry
        )
        self.review_seconds = Histogram(
            "pinfold_admission_duration_seconds", "Time to review one.", ["webhook"], registry=registry
        )
        self.certificate_expiry = Gauge(
            "pinfold_admission_certificate_expiry_seconds",
            "When the certificate in use expires, in Unix time.",
            registry=registry,
        )

    def add_webhook(self, name: str) -> None:
        for result in _RESULTS:  # Or `increase` would miss the first of each.
            self.reviews.labels(name, result)
