"""Start-up and wiring of the controller."""

import asyncio
import secrets
import socket
from collections.abc import Callable
from functools import partial

from prometheus_client import generate_latest

from pinfold.admission.inventory import Inventory
from pinfold.books.placeholders import Placeholding
from pinfold.books.uncovered import UncoveredClaims
from pinfold.config.programs import ControllerConfig
from pinfold.controller.lease import Lease
from pinfold.controller.metrics import ControllerMetrics
from pinfold.daemon.endpoints import HealthServer
from pinfold.daemon.running import run_until_signalled
from pinfold.daemon.supervisor import Loop, Supervisor
from pinfold.handback.pods import HandingBack
from pinfold.kube.client import PAGE_SIZE, Client
from pinfold.kube.credentials import load_credentials
from pinfold.kube.informer import Informer
from pinfold.kube.paths import CLAIMS
from pinfold.patches.evicting import Evicting
from pinfold.patches.rewriting import Rewriting
from pinfold.patches.statuses import Patching
from pinfold.patches.view import View
from pinfold.preemption.duty import Preemption
from pinfold.preemption.leftovers import remove_holds
from pinfold.preemption.preempting import ReadUsage
from pinfold.resources.memory.pointing import Pointing
from pinfold.room.making import MakingRoom

_LEASE = "pinfold-controller"


def run(config: ControllerConfig, release: str = "") -> None:
    run_until_signalled(serve(config, release), config.verbosity)


async def serve(config: ControllerConfig, release: str = "") -> None:
    metrics = ControllerMetrics()
    health = HealthServer(("lease",), lambda _: generate_latest(metrics.registry))
    async with Client(load_credentials(config.kubeconfig)) as client, asyncio.TaskGroup() as tasks:
        lease = Lease(client, config.namespace, _LEASE, f"{socket.gethostname()}_{secrets.token_hex(4)}")
        metrics.leading.set_function(lambda: lease.is_held)
        health.checks["lease"] = lambda: lease.problem
        tasks.create_task(health.run(config.bind_host, config.bind_port))
        room = None
        if release:  # Also without the webhook, for the gates that an earlier controller has set.
            room = MakingRoom(client, config.namespace, release, metrics.reconciles)
            Supervisor(tasks, metrics.count_loop_failure).start("room", room.run)
        admission_duties: Callable[[Informer], dict[str, Loop]] = lambda _: {}  # noqa: E731
        read_usage: ReadUsage | None = None
        rewriting = None
        if config.admission and (listing := config.admission.foreign_drivers):
            rewriting = Rewriting(client, config.namespace, listing, metrics.reconciles)
            Supervisor(tasks, metrics.count_loop_failure).start("foreign", rewriting.run)
        inventory = Inventory(client)
        tasks.create_task(inventory.run())
        if config.admission:
            from pinfold.controller.admitting import Admitting  # Only this needs the cryptography library.

            admitting = Admitting(client, config, config.admission, inventory, metrics)
            admission_duties, read_usage = admitting.duties, admitting.read_usage
            health.checks["webhook"] = lambda: admitting.problem
            tasks.create_task(admitting.run(room.review if room else None, rewriting))
        lead = partial(
            _lead, client, config, health, metrics, inventory, admission_duties, read_usage, rewriting
        )
        tasks.create_task(lease.lead(lead))


async def _lead(
    client: Client,
    config: ControllerConfig,
    health: HealthServer,
    metrics: ControllerMetrics,
    inventory: Inventory,
    more_duties: Callable[[Informer], dict[str, Loop]],
    read_usage: ReadUsage | None,
    rewriting: Rewriting | None,
) -> None:
    namespace = config.namespace
    claims = Informer(client, CLAIMS, page_size=PAGE_SIZE)
    view = View(client)
    health.checks["watches"] = lambda: claims.problem or view.problem
    try:
        async with asyncio.TaskGroup() as tasks:
            for informer in (claims, *view.informers):
                tasks.create_task(informer.run())
            # A failed duty stays out of /readyz, or the webhook's Service would drop this replica.
            duties, results = Supervisor(tasks, metrics.count_loop_failure), metrics.reconciles
            duties.start("patches", Patching(client, view, results, rewriting).run)
            if rewriting:
                tasks.create_task(rewriting.lead())
            duties.start("evictions", Evicting(client, view, claims, results).run)
            duties.start("handback", HandingBack(client, claims, results).run)
            duties.start("pointing", Pointing(client, claims, results).run)
            uncovered = UncoveredClaims(client, claims, inventory.catalog, results)
            duties.start("uncovered", uncovered.run)
            holding = Placeholding(client, namespace, view, uncovered, results, metrics.unheld)
            duties.start("placeholders", holding.run)
            if config.preemption:
                preemption = Preemption(
                    client, namespace, claims, view.classes, metrics.preemption, read_usage
                )
                duties.start("preemption", preemption.run)
            else:
                duties.start("preemption", partial(remove_holds, client, namespace))
            for name, duty in more_duties(claims).items():
                duties.start(name, duty)
    finally:
        del health.checks["watches"]
