"""Puts the node under the static policies, and then moves it to Pinfold by the steps of the guide."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.tenants.guarantees import Outcome
from lab import chart
from lab.cluster import Cluster
from lab.node_config import AGENT_PORT, KUBELET_CONFIG
from lab.progress import say
from lab.waiting import WaitTimeoutError, wait_for
from pinfold.model.cpuset import CpuSet
from testing.events import event_saying
from testing.workloads import DRA

RESERVED_CPUS = CpuSet.of([0])
NUMA_NODES = (0, 1)
PAGES = 32  # Of 2 MiB, on each NUMA node.

# The strictest that the kubelet offers, as on a node that is tuned for packet processing.
_STATIC = {
    "cpuManagerPolicy": "static",
    "cpuManagerPolicyOptions": {"strict-cpu-reservation": "true"},
    "memoryManagerPolicy": "Static",
    "topologyManagerPolicy": "single-numa-node",
    "reservedSystemCPUs": str(RESERVED_CPUS),
    # With the lab's eviction threshold of 50Mi, the two must add up to the same.
    "systemReserved": {"memory": "462Mi"},
    "reservedMemory": [{"numaNode": number, "limits": {"memory": "256Mi"}} for number in NUMA_NODES],
}


def use_static_policies(cluster: Cluster) -> None:
    say("Turning the static policies on")
    for number in NUMA_NODES:
        cluster.node.set_hugepages(number, PAGES)
    with _kubelet_config(cluster, "cpu", "memory") as config:
        config |= _STATIC
    path, pages = f"/api/v1/nodes/{cluster.node.name}", f"{2 * PAGES * len(NUMA_NODES)}Mi"
    wait_for(
        "the hugepages", lambda: cluster.api.get(path)["status"]["allocatable"]["hugepages-2Mi"] == pages
    )
    cluster.wait_usable()


def move_to_pinfold(cluster: Cluster) -> Outcome:
    """Gives what the agent does half way, as for an admin who overlooks the memory policy."""
    node = cluster.node
    say("Draining the node")
    cluster.kubectl("drain", node.name, "--force", "--delete-emptydir-data", timeout=300)
    say("Turning the static CPU policy off")
    with _kubelet_config(cluster, "cpu") as config:
        config["cpuManagerPolicy"] = "none"
        del config["cpuManagerPolicyOptions"]
    say("Installing the chart")
    chart.install(cluster, wait=False)
    _wait_for_agent(cluster)
    half_way = _beside_static_memory(cluster)
    say(str(half_way))

    say("Turning the static memory policy off")
    agent = wait_for("the agent's process", chart.agent_pod(cluster).pid)
    with _kubelet_config(cluster, "memory") as config:
        config["memoryManagerPolicy"] = "None"
        node.run(["kill", str(agent)])
    wait_for("memory to be offered", lambda: "dra.memory" in _drivers(cluster), 400, interval=1)
    _wait_for_agent(cluster)
    cluster.kubectl("uncordon", node.name)
    chart.wait_ready(cluster)
    return half_way


@contextmanager
def _kubelet_config(cluster: Cluster, *managers: str) -> Iterator[dict[str, object]]:
    """The kubelet is stopped during the block, and starts without these managers' state."""
    node = cluster.node
    config = json.loads(node.read(KUBELET_CONFIG))
    node.stop("kubelet")
    yield config
    node.write(KUBELET_CONFIG, json.dumps(config))
    node.run(["rm", *(f"/var/lib/kubelet/{name}_manager_state" for name in managers)])
    node.start("kubelet")


def _wait_for_agent(cluster: Cluster) -> None:
    def serves() -> bool:
        return "dra.cpu" in _drivers(cluster) and cluster.node.http_get(AGENT_PORT, "/readyz")[0] == 200

    wait_for("the agent to be ready", serves, 400, interval=1)


def _beside_static_memory(cluster: Cluster) -> Outcome:
    try:
        said = event_saying(cluster.api, "/api/v1", cluster.node.name, "static memory policy", timeout=30)
    except WaitTimeoutError:
        said = ""
    drivers = sorted(_drivers(cluster))
    event = f'an event says "{said}"' if said else "no event says why"
    return Outcome(
        drivers == ["dra.cpu"] and bool(said), f"the agent offers {', '.join(drivers)}, and {event}"
    )


def _drivers(cluster: Cluster) -> set[str]:
    return {one["spec"]["driver"] for one in cluster.api.get(f"{DRA}/resourceslices")["items"]}
