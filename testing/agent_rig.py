"""The real agent as a process of its own, between a made-up host and fake peers."""

import argparse
import asyncio
import json
import os
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pinfold.config.programs import AgentConfig
from pinfold.model.container import Container, Runtime
from pinfold.model.cpuset import CpuSet
from pinfold.model.machine import Machine
from testing.fake_kubelet import FakeKubelet
from testing.fake_runtime import OLD_CONTAINERD, FakeRuntime
from testing.reviews import ReviewingApi
from testing.stub_api import SLICES, StubApi, write_kubeconfig
from testing.waiting import until

NODE_NAME = "n"
_MEMORY = "/dev/shm"
_CHECKOUT = Path(__file__).parents[1]


@dataclass
class AgentRig:
    root: Path
    port: int
    process: asyncio.subprocess.Process
    api: StubApi
    runtime: FakeRuntime
    kubelet: FakeKubelet
    launch: Callable[..., Awaitable[asyncio.subprocess.Process]]  # It may be given other `flags`.

    async def kill(self) -> None:
        if self.process.returncode is None:
            self.process.kill()
        await self.process.wait()

    async def start_again(self, running: Iterable[Container] = ()) -> None:
        """After `kill`: the next agent, registered and connected to a runtime that has these containers."""
        for path in self.kubelet.registration_socket.parent.iterdir():
            path.unlink()  # Or the kubelet would dial the dead one.
        self.process = await self.launch()
        await self.kubelet.register()
        await self.runtime.admit(list(running))

    def memory_mib(self, field: str = "VmRSS") -> float:
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) / 1024

    def cdi_env(self, cdi_ids: Iterable[str]) -> dict[str, str]:
        """What a runtime would inject for these ids."""
        specs = [json.loads(path.read_bytes()) for path in (self.root / "var/run/cdi").glob("*.json")]
        edits = {
            f"{spec['kind']}={device['name']}": device["containerEdits"]
            for spec in specs
            for device in spec["devices"]
        }
        return dict(entry.split("=", 1) for cdi_id in cdi_ids for entry in edits[cdi_id].get("env", ()))

    def log(self) -> str:
        return (self.root / "agent.log").read_text()

    def cpuset_file(self, container: Container) -> Path:
        return self.root / "sys/fs/cgroup" / container.cgroups_path.lstrip("/") / "cpuset.cpus"


@asynccontextmanager
async def agent_rig(
    machine: Machine,
    *flags: str,
    runtime: Runtime = OLD_CONTAINERD,
    before: Callable[[Path, StubApi], None] | None = None,
    admit: bool = True,
    script: str | None = None,
) -> AsyncIterator[AgentRig]:
    """Gives a registered agent; with `admit`, also connected and published. On failure, prints its log.

    `script` is a Python file to run in place of `pinfold agent`. It gets its settings from `rig_config`.
    """
    # A short path, for the sockets, and in memory where that can be had, like /sys and /var/run.
    parent = _MEMORY if os.access(_MEMORY, os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="pinfold-", dir=parent) as directory:
        root, port = Path(directory), _free_port()
        write_host(root, machine)
        async with (
            ReviewingApi(NODE_NAME) as api,
            FakeRuntime(root / "var/run/nri/nri.sock", runtime) as fake_runtime,
            FakeKubelet(root / "var/lib/kubelet") as kubelet,
        ):
            if before:
                before(root, api)
            launch = partial(_launch, script, root, port, api.url, flags=flags)
            rig = AgentRig(root, port, await launch(), api, fake_runtime, kubelet, launch)
            try:
                await kubelet.register()
                if admit:
                    await fake_runtime.admit()
                    await until(lambda: api.items(SLICES))
                yield rig
            except Exception:
                print(rig.log()[-4000:], file=sys.stderr)
                raise
            finally:
                await rig.kill()


async def _launch(
    script: str | None, root: Path, port: int, url: str, flags: Iterable[str]
) -> asyncio.subprocess.Process:
    kubeconfig = write_kubeconfig(root / "kubeconfig", {"server": url})
    with (root / "agent.log").open("ab") as output:
        return await asyncio.create_subprocess_exec(
            sys.executable,
            *([script] if script else ["-m", "pinfold", "agent"]),
            *("--host-root", root, "--kubeconfig", kubeconfig),
            *("--hostname-override", NODE_NAME, "--bind-address", f"127.0.0.1:{port}", *flags),
            stdout=output,
            stderr=output,
            env=os.environ | {"PYTHONPATH": str(_CHECKOUT)} if script else None,
        )


def rig_config() -> AgentConfig:
    """In a rig's `script`: the default settings, on the rig's host and with its peers."""
    parser = argparse.ArgumentParser()
    for flag in ("--host-root", "--kubeconfig", "--hostname-override", "--bind-address"):
        parser.add_argument(flag, required=True)
    given = parser.parse_args()
    host, _, port = given.bind_address.partition(":")
    return AgentConfig(
        given.hostname_override,
        host_root=Path(given.host_root),
        kubeconfig=Path(given.kubeconfig),
        bind_host=host,
        bind_port=int(port),
    )


def write_host(root: Path, machine: Machine) -> None:
    """The sysfs of `machine`, and the root of a cgroup v2 tree made of plain files."""
    system = "sys/devices/system"
    files: dict[str, str | int | CpuSet] = {
        "sys/fs/cgroup/cgroup.controllers": "cpuset cpu",
        f"{system}/cpu/online": machine.online,
        f"{system}/cpu/present": machine.online,
    }
    for node, cpus in machine.numa_nodes.items():
        files[f"{system}/node/node{node}/cpulist"] = cpus
    for cpu in machine.cpus:
        base = f"{system}/cpu/cpu{cpu.id}"
        files[f"{base}/topology/core_id"] = cpu.raw_core_id
        files[f"{base}/topology/physical_package_id"] = cpu.socket
        files[f"{base}/topology/thread_siblings_list"] = machine.cores[cpu.core]
        files[f"{base}/topology/core_siblings_list"] = machine.sockets[cpu.socket]
        if cpu.l3 is not None:
            files[f"{base}/cache/index3/level"] = 3
            files[f"{base}/cache/index3/id"] = cpu.l3
            files[f"{base}/cache/index3/shared_cpu_list"] = machine.l3s[cpu.l3]
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
