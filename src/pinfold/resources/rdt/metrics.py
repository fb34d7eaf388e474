"""The metrics of cache and bandwidth. Every agent lists them, so this imports nothing else of RDT."""

from collections.abc import Iterable, Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge

_TRAFFIC_EVENTS = {"mbm_total_bytes": "total", "mbm_local_bytes": "local"}


class _UsageMetrics:
    """What resctrl counts, for one kind of owner."""

    def __init__(self, kind: str, labels: Sequence[str], registry: CollectorRegistry) -> None:
        self._occupancy = Gauge(
            f"pinfold_{kind}_cache_occupancy_bytes",
            f"L3 cache that each {kind} fills.",
            [*labels, "l3"],
            registry=registry,
        )
        self._traffic = Counter(
            f"pinfold_{kind}_memory_traffic_bytes",
            f"Memory traffic of each {kind}. Its rate is the bandwidth.",
            [*labels, "l3", "scope"],
            registry=registry,
        )

    def show(self, usages: Iterable[tuple[Sequence[str], int, str, int]]) -> None:
        self._occupancy.clear()
        self._traffic.clear()
        for owner, l3, event, amount in usages:
            if event == "llc_occupancy":
                self._occupancy.labels(*owner, l3).set(amount)
            elif event in _TRAFFIC_EVENTS:
                self._traffic.labels(*owner, l3, _TRAFFIC_EVENTS[event]).inc(amount)


class RdtMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.claim_usage = _UsageMetrics("claim", ["claim_namespace", "claim"], registry)
        self.group_usage = _UsageMetrics("group", ["group"], registry)
        self.claimed_ways = Gauge(
            "pinfold_cache_claimed_ways", "Cache ways that prepared claims hold.", ["l3"], registry=registry
        )
        self.ways_by_claim = Gauge(
            "pinfold_claim_cache_ways",
            "Cache ways that each claim holds.",
            ["claim_namespace", "claim", "l3"],
            registry=registry,
        )
