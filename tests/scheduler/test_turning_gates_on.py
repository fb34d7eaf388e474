"""The agent's publisher against a real API server that is restarted with a gate turned on."""

import asyncio
from contextlib import contextmanager

import pytest

from pinfold.environment import Environment
from pinfold.kube.client import Client
from pinfold.kube.credentials import load_credentials
from pinfold.kube.paths import SLICES
from testing.agent_rig import write_host
from testing.patches import matches_of
from testing.resource_runner import cpu_runner
from testing.values import EIGHT_CPUS
from testing.waiting import running, until

RELEASES = ("1.34", "1.36")
pytestmark = pytest.mark.deployment

GATE, SERVER = "DRAConsumableCapacity", "kube-apiserver"
OF_NODE = f"{SLICES}?fieldSelector=spec.nodeName=n"


@contextmanager
def gate_off(cluster):
    argv = cluster.control_plane.daemons._known[SERVER].argv
    argv.append(f"--feature-gates={GATE}=false")
    try:
        cluster.restart(SERVER)
        yield
    finally:
        argv.pop()
        cluster.restart(SERVER)


@pytest.fixture
def _node(api):
    api.create("/api/v1/nodes", {"metadata": {"name": "n"}})
    yield
    api.delete(OF_NODE)
    api.delete("/api/v1/nodes/n")


@pytest.mark.usefixtures("_node")
async def test_devices_become_shareable_with_no_restart_of_the_agent(control_plane, api, needs, tmp_path):
    def is_shareable():
        devices = {one["name"]: one for item in api.get(OF_NODE)["items"] for one in item["spec"]["devices"]}
        return devices["cpudevnuma000"].get("allowMultipleAllocations", False)

    needs(GATE)
    write_host(tmp_path, EIGHT_CPUS)
    async with Client(load_credentials(control_plane.kubeconfig)) as client:
        runner, _ = cpu_runner(tmp_path, Environment(client=client, boot_id="boot"))
        patched, publisher = runner.driver.patched, runner.driver.publisher
        patched.set_matches(patched.unpatched(), matches_of(patched.unpatched(), ()), 16)
        async with running(patched.run()), asyncio.TaskGroup() as tasks:
            # The loop stands still during a restart, so the watch just ends, as it does with several servers.
            with gate_off(control_plane):
                publishing = tasks.create_task(publisher.run())
                await until(lambda: publisher.is_current and not publisher.problem)
                await asyncio.sleep(0.5)  # For its last requests.
                assert not is_shareable()
            await until(lambda: publisher.features.consumable_capacity and publisher.is_current, 25)
            assert is_shareable()
            publishing.cancel()
