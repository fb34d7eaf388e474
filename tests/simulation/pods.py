"""The lives of pods and their claims, as scheduler, controller and kubelet lead them."""

import asyncio
import itertools
from dataclasses import dataclass, field

from pinfold.nri.errors import StatusError
from testing.memory import HUGE
from tests.simulation.api_server import CLAIMS, NODE, merged
from tests.simulation.runtime import Container
from tests.simulation.scheduler import CPU, MEMORY

_RETRY_SECONDS = 0.7
_REFUSALS_BEFORE_DELETION = 3
_PERIOD = 100_000


@dataclass(eq=False)
class Claim:
    name: str
    picks: list
    is_bad: bool = False  # Its parameters are invalid.
    is_shared: bool = False
    is_relocatable: bool = False
    lends: bool = False
    pods: list = field(default_factory=list)  # Every one that it has had.
    user: object = None  # The pod whose container the agent has pinned, until that pod ends.
    cdi_ids: dict = field(default_factory=dict)  # By driver, once the kubelet has had the answer.
    env: dict = field(default_factory=dict)  # By driver: what those ids stood for.
    cpus: frozenset = frozenset()
    other_place: frozenset = frozenset()  # While the ledger has it in mid-move.
    prepared_at: dict = field(default_factory=dict)
    is_owed: bool = True  # Until it is unprepared, or deleted and out of use.
    was_used: bool = False

    @property
    def uid(self):
        return f"uid-{self.name}"

    @property
    def drivers(self):
        return list(dict.fromkeys(pick.driver for pick in self.picks))

    @property
    def places(self):
        return self.cpus, self.other_place or self.cpus

    @property
    def mems(self):
        return frozenset(pick.node for pick in self.picks if pick.driver == MEMORY)

    def pages(self, node=None):
        huge = (pick for pick in self.picks if pick.is_huge and node in (None, pick.node))
        return sum(pick.amounts["size"] for pick in huge) // HUGE


