"""The metrics of memory and hugepages."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Gauge

from pinfold.core.state import NodeState
from pinfold.model.claim import ClaimRef
from pinfold.model.memory import resource_name
from pinfold.resources.memory.rules.state import MemoryState

_LABELS = ("numa_node", "resource")


class MemoryMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._claimed = Gauge(
            "pinfold_memory_claimed_bytes",
            "Memory and hugepages that prepared claims hold.",
            _LABELS,
            registry=registry,
        )
        self._held = Gauge(
            "pinfold_claim_memory_bytes",
            "Memory and hugepages that each claim holds.",
            ("claim_namespace", "claim", *_LABELS),
            registry=registry,
        )
        self.grown = Gauge(
            "pinfold_hugepages_grown_bytes", "Hugepages that were made on demand.", _LABELS, registry=registry
        )

    def show(self, node: NodeState) -> None:
        self._claimed.clear()
        for _, place, size in _holdings(node):
            self._claimed.labels(*place).inc(size)

    def show_claims(self, node: NodeState) -> None:
        self._held.clear()
        for claim, place, size in _holdings(node):
            if size:
                self._held.labels(claim.namespace, claim.name, *place).inc(size)


def _holdings(node: NodeState) -> Iterator[tuple[ClaimRef, tuple[int, str], int]]:
    for grant in MemoryState.of(node).grants.values() if MemoryState.NAME in node.states else ():
        for share in grant.shares:
            yield grant.claim, (share.pool.node, resource_name(share.pool.page_size)), share.size
