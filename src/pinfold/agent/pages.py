"""The agent's pages for the looking commands. Their modules load with the first request."""

from collections.abc import Callable
from importlib import import_module

from pinfold.agent.keeper import Keeper
from pinfold.daemon.endpoints import HealthServer, Page
from pinfold.model.config import AgentConfig

_MODULE = "pinfold.agent.node_pages"


def node_pages(config: AgentConfig, keeper: Keeper, health: HealthServer) -> dict[str, Page]:
    def report() -> Callable[[], bytes]:
        state = keeper.state  # Immutable, so the thread sees one moment.
        problems = {name: problem for name, check in health.checks.items() if (problem := check())}
        return lambda: import_module(_MODULE).report(config, state, problems)

    def sysfs() -> Callable[[], bytes]:
        return lambda: import_module(_MODULE).sysfs(config)

    return {"/node": Page(report, lifetime=1), "/node/sysfs": Page(sysfs, lifetime=30)}