class Pod:
    def __init__(self, world, claim=None, *, has_sidecar=False, forged_env=(), is_best_effort=False):
        self.name = f"pod{next(world.serials)}"
        self.uid = f"uid-{self.name}"
        self.claim, self.is_best_effort = claim, is_best_effort
        self.containers = {}  # By name, while they run.
        self.is_started = self.is_busy = self.is_ending = self.has_ended = False
        self._world, self._story, self._runtime = world, world.story, world.runtime
        self._names = ["app", "sidecar"] if has_sidecar else ["app"]
        self._forged_env = list(forged_env)
        self._orders = asyncio.Queue()
        self._generations = itertools.count()
        self._app_quota = (claim and sum(pick.cpus for pick in claim.picks) * _PERIOD) or _PERIOD // 2
        self.quota = self._app_quota + has_sidecar * _PERIOD // 2
        # In millicores. Every other claimant has slipped past admission, and so has a claim's second pod.
        is_covered = claim and not claim.pods and len(world.claims) % 2
        self.request = 1000 * sum(pick.cpus for pick in claim.picks) if is_covered else 0 if claim else 20
        self.request *= not is_best_effort
        world.pods.append(self)
        if claim:
            claim.pods.append(self)
            self._reserve()
        world.spawn(self._live())

    @property
    def is_at_rest(self):
        return self.is_started and not (self.is_busy or self.is_ending) and self._orders.empty()

    def order(self, action, *arguments):
        self._orders.put_nowait((action, arguments))

    def delete(self, *, by_force=False):
        self._story.note("user", f"deletes {self.name}")
        self.is_ending = True
        self.order(self._lose_claim if by_force else None)

    async def restart_container(self, pause):
        if container := self.containers.pop(name := self._story.random.choice(self._names), None):
            await self._stop(container)
        await asyncio.sleep(pause)
        await self._start(name)

    async def retry_container(self):
        """The kubelet never gives up on one that was refused."""
        if "app" not in self.containers:
            await self._start("app")

    async def resize(self):
        for container in self.containers.values():
            await self._runtime.resize(container)

    async def prepare_again(self):
        for driver in self.claim.drivers if self.claim else ():
            await self._world.kubelet.prepare(self.claim, driver)

    def _reserve(self):
        api, claim = self._world.api, self.claim
        status = {
            "reservedFor": [{"resource": "pods", "name": one.name, "uid": one.uid} for one in claim.pods]
        }
        if stored := api.items(CLAIMS).get(claim.name):
            api.put(CLAIMS, merged(stored, {"status": status}))
            return
        devices = {"results": [pick.result(index, claim.name) for index, pick in enumerate(claim.picks)]}
        if claim.is_bad:
            devices["config"] = [{"opaque": {"driver": one, "parameters": {"x": 1}}} for one in claim.drivers]
        elif claim.is_relocatable or claim.lends:
            wishes = {"relocatable": claim.is_relocatable, "lendIdle": claim.lends}
            parameters = {"apiVersion": "v1alpha1", "cpuConfig": wishes}
            devices["config"] = [{"opaque": {"driver": CPU, "parameters": parameters}}]
        metadata = {"name": claim.name, "namespace": "default", "uid": claim.uid}
        if any(pick.waits for pick in claim.picks):
            metadata["labels"] = {"pinfold.dev/node": NODE}
        if claim.is_shared:
            metadata["annotations"] = {"pinfold.dev/share-between-pods": "true"}
        api.put(CLAIMS, {"metadata": metadata, "status": status | {"allocation": {"devices": devices}}})
        self._world.claims[claim.uid] = claim
        given = ", ".join(f"{pick.device['name']} {list(pick.amounts.values())}" for pick in claim.picks)
        self._story.note("cluster", f"{claim.name} of {self.name} has {given}")

    async def _live(self):
        is_bound = not self.claim or await self._bind()
        if is_bound and (not self.claim or await self._prepare()):
            self._runtime.run_sandbox(self)
            for name in self._names:
                await self._start(name)
            self.is_started = True
            while (order := await self._orders.get())[0]:
                self.is_busy = True
                await order[0](*order[1])
                self.is_busy = False
            await self._stop_all()
        self.is_ending = self.has_ended = True
        if self.claim and all(pod.has_ended for pod in self.claim.pods):
            await self._release(unprepare=is_bound)
        for other in self.claim.pods if self.claim else ():
            other.order(other.retry_container)
        self._runtime.sandboxes.pop(self.name, None)
        self._world.pods.remove(self)

    async def _bind(self):
        waiting = sum(pick.waits for pick in self.claim.picks)
        while waiting and not self.is_ending:
            entries = self._world.api.items(CLAIMS)[self.claim.name]["status"].get("devices", ())
            true = [c["type"] for entry in entries for c in entry["conditions"] if c["status"] == "True"]
            if "dra.memory/HugepagesFailed" in true:
                self._world.oracle.judge_binding_failure(self.claim)
                return False
            if true.count("dra.memory/HugepagesReady") == waiting:
                break
            await asyncio.sleep(0.3)
        return not self.is_ending

    async def _prepare(self):
        claim, refusals = self.claim, 0
        while missing := [driver for driver in claim.drivers if driver not in claim.cdi_ids]:
            if self.is_ending or refusals == _REFUSALS_BEFORE_DELETION:
                return False
            if (
                outcome := await self._world.kubelet.prepare(claim, self._story.random.choice(missing))
            ) is False:
                refusals += 1
            if not outcome:
                await asyncio.sleep(_RETRY_SECONDS)
        await asyncio.sleep(self._story.strikes("slow image pull", 0.3) * 3 * self._story.random.random())
        return True

    async def _start(self, name):
        for _ in range(_REFUSALS_BEFORE_DELETION):
            if self.is_ending or await self._try_to_start(name):
                return
            await asyncio.sleep(2 * _RETRY_SECONDS)

    async def _try_to_start(self, name):
        claim = self.claim if name == "app" else None
        env = [entry for own in claim.env.values() for entry in own] if claim else self._forged_env
        identity = f"{self.name}-{name}{next(self._generations)}"
        quota = self._app_quota if name == "app" else _PERIOD // 2
        directory = f"{self._runtime.pod_directory(self)}/{identity}"
        container = Container(identity, name, self, claim, env, quota, directory)
        if claim:
            claim.was_used = True
        try:
            await self._runtime.start(container)
        except StatusError as error:
            self._world.oracle.judge_refusal(container, str(error))
            return False
        self.containers[name] = container
        for node in claim.mems if claim else ():
            self._world.pools[node].touch(identity, claim.pages(node))
        return True

    async def _stop(self, container):
        for pool in self._world.pools.values():
            pool.give_back(container.id)
        await self._runtime.stop(container)

    async def _stop_all(self):
        if self.claim and self.claim.name not in self._world.api.items(CLAIMS):
            self.claim.is_owed = False
        while self.containers:
            await self._stop(self.containers.popitem()[1])
        if self.claim and self.claim.user is self:
            self.claim.user = None
        await self._runtime.stop_sandbox(self)

    async def _lose_claim(self):
        """The scheduler takes the devices for free, while the containers still run."""
        if self.claim and len(self.claim.pods) == 1 and "app" in self.containers:
            self._story.fire("pod deleted by force", self.name)
            self._world.api.remove(CLAIMS, self.claim.name)
            await asyncio.sleep(3 * self._story.random.random())
        self.order(None)

    async def _release(self, *, unprepare):
        claim, api = self.claim, self._world.api
        claim.is_owed = False
        if unprepare and not self._story.strikes("lost unprepare", 0.3, claim.name):
            for driver in self._story.random.sample(claim.drivers, len(claim.drivers)):
                while not await self._world.kubelet.unprepare(claim, driver):  # noqa: ASYNC110
                    await asyncio.sleep(_RETRY_SECONDS)
        if claim.name in api.items(CLAIMS):
            api.remove(CLAIMS, claim.name)
        self._story.note("cluster", f"{claim.name} is gone")


def is_only_cpus(claim):
    return claim.drivers == [CPU]
