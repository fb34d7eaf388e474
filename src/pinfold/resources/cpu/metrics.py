"""The CPUs' metrics. Those named `dra_cpu_*` are dra-driver-cpu's."""

from itertools import product

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from pinfold.core.state import NodeState
from pinfold.resources.cpu.rules.moving.reasons import Reason
from pinfold.resources.cpu.rules.state import Confinement, CpuState, cpu_hold, lendable

_RESULTS = ("success", "error", "unknown")
_GO_DEFAULT_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class CpuMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def gauge(name: str, text: str) -> Gauge:
            return Gauge(name, text, registry=registry)

        self._allocated = gauge("dra_cpu_allocated_cpus", "CPUs that prepared claims hold.")
        self._available = gauge("dra_cpu_available_cpus", "Offered CPUs that no claim holds.")
        self._reserved = gauge("dra_cpu_reserved_cpus", "CPUs kept for the host.")
        self._claims = gauge("dra_cpu_resource_claims_active", "Prepared claims.")
        self._pool = gauge("pinfold_shared_pool_cpus", "CPUs that containers without a claim run on.")
        self._pinned = gauge("pinfold_pinned_containers", "Containers on claimed CPUs.")
        self._shared = gauge("pinfold_shared_containers", "Containers in the shared pool.")
        self._lent = gauge("pinfold_lent_cpus", "Claimed CPUs whose idle time BestEffort pods may use.")
        self._borrowers = gauge("pinfold_borrowing_pods", "Pods that may run on lent CPUs.")
        self._held = Gauge(
            "pinfold_claim_cpus",
            "CPUs that each claim holds.",
            ["claim_namespace", "claim"],
            registry=registry,
        )
        self._moves = Counter(
            "pinfold_claim_moves", "Moves of relocatable claims.", ["reason", "result"], registry=registry
        )
        for reason, result in product(Reason, ("success", "error")):
            self._moves.labels(reason, result)
        self.calls = {
            call: Counter(f"dra_cpu_{call}_claims", f"Claims {call}d.", ["result"], registry=registry)
            for call in ("prepare", "unprepare")
        }
        for counter in self.calls.values():
            for result in _RESULTS:
                counter.labels(result)
        self.prepare_seconds = Histogram(
            "dra_cpu_prepare_claim_duration_seconds",
            "Time to prepare one claim.",
            buckets=_GO_DEFAULT_BUCKETS,
            registry=registry,
        )
        self.claim_cpus = Histogram(
            "dra_cpu_claim_allocated_cpus",
            "CPUs in each new grant.",
            buckets=[2**power for power in range(11)],
            registry=registry,
        )

    def count_move(self, reason: str, result: str) -> None:
        self._moves.labels(reason, result).inc()

    def show(self, node: NodeState) -> None:
        state = CpuState.of(node)
        self._allocated.set(len(state.granted))
        self._available.set(len(state.offer.offered - state.granted))
        self._lent.set(len(lent := lendable(node)))
        self._borrowers.set(len(state.lending.borrowers) if lent else 0)
        self._reserved.set(len(state.offer.reserved))
        self._claims.set(len(state.grants))
        self._pool.set(len(Confinement(node).pool))
        if any(rules.name == CpuState.NAME for rules in node.rules):  # Otherwise no container is confined.
            pinned = sum(bool(cpu_hold(tracked).held) for tracked in node.containers.values())
            self._pinned.set(pinned)
            self._shared.set(len(node.containers) - pinned)

    def show_claims(self, node: NodeState) -> None:
        self._held.clear()
        for grant in CpuState.of(node).grants.values():
            if grant.cpus and not grant.anonymous:
                self._held.labels(grant.claim.namespace, grant.claim.name).inc(len(grant.cpus))
