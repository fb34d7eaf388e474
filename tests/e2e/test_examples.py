"""Every file in examples/ runs. Those in its folders run with the tests of their feature."""

import pytest

from pinfold.model.cpuset import CpuSet
from tests.e2e.examples import EXAMPLES, apply, apply_all
from tests.e2e.memory import MIB, allowed_mems, memory_limit

SHARES = "DRAConsumableCapacity"
ONE_CORE = "the threads of a core"


def example(name, counts, config=None, **needs):
    """`counts` are the exclusive CPUs of each container, and `config` the chart's."""
    marks = [
        pytest.mark.needs(**needs),
        *([pytest.mark.emulated, pytest.mark.lengthy] if "cpus" in needs else []),
    ]
    return pytest.param(name, counts, config, id=name, marks=marks)


CASES = [
    example("first-pod", {"main": 1}),
    example("sidecar", {"app": 1, "proxy": 0}),
    example("wide-claim", {"main": 6}, cpus=8, gate=SHARES),
    example("two-requests", {"server": 3, "proxy": 1}, cpus=8, gate=SHARES),
    # It needs three cores in a device, and the lab's NUMA nodes have two.
    example("placement", {"whole": 2, "spread": 2}, {"groupBy": "machine"}, cpus=8, gate=SHARES),
    example(
        "partitioned", {"main": ONE_CORE}, {"cpuDeviceMode": "partitioned"}, gate="DRAPartitionableDevices"
    ),
    example("individual", {"main": 1}, {"cpuDeviceMode": "individual"}),
    example(
        "named-cpus",
        {"main": 1},
        {"allocator": "external", "groupBy": "machine", "sharedCPUs": "0"},
        gate=SHARES,
    ),
]


def test_no_example_is_left_out():
    assert {path.name for path in EXAMPLES.glob("*.yaml")} == {f"{case.id}.yaml" for case in CASES}


@pytest.mark.parametrize(("name", "counts", "config"), CASES)
def test_example(agent, workloads, online, name, counts, config):
    agent.ensure(**({"config": config} if config else {}))
    siblings = workloads.node.read(f"/sys/devices/system/cpu/cpu{max(online)}/topology/thread_siblings_list")
    counts = {
        key: len(CpuSet.parse(siblings)) if count == ONE_CORE else count for key, count in counts.items()
    }
    # Not every machine has two threads to a core.
    swaps = [('{cpu: "2"}', f'{{cpu: "{counts["main"]}"}}')] if name == "partitioned" else []
    pod = apply(workloads, name, *swaps)
    found = {container: pod.running(container).first_cpus(container) for container in counts}
    exclusive = CpuSet.union(cpus for container, cpus in found.items() if counts[container])
    assert len(exclusive) == sum(counts.values())
    for container, count in counts.items():
        assert len(found[container]) == count if count else found[container] == online - exclusive


@pytest.mark.needs(gate=SHARES)
def test_the_tutorials_database_has_a_cpu_and_the_memory_beside_it(agent, node, workloads):
    agent.ensure()
    apply_all(workloads, "tutorial/claim")
    pod = apply(workloads, "tutorial/database-lab").running()
    numa_node = allowed_mems(node, pod.pid())
    assert len(pod.cpus()) == 1
    assert pod.cpus() <= CpuSet.parse(node.read(f"/sys/devices/system/node/node{numa_node}/cpulist"))
    assert memory_limit(node, pod) == 256 * MIB
