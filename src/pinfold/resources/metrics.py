"""The metrics of Pinfold's own resources. Every agent has all of them, whichever resources it serves."""

from prometheus_client import CollectorRegistry

from pinfold.core.state import NodeState
from pinfold.resources.cpu.metrics import CpuMetrics
from pinfold.resources.memory.metrics import MemoryMetrics
from pinfold.resources.quiet.metrics import QuietMetrics
from pinfold.resources.rdt.metrics import RdtMetrics


class ResourceMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.cpu = CpuMetrics(registry)
        self.memory = MemoryMetrics(registry)
        self.quiet = QuietMetrics(registry)
        self.rdt = RdtMetrics(registry)

    def show(self, node: NodeState) -> None:
        """Before each scrape."""
        self.cpu.show(node)
        self.memory.show(node)

    def show_claims(self, node: NodeState) -> None:
        """What each holds, under its name."""
        self.cpu.show_claims(node)
        self.memory.show_claims(node)
