"""Start-up, wiring and shutdown of the node agent. It names no resource."""

import asyncio
import gc
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import structlog

from pinfold.agent.events import EventRecorder
from pinfold.agent.feature_log import log_features_off
from pinfold.agent.file_guard import FileGuard, restore_ledger
from pinfold.agent.hooks import RuntimeHooks
from pinfold.agent.metrics import Metrics
from pinfold.agent.nri_link import NriLink
from pinfold.agent.pages import node_pages
from pinfold.agent.pod_ends import PodEnds
from pinfold.agent.reporter import Reporter
from pinfold.agent.retirement import left_to_retire, retire
from pinfold.agent.runner import ResourceRunner, ServedDriver
from pinfold.agent.startup_taint import remove_startup_taint
from pinfold.agent.users import UsersRecord, record_users
from pinfold.books.bookkeeper import Bookkeeper
from pinfold.books.kubelet_record import KubeletRecord
from pinfold.books.kubelet_watch import KubeletWatch
from pinfold.config.programs import AgentConfig
from pinfold.core.state import NodeState
from pinfold.daemon.endpoints import HealthServer
from pinfold.daemon.running import run_until_signalled
from pinfold.daemon.store import Store
from pinfold.daemon.supervisor import Loop, Supervisor
from pinfold.environment import Environment, real_environment
from pinfold.handover.succession import Succession, TakeTurn
from pinfold.health.monitor import HealthMonitor
from pinfold.host.cgroup_sources import pod_weight_sources
from pinfold.host.cgroupfs import CGROUP_DIRECTORY
from pinfold.host.ledger import Ledger
from pinfold.host.pod_cpuset import Kubepods
from pinfold.model.device import CPU_DRIVER, Carving
from pinfold.model.errors import Problem
from pinfold.model.layout import CDI_DIRECTORY, NRI_SOCKET
from pinfold.patches.patcher import Patcher
from pinfold.resources.builtin import Builtin, Maker, serves_claims

log = structlog.get_logger()

# Without these the node cannot pin.
_VITAL_CHECKS = ("start-up", "nri", "registration")


def run(config: AgentConfig) -> None:
    """Serve until SIGTERM or SIGINT. Grants, slices and cpusets stay as they are, for the next agent."""

    async def program() -> None:
        async with real_environment(config) as env:
            # Once the agent is wired. Or each full collection walks every module, in the middle of some hook.
            asyncio.get_running_loop().call_soon(gc.freeze)
            await Succession(config, env, serve).run()

    run_until_signalled(program(), config.verbosity)


async def serve(
    config: AgentConfig, env: Environment, take_turn: TakeTurn | None = None, more: Sequence[Maker] = ()
) -> None:
    """One term. Without `take_turn` it waits for the ledger's lock. `more` makes resources beyond our own."""
    kubelet_root = config.host_path(config.kubelet_root)
    ledger = Ledger(config.host_path(CDI_DIRECTORY), kubelet_root, env.boot_id, env.files)
    restored = restore_ledger(ledger) if serves_claims(config) else None
    metrics = Metrics(names_claims=config.claim_metrics)
    builtin = Builtin(config, env, metrics.resources)
    if env.credentials_error:
        raise env.credentials_error

    async with asyncio.TaskGroup() as tasks:
        supervisor = Supervisor(tasks, metrics.count_loop_failure)
        health = HealthServer(_VITAL_CHECKS, metrics.scrape, supervisor.problems)
        health.checks = {"start-up": lambda: "waiting for the driver that serves this node to stop"}
        supervisor.start(
            "http", partial(env.sockets.serve_http, health, config.bind_host, config.bind_port), is_vital=True
        )
        if take_turn:
            await take_turn(health)
        else:
            await _wait_for_end(lambda: None if ledger.take() else "another agent serves this node")
        await _wait_for_end(builtin.rival)

        events = EventRecorder(env, config.node_name, metrics)
        store = metrics.store = Store(builtin.node, events.send)
        if restored:
            events.send(restored)
        runners = [ResourceRunner(make, config, env, store, metrics) for make in (*builtin.makers(), *more)]
        store.commit(replace(store.state, rules=tuple(runner.resource for runner in runners)))
        health.checks = {}
        if config.refusal:
            kept = Problem(config.refusal, "until that is mended, the last good settings stay in force")
            health.add_check("settings", lambda: kept)
        health.pages = node_pages(config, store, health, env.client)
        agent = _Wiring(config, env, store, ledger, metrics, supervisor, health)
        agent.serve_runtime(runners)
        if drivers := [runner.driver for runner in runners if runner.driver]:
            agent.serve_claims(drivers)
        if driver := next((one for one in drivers if one.claims.driver == CPU_DRIVER), None):
            agent.keep_books(driver)
        if key := config.startup_taint:
            opening = partial(
                remove_startup_taint, env.client, config.node_name, key, health.is_ready, events.send
            )
            supervisor.start("startup-taint", opening)
        supervisor.start("events", events.run)


