"""The promises, judged by what pods truly ask for and what the kernel shows. It uses no sum of Pinfold's.

A pod has *slipped* if its requests do not cover its claims. Only such a pod earns an allowance, and only for
what its node has no means to know: see `_cpu_allowance` and `_memory_allowance`.
"""

import json
from collections import Counter

from tests.books.kubelet import cgroup, oom_score, pod_cgroup, scored_request
from tests.books.pods import BURSTABLE, CPU, HUGEPAGES, MEMORY, MIB, PAGE_SIZES, RESOURCES, quantity, request
from tests.books.scheduler import fits

SHORT = "the pool is below its requests"
UNTOLD = "the shortfall is misreported"
TWICE = "pages are promised twice"
CROWDED = "claims exceed their NUMA node"
MISSING = "a page is not there when touched"
REFUSED = "a pod that was rightly placed is refused"
UNRAISED = "admission left a claim uncovered"
RESTLESS = "the node does not come to rest"


class BrokenError(AssertionError):
    def __init__(self, promise, detail):
        super().__init__(f"{promise}: {detail}")
        self.promise = promise


def require(holds, promise, detail):
    if not holds:
        raise BrokenError(promise, detail)


class Oracle:
    def __init__(self, kubelet, seen):
        """`seen` counts what the run has come across."""
        self._kubelet, self._kernel, self._seen = kubelet, kubelet.kernel, seen
        self._deficits = dict.fromkeys(RESOURCES, 0)
        self._is_on_loan = False

    @property
    def _pods(self):
        return [pod for pod in self._kubelet.pods if not pod.is_placeholder]

    def check(self, accounts, withdrawn, *, arrived=(), is_forced=False):
        """After each event. `withdrawn` are the drained and reserved CPUs."""
        pool, requested = self._pool()
        deficits = {CPU: requested - 1000 * len(pool)} | {name: self._excess(name) for name in PAGE_SIZES}
        allowed = {CPU: self._cpu_allowance(arrived), MEMORY: self._memory_allowance(arrived)}
        for name, deficit in deficits.items():
            before = max(self._deficits[name], 0)
            # A pool that has fallen back on withdrawn CPUs leaves them as soon as it can have any other.
            if deficit <= before or is_forced or (name == CPU and self._is_on_loan and not arrived):
                continue
            detail = f"{name} lacks {quantity(name, deficit)}, and lacked {quantity(name, before)} before"
            require(deficit <= allowed.get(name, 0), SHORT if name == CPU else TWICE, detail)
            self._seen[f"allowances for {name}"] += 1
        self._seen["shortfalls forced"] += is_forced and deficits[CPU] > max(self._deficits[CPU], 0)
        self._seen["full pools"] += deficits[CPU] == 0
        self._deficits, self._is_on_loan = deficits, bool(pool & withdrawn)
        self._check_report(accounts, pool, requested)
        self._check_numa_nodes()
        self._check_claimed_memory()
        for name in HUGEPAGES:
            self._check_hugepages(name)

    def check_refusal(self, pod, unsold, refusal):
        """`unsold` is what the scheduler had left for it."""
        excess = self._excess(MEMORY) + max(pod.total(MEMORY), pod.claimed(MEMORY))
        is_sold_unseen = pod.claimed(MEMORY) and 0 < excess <= self._memory_allowance(())
        require(is_sold_unseen or not fits(pod, unsold, if_raised=True), REFUSED, f"{pod}: {refusal}")

    # CPUs

    def _pool(self):
        shared = [(pod, one) for pod in self._pods for one in pod.lasting if not pod.claim_of(one, CPU)]
        (pool, *others) = {self._cgroup(*pair).cpus for pair in shared}
        require(not others, SHORT, f"there are several pools: {[pool, *others]}")
        for pod, one in self._claimants(CPU):
            own = self._cgroup(pod, one).cpus
            is_right = 1000 * len(own) == pod.claim_of(one, CPU) and not own & pool
            require(is_right, SHORT, f"{pod.name} has CPUs {set(own)}, and the pool {set(pool)}")
        return pool, sum(request(one, CPU) for _, one in shared)

    def _cpu_allowance(self, arrived):
        """When a claim is prepared, only its pod's weight is known, and not which container that is for.

        So a slipped pod's own containers in the pool may not fit. Cgroup v2 also rounds the weight, by 26m.
        """
        slipped = [pod for pod in arrived if pod.lack(CPU)]
        return sum(pod.beside(CPU) + 26 * self._kubelet.is_v2 for pod in slipped)

    def _check_report(self, accounts, pool, requested):
        """It may also count what a pod requests for an init container, as the scheduler does."""
        told = next((one for one in json.loads(accounts or "[]") if one["resource"] == CPU), None)
        reported = told["requested"] - told["pool"] if told else 0
        most = sum(pod.beside(CPU) if pod.claimed(CPU) else pod.total(CPU) for pod in self._pods)
        least, most = (max(amount - 1000 * len(pool), 0) for amount in (requested, most))
        require(least <= reported <= most, UNTOLD, f"the pool lacks {least}m, and the node says {reported}m")

    # Pages

    def _excess(self, resource):
        def promised(pod):
            return max(pod.claimed(resource), sum(request(one, resource) for one in pod.lasting))

        return sum(map(promised, self._pods)) - self._kubelet.allocatable[resource]

    def _memory_allowance(self, arrived):
        """A Burstable container's request shows only in its OOM score, in thousandths of the node.

        So a slipped pod may seem to request more than it does, and as it arrives, the others less.
        """
        if any(pod.lack(MEMORY) for pod in arrived):
            return sum(
                self._seems_less(pod) for pod in self._pods if pod.qos == BURSTABLE and pod not in arrived
            )
        slipped = (
            pod for pod in self._pods if pod.qos == BURSTABLE and pod.claimed(MEMORY) > pod.total(MEMORY)
        )
        return sum(map(self._seems_more, slipped))

    def _band(self, amount):
        """The least and the most that get the same score. The first two thousandths share theirs."""
        capacity = self._kubelet.capacity[MEMORY]
        thousandths = 1000 * amount // capacity
        low, high = (0, 2) if thousandths < 2 else (thousandths, thousandths + 1)
        return low * capacity // 1000, high * capacity // 1000

    def _seems_more(self, pod):
        """Claims come in whole MiB."""
        most = sum(self._band(scored_request(pod, one))[1] for one in pod.lasting)
        return -(-most // MIB) * MIB - sum(request(one, MEMORY) for one in pod.lasting)

    def _seems_less(self, pod):
        """Of containers with one score, all but one may be sidecars that have borrowed it."""
        capacity = self._kubelet.capacity[MEMORY]
        least = {
            oom_score(pod, one, capacity): self._band(scored_request(pod, one))[0] for one in pod.lasting
        }
        return sum(request(one, MEMORY) for one in pod.lasting) - sum(least.values())

    def _check_numa_nodes(self):
        claimed = Counter()
        for pod in self._pods:
            for (container, resource), device in pod.devices.items():
                claimed[resource, device.numa_node] += pod.claims[container][resource]
        for pool, size in self._kernel.pools.items():
            require(
                claimed[pool] <= size,
                CROWDED,
                f"{pool} has {size >> 20}Mi, and claims {claimed[pool] >> 20}Mi",
            )

    def _check_claimed_memory(self):
        """Claimants that are held to some NUMA nodes find there what they have yet to touch."""
        due = Counter()
        for pod, one in self._claimants(MEMORY):
            own = self._cgroup(pod, one)
            due[own.mems] += max(pod.claim_of(one, MEMORY) - own.used(MEMORY), 0)
            home = {device.numa_node for (name, _), device in pod.devices.items() if name == one["name"]}
            self._seen["claimants spilled"] += not own.mems <= home
        for mems in due.keys() - {self._kernel.numa_nodes}:
            owed, free = sum(due[part] for part in due if part <= mems), self._kernel.free(MEMORY, mems)
            require(
                owed <= free, MISSING, f"NUMA nodes {set(mems)} owe {owed >> 20}Mi, and have {free >> 20}Mi"
            )

    def hugepages_due(self, pod, resource):
        """By container: its claim, and what its pod's request leaves of its own."""
        due = {one["name"]: pod.claim_of(one, resource) for one in pod.lasting}
        left = pod.total(resource) - sum(due.values())
        for one in sorted(pod.lasting, key=lambda one: pod.claim_of(one, resource)):
            more = max(request(one, resource) - due[one["name"]], 0)
            # Where the runtime drops a container's limit, no more than the pod's is ever promised.
            if due[one["name"]] or not self._kubelet.limits_containers:
                more = min(more, max(left, 0))
            due[one["name"]] += more
            left -= more
        return due

    def _check_hugepages(self, resource):
        """Other pods take all that their limits let them, where it hurts most. Its own keep to their due."""
        pods = [
            pod for pod in self._pods if self._kernel.cgroups[pod_cgroup(pod)].hugetlb[resource] or pod.claims
        ]
        for pod in pods:
            due = self.hugepages_due(pod, resource)
            most = self._kernel.cgroups[pod_cgroup(pod)].hugetlb[resource]
            require(sum(due.values()) <= most, MISSING, f"{pod} is limited to {most >> 20}Mi of {resource}")
            owed = {
                one["name"]: (own := self._cgroup(pod, one), due[one["name"]] - own.used(resource))
                for one in pod.lasting
            }
            for name, (own, size) in ((name, pair) for name, pair in owed.items() if pair[1] > 0):

                def taken_from(mems, pod=pod, name=name, owed=owed):
                    siblings = sum(n for key, (other, n) in owed.items() if key != name and other.mems & mems)
                    return siblings + sum(
                        self._greed(other, resource, mems) for other in pods if other is not pod
                    )

                left = self._kernel.left_at_worst(resource, own.mems, taken_from)
                left = min(left, own.hugetlb.get(resource, most) - own.used(resource))
                detail = (
                    f"{pod.name}/{name} on NUMA nodes {set(own.mems)} is owed {size >> 20}Mi of {resource}"
                )
                require(size <= left, MISSING, f"{detail}, and may find {left >> 20}Mi")
                is_native = not pod.claimed(resource)
                self._seen["natives steered"] += is_native and own.mems != self._kernel.numa_nodes

    def _greed(self, pod, resource, mems):
        """What a pod can still take of these NUMA nodes."""
        path = pod_cgroup(pod)
        most = self._kernel.cgroups[path].hugetlb[resource]
        there = (own for one in pod.lasting if (own := self._cgroup(pod, one)).mems & mems)
        wanted = sum(own.hugetlb.get(resource, most) - own.used(resource) for own in there)
        return min(wanted, most - self._kernel.used_under(path, resource))

    def _claimants(self, resource):
        return [(pod, one) for pod in self._pods for one in pod.lasting if pod.claim_of(one, resource)]

    def _cgroup(self, pod, container):
        return self._kernel.cgroups[cgroup(pod, container)]
