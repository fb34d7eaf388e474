"""The controller's own count of uncovered claims.

The agent learns a pod's memory request only from a running container. That may be an image pull, an init
container or an outage away, and meanwhile the scheduler would sell the claim again.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from urllib.parse import quote

import prometheus_client

from pinfold.admission.rules.catalog import Catalog
from pinfold.books.rules.uncovered import results_of, uncovered, unseen
from pinfold.kube.client import ApiError, Client, Object
from pinfold.kube.informer import Informer
from pinfold.kube.queue import WorkQueue
from pinfold.patches.rules.eviction import pods_of

FIRST_LOOK_SECONDS = 1.0  # By then the pod is bound, and we are not in the way of its start.
LOOK_AGAIN_SECONDS = 5.0  # No change of a claim tells that its pod was bound.
RESIZE_SECONDS = 30.0  # Nor that it was resized to cover it.
_PACE_SECONDS = 0.02  # Between the pods that a new leader reads.


class UncoveredClaims:
    """Claims with the same pods count together, under a key made of those. Covered pods are read once."""

    def __init__(
        self,
        client: Client,
        claims: Informer,
        catalog: Callable[[], Awaitable[Catalog]],
        results: prometheus_client.Counter,
    ) -> None:
        self._client, self._claims, self._catalog = client, claims, catalog
        self._queue = WorkQueue("uncovered", self._reconcile, results)
        self._key_of: dict[str, str] = {}  # By claim.
        self._claims_of: dict[str, set[str]] = defaultdict(set)
        self._node_of: dict[str, str] = {}  # Only for the keys that lack something.
        self._lacks: dict[str, dict[str, Counter[str]]] = defaultdict(dict)  # By node, then by key.
        # By key, the nodes where what was counted before, here or by the last leader, is being counted anew.
        self._recounts: dict[str, str] = {}
        self._recounts_on = Counter[str]()
        self.started = asyncio.Event()  # Until then `is_complete` cannot tell.
        self._changed: Callable[[str], None] = lambda _: None

    def on(self, node: str) -> Counter[str]:
        return sum(self._lacks.get(node, {}).values(), Counter())

    def is_complete(self, node: str) -> bool:
        """If not, `on` may be too low for a moment."""
        return not self._recounts_on[node]

    def listen(self, changed: Callable[[str], None]) -> None:
        """`changed` gets the name of a node. It is for one listener."""
        self._changed = changed
        for node in self._lacks:
            changed(node)

    async def run(self) -> None:
        await self._claims.synced.wait()
        known = {name: claim for name, claim in self._claims.objects.items() if _key(claim)}
        by_age = sorted(known, key=lambda name: known[name]["metadata"].get("creationTimestamp", ""))
        for turn, name in enumerate(reversed(by_age)):
            self._claim_changed(name, turn * _PACE_SECONDS)
            self._recount(name)
        self._claims.listen(self._claim_changed)
        self.started.set()
        await self._queue.run()

    def _claim_changed(self, name: str, delay: float = 0.0) -> None:
        before, after = self._key_of.get(name, ""), _key(self._claims.objects.get(name, {}))
        if before == after:
            return
        if before:
            del self._key_of[name]
            self._claims_of[before].remove(name)
            if not self._claims_of[before]:
                del self._claims_of[before]
            self._queue.add(before)
        if after:
            self._key_of[name] = after
            self._claims_of[after].add(name)
            self._queue.add_after(after, FIRST_LOOK_SECONDS + delay)
        if before and after:  # A pod has joined or left a shared claim.
            self._recount(name)

    def _recount(self, name: str) -> None:
        if (key := self._key_of[name]) not in self._recounts:
            node = self._recounts[key] = results_of(self._claims.objects[name])[0]["pool"]
            self._recounts_on[node] += 1

    async def _reconcile(self, key: str) -> None:
        if await self._count(key) and (node := self._recounts.pop(key, "")):
            self._recounts_on[node] -= 1
            if not self._recounts_on[node]:
                del self._recounts_on[node]
                self._changed(node)

    async def _count(self, key: str) -> bool:
        """False while a pool is wiped. That comes back with its agent; a withdrawn device may not."""
        catalog = await self._catalog() if key in self._claims_of else Catalog()
        claims = [self._claims.objects[name] for name in self._claims_of.get(key, ())]
        results = [result for claim in claims for result in results_of(claim)]
        if (claimed := unseen(results, catalog)) is None:  # What was last found stands.
            self._queue.add_after(key, LOOK_AGAIN_SECONDS)
            return all((result["driver"], result["pool"]) in catalog.pools for result in results)
        node, lack = "", Counter[str]()
        if claimed and (pods := await self._read_pods(claims[0])):
            node, lack = results[0]["pool"], uncovered(claimed, pods)
        if lack and all(pod["spec"].get("nodeName") != node for pod in pods):
            lack.clear()
            self._queue.add_after(key, LOOK_AGAIN_SECONDS)
        elif lack:
            self._queue.add_after(key, RESIZE_SECONDS)
        self._note(key, node, lack)
        return True

    async def _read_pods(self, claim: Object) -> list[Object]:
        """Those that have not ended."""
        pods, namespace = [], quote(claim["metadata"]["namespace"], safe="")
        for name, uid in pods_of(claim):
            try:
                pod = await self._client.get(f"/api/v1/namespaces/{namespace}/pods/{quote(name, safe='')}")
            except ApiError as error:
                if error.status == 404:
                    continue
                raise
            phase = (pod.get("status") or {}).get("phase")
            if pod["metadata"]["uid"] == uid and phase not in ("Succeeded", "Failed"):
                pods.append(pod)
        return pods

    def _note(self, key: str, node: str, lack: Counter[str]) -> None:
        if before := self._node_of.pop(key, ""):
            del self._lacks[before][key]
            if not self._lacks[before]:
                del self._lacks[before]
        if lack:
            self._node_of[key], self._lacks[node][key] = node, lack
            self._changed(node)
        if before:
            self._changed(before)


def _key(claim: Object) -> str:
    """Empty for a claim that takes nothing for a pod."""
    return ",".join(sorted(uid for _, uid in pods_of(claim))) if results_of(claim) else ""