class _Wiring:
    """Starts the loops that all resources share, and adds their checks."""

    def __init__(
        self,
        config: AgentConfig,
        env: Environment,
        store: Store[NodeState],
        ledger: Ledger,
        metrics: Metrics,
        supervisor: Supervisor,
        health: HealthServer,
    ) -> None:
        self._config, self._env, self._store, self._ledger = config, env, store, ledger
        self._metrics, self._supervisor, self._health = metrics, supervisor, health
        self._users = UsersRecord(ledger.directory, env.boot_id, env.files)

    def serve_runtime(self, runners: Sequence[ResourceRunner]) -> None:
        config, store, supervisor, health = self._config, self._store, self._supervisor, self._health
        ends = PodEnds(store, config.host_path(CGROUP_DIRECTORY), self._env.client)
        reconcilers = [runner.reconciler for runner in runners]
        hooks = RuntimeHooks(store, reconcilers, supervisor, ends, self._metrics, self._users.read())
        link = NriLink(self._env, store, hooks, config.host_path(NRI_SOCKET), self._metrics)
        health.add_check("nri", lambda: store.state.runtime_problem)
        for name in ("registration", "slices"):  # An agent without a driver needs neither: no alert may fire.
            health.add_check(name, lambda: None)
        supervisor.start("nri", link.stay_connected, is_vital=True)
        supervisor.start("updates", link.push_updates)
        supervisor.start("pod-ends", partial(ends.run, hooks.forget_ended_pods))
        if config.retire:
            health.add_check("retirement", lambda: left_to_retire(store.state))
            supervisor.start("retirement", partial(retire, store, link.reconnect))
        for runner in runners:
            runner.start(supervisor)
            for name, check in runner.checks():
                health.add_check(name, check)

    def serve_claims(self, drivers: Sequence[ServedDriver]) -> None:
        config, env, store = self._config, self._env, self._store
        # dra-driver-cpu's rights, which a swapped image keeps, cover no patches.
        is_uncarved = all(driver.patched.saved_carving == Carving() for driver in drivers)
        patcher = Patcher(
            env.client,
            config.node_name,
            may_be_forbidden=config.sysfs_only and is_uncarved,
            evaluate=env.evaluate,
        )
        for driver in drivers:
            patcher.add(driver.patched)
        self._health.add_check("slices", lambda: patcher.problem)
        monitor = HealthMonitor(config, env, store, patcher)
        services = [driver.claims for driver in drivers]
        reporter = Reporter(services, env.client, store)
        guard = FileGuard(config, env, store, services, self._ledger)
        loops: dict[str, Loop] = {
            "patches": patcher.run,
            "faults": monitor.run,
            "counters": monitor.keep_counting,
            "metadata": reporter.keep_metadata,
            "status": reporter.keep_status,
            "users": partial(record_users, store, store.changes(lambda node: (node.users,)), self._users),
            "files": guard.keep_files,
            "mounts": guard.watch_mounts,
            "features": partial(
                log_features_off, env.client, drivers[0].publisher, services[0], self._health.is_ready
            ),
        }
        for name, loop in loops.items():
            self._supervisor.start(name, loop)

    def keep_books(self, driver: ServedDriver) -> None:
        env, store = self._env, self._store
        record = KubeletRecord(self._ledger.directory, env.boot_id, env.files)
        watch = KubeletWatch(env, store, record, lambda: driver.plugin.registered, driver.plugin.changed)
        self._supervisor.start("kubelet-books", watch.run)
        if self._config.retire:
            driver.publisher.publish_accounts("")
            return
        bookkeeper = Bookkeeper(store, env.clock, driver.publisher, self._metrics.show_account)
        weights = partial(pod_weight_sources, Kubepods(self._config.host_path(CGROUP_DIRECTORY)))

        async def draw_up() -> None:
            with self._supervisor.guard("accounts"):
                await bookkeeper.draw_up()

        driver.publisher.draw_up_accounts = draw_up
        self._supervisor.start("accounts", partial(bookkeeper.run, env.watches, weights))


async def _wait_for_end(obstacle: Callable[[], str | None]) -> None:
    if found := obstacle():
        log.warning(f"{found}; waiting for it to stop")
        while obstacle():  # noqa: ASYNC110 - neither a lock nor a dead socket announces itself.
            await asyncio.sleep(0.05)
