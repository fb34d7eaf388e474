"""The agent's rules, called in the order in which the agent calls them. No rule is written here."""

from dataclasses import replace

from pinfold.books.rules.kubelet import kubelet_status, with_amounts
from pinfold.config.programs import CpuConfig
from pinfold.core import claims, containers
from pinfold.core.state import NodeState
from pinfold.model.claim import AllocationResult, Claim, ClaimRef
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.device import CPU_CAPACITY, CPU_DRIVER, MEMORY_DRIVER, Carving
from pinfold.model.memory import MemoryNode, resource_name
from pinfold.nri.convert import read_container, read_sandbox
from pinfold.resources.cpu.rules import booking
from pinfold.resources.cpu.rules.account import cpu_accounts, requests_behind
from pinfold.resources.cpu.rules.offer import offer
from pinfold.resources.cpu.rules.reshape import carved, reshaped
from pinfold.resources.cpu.rules.state import CpuState
from pinfold.resources.memory.rules import limits
from pinfold.resources.memory.rules.allocate import pages_of
from pinfold.resources.memory.rules.answers import Reading
from pinfold.resources.memory.rules.desired import desired_limits
from pinfold.resources.memory.rules.free_pages import FreePages, PageUse, Promise, require_free_pages
from pinfold.resources.memory.rules.offer import SIZE, supplies
from pinfold.resources.memory.rules.state import MemoryState, promises
from pinfold.resources.memory.rules.steering import NumaReading, Usage, steered
from pinfold.slices.accounts import encode_accounts
from pinfold.slices.features import ServerFeatures
from pinfold.slices.layout import slice_specs
from testing.memory import proofs
from testing.values import CPU_RULES, MEMORY_RULES, NODE, injected
from tests.books.kubelet import pod_cgroup
from tests.books.pods import CPU, HUGEPAGES, MEMORY
from tests.books.scheduler import Offered

NAMESPACE = "pinfold"
_RULES = CPU_RULES, MEMORY_RULES
_PREFIXES = tuple(prefix.encode() for rules in _RULES for prefix in rules.env_prefixes)
_FEATURES = ServerFeatures((1, 36))
_MOST_ROUNDS = 5


