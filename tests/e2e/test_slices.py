"""What the real API server stores."""

import json
import time

import pytest

pytestmark = pytest.mark.deployment


def devices(slices):
    return {device["name"]: device for one in slices for device in one["spec"].get("devices", [])}


@pytest.mark.needs(gate="DRAConsumableCapacity")
@pytest.mark.parametrize(
    "flag",
    ["--group-by=socket", "--cpu-device-group-by=uncorecache", "--group-by=machine", "--reserved-cpus=0"],
)
def test_the_server_holds_what_the_offline_command_prints(cluster, node, agent, flag):
    agent.ensure(flag)
    release = "--kubernetes-version={}.{}".format(*cluster.version)
    printed = json.loads(node.run([*node.pinfold, "slices", flag, release, "-o", "json"]))
    of_cpus = [one for one in printed["items"] if one["spec"]["driver"] == "dra.cpu"]
    assert devices(agent.slices()) == devices(of_cpus) != {}


@pytest.mark.lengthy
def test_a_restarted_agent_writes_nothing(agent):
    def versions():
        return [one["metadata"]["resourceVersion"] for one in agent.slices()]

    agent.ensure()
    before = versions()
    agent.kill()
    agent.ensure()
    time.sleep(1)
    assert versions() == before != []
