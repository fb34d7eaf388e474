"""What the agent costs on a full node: its memory, and how long the runtime waits for each NRI reply.

Run it with `make bench`. The agent is the real one; its host, API server, kubelet and runtime are fakes.
"""

import argparse
import asyncio
import gc
import itertools
import math
import os
import platform
import random
import shutil
import sys
import uuid
from collections import defaultdict
from dataclasses import dataclass, replace

from pinfold.model.claim import ClaimRef
from pinfold.model.container import Container, CpuResources
from pinfold.model.cpuset import NO_CPUS, CpuSet
from tests.support.agent_rig import AgentRig, agent_rig
from tests.support.fake_runtime import NEW_CONTAINERD, OLD_CONTAINERD, Reply, make_container
from tests.support.machines import regular_machine
from tests.support.stub_api import SLICES, claim_path

RSS_TARGET_MIB = 64
P99_TARGET_MS = 20
CLAIMANTS = 8
MACHINE = regular_machine(sockets=2, l3s=4, cores=8)
# About what the kubelet gives a container in a namespace with a few services.
USUAL_ENV = {f"SERVICE_{number}_PORT": f"tcp://10.96.0.{number}:443" for number in range(40)}


class WrongAnswerError(Exception):
    """A fast reply counts only if it is right."""


@dataclass
class Workload:
    container: Container
    claim: ClaimRef | None = None
    granted: CpuSet = NO_CPUS


class Node:
    """Plays kubelet and runtime, applies the agent's replies, and times them."""

    def __init__(self, rig: AgentRig) -> None:
        self.rig = rig
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.workloads: dict[str, Workload] = {}
        self._told: dict[str, CpuSet] = {}
        self._names = (f"{number:064x}" for number in itertools.count())
        specs = [item["spec"] for item in rig.api.items(SLICES)]
        self.devices = [
            (spec["pool"]["name"], device["name"]) for spec in specs for device in spec["devices"]
        ]

    async def start(self, *, cpus: int = 0, device: int = 0) -> None:
        workload = Workload(make_container(next(self._names), env=USUAL_ENV))
        if cpus:
            await self._prepare(workload, cpus, *self.devices[device])
        container = workload.container
        reply = await self.rig.runtime.create(container)
        self.workloads[container.id] = workload
        self.rig.cpuset_file(container).parent.mkdir(parents=True)
        self._set_cpus(container.id, reply.adjustment.cpus)
        self._apply(f"CreateContainer, {'claimant' if cpus else 'shared'}", reply)
        self._check()
        for hook in ("PostCreateContainer", "StartContainer", "PostStartContainer"):
            label = f"{hook}, {'claimant' if cpus else 'shared'}" if hook == "StartContainer" else hook
            self._apply(label, await self.rig.runtime.notify(hook, self._current(container.id)))

    async def resize(self, container_id: str) -> None:
        reply = await self.rig.runtime.update(self._current(container_id), CpuResources(quota=50_000))
        self._apply("UpdateContainer", reply)

    async def end(self, container_id: str) -> None:
        runtime, container = self.rig.runtime, self._current(container_id)
        shutil.rmtree(self.rig.cpuset_file(container).parent.parent)
        claim = self.workloads.pop(container_id).claim
        self._apply("StopContainer", await runtime.stop(container))
        self._apply("StopPodSandbox", await runtime.notify("StopPodSandbox", container.sandbox))
        if claim is not None:
            if error := (await self.rig.kubelet.unprepare(claim))[claim.uid]:
                raise WrongAnswerError(f"unprepare failed: {error}")
            self.rig.api.remove(claim_path(claim))
        self._apply("RemoveContainer", await runtime.notify("RemoveContainer", container))
        self._apply("RemovePodSandbox", await runtime.notify("RemovePodSandbox", container.sandbox))

    async def restart_runtime(self) -> None:
        self.rig.runtime.disconnect()
        self._apply(
            "Synchronize", await self.rig.runtime.admit([self._current(id_) for id_ in self.workloads])
        )
        self._check()

    async def _prepare(self, workload: Workload, cpus: int, pool: str, device: str) -> None:
        container = workload.container
        claim = workload.claim = ClaimRef("default", f"claim-{container.id}", str(uuid.uuid4()))
        result = {"request": "cpus", "driver": "dra.cpu", "pool": pool, "device": device}
        share = {"shareID": str(uuid.uuid4()), "consumedCapacity": {"dra.cpu/cpu": str(cpus)}}
        self.rig.api.put_claim(claim, [result | share], container.sandbox.uid)
        prepared = (await self.rig.kubelet.prepare(claim))[claim.uid]
        if prepared.error:
            raise WrongAnswerError(f"prepare failed: {prepared.error}")
        env = self.rig.cdi_env(cdi_id for each in prepared.devices for cdi_id in each.cdi_ids)
        workload.container = replace(container, env=container.env | env)
        workload.granted = CpuSet.parse(env[f"DRA_CPUSET_{claim.uid}"])
        if len(workload.granted) != cpus:
            raise WrongAnswerError(f"a claim for {cpus} CPUs got {workload.granted}")

    def _current(self, container_id: str) -> Container:
        return replace(
            self.workloads[container_id].container, resources=CpuResources(self._told[container_id])
        )

    def _apply(self, label: str, reply: Reply) -> None:
        self.seconds[label].append(reply.seconds)
        # Those that came first go first; a real runtime gives no such promise.
        pushed = self.rig.runtime.unsolicited
        for each in [*(pushed.get_nowait() for _ in range(pushed.qsize())), reply]:
            for update in each.updates:
                if update.container_id in self.workloads and update.cpus:
                    self._set_cpus(update.container_id, update.cpus)

    def _set_cpus(self, container_id: str, cpus: CpuSet) -> None:
        self._told[container_id] = cpus
        self.rig.cpuset_file(self.workloads[container_id].container).write_text(f"{cpus}\n")

    def _check(self) -> None:
        """By the runtime's replies alone, claimants have their CPUs and all others have the rest."""
        grants = [workload.granted for workload in self.workloads.values()]
        claimed = CpuSet.union(grants)
        if len(claimed) != sum(map(len, grants)):
            raise WrongAnswerError("two claims share a CPU")
        for container_id, workload in self.workloads.items():
            wanted = workload.granted or MACHINE.online - claimed
            if self._told[container_id] != wanted:
                raise WrongAnswerError(f"{container_id} runs on {self._told[container_id]}, not on {wanted}")


