"""What the agent is given of the world outside it. Only its reads of the host's files go around this."""

import contextlib
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from random import random as system_random
from typing import Any

from pinfold.config.programs import AgentConfig
from pinfold.daemon.clock import SYSTEM_CLOCK, Clock
from pinfold.daemon.endpoints import HealthServer
from pinfold.daemon.watches import NO_WATCHES, Watches
from pinfold.host.files import Files
from pinfold.host.mounts import hugetlb_is_memory
from pinfold.host.records import read_boot_id
from pinfold.kube.client import Client
from pinfold.kube.credentials import SERVICE_ACCOUNT, Credentials, load_credentials
from pinfold.kubelet import pod_resources
from pinfold.kubelet import server as grpc
from pinfold.kubelet.configz import read_configz
from pinfold.model.alignment import ListedContainer
from pinfold.model.errors import InputError
from pinfold.model.selection import Subject, Verdict
from pinfold.nri.connection import Connect, connect

Evaluate = Callable[[Sequence[str], Sequence[Subject]], Awaitable[list[Verdict]]]
ListContainers = Callable[[Path, tuple[str, str] | None], Awaitable[list[ListedContainer]]]

_USUAL_NAMESPACE = "kube-system"


def _thread(name: str) -> Executor:
    return ThreadPoolExecutor(1, thread_name_prefix=name)


def _own_namespace() -> str:
    with contextlib.suppress(OSError):
        return (SERVICE_ACCOUNT / "namespace").read_text().strip()
    return _USUAL_NAMESPACE


async def evaluate_cel(expressions: Sequence[str], subjects: Sequence[Subject]) -> list[Verdict]:
    from pinfold.cel.evaluate import evaluate  # Most nodes never pay for its modules.

    return await evaluate(expressions, subjects)


@dataclass(frozen=True, slots=True, kw_only=True)
class Sockets:
    grpc_server: Callable[[Path, grpc.Methods], grpc.SocketServer] = grpc.SocketServer  # For the kubelet.
    is_served: Callable[[Path], bool] = grpc.is_served
    list_containers: ListContainers = pod_resources.list_containers
    connect_nri: Connect = connect
    serve_http: Callable[[HealthServer, str, int], Coroutine[None, None, None]] = HealthServer.run


@dataclass(frozen=True, slots=True, kw_only=True)
class Environment:
    """The defaults are the real things, but for those that must be opened."""

    client: Client  # Open. Give it the same `clock` and `random`.
    boot_id: str
    namespace: str = _USUAL_NAMESPACE  # The agent's own.
    # Gives the /configz of the kubelet at a local port, or raises PinfoldError. None: there is none to ask.
    configz: Callable[[int], Awaitable[bytes]] | None = None
    hugetlb_is_memory: bool = False  # Whether the kernel charges hugepages to the memory limit too.
    clock: Clock = SYSTEM_CLOCK
    files: Files = field(default_factory=Files)
    watches: Watches = NO_WATCHES  # The kernel's events. Without them the agent polls.
    sockets: Sockets = field(default_factory=Sockets)
    token: Callable[[], str] = secrets.token_hex  # A fresh secret.
    random: Callable[[], float] = system_random  # From 0 to 1, for jitter.
    thread: Callable[[str], Executor] = _thread  # One thread of that name.
    evaluate: Evaluate = evaluate_cel
    # Gives the `ResctrlFiles` of a directory. None for the kernel's, whose modules load only with RDT.
    resctrl: Callable[[Path], Any] | None = None
    # Why `client` is of no use. The agent raises it after its checks of the host, whose errors come first.
    credentials_error: InputError | None = None


@contextlib.asynccontextmanager
async def real_environment(config: AgentConfig) -> AsyncIterator[Environment]:
    try:
        credentials, error = load_credentials(config.kubeconfig), None
    except InputError as cause:
        credentials, error = Credentials(""), cause

    async def token() -> str | None:
        return (await credentials.identity()).token

    async with Client(credentials) as client:
        with contextlib.closing(Watches(listens=True)) as watches:
            yield Environment(
                watches=watches,
                client=client,
                boot_id=read_boot_id(),
                namespace=_own_namespace(),
                configz=partial(read_configz, token),
                hugetlb_is_memory=hugetlb_is_memory(),
                credentials_error=error,
            )
