"""Compares the real cgroups with the state and repairs them: runtimes drop updates silently."""

import asyncio
import contextlib
import errno
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor

import structlog

from pinfold.agent.keeper import Keeper
from pinfold.host.cgroups import Cgroups
from pinfold.model.container import Sandbox
from pinfold.node import events
from pinfold.node.effects import CgroupWrite, LiftQuota, Notice, SetPodQuota, WriteCpuset
from pinfold.node.state import Tracked

log = structlog.get_logger()

# After a change the runtime may still be applying older updates, so look again, ever less often.
_PAUSES = (0.2, 0.5, 1.0, 2.0, 5.0, 10.0)
_GONE = (errno.ENOENT, errno.ENODEV)


class Auditor:
    def __init__(self, keeper: Keeper, cgroups: Cgroups) -> None:
        self._keeper = keeper
        self._cgroups = cgroups
        self.enabled = cgroups.writable
        # One thread, so that writes land in the order in which they were decided.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="cgroups")
        self._wake = asyncio.Event()
        self.audited = asyncio.Event()  # Set after each round; its one reader clears it.

    def soon(self) -> None:
        self._wake.set()

    async def run(self) -> None:
        if not self.enabled:
            log.warning(
                "cgroup checks and pod quota lifting are off: the host's /sys/fs/cgroup is not mounted "
                "writable; cpusets change only through the runtime"
            )
        quiet_rounds = 0
        while True:
            self._wake.clear()
            await self.audit()
            self.audited.set()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PAUSES[min(quiet_rounds, len(_PAUSES) - 1)]):
                    await self._wake.wait()
            quiet_rounds = 0 if self._wake.is_set() else quiet_rounds + 1

    async def audit(self) -> None:
        state = self._keeper.state
        await self._audit(list(state.live()), set(state.users.values()))

    async def before_start(self, tracked: Tracked) -> None:
        """The last moment before a container's first instruction. A claimant's CPUs must be clear by then."""
        containers = list(self._keeper.state.live()) if tracked.held else [tracked]
        await self._audit(containers, [tracked.container.sandbox])

    async def _audit(self, containers: Sequence[Tracked], pods: Collection[Sandbox]) -> None:
        if not self.enabled or not containers:
            return
        loop = asyncio.get_running_loop()
        observed = await loop.run_in_executor(self._thread, self._read, containers, pods)
        writes = [effect for effect in self._keeper.feed(observed) if isinstance(effect, CgroupWrite)]
        if writes:
            # A caller out of time must not withdraw writes that the state counts on.
            for notice in await asyncio.shield(loop.run_in_executor(self._thread, self._write, writes)):
                self._keeper.notify(notice)

    def _read(self, containers: Sequence[Tracked], pods: Collection[Sandbox]) -> events.Observed:
        read = self._cgroups.read_container
        readings = (
            (t.container.id, read(t.container.cgroups_path, with_quota=t.sheds_quota)) for t in containers
        )
        quotas = ((pod, self._cgroups.read_pod(pod.cgroup_parent)) for pod in pods)
        return events.Observed(
            {container_id: reading for container_id, reading in readings if reading is not None},
            {pod: quota for pod, quota in quotas if quota is not None},
        )

    def _write(self, writes: Sequence[CgroupWrite]) -> list[Notice]:
        failures = []
        for write in writes:
            try:
                self._apply(write)
            except OSError as error:
                if error.errno not in _GONE:
                    failures.append(_failure(write, error))
        log.debug("wrote cgroups", writes=len(writes), failed=len(failures))
        return failures

    def _apply(self, write: CgroupWrite) -> None:
        match write:
            case WriteCpuset(container, cpus):
                self._cgroups.write_cpuset(container.cgroups_path, cpus)
            case LiftQuota(container):
                self._cgroups.lift_quota(container.cgroups_path)
            case SetPodQuota(sandbox, lifted=True):
                self._cgroups.lift_pod_quota(sandbox.cgroup_parent)
            case SetPodQuota(sandbox):
                self._cgroups.restore_pod_quota(sandbox.cgroup_parent)


def _failure(write: CgroupWrite, error: OSError) -> Notice:
    if isinstance(write, SetPodQuota):
        what, pod = "the pod's CPU quota", write.sandbox
    else:
        setting = "cpuset" if isinstance(write, WriteCpuset) else "CPU quota"
        what, pod = f"the {setting} of container {write.container.name}", write.container.sandbox
    message = f"cannot set {what}: {error.strerror}; the agent keeps trying. Recreate the pod if this lasts"
    return Notice("CgroupWriteFailed", message, pod)
