"""The agent's Prometheus metrics."""

from collections.abc import Callable, Mapping

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from pinfold.core.state import NodeState
from pinfold.daemon.store import Store
from pinfold.model.books import CPU, Account
from pinfold.resources.metrics import ResourceMetrics

_HOOK_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2)

_CHECK_GAUGES = {
    "nri": ("pinfold_nri_connected", "1 while the container runtime calls the agent's hooks."),
    "registration": ("pinfold_kubelet_registered", "1 while the kubelet has the driver registered."),
    "slices": ("pinfold_slices_published", "1 while the ResourceSlices are known to be current."),
}

_POOL_GAUGES = {
    "pinfold_pool_size": "What is left for containers without a claim, in cores or bytes.",
    "pinfold_pool_requested": "What containers without a claim request, in cores or bytes.",
    "pinfold_pool_withheld": "What the scheduler would sell though no pod can have it, in cores or bytes.",
    "pinfold_pool_shortfall": "By how much the pool is lastingly below those requests, in cores or bytes.",
}


class Metrics:
    def __init__(self, *, names_claims: bool = False) -> None:
        self._names_claims = names_claims
        disable_created_metrics()  # type: ignore[no-untyped-call]
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.store: Store[NodeState] | None = None  # None while the agent waits for its turn.
        self.resources = ResourceMetrics(registry)
        self._faults = Gauge(
            "pinfold_hardware_faults", "Faults of the hardware that count now.", registry=registry
        )
        self._checks = {check: Gauge(*spec, registry=registry) for check, spec in _CHECK_GAUGES.items()}
        # Not among those: its check exists only while it fails.
        self._refused = Gauge(
            "pinfold_settings_refused",
            "1 while the agent serves with the last good settings, since its own were refused.",
            registry=registry,
        )
        self._pool = [Gauge(*spec, ["resource"], registry=registry) for spec in _POOL_GAUGES.items()]
        self.calls = {
            call: Counter(
                f"pinfold_{call}_claims", f"Claims {call}d.", ["driver", "result"], registry=registry
            )
            for call in ("prepare", "unprepare")
        }
        self._not_enforced = Gauge(
            "pinfold_claims_not_enforced",
            "Prepared claims with which the kernel disagrees.",
            ["driver"],
            registry=registry,
        )
        self.repairs = Counter(
            "pinfold_repairs",
            "Containers found on other CPUs than the runtime was told, or started without the agent.",
            ["found_by"],
            registry=registry,
        )
        for found_by in ("audit", "synchronize"):
            self.repairs.labels(found_by)
        self.warnings = Counter(
            "pinfold_warnings", "Warnings for the operator.", ["reason"], registry=registry
        )
        self._loop_failures = Counter(
            "pinfold_loop_failures",
            "Times that one of the agent's loops failed.",
            ["loop"],
            registry=registry,
        )
        self._hook_seconds = Histogram(
            "pinfold_nri_hook_duration_seconds",
            "Time to answer the runtime, which waits 2 s at most.",
            ["hook"],
            buckets=_HOOK_BUCKETS,
            registry=registry,
        )

    def add_driver(self, driver: str, not_enforced: Callable[[], int]) -> None:
        self._not_enforced.labels(driver).set_function(not_enforced)
        for result in ("success", "error"):  # Or `increase` would miss the first of each.
            for counter in self.calls.values():
                counter.labels(driver, result)

    def scrape(self, problems: Mapping[str, str | None]) -> bytes:
        if self.store:
            self.resources.show(self.store.state)
            if self._names_claims:
                self.resources.show_claims(self.store.state)
            self._faults.set(len(self.store.state.faults))
        for check, gauge in self._checks.items():
            gauge.set(check in problems and problems[check] is None)
        self._refused.set(problems.get("settings") is not None)
        return generate_latest(self.registry)

    def show_account(self, account: Account, shortfall: int) -> None:
        amounts = account.pool, account.requested, account.withheld, shortfall
        for gauge, amount in zip(self._pool, amounts, strict=True):
            gauge.labels(account.resource).set(amount / 1000 if account.resource == CPU else amount)

    def observe_hook(self, hook: str, seconds: float) -> None:
        self._hook_seconds.labels(hook).observe(seconds)

    def count_loop_failure(self, name: str) -> None:
        self._loop_failures.labels(name).inc()