class Agent:
    def __init__(self, machine, kubelet):
        self._machine, self._kubelet, self._kernel = machine, kubelet, kubelet.kernel
        self._config, self._drained = CpuConfig(), NO_CPUS
        self._node = NodeState(NODE, machine).having(MemoryState()).having(CpuState(offer=self._offer()))
        self.restart(reserved=())

    # The admin

    def restart(self, reserved):
        """With another reservedCPUs. Only what is on disk lasts."""
        self._config = CpuConfig(reserved=CpuSet.of(reserved))
        cpu, memory = CpuState.of(self._node), MemoryState.of(self._node)
        found = supplies([self._memory_node(number) for number in self._kernel.numa_nodes], memory.config)
        everywhere = CpuSet.of(self._kernel.numa_nodes)
        node = NodeState(NODE, self._machine, _RULES, namespace=NAMESPACE, kubelet=self._books())
        node = claims.recovered(node, CpuState(offer=self._offer()), cpu.grants.values()).node
        state = MemoryState(supplies=found, everywhere=everywhere, steered=memory.steered)
        self._node = claims.recovered(node, state, memory.grants.values()).node
        self.drain(self._drained)
        running = [self._container(*pair) for pair in self._kubelet.specs.values()]
        self._reply(containers.synchronize(self._node, running))

    def follow_kubelet(self):
        node = replace(self._node, kubelet=self._books())
        self._node = reshaped(node, self._machine, self._offer()).node

    def drain(self, cpus):
        """All that are drained now."""
        self._drained = CpuSet.of(cpus)
        self._node = carved(self._node, Carving(singles=self._drained, vacated=self._drained))

    # The kubelet and the runtime

    def prepare(self, pod, name):
        """Gives the environment of the claim's CDI devices. Raises ClaimError."""
        results = {True: [], False: []}
        for resource, amount in pod.claims[name].items():
            consumed = {CPU_CAPACITY: str(amount // 1000)} if resource == CPU else {SIZE: str(amount)}
            device = pod.devices[name, resource].name
            results[resource == CPU].append(AllocationResult(resource.lower(), NODE, device, name, consumed))
        ref, env = ClaimRef("default", f"{pod.name}-{name}", f"{pod.name}-{name}"), {}
        of_cpus, of_memory = (Claim(ref, tuple(results[key]), pod_uids=(pod.name,)) for key in (True, False))
        if of_cpus.results:
            grant = booking.allocate(self._node, of_cpus, ref.uid, self._request_of)
            self._node = claims.book(self._node, CPU_RULES, grant).node
            env |= injected(grant)
        if of_memory.results:
            grant = MEMORY_RULES.allocate(self._node, of_memory, ref.uid)
            self._require_free_pages(grant)
            self._node = claims.book(self._node, MEMORY_RULES, grant).node
            env |= proofs(grant)
        return env

    def run_sandbox(self, sandbox):
        self._node = containers.sandbox_started(self._node, read_sandbox(sandbox))

    def run_container(self, spec, sandbox):
        """Raises ContainerRefusedError."""
        container = self._container(spec, sandbox)
        reply = containers.create(self._node, container)
        self._kubelet.update(spec.id, reply.adjustment)
        self._reply(reply)
        self._node = containers.started(self._node, container).node

    def end_container(self, id_):
        self._reply(containers.stop(self._node, id_))
        self._node = containers.remove(self._node, id_)

    def end_pod(self, sandbox, pod):
        self._node = containers.sandbox_stopped(self._node, read_sandbox(sandbox)).node
        for name in pod.claims:
            for rules in _RULES:
                self._node = claims.erase(self._node, rules, f"{pod.name}-{name}")

    # Its loops

    def settle(self):
        """Rounds, until one changes nothing."""
        for _ in range(_MOST_ROUNDS):
            before = MemoryState.of(self._node)
            self._node = self._node.having(steered(self._node, self._usage()))
            reading = self._observe()
            plan = MEMORY_RULES.plan(self._node, reading)
            for write in plan.writes:
                self._write(write)
            self._node = MEMORY_RULES.review(self._node, self._node, self._observe()).node
            self._reply(containers.catch_up(containers.untold(self._node, plan.untold)))
            if not plan.writes and MemoryState.of(self._node) == before:
                return True
        return False

    def accounts(self):
        """The text of the annotation."""
        return encode_accounts(
            [*cpu_accounts(self._node, self._request_of), *MEMORY_RULES.accounts(self._node)]
        )

    def slices(self):
        drivers = zip((CPU_DRIVER, MEMORY_DRIVER), _RULES, strict=True)
        offers = ((driver, rules.deliverable(self._node, _FEATURES)) for driver, rules in drivers)
        return [spec for driver, devices in offers for spec in slice_specs(driver, NODE, devices, _FEATURES)]

    def devices(self):
        """But for the drained ones, which have a taint."""
        cpus, memory = (rules.deliverable(self._node, _FEATURES) for rules in _RULES)
        found = [
            Offered(one.name, CPU, 1000 * one.capacity[CPU_CAPACITY], None)
            for one in cpus
            if not one.cpus & self._drained
        ]
        for one in memory:
            size, number = (
                one.attributes.get(f"resource.kubernetes.io/{key}") for key in ("pageSize", "numaNode")
            )
            found.append(
                Offered(one.name, f"hugepages-{size}" if size else MEMORY, one.capacity[SIZE], number)
            )
        return found

    # The host

    def _books(self):
        books = with_amounts(None, kubelet_status({"status": self._kubelet.status()}))
        return replace(books, reserved_cpus=CpuSet.of(self._kubelet.reserved_cpus))

    def _offer(self):
        return offer(self._machine, self._config, kubelet=self._books())

    def _memory_node(self, number):
        pages = {size: self._kernel.pools[name, number] // size for name, size in HUGEPAGES.items()}
        total = sum(size for (_, other), size in self._kernel.pools.items() if other == number)
        return MemoryNode(number, total, pages, nearest=number)

    def _request_of(self, uid):
        pod = next((pod for pod in self._kubelet.pods if pod.name == uid), None)
        if pod is None:
            return range(0)
        return requests_behind(self._kernel.cgroups[pod_cgroup(pod)].weight, is_v2=self._kubelet.is_v2)

    def _native_pages(self, uid):
        """The pod's limits as the kubelet set them, which the agent keeps on record when it raises one."""
        pod = next(pod for pod in self._kubelet.pods if pod.name == uid)
        return {size: amount for name, size in HUGEPAGES.items() if (amount := pod.total(name))}

    def _container(self, spec, sandbox):
        container = read_container(spec, read_sandbox(sandbox), _PREFIXES)
        return replace(container, native_pages=self._native_pages(sandbox.uid))

    def _reply(self, reply):
        self._node = reply.node
        for update in reply.updates:
            self._kubelet.update(update.container_id, update)

    def _require_free_pages(self, grant):
        kernel, others, new = (
            self._kernel,
            list(promises(self._node)),
            Promise(grant.claim, pages_of(grant.shares)),
        )
        for size in {pool.page_size for pool in new.pages}:
            name = resource_name(size)
            free = FreePages({number: kernel.free(name, [number]) // size for number in kernel.numa_nodes}, 0)
            uses = {
                o.cgroup: PageUse(kernel.used_under(o.cgroup, name) // size, 0) for o in others if o.cgroup
            }
            require_free_pages(size, new.pages, free, others, uses)

    def _usage(self):
        kernel = self._kernel
        if len(kernel.numa_nodes) < 2:
            return Usage()
        totals = {number: self._memory_node(number).total for number in sorted(kernel.numa_nodes)}
        return Usage(
            {number: NumaReading(total, kernel.free(MEMORY, [number])) for number, total in totals.items()},
            {number: total - kernel.pools[MEMORY, number] for number, total in totals.items()},
            {id_: {n: kernel.cgroups[id_].pages[MEMORY, n] for n in totals} for id_ in self._node.containers},
        )

    def _observe(self):
        desired, observed, cgroups = desired_limits(self._node), limits.Observed(), self._kernel.cgroups
        for container, mems in (*((one.container, one.mems) for one in desired.claimants), *desired.steered):
            observed.has_mems[container.cgroups_path] = cgroups[container.cgroups_path].mems == set(mems)
        for pod in desired.pods:
            observed.native[pod.target] = self._native_pages(pod.sandbox.uid).get(pod.page_size, 0)
            for path in (pod.sandbox.cgroup_parent, *(one.container.cgroups_path for one in pod.members)):
                now = cgroups[path].hugetlb.get(resource_name(pod.page_size), limits.UNLIMITED)
                observed.hugetlb[limits.hugepage_limit(path, pod.page_size)] = limits.HugetlbReading(now, now)
        return Reading(desired, observed)

    def _write(self, write):
        if isinstance(write, limits.SetMems):
            self._kernel.set_mems(write.target.cgroup, write.mems)
        else:
            self._kernel.cgroups[write.target.cgroup].hugetlb[resource_name(write.target.page_size)] = (
                write.limit
            )
