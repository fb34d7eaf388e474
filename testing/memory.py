"""Made-up memory, and claims on it."""

from dataclasses import replace

from pinfold.config.memory import MemoryConfig, parse_amounts
from pinfold.model.books import KubeletBooks
from pinfold.model.claim import AllocationResult, OpaqueConfig
from pinfold.model.container import MemoryResources
from pinfold.model.cpuset import CpuSet
from pinfold.model.memory import MemoryNode
from pinfold.resources.memory.rules.allocate import grant_memory
from pinfold.resources.memory.rules.delivery import cdi_edits
from pinfold.resources.memory.rules.offer import supplies
from pinfold.resources.memory.rules.state import MemoryState
from pinfold.slices.features import ServerFeatures
from testing.sysfs import NODE as NODE_DIR
from testing.values import MEMORY_RULES, NODE, claim, container, node_state

MIB, GIB = 1 << 20, 1 << 30
HUGE = 2 * MIB
NODES = tuple(MemoryNode(number, 8 * GIB, {HUGE: 512, GIB: 0}, nearest=number) for number in (0, 1))


def config(reserved="", on_demand=""):
    return MemoryConfig(reserved=parse_amounts(reserved), on_demand=parse_amounts(on_demand))


def result(size, device="memory-numa001", request="memory", **fields):
    return AllocationResult(request, NODE, device, f"share-{request}", {"size": size}, **fields)


def pages(size, device="hugepages-2m-numa001", request="pages"):
    return result(size, device, request)


def mounted(path, *requests, **fields):
    return OpaqueConfig({"apiVersion": "v1alpha1", "memoryConfig": {"mountPath": path}}, requests, **fields)


def granted(name, *results, others=(), nodes=NODES, **fields):
    return grant_memory(
        supplies(nodes, config()), NODE, others, claim(name, *results, **fields), f"secret-{name}"
    )


def proofs(grant):
    return dict(entry.split("=", 1) for edit in cdi_edits(grant).values() for entry in edit["env"])


def pool_directory(node, page_size=HUGE):
    return f"{NODE_DIR}/node{node}/hugepages/hugepages-{page_size >> 10}kB"


def memory_files(nodes=NODES):
    """What sysfs shows, by path under the host root."""
    files = {}
    for node in nodes:
        files[f"{NODE_DIR}/node{node.id}/meminfo"] = f"Node {node.id} MemTotal:  {node.total >> 10} kB"
        for size, count in node.hugepages.items():
            for name, value in {"nr": count, "free": count, "surplus": 0}.items():
                files[f"{pool_directory(node.id, size)}/{name}_hugepages"] = str(value)
    return files


def memory_node(nodes=NODES, chosen=None):
    """Connected to the runtime, with a kubelet that keeps 1Gi."""
    chosen = chosen or config()
    total, huge = sum(one.total for one in nodes), sum(one.hugepages[HUGE] * HUGE for one in nodes)
    books = KubeletBooks(
        {"memory": total, "hugepages-2Mi": huge}, {"memory": total - huge - GIB, "hugepages-2Mi": huge}
    )
    everywhere = CpuSet.of(one.id for one in nodes)
    state = MemoryState(config=chosen, supplies=supplies(nodes, chosen), everywhere=everywhere)
    return replace(node_state(), kubelet=books, runtime_problem=None).having(state)


def tenant(name, *, guaranteed=0, burstable=0, native=0, **fields):
    """A pod's only container, as the kubelet makes it on a node of 16Gi. Amounts are its requests."""
    made = container(name, **fields)
    parent, score = "/kubepods/besteffort", 1000
    if guaranteed:
        parent, score = "/kubepods", -997
    elif burstable:
        parent, score = "/kubepods/burstable", min(1000 - 1000 * burstable // (16 * GIB), 999)
    pod = replace(made.sandbox, cgroup_parent=f"{parent}/pod{name}", memory_limit=guaranteed)
    return replace(
        made,
        sandbox=pod,
        cgroups_path=f"{pod.cgroup_parent}/{name}",
        memory=MemoryResources(limit=guaranteed),
        oom_score_adj=score,
        native_pages={HUGE: native} if native else {},
    )


def offer_of(node):
    return {one.name: one.capacity["size"] for one in MEMORY_RULES.deliverable(node, ServerFeatures())}
