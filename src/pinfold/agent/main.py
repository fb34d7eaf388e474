"""Start-up, wiring and shutdown of the node agent."""

import asyncio
import gc
import signal
from collections.abc import Callable, Coroutine, Iterator
from pathlib import Path

import structlog

from pinfold.agent.auditor import Auditor
from pinfold.agent.claims import ClaimService
from pinfold.agent.cpu_offering import CpuOffering
from pinfold.agent.health import HealthServer
from pinfold.agent.janitor import keep_tidy
from pinfold.agent.keeper import Keeper
from pinfold.agent.logs import configure_logs
from pinfold.agent.metrics import Metrics
from pinfold.agent.notices import Notices
from pinfold.agent.publisher import Publisher
from pinfold.agent.retirement import Retirement
from pinfold.agent.runtime import NRI_SOCKET, RuntimeLink
from pinfold.agent.startup_taint import remove_startup_taint
from pinfold.agent.takeover import Takeover
from pinfold.cpu.offer import offer
from pinfold.host.cdi import CDI_DIRECTORY
from pinfold.host.cgroups import CGROUP_DIRECTORY, Cgroups
from pinfold.host.kubelet_policy import require_no_static_policy
from pinfold.host.ledger import LedgerFiles, read_boot_id
from pinfold.host.metadata import MetadataFiles
from pinfold.host.topology import read_machine
from pinfold.kube.client import Client
from pinfold.kube.credentials import load_credentials
from pinfold.kubelet.plugin import KubeletPlugin, is_driver_running
from pinfold.model.config import AgentConfig
from pinfold.model.cpuset import NO_CPUS
from pinfold.model.device import CPU_DRIVER, CpuOffer
from pinfold.model.errors import InputError
from pinfold.node.effects import Notice
from pinfold.node.state import initial_state

log = structlog.get_logger()


def run(config: AgentConfig) -> None:
    """Serve until SIGTERM or SIGINT. Grants, slices and cpusets stay as they are, for the next agent."""
    configure_logs(config.verbosity)
    asyncio.run(_until_signalled(config))


async def _until_signalled(config: AgentConfig) -> None:
    serving = asyncio.create_task(serve(config))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
    try:
        await serving
    except asyncio.CancelledError:
        log.info("stopped")


async def serve(config: AgentConfig) -> None:
    kubelet_root = config.host_path(config.kubelet_root)
    cdi_directory = config.host_path(CDI_DIRECTORY)
    machine = read_machine(config.host_root, config.sysfs_overlay)
    offered = CpuOffer((), NO_CPUS, shared=machine.online) if config.retire else offer(machine, config.cpu)
    require_no_static_policy(kubelet_root)
    metadata = MetadataFiles(cdi_directory, config.kubelet_root, kubelet_root, offered.devices)
    files = LedgerFiles(cdi_directory, read_boot_id(), metadata)
    metrics = Metrics()

    async with Client(load_credentials(config.kubeconfig)) as client, asyncio.TaskGroup() as tasks:
        health = HealthServer(metrics)
        health.checks = {"start-up": lambda: "waiting for the driver that serves this node to stop"}
        tasks.create_task(health.run(config.bind_host, config.bind_port))
        await _become_the_only_driver(files, kubelet_root)

        notices = Notices(client, config.node_name, metrics)
        recovery = files.recover()
        for problem in recovery.problems:
            notices.send(Notice("LedgerDamaged", problem))
        health.keeper = Keeper(
            initial_state(config.node_name, machine, offered, recovery.grants), notices.send
        )
        log.info("serving", node=config.node_name, offered=str(offered.offered), claims=len(recovery.grants))
        for loop in (*_loops(config, health.keeper, files, client, health, metrics), notices.run()):
            tasks.create_task(loop)
        gc.freeze()  # Or each full collection walks every module, in the middle of some hook.


def _loops(
    config: AgentConfig,
    keeper: Keeper,
    files: LedgerFiles,
    client: Client,
    health: HealthServer,
    metrics: Metrics,
) -> Iterator[Coroutine[None, None, None]]:
    """Wires the parts together, and gives the loops that drive them."""
    kubelet_root = config.host_path(config.kubelet_root)
    auditor = Auditor(keeper, Cgroups(config.host_path(CGROUP_DIRECTORY)), metrics)
    runtime = RuntimeLink(keeper, auditor, config.host_path(NRI_SOCKET), metrics)
    claims = ClaimService(keeper, files, client, auditor, lambda: runtime.problem, metrics)
    plugin = KubeletPlugin(
        CPU_DRIVER, claims, kubelet_root=config.kubelet_root, local_kubelet_root=kubelet_root
    )
    takeover = Takeover(keeper, client, claims)
    publisher = Publisher(CpuOffering(keeper, start=takeover.tried), client, config.node_name, keeper.notify)
    health.checks = {
        "nri": lambda: runtime.problem,
        "registration": lambda: plugin.problem,
        "slices": lambda: publisher.problem,
    }
    yield from (runtime.stay_connected(), runtime.push_updates(), auditor.run(), plugin.run())
    yield from (takeover.run(), publisher.run(), keep_tidy(keeper, claims, kubelet_root))
    if config.retire:
        retirement = Retirement(keeper, runtime)
        health.checks["retirement"] = lambda: retirement.problem
        yield retirement.run()
    if config.startup_taint:
        yield remove_startup_taint(
            client, config.node_name, config.startup_taint, health.is_ready, keeper.notify
        )


async def _become_the_only_driver(files: LedgerFiles, kubelet_root: Path) -> None:
    """Two NRI plugins that set the same field fail every container's creation."""
    try:
        await _wait_until(files.try_lock, "another agent serves this node")
    except OSError as error:
        raise InputError(
            f"cannot keep the ledger in {files.directory}: {error.strerror}; run as root, with the host's "
            f"{CDI_DIRECTORY} mounted writable"
        ) from error
    await _wait_until(
        lambda: not is_driver_running(CPU_DRIVER, kubelet_root), "dra-driver-cpu serves this node"
    )


async def _wait_until(is_free: Callable[[], bool], obstacle: str) -> None:
    if is_free():
        return
    log.warning(f"{obstacle}; waiting for it to stop")
    while not is_free():  # noqa: ASYNC110 - neither a lock nor a dead socket announces itself.
        await asyncio.sleep(0.05)
