"""A driver's process on a made-up machine, with a kubelet and a runtime to talk to it."""

import asyncio
import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from benchmarks.drivers import PINFOLD, Driver
from benchmarks.figures import WrongAnswerError
from pinfold.kube.client import Client
from pinfold.model.container import Container
from pinfold.model.machine import Machine
from pinfold.slices.stoppers import real_devices
from testing.fake_kubelet import FakeKubelet
from testing.fake_runtime import FakeRuntime
from testing.machines import regular_machine
from testing.memory import memory_files
from testing.stub_api import SLICES
from testing.sysfs import CPU, sysfs_files, write_files

MACHINE = regular_machine(sockets=2, l3s=4, cores=8)
# In memory, like /sys. Its var/ leads to the real paths, since dra-driver-cpu moves only sysfs.
HOST_ROOT = Path("/run/made-up-host")
_KUBELET, _CDI, _LOG = Path("/var/lib/kubelet"), Path("/var/run/cdi"), Path("/run/driver.log")

Result = TypeVar("Result")


@dataclass(frozen=True)
class Site:
    node_name: str
    kubeconfig: str
    api: Client
    drivers: Sequence[Driver]

    async def on_each(
        self, work: Callable[["Site", Driver], Awaitable[Result]]
    ) -> tuple[Result, Result | None]:
        """Pinfold's result, and the peer's if there is one."""
        ours, *others = [await work(self, driver) for driver in self.drivers]
        return ours, next(iter(others), None)


@dataclass
class Rig:
    site: Site
    driver: Driver
    machine: Machine
    pid: int
    started: float  # By `time.perf_counter`.
    runtime: FakeRuntime
    kubelet: FakeKubelet

    def memory_mib(self, field: str = "VmRSS") -> float:
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) / 1024

    def cpu_seconds(self) -> float:
        return time.clock_gettime(~self.pid << 3 | 2)  # What clock_getcpuclockid gives.

    async def slices(self) -> list[dict]:
        return await self.site.api.list_all(SLICES)

    async def cpu_devices(self) -> list[str]:
        for _ in range(300):
            specs = [item["spec"] for item in await self.slices() if item["spec"]["driver"] == "dra.cpu"]
            if specs and all(spec["pool"]["resourceSliceCount"] == len(specs) for spec in specs):
                return [device["name"] for spec in specs for device in real_devices(spec)]
            await asyncio.sleep(0.1)
        raise WrongAnswerError(f"{self.driver.name} publishes no devices")

    def cdi_env(self, claim_uid: str, cdi_ids: Iterable[str]) -> dict[str, str]:
        """What a runtime would inject for these ids."""
        specs = [json.loads(path.read_bytes()) for path in _CDI.glob(f"*{claim_uid}*.json")]
        edits = {f"{s['kind']}={d['name']}": d["containerEdits"] for s in specs for d in s["devices"]}
        return dict(entry.split("=", 1) for cdi_id in cdi_ids for entry in edits[cdi_id].get("env", ()))

    def pod_cgroup(self, uid: str) -> Path:
        return HOST_ROOT / f"sys/fs/cgroup/kubepods/burstable/pod{uid}"

    def cpuset_file(self, container: Container) -> Path:
        return HOST_ROOT / "sys/fs/cgroup" / container.cgroups_path.lstrip("/") / "cpuset.cpus"


def new_host(machine: Machine = MACHINE) -> None:
    for folder in (HOST_ROOT, _CDI, _KUBELET / "plugins", _KUBELET / "plugins_registry"):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
    files = sysfs_files(machine) | memory_files() | {"sys/fs/cgroup/cgroup.controllers": "cpuset cpu"}
    files[f"{CPU}/smt/control"] = "on"
    for cpu in machine.cpus:
        files[f"{CPU}/cpu{cpu.id}/node{cpu.numa}/cpulist"] = str(machine.numa_nodes[cpu.numa])
        files[f"{CPU}/cpu{cpu.id}/topology/cluster_id"] = str(cpu.core)
    write_files(HOST_ROOT, files)
    (HOST_ROOT / "sys/fs/cgroup/kubepods").mkdir()  # A kubelet makes it before it starts any driver.
    (HOST_ROOT / "var").symlink_to("/var")


@contextlib.asynccontextmanager
async def running(site: Site, driver: Driver, *flags: str, machine: Machine = MACHINE) -> AsyncIterator[Rig]:
    """Gives a driver that is registered and waits for the runtime. On failure, prints its log."""
    await site.api.delete(SLICES)
    async with (
        FakeRuntime(Path("/var/run/nri/nri.sock")) as runtime,
        contextlib.AsyncExitStack() as stack,
    ):
        started = time.perf_counter()
        process = stack.enter_context(_process(driver, site, flags))
        kubelet = await _register(stack, "dra.cpu")
        if driver is PINFOLD:
            await _register(stack, "dra.memory")
        if any(flag.startswith("--cache-claim") for flag in flags):
            await _register(stack, "dra.cache")
        yield Rig(site, driver, machine, process.pid, started, runtime, kubelet)
        if process.poll() is not None:
            raise WrongAnswerError(f"{driver.name} ended with status {process.returncode}")


@contextlib.contextmanager
def _process(driver: Driver, site: Site, flags: Sequence[str]) -> Iterator[subprocess.Popen]:
    command = [*driver.command(site.node_name, site.kubeconfig), *flags]
    env = os.environ | {"HOST_ROOT": str(HOST_ROOT)}
    with _LOG.open("wb") as log, subprocess.Popen(command, env=env, stdout=log, stderr=log) as process:
        try:
            yield process
        except Exception:
            print(f"The log of {driver.name} ends:\n{_LOG.read_text()[-4000:]}", file=sys.stderr)
            raise
        finally:
            process.kill()
            process.wait()
            for socket in _KUBELET.glob("plugins_registry/*"):
                socket.unlink()


async def _register(stack: contextlib.AsyncExitStack, name: str) -> FakeKubelet:
    kubelet = await stack.enter_async_context(FakeKubelet(_KUBELET, name))
    versions = (await kubelet.register()).versions

    async def follow_health() -> None:
        async for _ in kubelet.watch_health():
            pass

    if "v1alpha1.DRAResourceHealth" in versions:
        stack.callback(asyncio.create_task(follow_health()).cancel)
    return kubelet
