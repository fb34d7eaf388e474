"""Start-up, wiring and shutdown of the node agent."""

import asyncio
import gc
import signal

import structlog

from pinfold.agent.auditor import Auditor
from pinfold.agent.claims import ClaimService
from pinfold.agent.health import HealthServer
from pinfold.agent.janitor import keep_tidy
from pinfold.agent.keeper import Keeper
from pinfold.agent.logs import configure_logs
from pinfold.agent.notices import Notices
from pinfold.agent.publisher import Publisher
from pinfold.agent.runtime import NRI_SOCKET, RuntimeLink
from pinfold.cpu.offer import offer
from pinfold.host.cdi import CDI_DIRECTORY
from pinfold.host.cgroups import CGROUP_DIRECTORY, Cgroups
from pinfold.host.kubelet_policy import require_no_static_policy
from pinfold.host.ledger import LedgerFiles, read_boot_id
from pinfold.host.topology import read_machine
from pinfold.kube.client import Client
from pinfold.kube.credentials import load_credentials
from pinfold.kubelet.plugin import KubeletPlugin
from pinfold.model.config import AgentConfig
from pinfold.model.device import CPU_DRIVER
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
    machine = read_machine(config.host_root)
    offered = offer(machine, config.cpu)
    require_no_static_policy(kubelet_root)
    files = LedgerFiles(config.host_path(CDI_DIRECTORY), read_boot_id())

    async with Client(load_credentials(config.kubeconfig)) as client, asyncio.TaskGroup() as tasks:
        health = HealthServer()
        health.checks = {"start-up": lambda: "waiting for the agent that serves this node to stop"}
        tasks.create_task(health.run(config.bind_host, config.bind_port))
        await _become_the_only_agent(files)

        notices = Notices(client, config.node_name)
        recovery = files.recover()
        for problem in recovery.problems:
            notices.send(Notice("LedgerDamaged", problem))
        keeper = Keeper(initial_state(config.node_name, machine, offered, recovery.grants), notices.send)
        auditor = Auditor(keeper, Cgroups(config.host_path(CGROUP_DIRECTORY)))
        runtime = RuntimeLink(keeper, auditor, config.host_path(NRI_SOCKET))
        claims = ClaimService(keeper, files, client, auditor, lambda: runtime.problem)
        plugin = KubeletPlugin(
            CPU_DRIVER, claims, kubelet_root=config.kubelet_root, local_kubelet_root=kubelet_root
        )
        publisher = Publisher(keeper, client)
        health.checks = {
            "nri": lambda: runtime.problem,
            "registration": lambda: plugin.problem,
            "slices": lambda: publisher.problem,
        }
        log.info(
            "serving",
            node=config.node_name,
            offered=str(offered.offered),
            shared=str(keeper.state.pool),
            claims=len(recovery.grants),
        )
        gc.freeze()  # Or each full collection walks every module, in the middle of some hook.
        for loop in (
            runtime.stay_connected(),
            runtime.push_updates(),
            auditor.run(),
            plugin.run(),
            publisher.run(),
            notices.run(),
            keep_tidy(keeper, claims, kubelet_root),
        ):
            tasks.create_task(loop)


async def _become_the_only_agent(files: LedgerFiles) -> None:
    try:
        if files.try_lock():
            return
        log.warning("another agent serves this node; waiting for it to stop")
        while not files.try_lock():  # noqa: ASYNC110 - flock has no asynchronous wait.
            await asyncio.sleep(0.05)
    except OSError as error:
        raise InputError(
            f"cannot keep the ledger in {files.directory}: {error.strerror}; run as root, with the host's "
            f"{CDI_DIRECTORY} mounted writable"
        ) from error