async def churn(node: Node, containers: int, rounds: int) -> None:
    choose = random.Random(0)

    def any_running(*, claimant: bool) -> str:
        return choose.choice([id_ for id_, each in node.workloads.items() if bool(each.claim) == claimant])

    async def start_claimant() -> None:
        await node.start(cpus=choose.randint(1, 6), device=choose.randrange(len(node.devices)))

    for _ in range(containers - CLAIMANTS):
        await node.start()
    for _ in range(CLAIMANTS):
        await start_claimant()
    node.seconds.clear()  # Only a full node counts.
    for number in range(1, rounds + 1):
        await node.end(any_running(claimant=True))
        await start_claimant()
        await node.end(any_running(claimant=False))
        await node.start()
        await node.resize(any_running(claimant=False))
        if number % 20 == 0:
            await node.restart_runtime()
            print(f"{number} of {rounds} rounds", file=sys.stderr)


def percentile_ms(seconds: list[float], percent: int) -> float:
    return sorted(seconds)[math.ceil(len(seconds) * percent / 100) - 1] * 1000


def report(node: Node) -> bool:
    """Print the figures, and say whether they meet the targets."""
    met = True
    print(f"{'NRI reply':<28}{'count':>6}{'p50 ms':>9}{'p99 ms':>9}{'max ms':>9}")
    for label, seconds in sorted(node.seconds.items()):
        p50, p99, worst = (percentile_ms(seconds, percent) for percent in (50, 99, 100))
        # Synchronize comes once per connection and carries the whole node, so no container start pays it.
        missed = p99 >= P99_TARGET_MS and label != "Synchronize"
        note = "  MISSED" if missed else "  (no target)" if label == "Synchronize" else ""
        print(f"{label:<28}{len(seconds):>6}{p50:>9.2f}{p99:>9.2f}{worst:>9.2f}{note}")
        met &= not missed
    now, peak = node.rig.memory_mib(), node.rig.memory_mib("VmHWM")
    print(f"Agent RSS: {now:.1f} MiB, at most {peak:.1f} MiB{'  MISSED' if peak > RSS_TARGET_MIB else ''}")
    print(f"Targets: p99 under {P99_TARGET_MS} ms, RSS at most {RSS_TARGET_MIB} MiB")
    return met and peak <= RSS_TARGET_MIB


async def measure(options: argparse.Namespace) -> bool:
    runtime = NEW_CONTAINERD if options.new_runtime else OLD_CONTAINERD
    print(f"{options.containers} containers, {len(MACHINE.cpus)} made-up CPUs, containerd {runtime.version}")
    print(f"Python {platform.python_version()}, {os.cpu_count()} real CPUs, load {os.getloadavg()[0]:.1f}")
    async with agent_rig(MACHINE, runtime=runtime) as rig:
        gc.freeze()  # Our own collections would count as the agent's time.
        node = Node(rig)
        await churn(node, options.containers, options.rounds)
        return report(node)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--containers", type=int, default=250)
    parser.add_argument("--rounds", type=int, default=200, help="each replaces a claimant and a shared pod")
    parser.add_argument("--new-runtime", action="store_true", help="one that takes unsolicited updates")
    options = parser.parse_args()
    if options.containers <= CLAIMANTS or options.rounds < 1:
        parser.error(f"it takes more than {CLAIMANTS} containers and at least one round")
    try:
        return 0 if asyncio.run(measure(options)) else 1
    except WrongAnswerError as error:
        print(f"The agent gave a wrong answer: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
