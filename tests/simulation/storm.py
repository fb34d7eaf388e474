"""What happens to the node: its ordinary work, and the faults."""

import asyncio
from functools import partial

from testing.memory import HUGE, MIB
from tests.simulation.api_server import PATCHES
from tests.simulation.pods import Claim, Pod, is_only_cpus
from tests.simulation.process import MOMENTS, Crash
from tests.simulation.scheduler import CACHE, CPU, CPU_CAPACITY, MEMORY, Stock, attribute

# These strike where the doubles are at work.
AMBIENT = (
    *("slow thread", "slow watch", "slow runtime", "slow image pull", "lost API reply", "fragmented memory"),
    *("repeated prepare", "repeated unprepare", "prepare overtaken by unprepare", "cancelled call"),
    *("lost unprepare", "repeated hook", "dropped update"),
)
_LIKELIER = ("crash", "crash", "patch changed", *["drain under a relocatable claim"] * 3)
_MOST_PODS = 8


def new_claim(world, picks, **properties):
    return Claim(f"claim{next(world.serials)}", picks, **properties)


class Storm:
    def __init__(self, world):
        self._world, self._story, self._random = world, world.story, world.story.random
        self._work = [
            *[self._claimant] * 6,
            self._bystander,
            *[self._deletion] * 3,
            self._restart,
            self._resize,
        ]
        self._healers = []

    async def rage(self, steps, only):
        """Each run has its own few kinds of fault, since some hide what others would show."""
        share = self._random.choice((0.2, 0.35, 0.6))
        chosen = list(only) or [name for name in (*AMBIENT, *STRIKES) if self._random.random() < share]
        self._story.enabled = frozenset(chosen)
        likelier = [name for name in _LIKELIER if name in chosen]
        faults = [partial(STRIKES[name], self) for name in chosen + likelier if name in STRIKES]
        self._story.note("storm", f"with {', '.join(chosen)}")
        self._bystander()
        for _ in range(steps):
            await asyncio.sleep(1.5 * self._random.random() ** 2)
            self._random.choice(faults if faults and self._random.random() < 0.4 else self._work)()
        await asyncio.sleep(1)

    def heal(self):
        self._story.note("storm", "is over")
        self._story.enabled = frozenset()
        self._world.crash = None
        for heal in self._healers:
            heal()

    def _for_a_while(self, heal, longest=4.0):
        self._healers.append(heal)
        asyncio.get_running_loop().call_later(longest * self._random.random(), heal)

    def _some_pod(self, condition=lambda pod: True):
        pods = [pod for pod in self._world.pods if not pod.is_ending and condition(pod)]
        return self._random.choice(pods) if pods else None

    def _take(self, driver, capacity, amount, condition=lambda device: True, count=1):
        stock = Stock(self._world.api, driver)
        picks = []
        for device in self._random.sample(list(stock.devices.values()), len(stock.devices)):
            if len(picks) < count and condition(device) and (pick := stock.take(device, capacity, amount)):
                picks.append(pick)
        return picks

    def _claimant(self, *, is_bad=False):
        world, chance = self._world, self._random.random
        picks = []
        if chance() < 0.85:
            picks += self._take(CPU, CPU_CAPACITY, self._random.randint(1, 4), count=1 + (chance() < 0.2))
        if world.resctrl and len(picks) == 1 and chance() < 0.7:
            l3 = attribute(picks[0].device, "dra.cpu/cacheL3ID")
            ways = self._random.randint(1, 3)
            picks += self._take(CACHE, "ways", ways, lambda one: attribute(one, "dra.cpu/cacheL3ID") == l3)
        if not picks or chance() < 0.35:
            is_huge = chance() < 0.75
            size = self._random.randint(2, 5) * HUGE if is_huge else 900 * MIB
            picks += self._take(
                MEMORY, "size", size, lambda one: attribute(one, "resource.kubernetes.io/hugeTLB") == is_huge
            )
        if is_bad:
            picks = [pick for pick in picks if not pick.waits]
        if not picks or len(world.pods) >= _MOST_PODS:
            return
        claim = new_claim(world, picks, is_bad=is_bad)
        claim.is_shared = is_only_cpus(claim) and chance() < 0.2
        claim.is_relocatable, claim.lends = chance() < 0.5, chance() < 0.25
        if is_bad:
            self._spoiled("bad claim")
        Pod(world, claim, has_sidecar=chance() < 0.2)

    def _bystander(self):
        if len(self._world.pods) < _MOST_PODS:
            Pod(self._world, is_best_effort=self._random.random() < 0.5)

    def _deletion(self, *, by_force=False):
        if pod := self._some_pod(lambda pod: pod.claim or self._random.random() < 0.3):
            pod.delete(by_force=by_force)

    def _restart(self):
        if pod := self._some_pod():
            pod.order(pod.restart_container, 2 * self._random.random())

    def _resize(self):
        if pod := self._some_pod():
            pod.order(pod.resize)

    def _crash(self):
        write = len(self._world.writes) + self._random.randrange(15)
        self._world.crash = Crash(write, self._random.choice(MOMENTS))

    def _kill(self):
        if self._world.agent.is_alive:
            self._story.fire("agent killed")
            self._world.agent.kill()

    def _fill_disk(self):
        self._world.disk.is_full = True
        self._for_a_while(lambda: setattr(self._world.disk, "is_full", False))

    def _api_outage(self):
        self._world.api.is_down = True
        self._world.api.end_watches()
        self._for_a_while(lambda: setattr(self._world.api, "is_down", False))

    def _expire_watches(self):
        self._world.api.expire_watches()

    def _restart_kubelet(self):
        self._story.fire("kubelet restart")
        self._world.kubelet.restart()
        for pod in self._world.pods:
            if not pod.is_ending:
                pod.order(pod.prepare_again)

    def _drop_runtime(self):
        runtime = self._world.runtime
        if runtime.link:
            self._story.fire("runtime reconnect")
            runtime.is_up = False
            runtime.disconnect()
            self._for_a_while(lambda: setattr(runtime, "is_up", True), self._random.choice((0.1, 2, 14)))

    def _offered_cpu(self):
        return self._random.choice(sorted(self._world.cpus.all - self._world.setup.never_offered))

    def _patch(self):
        admin, api, pick = self._world.admin, self._world.api, self._random.choice
        self._story.fire("patch changed")
        match pick(("offline", "offline", "priority", "capacity", "delete", "delete")):
            case "delete" if api.items(PATCHES):
                api.remove(PATCHES, name := pick(sorted(api.items(PATCHES))))
                self._story.note("admin", f"deletes {name}")
            case "priority":
                admin.prefer(pick((0, 1)))
            case "capacity":
                admin.cap_memory()
            case _:
                admin.take_offline(self._offered_cpu(), pick(("NoSchedule", "NoExecute")), pick((0, 1)))

    def _drain_under_claim(self):
        """A move takes a moment, so whatever else is to strike comes soon."""
        if pod := self._some_pod(lambda pod: pod.claim and pod.claim.is_relocatable and pod.claim.cpus):
            self._story.fire("drain under a relocatable claim", pod.claim.name)
            self._world.admin.take_offline(self._random.choice(sorted(pod.claim.cpus)), "NoExecute")
            if "crash" in self._story.enabled:
                self._crash()

    def _break_cel(self):
        """For as long as this agent lives."""
        health = self._world.agent.health
        if self._world.agent.is_alive and health and health.is_ready():
            self._world.admin.is_cel_broken = True
            self._world.admin.prefer(self._random.choice((0, 1)))

    def _unplug(self):
        cpus = self._world.cpus
        if (cpu := self._offered_cpu()) in cpus.ever_unplugged:
            return
        self._story.fire("CPU unplugged", str(cpu))
        self._world.supply_has_changed = True
        cpus.unplug(cpus.unplugged | {cpu})

        def plug_in():
            if cpu in cpus.unplugged:
                self._story.fire("CPU plugged in", str(cpu))
                cpus.unplug(cpus.unplugged - {cpu})

        if self._random.random() < 0.5:
            self._for_a_while(plug_in)

    def _resize_pool(self):
        node, by = self._random.choice(list(self._world.pools)), self._random.choice((-5, -2, 3))
        self._story.fire("hugepage pool resized", f"on node {node} by {by}")
        self._world.supply_has_changed = True
        self._world.pools[node].resize(by)

    def _take_pages(self):
        pool = self._world.pools[node := self._random.choice(list(self._world.pools))]
        if "others" not in pool.users:
            self._story.fire("hugepages taken by others", f"on node {node}")
            self._world.supply_has_changed = True
            pool.touch("others", 3)
            self._healers.append(lambda: pool.give_back("others"))

    def _second_pod(self):
        def has_room(pod):
            return pod.is_started and pod.claim and is_only_cpus(pod.claim) and len(pod.claim.pods) == 1

        if first := self._some_pod(has_room):
            self._story.fire("second pod on a claim", first.claim.name)
            Pod(self._world, first.claim)
            first.order(first.restart_container, 4 * self._random.random())

    def _bad_patch(self):
        self._spoiled("bad patch")
        self._world.admin.spoil(with_selector=self._random.random() < 0.5)

    def _forger(self):
        if victim := self._some_pod(lambda pod: pod.claim and pod.claim.cpus):
            self._spoiled("forged token")
            env = victim.claim.env[CPU]
            Pod(
                self._world,
                forged_env=[entry.replace("=", "=0", entry.startswith("PINFOLD")) for entry in env],
            )

    def _spoiled(self, fault):
        self._world.has_bad_objects = True
        self._story.fire(fault)


# By the name under which each is counted, once it has really had an effect.
STRIKES = {
    "crash": Storm._crash,
    "agent killed": Storm._kill,
    "disk full": Storm._fill_disk,
    "API outage": Storm._api_outage,
    "watch expired": Storm._expire_watches,
    "kubelet restart": Storm._restart_kubelet,
    "runtime reconnect": Storm._drop_runtime,
    "pod deleted by force": partial(Storm._deletion, by_force=True),
    "patch changed": Storm._patch,
    "drain under a relocatable claim": Storm._drain_under_claim,
    "CEL cannot start": Storm._break_cel,
    "CPU unplugged": Storm._unplug,
    "hugepage pool resized": Storm._resize_pool,
    "hugepages taken by others": Storm._take_pages,
    "second pod on a claim": Storm._second_pod,
    "bad claim": partial(Storm._claimant, is_bad=True),
    "bad patch": Storm._bad_patch,
    "forged token": Storm._forger,
}
