"""One seed's machine and events. The oracle judges each, once the agent and the controller have acted."""

from collections import Counter
from random import Random

from testing.machines import regular_machine
from tests.books import controller
from tests.books.agent import Agent
from tests.books.kernel import Kernel
from tests.books.kubelet import Kubelet, cgroup
from tests.books.oracle import RESTLESS, UNRAISED, BrokenError, Oracle, require
from tests.books.pods import CPU, GIB, HUGEPAGES, MEMORY, MIB, PAGE_SIZES, RESOURCES, Pod, random_pod, request
from tests.books.scheduler import allocate, fits, unsold

EVENTS = 60
_MOST_PENDING = 3
_MACHINES = (
    {"cores": 2, "threads": 1},
    {"cores": 4},
    {"sockets": 2, "cores": 2},
    {"sockets": 2, "cores": 6, "threads": 1},
    {"sockets": 2, "l3s": 2, "cores": 4},
    {"sockets": 2, "nodes": 2, "cores": 2},
)


class Run:
    def __init__(self, seed):
        self.seed, self.story, self.seen = seed, [], Counter()
        random = self._random = Random(seed)
        machine = regular_machine(**random.choice(_MACHINES))
        pools, memory, gigantic = {}, random.choice([2, 8, 64]) * GIB, random.choice([0, 0, 2])
        for number in machine.numa_nodes:
            sizes = (memory, random.choice([0, 16, 16, 40]) * 2 * MIB, gigantic * GIB)
            pools |= {(name, number): size for name, size in zip(PAGE_SIZES, sizes, strict=True)}
        self._kernel = Kernel(machine.online, pools)
        setting = {"is_v2": random.random() < 0.5, "limits_containers": random.random() < 0.5}
        self._kubelet = Kubelet(self._kernel, **setting)
        self._agent = self._kubelet.agent = Agent(machine, self._kubelet)
        self._placeholders = controller.Placeholders(self._kubelet)
        self._oracle = Oracle(self._kubelet, self.seen)
        self._slipping = random.choice([0, 0.4, 0.9])  # The share of pods that admission misses.
        self._pending, self._drained, self._reserved = [], set(), set()
        sizes = {pool: f"{size >> 20}Mi" for pool, size in pools.items() if size}
        self.story.append(f"CPUs {machine.online}, {sizes}, {setting}")

    def play(self, events=EVENTS):
        """Raises BrokenError."""
        spec = {"containers": [{"name": "main", "resources": {}}]}
        self._kubelet.start(Pod({"metadata": {"name": "witness", "namespace": "default"}, "spec": spec}))
        weights = {
            self._arrive: 20,
            self._burst: 3,
            self._depart: 9,
            self._touch: 6,
            self._drain: 2,
            self._uncordon: 2,
            self._reserve: 1,
            self._reserve_for_kubelet: 1,
        }
        try:
            self._settle()
            for event in self._random.choices(list(weights), list(weights.values()), k=events):
                event()
            self._clear()
        except BrokenError as error:
            error.add_note(f"python -m tests.books --seed={self.seed} tells how it came about")
            raise

    # Pods

    def _tenants(self):
        return [pod for pod in self._kubelet.pods[1:] if not pod.is_placeholder]

    def _new_pod(self, *, slips):
        kubelet, name = self._kubelet, f"pod{self.seen['pods']}"
        self.seen["pods"] += 1
        pod = random_pod(self._random, name, unsold(kubelet.allocatable, kubelet.pods), kubelet.allocatable)
        if pod.claims and not slips:
            was_short = any(map(pod.lack, RESOURCES))
            controller.admit(pod, self._agent.slices())
            # Of a claim that no device can serve now, admission may not know what it will take.
            is_servable = allocate(self._random, pod, self._agent.devices(), [])
            require(not (is_servable and any(map(pod.lack, RESOURCES))), UNRAISED, pod)
            self.seen["pods raised"] += was_short
        return pod

    def _arrive(self):
        if not self._place([pod := self._new_pod(slips=self._random.random() < self._slipping)]):
            self._pending = [pod, *self._pending][:_MOST_PENDING]

    def _burst(self):
        """The scheduler places them all before the node hears of any."""
        pods = [self._new_pod(slips=False) for _ in range(3)]
        self._place([pod for pod in pods if not any(map(pod.lack, RESOURCES))])

    def _place(self, pods):
        kubelet, devices, placed = self._kubelet, self._agent.devices(), {}
        for pod in pods:
            bound = [*kubelet.pods, *placed]
            if not fits(pod, left := unsold(kubelet.allocatable, bound)):
                self.seen["pods kept out by a placeholder"] += fits(
                    pod, unsold(kubelet.allocatable, self._tenants())
                )
            elif allocate(self._random, pod, devices, bound):
                placed[pod] = left
        for pod in self._random.sample(list(placed), len(placed)):
            where = "".join(f" {device.name}" for device in pod.devices.values())
            self.story.append(f"{'with others ' * (len(placed) > 1)}arrives {pod}{where}")
            if refusal := kubelet.start(pod):
                self.story.append(f"  refused: {refusal}")
                self.seen["pods refused"] += 1
                self._oracle.check_refusal(pod, placed[pod], refusal)
            else:
                self.seen["pods slipped" if any(map(pod.lack, RESOURCES)) else "pods covered"] += 1
        if placed:
            self._settle(arrived=[pod for pod in placed if pod in kubelet.pods])
        return placed

    def _depart(self):
        if tenants := self._tenants():
            self._stop(self._random.choice(tenants), "departs")
            self._settle()
            self._pending = [pod for pod in self._pending if not self._place([pod])]

    def _stop(self, pod, how):
        self.story.append(f"{how} {pod.name}")
        self._kubelet.stop(pod)

    def _touch(self):
        """Some containers take what they are owed, beginning on any of their NUMA nodes."""
        for pod in self._tenants():
            for one in (one for one in pod.lasting if self._random.random() < 0.4):
                own = self._kernel.cgroups[path := cgroup(pod, one)]
                due = {name: self._oracle.hugepages_due(pod, name)[one["name"]] for name in HUGEPAGES}
                due[MEMORY] = pod.claim_of(one, MEMORY) or request(one, MEMORY)
                first = self._random.choice(sorted(own.mems))
                self.story.append(f"touches {pod.name}/{one['name']}, from {first} of {set(own.mems)}")
                for name, size in due.items():
                    self._kernel.touch(path, name, size - own.used(name), first)
        self._settle()

    # The admin

    def _some_cpus(self, least):
        cpus = sorted(self._kernel.cpus)
        return set(self._random.sample(cpus, self._random.randint(least, max(len(cpus) // 3, 1))))

    def _drain(self):
        self._drained |= self._some_cpus(1)
        self.story.append(f"drained are {self._drained}")
        self._agent.drain(self._drained)
        if self._random.random() < 0.7:  # Or the holders tolerate the taint.
            for pod in self._tenants():
                own = (self._kernel.cgroups[cgroup(pod, c)] for c in pod.lasting if pod.claim_of(c, CPU))
                if any(one.cpus & self._drained for one in own):
                    self._stop(pod, "evicted is")
        self._settle(is_forced=True)

    def _uncordon(self):
        self._drained = {cpu for cpu in sorted(self._drained) if self._random.random() < 0.3}
        self.story.append(f"drained are {self._drained}")
        self._agent.drain(self._drained)
        self._settle()

    def _reserve(self):
        self._reserved = self._some_cpus(0)
        self.story.append(f"reservedCPUs are {self._reserved}")
        self._agent.restart(self._reserved)
        self._settle(is_forced=True)

    def _reserve_for_kubelet(self):
        """It restarts, and admits its pods anew, the oldest first."""
        random, kubelet = self._random, self._kubelet
        cpus = random.choice([{"cpus": self._some_cpus(0)}, {"cpu": random.choice([0, 100, 1000, 1500])}])
        kubelet.reserve(memory=(memory := random.choice([0, 256, 1024])) * MIB, **cpus)
        self.story.append(f"the kubelet reserves {cpus} and {memory}Mi")
        for pod in list(kubelet.pods):
            is_resized = pod.is_placeholder and not any(map(pod.total, HUGEPAGES))
            if not is_resized and kubelet.objection(pod, kubelet.pods[: kubelet.pods.index(pod)]):
                self._stop(pod, "rejected is")
        self._agent.follow_kubelet()
        self._settle(is_forced=True)

    def _clear(self):
        for pod in self._tenants():
            self._stop(pod, "departs")
        self._drained, self._reserved = set(), set()
        self._kubelet.reserve()
        self._agent.drain(())
        self._agent.restart(())
        self._settle()
        left = self._kubelet.pods[1:]
        require(not left, RESTLESS, f"an empty node keeps {', '.join(map(str, left))}")

    def _settle(self, **event):
        require(self._agent.settle(), RESTLESS, "each round moves containers again")
        if self._placeholders.hold(accounts := self._agent.accounts()):
            self._agent.settle()
            accounts = self._agent.accounts()
        if accounts:
            self.story.append(f"  {accounts}")
        withdrawn = self._drained | (self._reserved or self._kubelet.reserved_cpus)
        self._oracle.check(accounts, withdrawn, **event)
