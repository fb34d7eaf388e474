"""Evicts the pods that Kubernetes cannot know to be on an offline device, and tells every evicted pod why."""

import asyncio
import time
from collections.abc import Iterator

import structlog
from prometheus_client import Counter

from pinfold.kube.client import ApiError, Client, Object
from pinfold.kube.events import post_event
from pinfold.kube.evictions import evict
from pinfold.kube.informer import Informer
from pinfold.kube.queue import WorkQueue
from pinfold.patches.rules.eviction import (
    Eviction,
    evictions,
    groups_of,
    is_overlooked,
    members_of,
    members_query,
    native_order,
    pods_of,
    results_of,
)
from pinfold.patches.rules.foreign import read_rule
from pinfold.patches.rules.patch import NO_EXECUTE
from pinfold.patches.rules.report import Order
from pinfold.patches.view import View

log = structlog.get_logger()

_BUDGET_RETRY_SECONDS = 5.0
_GROUP_SECONDS = 15.0  # A pod can join a PodGroup with no change to its claim.
_LONGEST_WAIT_SECONDS = 3600.0

_Pool = tuple[str, str]  # Driver and name.
_Orders = tuple[tuple[Order, ...], tuple[Order, ...]]  # Ours to carry out, and those of Kubernetes.


class Evicting:
    def __init__(self, client: Client, view: View, claims: Informer, results: Counter) -> None:
        self._client = client
        self._view = view
        self._claims = claims
        self._queue = WorkQueue("evictions", self._reconcile, results)
        self._orders: dict[_Pool, dict[str, _Orders]] = {}  # Then by the slice or rule that gives them.
        self._pool_of: dict[str, _Pool] = {}
        self._users: dict[_Pool, set[str]] = {}  # The claims that are allocated from each pool.
        self._pools_used: dict[str, set[_Pool]] = {}
        self._done: dict[str, set[tuple[str, str]]] = {}  # By claim: a pod's UID, and a step taken for it.

    async def run(self) -> None:
        """An eviction follows from a slice and a claim, so no other collection may hold it up."""
        self._view.slices.listen(self._slice_changed)
        self._claims.listen(self._claim_changed)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow_rules())
            await self._queue.run()

    async def _follow_rules(self) -> None:
        for rules in self._view.rules.values():
            await rules.synced.wait()
        for rules in self._view.rules.values():
            rules.listen(self._rule_changed)

    def _slice_changed(self, key: str) -> None:
        own = self._view.own_slice(key)
        if own and (own.report.orders or own.native):
            self._set_orders(f"slice/{key}", ((own.driver, own.pool), (own.report.orders, own.native)))
        else:
            self._set_orders(f"slice/{key}", None)

    def _rule_changed(self, key: str) -> None:
        rule = self._view.served_rules().get(key)
        if rule and rule["spec"]["taint"]["effect"] == NO_EXECUTE:
            (driver, pool, device), _ = read_rule(rule)
            self._set_orders(
                f"rule/{key}", ((driver, pool), ((), (native_order(device, rule["spec"]["taint"]),)))
            )
        else:
            self._set_orders(f"rule/{key}", None)

    def _set_orders(self, source: str, given: tuple[_Pool, _Orders] | None) -> None:
        pools = set()
        if (before := self._pool_of.pop(source, None)) is not None:
            pools.add(before)
            del self._orders[before][source]
            if not self._orders[before]:
                del self._orders[before]
        if given is not None:
            pool = self._pool_of[source] = given[0]
            pools.add(pool)
            self._orders.setdefault(pool, {})[source] = given[1]
        for pool in pools:
            for key in self._users.get(pool, ()):
                self._queue.add(key)

    def _claim_changed(self, key: str) -> None:
        for pool in self._pools_used.pop(key, ()):
            self._users[pool].discard(key)
            if not self._users[pool]:
                del self._users[pool]
        pools = {(one["driver"], one["pool"]) for one in results_of(self._claims.objects.get(key, {}))}
        if pools:
            self._pools_used[key] = pools
        for pool in pools:
            self._users.setdefault(pool, set()).add(key)
        if key in self._done or not pools.isdisjoint(self._orders):
            self._queue.add(key)

    def _evictions(self, claim: Object) -> Iterator[Eviction]:
        for result in results_of(claim):
            for ours, native in self._orders.get((result["driver"], result["pool"]), {}).values():
                yield from evictions(claim, result, ours, native=False)
                yield from evictions(claim, result, native, native=True)

    async def _reconcile(self, key: str) -> None:
        claim = self._claims.objects.get(key, {})
        if not (found := sorted(self._evictions(claim), key=lambda one: (one.due, one.cause))):
            self._done.pop(key, None)
            return
        done = self._done.setdefault(key, set())
        now = time.time()
        due = [one for one in found if one.due <= now]
        if later := [one.due - now for one in found if one.due > now]:
            self._queue.add_after(key, min(later[0], _LONGEST_WAIT_SECONDS))
        causes = "; ".join(dict.fromkeys(one.cause for one in due))
        named, members = pods_of(claim), []
        if groups := groups_of(claim):
            members = members_of(claim, await self._client.list_all(*members_query(claim)))
            self._queue.add_after(key, _GROUP_SECONDS)
            causes += f"; the claim keeps its devices until you recreate PodGroup {', '.join(groups)}"
        pods = {uid: name for name, uid in (*named, *members)}
        done -= {step for step in done if step[0] not in pods}
        for uid, name in pods.items():
            pod = {"apiVersion": "v1", "kind": "Pod", "namespace": claim["metadata"]["namespace"]}
            pod |= {"name": name, "uid": uid}
            if (uid, "DeviceEviction") in done:
                continue
            if not due:
                message = (
                    f"{found[0].cause}; the pod is evicted when its toleration ends, in {later[0]:.0f} s"
                )
                await self._tell(done, pod, "DeviceEvictionPending", message)
                continue
            # Kubernetes is relied on only for pods and claims that name each other.
            is_native = any(one.native for one in due) and (name, uid) in named and not is_overlooked(claim)
            if is_native or await self._evict(key, done, pod, causes):
                await self._tell(done, pod, "DeviceEviction", f"evicted, since {causes}")

    async def _evict(self, key: str, done: set[tuple[str, str]], pod: dict[str, str], causes: str) -> bool:
        try:
            await evict(self._client, pod["namespace"], pod["name"], pod["uid"])
        except ApiError as error:
            if error.status == 404:
                return False
            # Not raised: it must not hold up the claim's other pods.
            self._queue.add_after(key, max(_BUDGET_RETRY_SECONDS, error.retry_after))
            if error.status == 409:  # Another pod has its name by now, or it changed just then.
                return False
            if error.status != 429:
                log.warning("cannot evict", pod=f"{pod['namespace']}/{pod['name']}", error=str(error))
            await self._tell(
                done, pod, "DeviceEvictionBlocked", f"{causes}, but the pod must stay for now: {error}"
            )
            return False
        log.info("evicted", pod=f"{pod['namespace']}/{pod['name']}", cause=causes)
        return True

    async def _tell(self, done: set[tuple[str, str]], pod: dict[str, str], reason: str, message: str) -> None:
        if (pod["uid"], reason) in done:
            return
        done.add((pod["uid"], reason))
        try:
            await post_event(self._client, node_name="controller", about=pod, reason=reason, message=message)
        except ApiError as error:  # It must not hold up the claim's other pods.
            log.warning("cannot post an event", reason=reason, error=str(error))
