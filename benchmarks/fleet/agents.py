"""A process of many agents. Each runs the agent's own `serve`, less the loops that face only its host.

It runs inside the lab's network. Whoever connects to its port gets every agent's meter, as JSON.
"""

import asyncio
import gc
import json
import resource
import sys
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

from benchmarks.fleet.kubelets import ADMIN, NODE, Kubelets, Node
from benchmarks.fleet.meter import MeteredClient
from pinfold.agent import feature_log
from pinfold.agent.main import serve
from pinfold.agent.reconciler import Reconciler
from pinfold.config.programs import AgentConfig
from pinfold.daemon.endpoints import HealthServer
from pinfold.daemon.running import run_until_signalled
from pinfold.daemon.supervisor import Loop, Supervisor
from pinfold.environment import Environment, Sockets, evaluate_cel
from pinfold.health.monitor import HealthMonitor
from pinfold.host.topology import read_machine
from pinfold.kube.client import Client
from pinfold.kube.credentials import load_credentials
from pinfold.kubelet.plugin import KubeletPlugin
from pinfold.kubelet.service import Driver
from pinfold.model.selection import Subject, Verdict
from pinfold.nri.connection import Connection, Handler
from pinfold.resources.cpu.shape import Shape
from pinfold.resources.cpu.unplugging import Unplugging
from pinfold.resources.memory.supply import MemorySupply
from testing.waiting import running

STARTING_AT_ONCE = 5
_HOSTS = Path("/run/fleet")  # Private to the lab, and in memory.
# The last asks about claims that have no container, as all are here.
_LOOPS_LEFT_OUT = ("files", "mounts", "abandoned")
_make_plugin, _start_loop, _follow_shape = KubeletPlugin.__init__, Supervisor.start, Shape.run
_answers: dict[str, asyncio.Future[list[Verdict]]] = {}


async def _left_out(_: object) -> None:
    pass


class _EmptyRuntime(Connection):
    """It admits the plugin, and has no container to tell of."""

    def __init__(self, handler: Handler) -> None:
        self._handler = handler

    async def serve(self, tasks: asyncio.TaskGroup) -> NoReturn:
        while True:
            await asyncio.Event().wait()

    async def call(self, method: str, payload: bytes, timeout: float | None) -> bytes:
        if method == "RegisterPlugin":
            for request in ("Configure", "Synchronize"):
                await self._handler(request, b"")
        return b""

    def close(self) -> None:
        pass


async def _listen_to_nobody(plugin: KubeletPlugin) -> None:
    plugin.has_listened.set()


def _register(plugin: KubeletPlugin, name: str, driver: Driver, **options: Any) -> None:
    NODE.get().drivers[name] = driver
    _make_plugin(plugin, name, driver, **options)


def _start_unless_left_out(supervisor: Supervisor, name: str, loop: Loop, **options: Any) -> None:
    if name.rpartition("/")[2] not in _LOOPS_LEFT_OUT:
        _start_loop(supervisor, name, loop, **options)


async def _shape_once(shape: Shape) -> None:
    """No CPU is offered until it has taken in what the kubelet reserves."""
    async with running(_follow_shape(shape)):
        while shape.books is None:  # noqa: ASYNC110 - it has no event.
            await asyncio.sleep(0.05)


async def _reconcile_only_on_request(reconciler: Reconciler[Any]) -> None:
    NODE.get().reconcilers.append(reconciler)


async def _evaluate_once(expressions: Sequence[str], subjects: Sequence[Subject]) -> list[Verdict]:
    """All nodes have the same devices, and a child process for each would take minutes of these few CPUs."""
    if (question := repr((expressions, subjects))) not in _answers:
        _answers[question] = asyncio.ensure_future(evaluate_cel(expressions, subjects))
    return await asyncio.shield(_answers[question])


@cache
def _shared_thread(name: str) -> Executor:
    return ThreadPoolExecutor(1, thread_name_prefix=name)


async def _connect_nri(_: Path, handler: Handler) -> Connection:
    return _EmptyRuntime(handler)


async def _let_next_start_when_ready(turns: asyncio.Semaphore, health: HealthServer, *_: object) -> None:
    while not health.is_ready():  # noqa: ASYNC110 - readiness is a set of checks, with no event.
        await asyncio.sleep(0.05)
    turns.release()
    gc.freeze()  # As an agent does with what it has loaded.


def _leave_out_host_loops() -> None:
    """Names what is left out, so that whatever else the agent comes to do is measured."""
    for owner, name, replacement in (
        (Reconciler, "run", _reconcile_only_on_request),
        (Supervisor, "start", _start_unless_left_out),
        (HealthMonitor, "run", _left_out),
        (HealthMonitor, "keep_counting", _left_out),
        (Shape, "run", _shape_once),
        (Unplugging, "run", _left_out),
        (MemorySupply, "run", _left_out),
        (KubeletPlugin, "__init__", _register),
        (KubeletPlugin, "run", _listen_to_nobody),
        (KubeletPlugin, "problem", None),
        (feature_log, "_SETTLE_SECONDS", 1.0),  # No kubelet will dial for health.
    ):
        mock.patch.object(owner, name, replacement).start()


def _config(folder: Path, name: str) -> AgentConfig:
    root = _HOSTS / name
    root.mkdir(parents=True)
    (root / "sys").symlink_to(folder / "sys")
    return AgentConfig(name, host_root=root, kubeconfig=folder / f"{name}.kubeconfig")


async def _serve(config: AgentConfig, turns: asyncio.Semaphore) -> None:
    sockets = Sockets(connect_nri=_connect_nri, serve_http=partial(_let_next_start_when_ready, turns))
    async with MeteredClient(load_credentials(config.kubeconfig)) as client:
        shared = {"evaluate": _evaluate_once, "thread": _shared_thread}
        await serve(config, Environment(client=client, boot_id="boot", sockets=sockets, **shared))


async def _run(folder: Path, port: int, names: list[str]) -> None:
    nodes = {name: Node() for name in names}

    def answer(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(json.dumps({name: node.meter.reading() for name, node in nodes.items()}).encode())
        writer.close()

    turns = asyncio.Semaphore(STARTING_AT_ONCE)
    async with (
        await asyncio.start_server(answer, "127.0.0.1", port),
        Client(load_credentials(folder / ADMIN)) as admin,
        asyncio.TaskGroup() as tasks,
    ):
        tasks.create_task(Kubelets(admin, nodes).run())
        for name in names:
            await turns.acquire()
            nodes[name].enter()
            tasks.create_task(_serve(_config(folder, name), turns))


def main(folder: str, port: str, *names: str) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    gc.set_threshold(100_000)  # A collection walks every agent's objects, which no real agent has to.
    _leave_out_host_loops()
    machine = read_machine(Path(folder))  # It is the same for all, and a fifth of an agent's start.
    mock.patch("pinfold.resources.cpu.shape.read_machine", return_value=machine).start()
    run_until_signalled(_run(Path(folder), int(port), list(names)), verbosity=2)


if __name__ == "__main__":
    main(*sys.argv[1:])
