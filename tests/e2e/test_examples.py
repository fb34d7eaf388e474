"""Every file in examples/ runs. Those in its folders run with the tests of their feature."""

import json

import pytest
from ruamel.yaml import YAML

from lab.images import BUSYBOX
from lab.isolation.workspace import CHECKOUT
from pinfold.model.cpuset import CpuSet
from tests.e2e.workloads import Pod

EXAMPLES = CHECKOUT / "examples"
SHARES = "DRAConsumableCapacity"
ONE_CORE = "the threads of a core"


def example(name, counts, config=None, **needs):
    """`counts` are the exclusive CPUs of each container, and `config` the chart's."""
    marks = [pytest.mark.needs(**needs), *([pytest.mark.emulated] if "cpus" in needs else [])]
    return pytest.param(name, counts, config, id=name, marks=marks)


CASES = [
    example("first-pod", {"main": 1}),
    example("sidecar", {"app": 1, "proxy": 0}),
    example("wide-claim", {"main": 6}, cpus=8, gate=SHARES),
    example("two-requests", {"server": 3, "proxy": 1}, cpus=8, gate=SHARES),
    example("placement", {"whole": 2, "spread": 2}, cpus=8, gate=SHARES),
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


def apply(workloads, name):
    objects = list(YAML(typ="safe").load_all(EXAMPLES / f"{name}.yaml"))
    [pod] = [one for one in objects if one["kind"] == "Pod"]
    # The lab has one image and no pod network.
    pod["spec"]["hostNetwork"] = True
    for container in pod["spec"]["containers"]:
        container["image"] = BUSYBOX
    items = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    workloads.cluster.kubectl("apply", f"--namespace={workloads.namespace}", "--filename=-", stdin=items)
    return Pod(workloads, pod["metadata"]["name"])


def test_no_example_is_left_out():
    assert {path.name for path in EXAMPLES.glob("*.yaml")} == {f"{case.id}.yaml" for case in CASES}


@pytest.mark.parametrize(("name", "counts", "config"), CASES)
def test_example(agent, workloads, online, name, counts, config):
    agent.ensure(**({"config": config} if config else {}))
    siblings = workloads.node.read(f"/sys/devices/system/cpu/cpu{max(online)}/topology/thread_siblings_list")
    counts = {
        key: len(CpuSet.parse(siblings)) if count == ONE_CORE else count for key, count in counts.items()
    }
    pod = apply(workloads, name)
    found = {container: pod.running(container).first_cpus(container) for container in counts}
    exclusive = CpuSet.union(cpus for container, cpus in found.items() if counts[container])
    assert len(exclusive) == sum(counts.values())
    for container, count in counts.items():
        assert len(found[container]) == count if count else found[container] == online - exclusive


@pytest.mark.needs(gate=SHARES)
def test_a_container_reads_its_device_metadata(agent, workloads, node):
    agent.ensure()
    pid = apply(workloads, "first-pod").running().pid()
    folder = f"/proc/{pid}/root/var/run/kubernetes.io/dra-device-attributes/resourceclaimtemplates/cpu/cpu"
    metadata = json.loads(node.read(f"{folder}/dra.cpu-metadata.json").splitlines()[0])
    assert (metadata["kind"], metadata["podClaimName"]) == ("DeviceMetadata", "cpu")
    assert metadata["requests"][0]["devices"][0]["attributes"]["dra.cpu/allocatedNumCPUs"] == {"int": 1}
