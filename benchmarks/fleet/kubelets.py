"""Stands in for the kubelets of one process's agents. It prepares their pods' claims, and runs nothing."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from benchmarks.fleet.meter import METER, Meter
from pinfold.agent.reconciler import Reconciler
from pinfold.diagnose.cluster import unless
from pinfold.kube.claims import claim_path
from pinfold.kube.client import Client, Object
from pinfold.kube.informer import Informer
from pinfold.kubelet.service import Driver
from pinfold.model.claim import ClaimRef
from pinfold.model.device import CPU_DRIVER

ADMIN = "admin.kubeconfig"
_STOPPING_SECONDS = 1.0  # What a container takes to end.


@dataclass
class Node:
    meter: Meter = field(default_factory=Meter)
    drivers: dict[str, Driver] = field(default_factory=dict)
    reconcilers: list[Reconciler[Any]] = field(default_factory=list)

    def enter(self) -> None:
        """What this task does from now on, and those that it starts, is the node's doing."""
        NODE.set(self)
        METER.set(self.meter)


NODE: ContextVar[Node] = ContextVar("node")


class Kubelets:
    def __init__(self, client: Client, nodes: dict[str, Node]) -> None:
        """`client` is not metered."""
        self._client = client
        self._nodes = nodes
        self._pods = Informer(client, "/api/v1/pods", {"fieldSelector": "spec.nodeName!="})
        self._ending: dict[str, asyncio.Event] = {}  # By pod UID.

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:

            def changed(key: str) -> None:
                if not (pod := self._pods.objects.get(key)) or pod["spec"]["nodeName"] not in self._nodes:
                    return
                if (uid := pod["metadata"]["uid"]) not in self._ending:
                    self._ending[uid] = asyncio.Event()
                    tasks.create_task(self._see_through(pod))
                if "deletionTimestamp" in pod["metadata"]:
                    self._ending[uid].set()

            self._pods.listen(changed)
            await self._pods.run()

    async def _see_through(self, pod: Object) -> None:
        metadata, client, node = pod["metadata"], self._client, self._nodes[pod["spec"]["nodeName"]]
        namespace, driver = metadata["namespace"], node.drivers[CPU_DRIVER]
        path = f"/api/v1/namespaces/{namespace}/pods/{metadata['name']}"
        node.enter()
        claims = []
        for name in (one["resourceClaimName"] for one in pod["spec"].get("resourceClaims", ())):
            claim = await client.get(claim_path(namespace, name))
            claims.append(ClaimRef(namespace, name, claim["metadata"]["uid"]))
            await driver.prepare(claims[-1])
            for reconciler in node.reconcilers:
                await reconciler.reconcile()
        status = {"phase": "Running", "startTime": client.clock.timestamp()}
        await unless([404], client.patch(f"{path}/status", {"status": status}))
        await self._ending[metadata["uid"]].wait()
        await asyncio.sleep(_STOPPING_SECONDS)
        for ref in claims:
            await driver.unprepare(ref)
        ending = {"metadata": {"name": metadata["name"]}, "deleteOptions": {"gracePeriodSeconds": 0}}
        await unless(
            [404], client.create(f"{path}/eviction", {"apiVersion": "policy/v1", "kind": "Eviction"} | ending)
        )
