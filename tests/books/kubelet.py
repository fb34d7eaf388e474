"""The kubelet and the runtime: a pod's cgroups, and what NRI tells of its sandbox and containers."""

from pinfold.model.errors import ClaimError, ContainerRefusedError
from pinfold.nri import api_pb2 as api
from tests.books.pods import (
    BEST_EFFORT,
    CPU,
    GUARANTEED,
    HUGEPAGES,
    MEMORY,
    RESOURCES,
    is_sidecar,
    limit,
    quantity,
    request,
)
from tests.books.scheduler import unsold

_HUGETLB_NAMES = {"hugepages-2Mi": "2MB", "hugepages-1Gi": "1GB"}


def pod_cgroup(pod):
    return "/".join(filter(None, ["/kubepods", pod.qos, f"pod{pod.name}"]))


def cgroup(pod, container):
    return f"{pod_cgroup(pod)}/{container['name']}"


def shares(millicores):
    return max(millicores * 1024 // 1000, 2)


def scored_request(pod, container):
    """A sidecar ranks no lower than its pod's regular containers."""
    floor = min(request(one, MEMORY) for one in pod.body["spec"]["containers"]) * is_sidecar(container)
    return max(request(container, MEMORY), floor)


def oom_score(pod, container, capacity):
    if pod.qos in (GUARANTEED, BEST_EFFORT):
        return -997 if pod.qos == GUARANTEED else 1000
    return min(max(1000 - 1000 * scored_request(pod, container) // capacity, 3), 999)


class Kubelet:
    def __init__(self, kernel, *, is_v2, limits_containers):
        """`limits_containers`: the runtime passes on their hugepage limits. By default it drops them."""
        self.kernel, self.is_v2, self.limits_containers = kernel, is_v2, limits_containers
        self.agent = None
        self.pods = []
        self.specs = {}  # The runtime's record of each container, with its sandbox, by cgroup.
        pools = {
            name: sum(size for (kind, _), size in kernel.pools.items() if kind == name) for name in RESOURCES
        }
        self.capacity = pools | {CPU: 1000 * len(kernel.cpus), MEMORY: sum(pools.values())}
        self._pools = pools | {CPU: self.capacity[CPU]}
        self.reserve()

    def reserve(self, cpu=0, memory=0, cpus=()):
        self.reserved_cpus = frozenset(cpus)
        kept = {CPU: 1000 * len(cpus) or cpu, MEMORY: memory + (100 << 20)}  # With the eviction threshold.
        self.allocatable = {name: size - kept.get(name, 0) for name, size in self._pools.items()}

    def status(self):
        sides = {"capacity": self.capacity, "allocatable": self.allocatable}
        return {
            side: {name: quantity(name, size) for name, size in sizes.items()}
            for side, sizes in sides.items()
        }

    def objection(self, pod, others):
        """Its words for a pod that does not fit."""
        for name, left in unsold(self.allocatable, others).items():
            if pod.total(name) > max(left, 0):
                whole = self.allocatable[name]
                return (
                    f"Pod was rejected: Node didn't have enough resource: {name}, "
                    f"requested: {pod.total(name)}, used: {whole - left}, capacity: {whole}"
                )
        return None

    def start(self, pod):
        """Gives the agent's refusal, if any."""
        self.kernel.make(pod_cgroup(pod), hugetlb={name: pod.total(name) for name in HUGEPAGES})
        self.weigh(pod)
        self.pods.append(pod)
        try:
            env = {name: self.agent.prepare(pod, name) for name in pod.claims}
            sandbox = _sandbox(pod)
            self.agent.run_sandbox(sandbox)
            for container in pod.containers:
                spec = self._spec(pod, container, env.get(container["name"], {}))
                self.kernel.make(spec.id, hugetlb={name: limit(container, name) for name in self._limited()})
                self.specs[spec.id] = spec, sandbox
                self.agent.run_container(spec, sandbox)
                if container not in pod.lasting:
                    self._stop_container(spec.id)
        except (ClaimError, ContainerRefusedError) as error:
            self.stop(pod)
            return str(error)
        return None

    def weigh(self, pod):
        weight = shares(pod.total(CPU))
        self.kernel.cgroups[pod_cgroup(pod)].weight = (
            1 + (weight - 2) * 9999 // 262142 if self.is_v2 else weight
        )

    def stop(self, pod):
        for container in pod.containers:
            if cgroup(pod, container) in self.specs:
                self._stop_container(cgroup(pod, container))
        self.agent.end_pod(_sandbox(pod), pod)
        self.kernel.remove(pod_cgroup(pod))
        self.pods.remove(pod)

    def update(self, path, change):
        """An NRI adjustment or update reaches both the record and the cgroup."""
        resources, memory = self.specs[path][0].linux.resources, change.memory
        if change.cpus:
            resources.cpu.cpus = str(change.cpus)
            self.kernel.cgroups[path].cpus = frozenset(change.cpus)
        if memory.mems:
            resources.cpu.mems = str(memory.mems)
            self.kernel.set_mems(path, memory.mems)
        if memory.limit:
            resources.memory.limit.value = memory.limit
        for name, entry in zip(self._limited(), resources.hugepage_limits, strict=True):
            if HUGEPAGES[name] in memory.hugepages:
                entry.limit = self.kernel.cgroups[path].hugetlb[name] = memory.hugepages[HUGEPAGES[name]]

    def _stop_container(self, path):
        del self.specs[path]
        self.kernel.remove(path)
        self.agent.end_container(path)

    def _limited(self):
        return list(HUGEPAGES) if self.limits_containers else []

    def _spec(self, pod, container, env):
        path = cgroup(pod, container)
        spec = api.Container(
            id=path, name=container["name"], env=[f"{k}={v}".encode() for k, v in env.items()]
        )
        spec.linux.cgroups_path = path
        spec.linux.oom_score_adj.value = oom_score(pod, container, self.capacity[MEMORY])
        spec.linux.resources.cpu.shares.value = shares(request(container, CPU))
        spec.linux.resources.memory.limit.value = limit(container, MEMORY)
        for name in self._limited():
            spec.linux.resources.hugepage_limits.add(
                page_size=_HUGETLB_NAMES[name], limit=limit(container, name)
            )
        return spec


def _sandbox(pod):
    metadata = pod.body["metadata"]
    names = {"id": pod.name, "uid": pod.name, "name": pod.name, "namespace": metadata["namespace"]}
    sandbox = api.PodSandbox(**names, labels=metadata.get("labels", {}))
    sandbox.linux.cgroup_parent = pod_cgroup(pod)
    sandbox.linux.pod_resources.cpu.shares.value = shares(pod.total(CPU))
    sandbox.linux.pod_resources.memory.limit.value = pod.total(MEMORY, limit)
    return sandbox
