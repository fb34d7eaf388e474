"""One resource as the agent wires it, inside the test's process. No loop runs unless the test starts it."""

from dataclasses import replace

from pinfold.agent.metrics import Metrics
from pinfold.agent.runner import ResourceRunner
from pinfold.config.programs import AgentConfig
from pinfold.daemon.store import Store
from pinfold.model.books import KubeletBooks
from pinfold.resources.builtin import Builtin


def cpu_runner(host_root, env):
    """The CPUs of node `n`, with a runtime that counts as connected. Also gives the store."""
    config, metrics = AgentConfig("n", host_root=host_root), Metrics()
    builtin = Builtin(config, env, metrics.resources)
    store = Store(replace(builtin.node, runtime_problem=None, kubelet=KubeletBooks()), print)
    return ResourceRunner(next(builtin.makers()), config, env, store, metrics), store
