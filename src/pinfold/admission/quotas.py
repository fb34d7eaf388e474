"""ClaimQuotas: any replica admits claims against them, and the leader keeps their status true."""

import asyncio
import contextlib
import time

from prometheus_client import Counter

from pinfold.admission.arrivals import Arrival, Arrivals
from pinfold.admission.batches import Batches
from pinfold.admission.inventory import Inventory
from pinfold.admission.rules.amounts import Amounts, added
from pinfold.admission.rules.cost import Cost, charges
from pinfold.admission.rules.quota import ENFORCED, QUOTA_LABEL, Quota, Usage, counted_status, refusal
from pinfold.kube.client import PAGE_SIZE, Client, Object
from pinfold.kube.informer import Informer, only_labels
from pinfold.kube.paths import DRA
from pinfold.kube.queue import WorkQueue

GROUP = "/apis/pinfold.dev/v1alpha1"
LONGEST_WAIT_SECONDS = 6.0  # Of the 10 s that the API server gives the review.
_LOOK_SECONDS = 0.1
_READS_AT_ONCE = 4


def quotas_path(namespace: str) -> str:
    return f"{GROUP}/namespaces/{namespace}/claimquotas"


def _claims_path(namespace: str) -> str:
    return f"{DRA}/namespaces/{namespace}/resourceclaims"


class Enforcing:
    """Each method gives the refusal, if there is one. None writes anything in the namespace."""

    def __init__(
        self, client: Client, inventory: Inventory, arrivals: Arrivals, tasks: asyncio.TaskGroup
    ) -> None:
        self._client = client
        self._inventory = inventory
        self._arrivals = arrivals
        self._readings = Batches(tasks, self._read, _READS_AT_ONCE)

    async def admit(self, namespace: str, uid: str, cost: Cost) -> str | None:
        """Of claims that race for the last room, the later ones wait to see if the earlier are stored."""
        # A flood of made-up claims must not starve a real one. What gets by is stopped at its allocation.
        deadline = asyncio.get_running_loop().time() + LONGEST_WAIT_SECONDS
        while True:
            usage, read_at = await self._readings.ask(namespace, None)
            if (refused := usage.refusal(cost)) or asyncio.get_running_loop().time() >= deadline:
                return refused
            if not (amounts := usage.limited(cost.amounts)):
                return None
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    if await self._arrivals.enter(Arrival(namespace, uid, amounts, usage, read_at)):
                        return None
                    await asyncio.sleep(_LOOK_SECONDS)

    async def fits_now(self, namespace: str, cost: Cost) -> str | None:
        usage, _ = await self._readings.ask(namespace, None)
        return usage.refusal(cost)

    async def ever_fits(self, namespace: str, cost: Cost) -> str | None:
        """For a template: what is in use now says nothing of the time when it is used."""
        usage, _ = await self._readings.ask(namespace, None)
        return refusal(usage.quotas, Cost(cost.amounts), {})

    async def allocate(self, namespace: str, uid: str, amounts: Amounts) -> str | None:
        usage, _ = await self._readings.ask(namespace, None)
        return usage.allocation_refusal(uid, amounts)

    async def _read(self, namespace: str, askers: list[None]) -> list[tuple[Usage, float]]:
        """From the server and not from a watch, which may lack a claim that another replica has seen."""
        began = time.time()
        return [(await read_usage(self._client, self._inventory, namespace), began)] * len(askers)


async def read_usage(client: Client, inventory: Inventory, namespace: str) -> Usage:
    quotas = await client.list_all(quotas_path(namespace))
    if not (quotas and await _is_enforced(client, namespace, quotas)):
        return Usage()
    claims = await client.list_all(_claims_path(namespace))
    return Usage.of([Quota.of(one) for one in quotas], claims, await inventory.catalog())


async def _is_enforced(client: Client, namespace: str, quotas: list[Object]) -> bool:
    """The state may lag behind a label that has just been put back."""
    if all((quota.get("status") or {}).get("state") != "NamespaceNotLabelled" for quota in quotas):
        return True
    found = await client.list_all("/api/v1/namespaces", {"fieldSelector": f"metadata.name={namespace}"})
    return any((one["metadata"].get("labels") or {}).get(QUOTA_LABEL) == ENFORCED for one in found)


_GATHER_SECONDS = 0.3
_RECOUNT_SECONDS = 300.0  # The charge for a whole device follows the largest in the cluster.


class Counting:
    def __init__(self, client: Client, inventory: Inventory, claims: Informer, results: Counter) -> None:
        self._client = client
        self._inventory = inventory
        self._claims = claims
        self._quotas = Informer(client, f"{GROUP}/claimquotas", page_size=PAGE_SIZE)
        selector = {"labelSelector": f"{QUOTA_LABEL}={ENFORCED}"}
        self._enforced = Informer(client, "/api/v1/namespaces", selector, keep=only_labels)
        self._queue = WorkQueue("quota", self._count, results)
        self._names: dict[str, set[str]] = {}  # The keys of each namespace's quotas.

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._quotas.run())
            tasks.create_task(self._enforced.run())
            await self._enforced.synced.wait()
            self._quotas.listen(self._on_quota)
            self._enforced.listen(self._look_at)
            self._claims.listen(self._look_at)
            await self._queue.run()

    def _on_quota(self, key: str) -> None:
        namespace = key.partition("/")[0]
        names = self._names.setdefault(namespace, set())
        if key in self._quotas.objects:
            names.add(key)
        else:
            names.discard(key)
        if not names:
            del self._names[namespace]
        self._look_at(namespace)

    def _look_at(self, key: str) -> None:
        if (namespace := key.partition("/")[0]) in self._names:
            self._queue.add_after(namespace, _GATHER_SECONDS)

    async def _count(self, namespace: str) -> None:
        if namespace not in self._names:
            return
        quotas = await self._client.list_all(quotas_path(namespace))
        claims = await self._client.list_all(_claims_path(namespace))
        used = added(charges(claims, await self._inventory.catalog()).values())
        for quota in quotas:
            status = counted_status(quota, used, is_enforced=namespace in self._enforced.objects)
            if status != quota.get("status"):
                path = f"{quotas_path(namespace)}/{quota['metadata']['name']}/status"
                await self._client.update(path, quota | {"status": status})
        self._queue.add_after(namespace, _RECOUNT_SECONDS)
