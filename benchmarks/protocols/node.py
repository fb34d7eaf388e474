"""Plays the runtime: applies a driver's replies to made-up cgroups, checks them, and times them."""

import contextlib
import itertools
import random
import shutil
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

from benchmarks.drivers import PINFOLD, Driver
from benchmarks.figures import WrongAnswerError
from benchmarks.protocols import claims
from benchmarks.protocols.claims import Held
from benchmarks.protocols.rig import Rig, Site, new_host, running
from pinfold.model.container import Container, CpuResources, Sandbox
from pinfold.model.cpuset import NO_CPUS, CpuSet
from testing.fake_runtime import Reply, make_container

CONTAINERS, CLAIMANTS = 250, 8
# About what the kubelet gives a container in a namespace with a few services.
_USUAL_ENV = {f"SERVICE_{number}_PORT": f"tcp://10.96.0.{number}:443" for number in range(40)}
_LARGEST_PART = 1000  # Containers in one message of Synchronize, which must stay under 4 MiB.


@dataclass
class Workload:
    container: Container
    held: Held | None
    told: CpuSet = NO_CPUS

    @property
    def current(self) -> Container:
        return replace(self.container, resources=CpuResources(self.told))


class Node:
    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.workloads: dict[str, Workload] = {}
        self.devices: list[str] = []
        self.choose = random.Random(0)
        self._ids = (f"{number:064x}" for number in itertools.count())

    @property
    def grants(self) -> list[Held]:
        return [workload.held for workload in self.workloads.values() if workload.held]

    async def connect(self) -> float:
        """Gives the seconds that Synchronize took."""
        containers = [workload.current for workload in self.workloads.values()]
        reply = await self.rig.runtime.admit(containers, parts=len(containers) // _LARGEST_PART + 1)
        self._apply("Synchronize", reply)
        self.check()
        self.devices = await self.rig.cpu_devices()
        return reply.seconds

    async def fill(self, containers: int = CONTAINERS) -> None:
        for _ in range(containers - CLAIMANTS):
            await self.start()
        for _ in range(CLAIMANTS):
            await self.start(await self.new_grant())
        self.seconds.clear()  # Only a full node counts.

    async def new_claim(self, *, is_raised: bool = True) -> claims.Allocated:
        """On the device that has the fewest."""
        used = Counter(held.claim.device for held in self.grants)
        device = min(self.devices, key=used.__getitem__)
        return await claims.allocate(self.rig, device, self.choose.randint(1, 6), is_raised=is_raised)

    async def new_grant(self) -> Held:
        return (await claims.prepare(self.rig, await self.new_claim()))[0]

    def add(self, held: Held | None = None) -> Workload:
        """A container that the driver has not heard of."""
        container = make_container(next(self._ids), env=_USUAL_ENV | (held.env if held else {}))
        if held:
            container = replace(container, sandbox=replace(container.sandbox, uid=held.claim.pod_uid))
        self.rig.cpuset_file(container).parent.mkdir(parents=True)
        # Without it, the agent would find every claim out of force.
        self.rig.cpuset_file(container).with_name("cpuset.cpus.effective").symlink_to("cpuset.cpus")
        self.workloads[container.id] = Workload(container, held)
        return self.workloads[container.id]

    async def start(self, held: Held | None = None) -> Workload:
        workload, kind = self.add(held), "claimant" if held else "shared"
        reply = await self.rig.runtime.create(workload.container)
        self._set_cpus(workload, reply.adjustment.cpus)
        self._apply(f"CreateContainer, {kind}", reply)
        await self._notify("PostCreateContainer", workload.current)
        await self._notify("StartContainer", workload.current, f"StartContainer, {kind}")
        await self._notify("PostStartContainer", workload.current)
        return workload

    async def resize(self, workload: Workload) -> None:
        if "UpdateContainer" in self.rig.runtime.subscribed:
            reply = await self.rig.runtime.update(workload.current, CpuResources(quota=50_000))
            self._apply("UpdateContainer", reply)

    async def end(self, workload: Workload, *, release: bool = True) -> None:
        container = workload.current
        shutil.rmtree(self.rig.cpuset_file(container).parent.parent)
        del self.workloads[container.id]
        self._apply("StopContainer", await self.rig.runtime.stop(container))
        await self._notify("StopPodSandbox", container.sandbox)
        if workload.held and release:
            await claims.release(self.rig, workload.held)
        await self._notify("RemoveContainer", container)
        await self._notify("RemovePodSandbox", container.sandbox)

    def any_running(self, *, claimant: bool) -> Workload:
        return self.choose.choice([each for each in self.workloads.values() if bool(each.held) == claimant])

    def check(self) -> None:
        """By the replies alone, claimants have their CPUs and all others have the rest."""
        pool = self.rig.machine.online - claims.disjoint_union(self.grants)
        for workload in self.workloads.values():
            wanted, told = workload.held.cpus if workload.held else pool, workload.told
            # dra-driver-cpu leaves the others narrow for a while after a release.
            may_be_narrow = not workload.held and self.rig.driver is not PINFOLD
            if not (told == wanted or (may_be_narrow and told and told <= wanted)):
                raise WrongAnswerError(f"{self.rig.driver.name} runs a container on {told}, not on {wanted}")

    async def _notify(self, hook: str, subject: Container | Sandbox, label: str = "") -> None:
        if hook in self.rig.runtime.subscribed:
            self._apply(label or hook, await self.rig.runtime.notify(hook, subject))

    def _apply(self, label: str, reply: Reply) -> None:
        self.seconds[label].append(reply.seconds)
        for update in reply.updates:
            if update.container_id in self.workloads and update.cpus:
                self._set_cpus(self.workloads[update.container_id], update.cpus)

    def _set_cpus(self, workload: Workload, cpus: CpuSet) -> None:
        workload.told = cpus
        self.rig.cpuset_file(workload.container).write_text(f"{cpus}\n")


@contextlib.asynccontextmanager
async def full_node(site: Site, driver: Driver) -> AsyncIterator[Node]:
    new_host()
    async with running(site, driver) as rig:
        node = Node(rig)
        await node.connect()
        await node.fill()
        yield node
