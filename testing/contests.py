"""Seeded contests for devices, each solved by an exhaustive search that shares no code with Pinfold."""

import itertools
import random
from collections import Counter
from dataclasses import dataclass, field

from testing.contention import CPU, GPU, MEMORY, ZONE, Scene, ask, attracted, repelling, share, single, term

PRIORITIES = (-5, 0, 0, 0, 10, 10, 50, 100, 200)
PREEMPTOR_PRIORITY = 100
_CPUS, _GIBIBYTES = 6, 8  # On each of two NUMA nodes.
_PORT = 8080
_NO_KUBELET = [
    {"key": f"node.kubernetes.io/{one}", "operator": "Exists"} for one in ("not-ready", "unreachable")
]


@dataclass
class Resident:
    name: str
    priority: int
    order: int  # Of their starts.
    app: str
    cpu: int  # Its request.
    holds: dict = field(default_factory=dict)  # An amount or None, by device.
    joins: str = ""  # The resident whose claim it shares.
    has_port: bool = False


@dataclass
class Host:
    name: str
    zone: str
    cpu: int  # Allocatable.
    is_tainted: bool
    residents: list


class Contest:
    """Up to three nodes, and the pod `preemptor`. The scheduler could not place that by itself."""

    def __init__(self, seed, prefix="case"):
        self.name = f"{prefix}-{seed}"
        self.preemptor = f"{self.name}-high"
        self._dice = random.Random(seed)
        self._roll()
        while any(self._fits_without_freeing(host) for host in self.hosts):
            self._roll()

    def _roll(self):
        dice, self._order = self._dice, itertools.count()
        self.is_individual = dice.random() < 0.3
        self.hosts = [self._host(f"{self.name}-n{index}") for index in range(dice.choice([1, 2, 2, 3]))]
        self.cpus, self.memory = dice.randint(1, _CPUS), dice.choice([0, 0, 2, 5])
        self.is_aligned, self.wants_gpu = dice.random() < 0.6, dice.random() < 0.15
        self.cpu_request = self.cpus + dice.choice([0, 0, 0, 3])
        self.wants_port, self.avoids, self.seeks, self.spreads = (dice.random() < 0.15 for _ in range(4))
        self.volume_zone = dice.choice(["a", "b"]) if dice.random() < 0.15 else ""
        self.allowed = dice.choice([None, None, 0, 1, 2])  # By the budget of the app `db`.

    def _host(self, name):
        dice, residents = self._dice, []

        def add(**fields):
            order, app = next(self._order), dice.choice(["db", "db", "web", "batch", "cache"])
            residents.append(Resident(f"{name}-p{order}", dice.choice(PRIORITIES), order, app, **fields))
            return residents[-1]

        for numa in (0, 1):
            cpus, memory, used = _CPUS - dice.choice([0, 0, 1]), _GIBIBYTES, 0
            while used < cpus:
                size = min(dice.choice([1, 2, 2, 3, 4]), cpus - used)
                numbers = range(numa * _CPUS + used, numa * _CPUS + used + size)
                holds = {f"cpu{n}": None for n in numbers} if self.is_individual else {f"cpu{numa}": size}
                if gibibytes := min(dice.choice([0, 1, 3, 4]), memory):
                    holds[f"mem{numa}"] = gibibytes
                used, memory = used + size, memory - gibibytes
                add(cpu=size, holds=holds)
        if dice.random() < 0.5:
            dice.choice(residents).holds["gpu0"] = None
        if dice.random() < 0.3:
            add(cpu=0, joins=dice.choice(residents).name)
        for _ in range(dice.randint(0, 2)):
            add(cpu=dice.randint(0, 3))
        dice.choice(residents).has_port = True
        cpu = sum(one.cpu for one in residents) + dice.choice([0, 1, 8])
        return Host(name, dice.choice("ab"), cpu, dice.random() < 0.1, residents)

    def best(self):
        """The node and the victims' names, or None."""
        answers = [
            (self._cost(victims), host.name, {one.name for one in victims})
            for host in self.hosts
            for size in range(1, len(host.residents) + 1)
            for victims in itertools.combinations(self._evictable(host), size)
            if self._is_within_budget(victims) and self._fits(host, victims) and self._lacks_ours(host)
        ]
        return min(answers)[1:] if answers else None

    def _cost(self, victims):
        """The scheduler's four criteria. Where they tie, the more important pod is spared."""
        highest = max(one.priority for one in victims)
        first_start = min(one.order for one in victims if one.priority == highest)
        rest = sorted(((one.priority, -one.order) for one in victims), reverse=True)
        return highest, sum(one.priority + 2**31 for one in victims), len(victims), -first_start, rest

    def _lower(self, host):
        return [one for one in host.residents if one.priority < PREEMPTOR_PRIORITY]

    def _evictable(self, host):
        return [one for one in self._lower(host) if not (self.seeks and one.app == "cache")]

    def _is_within_budget(self, victims):
        return self.allowed is None or sum(one.app == "db" for one in victims) <= self.allowed

    def _fits_without_freeing(self, host):
        return self._has_devices(host, ()) and self._suits(host, self._lower(host))

    def _lacks_ours(self, host):
        return not self._has_devices(host, (), but_for_the_gpu=True)

    def _fits(self, host, victims):
        return self._has_devices(host, victims) and self._suits(host, victims)

    def _has_devices(self, host, victims, *, but_for_the_gpu=False):
        staying = [one for one in host.residents if one not in victims]
        kept = {one.joins or one.name for one in staying}
        held = [pair for one in host.residents if one.name in kept for pair in one.holds.items()]
        free = Counter({("cpu", 0): _CPUS, ("cpu", 1): _CPUS, ("mem", 0): _GIBIBYTES, ("mem", 1): _GIBIBYTES})
        for device, size in held:
            kind, number = device[:3], int(device[3:])
            free[kind, number if size else number // _CPUS] -= size or 1
        if self.wants_gpu and not but_for_the_gpu and free["gpu", 0] < 0:
            return False
        for_cpus = {numa for numa in (0, 1) if free["cpu", numa] >= self.cpus}
        for_memory = {numa for numa in (0, 1) if free["mem", numa] >= self.memory}
        if self.is_aligned:
            return bool(for_cpus & for_memory & ({0} if self.wants_gpu else {0, 1}))
        has_cpus = free["cpu", 0] + free["cpu", 1] >= self.cpus if self.is_individual else for_cpus
        return bool(has_cpus and for_memory)

    def _suits(self, host, victims):
        staying = [one for one in host.residents if one not in victims]
        zones = Counter({one.zone: 0 for one in self.hosts})
        for other in self.hosts:
            zones[other.zone] += sum(one.app == "web" and one not in victims for one in other.residents)
        return not (
            host.is_tainted
            or self.volume_zone not in ("", host.zone)
            or sum(one.cpu for one in staying) + self.cpu_request > host.cpu
            or (self.wants_port and any(one.has_port for one in staying))
            or (self.avoids and any(one.app == "batch" for one in staying))
            or (self.seeks and not any(one.app == "cache" for one in host.residents))
            or (self.spreads and zones[host.zone] + 1 - min(zones.values()) > 1)
        )

    def stage(self, scene: Scene):
        place = {"nodeSelector": {"contest": self.name}, "tolerations": _NO_KUBELET}
        for host in self.hosts:
            cpus = [single(f"cpu{n}", n // _CPUS) for n in range(2 * _CPUS)]
            pools = {
                CPU: cpus if self.is_individual else [share(f"cpu{n}", CPU, _CPUS, n) for n in (0, 1)],
                MEMORY: [share(f"mem{n}", MEMORY, _GIBIBYTES, n) for n in (0, 1)],
                GPU: [single("gpu0")],
            }
            taints = [{"key": "example.com/kept", "effect": "NoSchedule"}] * host.is_tainted
            scene.node(host.name, pools, {"contest": self.name, ZONE: host.zone}, taints, cpu=str(host.cpu))
            for one in host.residents:
                fields = {"labels": self._labels(one.app), "requests": {"cpu": str(one.cpu)}, **place}
                port = _PORT * one.has_port
                scene.running(
                    one.name, host.name, one.priority, one.holds, joins=one.joins, port=port, **fields
                )
        if self.allowed is not None:
            healthy = sum(one.app == "db" for host in self.hosts for one in host.residents)
            scene.budget(self.name, min(self.allowed, healthy), healthy, **self._labels("db"))
        asks = [ask(CPU, count=self.cpus) if self.is_individual else ask(CPU, self.cpus)]
        asks += [ask(MEMORY, self.memory)] * bool(self.memory) + [ask(GPU)] * self.wants_gpu
        fields = {"labels": self._labels("web"), "requests": {"cpu": str(self.cpu_request)}, **place}
        fields |= {"port": _PORT * self.wants_port, **self._wishes(scene)}
        scene.waiting(self.preemptor, PREEMPTOR_PRIORITY, *asks, is_aligned=self.is_aligned, **fields)

    def _labels(self, app):
        return {"app": app, "contest": self.name}

    def _wishes(self, scene):
        wishes = {"affinity": {}}
        if self.avoids:
            wishes["affinity"] |= repelling(term(**self._labels("batch")))
        if self.seeks:
            wishes["affinity"] |= attracted(term(**self._labels("cache")))
        if self.spreads:
            spread = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
            wishes["topologySpreadConstraints"] = [term(ZONE, **self._labels("web")) | spread]
        if self.volume_zone:
            size, modes = {"storage": "1Gi"}, {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
            zone = [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [self.volume_zone]}]}]
            volume = {"capacity": size, "local": {"path": "/data"}, **modes}
            volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": zone}}
            scene.add("persistentvolumes", self.name, is_namespaced=False, spec=volume)
            claim = {"volumeName": self.name, "resources": {"requests": size}, **modes}
            scene.add("persistentvolumeclaims", self.name, spec=claim, status={"phase": "Bound"})
            wishes["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": self.name}}]
        return wishes
