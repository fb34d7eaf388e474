"""Pinfold's own resources, and which of them a node gets. A new one is added here."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

from pinfold.books.kubelet_record import KubeletRecord
from pinfold.config.programs import AgentConfig
from pinfold.core.resource import Resource, Services
from pinfold.core.state import NodeState
from pinfold.daemon.store import Store
from pinfold.environment import Environment
from pinfold.kubelet.plugin import is_driver_running
from pinfold.model.device import CACHE_DRIVER, CPU_DRIVER
from pinfold.model.errors import InputError
from pinfold.model.layout import CDI_DIRECTORY, LEDGER_FOLDER, POOL_FILE
from pinfold.resources.cpu.dra_checkpoint import read_checkpoint
from pinfold.resources.cpu.resource import CpuResource, require_no_static_policy
from pinfold.resources.cpu.rules.state import CpuState
from pinfold.resources.cpu.shape import read_shape
from pinfold.resources.memory.resource import MemoryResource
from pinfold.resources.metrics import ResourceMetrics
from pinfold.resources.quiet.resource import QuietResource, require_rights_to_undo

Maker = Callable[[AgentConfig, Environment, Store[NodeState], Services], Resource[Any, Any, Any]]


def serves_claims(config: AgentConfig) -> bool:
    """Otherwise CPUs and memory are left to the kubelet, or to dra-driver-cpu."""
    return not config.rdt.only


class Builtin:
    """It is made before the agent waits for its turn, so that an unfit node says so at once."""

    def __init__(self, config: AgentConfig, env: Environment, metrics: ResourceMetrics) -> None:
        self._config = config
        self._env = env
        self._metrics = metrics
        self._kubelet_root = config.host_path(config.kubelet_root)
        self._ledger = config.host_path(CDI_DIRECTORY) / LEDGER_FOLDER
        self._checkpoint = read_checkpoint(self._kubelet_root, self._ledger.parent, env.files)
        books = KubeletRecord(self._ledger, env.boot_id, env.files).read()
        machine, offer = read_shape(config, books, self._ledger, env.boot_id, env.files)
        node = NodeState(config.node_name, machine, namespace=env.namespace, kubelet=books)
        self.node = node.having(CpuState(offer=offer))
        if serves_claims(config):
            require_no_static_policy(self._kubelet_root)
            require_rights_to_undo(config, env)
        if config.rdt.managed:  # Now, and not while a handover keeps the runtime waiting.
            import_module("pinfold.resources.rdt.resource")

    def rival(self) -> str | None:
        # Two NRI plugins that set the same field fail every container's creation.
        if serves_claims(self._config) and is_driver_running(
            CPU_DRIVER, self._kubelet_root, self._env.sockets.is_served
        ):
            return "dra-driver-cpu serves this node"
        return None

    def makers(self) -> Iterator[Maker]:
        if serves_claims(self._config):
            yield partial(CpuResource, metrics=self._metrics.cpu, checkpoint=self._checkpoint)
            yield partial(MemoryResource, metrics=self._metrics.memory)
            yield partial(QuietResource, metrics=self._metrics.quiet)
        elif any(self._ledger.glob("dra.*_*.json")):
            raise InputError(
                "claims are still prepared on this node, and --rdt-only would neither enforce nor release "
                "them; run without it until their pods are gone"
            )
        else:  # Or the standby would go on confining containers to an earlier agent's shared pool.
            self._env.files.remove(self._ledger / POOL_FILE)
        # Switched off, it still serves what it has granted: those pods could not end otherwise.
        if self._config.rdt.managed or any(self._ledger.glob(f"{CACHE_DRIVER}_*.json")):
            from pinfold.resources.rdt.resource import RdtResource  # Most nodes never pay for its modules.

            yield partial(RdtResource, metrics=self._metrics.rdt)
