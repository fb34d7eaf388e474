"""The agent and the workloads of an end-to-end test."""

import pytest

from pinfold.model.cpuset import CpuSet
from tests.e2e.agent_control import AgentControl
from tests.e2e.workloads import Workloads


@pytest.fixture(scope="session")
def agent(cluster, node):
    return AgentControl(cluster, node)


@pytest.fixture(scope="session")
def online(node):
    return CpuSet.parse(node.read("/sys/devices/system/cpu/online"))


@pytest.fixture
def workloads(cluster, node, agent):
    workloads = Workloads(cluster, node)
    yield workloads
    agent.revive()
    workloads.clear()
