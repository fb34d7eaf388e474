"""Keeps the metrics of cache and bandwidth current."""

from collections.abc import Awaitable, Callable, Mapping

import structlog

from pinfold.core.state import NodeState
from pinfold.daemon.signal import Signal, wait_or_timeout
from pinfold.daemon.store import Store
from pinfold.model.errors import PinfoldError
from pinfold.resources.rdt.metrics import RdtMetrics
from pinfold.resources.rdt.rules.resctrl import Counters
from pinfold.resources.rdt.rules.state import RdtState
from pinfold.resources.rdt.rules.usage import of_claims, of_groups

log = structlog.get_logger()

# Each reading interrupts a CPU under that L3.
_READ_SECONDS = 10.0


async def report_usage(
    store: Store[NodeState],
    reported: Signal,
    read: Callable[[], Awaitable[Mapping[str, Counters]]],
    metrics: RdtMetrics,
) -> None:
    changed = reported.connect()
    await store.until(lambda node: RdtState.of(node).is_read)
    while True:
        changed.clear()
        try:
            counters = {} if RdtState.of(store.state).report.absence else await read()
        except PinfoldError as error:
            log.debug("cannot read resctrl's counters", error=str(error))
            counters = {}
        grants = RdtState.of(store.state).grants.values()
        metrics.claim_usage.show(list(of_claims(counters, grants)))
        metrics.group_usage.show(list(of_groups(counters)))
        metrics.claimed_ways.clear()
        metrics.ways_by_claim.clear()
        for grant in grants:
            for hold in grant.holds:
                metrics.claimed_ways.labels(hold.l3).inc(hold.ways)
                metrics.ways_by_claim.labels(grant.claim.namespace, grant.claim.name, hold.l3).inc(hold.ways)
        await wait_or_timeout(changed, _READ_SECONDS)
