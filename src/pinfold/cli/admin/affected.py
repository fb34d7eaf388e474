"""The devices of one node that a patch takes offline, and the pods on them."""

import contextlib
from dataclasses import dataclass

from pinfold.cel.evaluate import evaluate
from pinfold.kube.client import ApiError, Client, Object
from pinfold.kube.paths import CLAIMS, CLASSES, SLICES
from pinfold.model.cpuset import CpuSet
from pinfold.model.device import CPU_DRIVER, OWN_DRIVERS
from pinfold.model.errors import InputError
from pinfold.patches.rules.carve import parent_name
from pinfold.patches.rules.eviction import grace_of, groups_of, members_of, members_query, pods_of, results_of
from pinfold.patches.rules.foreign import DeviceId, listed
from pinfold.patches.rules.match import expressions_of, match
from pinfold.patches.rules.patch import Patch
from pinfold.patches.rules.report import Entry, read_report

ClaimInUse = tuple[Object, list[tuple[str, str]]]  # With the name and UID of each of its pods.


@dataclass(frozen=True, slots=True)
class User:
    namespace: str
    pod: str
    uid: str
    claim: str
    devices: tuple[str, ...]
    grace: int | None  # The seconds for which it tolerates the patch's taint. None: for ever.
    moving_claim: str = ""  # Its claim's UID, if that moves to other CPUs and the pod runs on.


@dataclass(frozen=True, slots=True)
class Scope:
    """What can be told from the node's slices."""

    devices: frozenset[DeviceId]
    agents: frozenset[str]  # Our drivers that will answer the patch.
    by_cpus: bool  # Only the agent knows which CPUs a claim holds, and which devices overlap.

    @property
    def has_foreign(self) -> bool:
        return any(driver not in OWN_DRIVERS for driver, _, _ in self.devices)


async def node_slices(client: Client, node: str) -> list[Object]:
    return await client.list_all(SLICES, {"fieldSelector": f"spec.nodeName={node}"})


async def answers(client: Client, patch: Patch) -> dict[str, Entry]:
    """What the node's agent has made of this generation of the patch, by driver."""
    return {
        item["spec"]["driver"]: entry
        for item in await node_slices(client, patch.filter.node_name)
        if (entry := read_report(item).patches.get(patch.uid)) and entry.generation == patch.generation
    }


async def scope_of(client: Client, patch: Patch) -> Scope:
    chosen, node = patch.filter, patch.filter.node_name
    specs = [item["spec"] for item in await node_slices(client, node)]
    if not specs:
        try:
            await client.get(f"/api/v1/nodes/{node}")
        except ApiError as error:
            if error.status == 404:
                raise InputError(f"there is no node {node}; see `kubectl get nodes`") from None
            raise
        raise InputError(f"{node} publishes no devices; check that its agent runs")
    driver = CPU_DRIVER if chosen.cpus is not None else chosen.driver
    drivers = sorted({spec["driver"] for spec in specs})
    if driver and driver not in drivers:
        raise InputError(f"{node} has no devices of {driver}; choose from {', '.join(drivers)}")
    specs = [spec for spec in specs if driver in ("", spec["driver"])]
    devices = list(listed(specs))
    classes = await client.list_all(CLASSES) if chosen.device_class else []
    expressions = expressions_of(chosen, {one["metadata"]["name"]: one for one in classes})
    verdicts = await evaluate(expressions, [one.subject for one in devices])
    if refusal := match(patch, (), verdicts).refusal:
        raise InputError(refusal)
    names = (parent_name(one.id[2]) if one.id[0] == CPU_DRIVER else one.id[2] for one in devices)
    found = [match(patch, [named], verdicts) for named in enumerate(names)]
    matched = {one.id for one, outcome in zip(devices, found, strict=True) if outcome.devices}
    if not matched and (failure := next((one.error for one in found if one.error), None)):
        raise InputError(f"{failure}; guard the attribute with has() or .?name.orValue()")
    overlap = any(one.subject.device.get("consumesCounters") for one in devices if one.id[0] == CPU_DRIVER)
    agents = frozenset(spec["driver"] for spec in specs if spec["driver"] in OWN_DRIVERS)
    return Scope(frozenset(matched), agents, by_cpus=chosen.cpus is not None or overlap)


async def claims_in_use(client: Client, node: str, scope: Scope) -> list[ClaimInUse]:
    """Those that a patch on this node can reach."""
    pools = {node, *(pool for _, pool, _ in scope.devices)}
    found = []
    for claim in await client.list_all(CLAIMS):
        if any(one["pool"] in pools for one in results_of(claim)):
            pods = pods_of(claim)
            if groups_of(claim):
                pods += members_of(claim, await client.list_all(*members_query(claim)))
            found.append((claim, pods))
    return found


def users_of(
    before: list[ClaimInUse], after: list[ClaimInUse], patch: Patch, scope: Scope, entries: dict[str, Entry]
) -> list[User]:
    """The claims are listed before and after the patch, since an eviction can be over in a moment."""
    chosen = patch.filter
    entry = entries.get(CPU_DRIVER, Entry(0))
    holders = set(entry.claims)
    # A move can be over before the agent answers.
    moved = {claim["metadata"]["uid"] for claim, _ in before if _was_movable_on(claim, entry.cpus)} - holders
    moved &= {claim["metadata"]["uid"] for claim, pods in after if pods}
    movers = moved.union(entry.moving) if patch.vacates else set()

    def is_hit(claim: Object, device: DeviceId) -> bool:
        driver, pool, name = device
        if driver == CPU_DRIVER and ((uid := claim["metadata"]["uid"]) in holders or uid in movers):
            return True
        if driver == CPU_DRIVER and chosen.cpus is not None:
            return False
        # A device that is already withdrawn is in no slice, yet pods may still be on it.
        by_name = not (chosen.selectors or chosen.device_class) and chosen.device in ("", name)
        return device in scope.devices or (by_name and driver in scope.agents and pool == chosen.node_name)

    users = []
    for claim, pods in (*before, *after):
        hit = [one for one in results_of(claim) if is_hit(claim, (one["driver"], one["pool"], one["device"]))]
        if not hit:
            continue
        times = (grace_of(claim, one, patch.taints[0], native=chosen.cpus is None) for one in hit)
        graces = [grace for grace in times if grace is not None]
        names = tuple(dict.fromkeys(one["device"] for one in hit))
        metadata = claim["metadata"]
        moves = metadata["uid"] in movers and all(one["driver"] == CPU_DRIVER for one in hit)
        outcome = min(graces, default=None), metadata["uid"] if moves else ""
        users += [
            User(metadata["namespace"], pod, uid, metadata["name"], names, *outcome) for pod, uid in pods
        ]
    return sorted(set(users), key=lambda user: (user.namespace, user.pod, user.claim))


def _was_movable_on(claim: Object, cpus: str) -> bool:
    for device in (claim.get("status") or {}).get("devices") or ():
        if device["driver"] == CPU_DRIVER and (data := device.get("data") or {}).get("relocatable"):
            with contextlib.suppress(InputError):
                if CpuSet.parse(str(data.get("cpuset"))) & CpuSet.parse(cpus):
                    return True
    return False
