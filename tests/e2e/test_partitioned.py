"""Overlapping devices, from the claim to the cpuset."""

import json

import pytest

from pinfold.model.cpuset import CpuSet
from testing.workloads import container, request

FLAG = "--cpu-device-mode=partitioned"


@pytest.mark.needs(gate="DRAPartitionableDevices")
def test_a_socket_waits_for_the_core_inside_it(node, agent, workloads):
    def versions():
        return [one["metadata"]["resourceVersion"] for one in agent.slices()]

    agent.ensure(FLAG)
    published = versions()
    topology = json.loads(node.run([*node.pinfold, "topology", FLAG, "-o", "json"]))

    def offered_around(cpu, level):
        value = next(one[level] for one in topology["cpus"] if one["id"] == cpu)
        part = CpuSet.of(one["id"] for one in topology["cpus"] if one[level] == value)
        return value, part & CpuSet.parse(topology["offered"])

    core = workloads.pinned("core", request(None, deviceClassName="dra.cpu-core")).running()
    first = core.cpus().lowest
    assert core.cpus() == offered_around(first, "core")[1]

    socket, cpus = offered_around(first, "socket")
    selectors = [{"cel": {"expression": f'device.attributes["dra.cpu"].socketID == {socket}'}}]
    early = workloads.unraised("socket", request(None, deviceClassName="dra.cpu-socket", selectors=selectors))
    early.event("cannot allocate all claims")
    early.delete()  # If it ran without a request, the node would have an account to publish.
    whole = workloads.pod("whole", container(claims=["socket"]))
    core.delete()
    assert whole.running().cpus() == cpus
    assert versions() == published
