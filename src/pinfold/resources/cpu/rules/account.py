"""What the shared pool has, against what the scheduler sells of it. Amounts are in millicores."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from pinfold.core.state import NodeState, Tracked
from pinfold.model.books import CPU, Account, Uncovered, spell
from pinfold.model.container import Sandbox
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.errors import ClaimError
from pinfold.resources.cpu.rules.grant import CpuGrant
from pinfold.resources.cpu.rules.state import Confinement, CpuState, cpu_hold

# By a pod's UID: the requests for which the kubelet gives its cgroup the weight that it has. Empty: unknown.
RequestOf = Callable[[str], range]

_MOST_WEIGHED = 256_000  # Larger requests get the same weight.
_ROUND_AMOUNTS = (1000, 100, 50, 10, 1)


def no_cgroups(_: str) -> range:
    return range(0)


def requests_behind(weight: int, *, is_v2: bool) -> range:
    """The kubelet gives 1,024 shares for a CPU. For cgroup v2 it scales 2-262144 shares to 1-10000."""

    def least(weight: int) -> int:
        shares = 2 - (1 - weight) * 262142 // 9999 if is_v2 else weight
        return -(-shares * 1000 // 1024) if shares > 2 else 0

    return range(least(weight), least(weight + 1))


@dataclass(slots=True)
class _Pod:
    sandbox: Sandbox | None = None
    containers: list[Tracked] = field(default_factory=list)
    claimed: CpuSet = NO_CPUS

    def request(self, possible: range) -> int | None:
        """As the scheduler counts it. Only the cgroup is there before the sandbox, and follows a resize."""
        exact = [self.sandbox.cpu_request, self._of_containers()] if self.sandbox else []
        if not possible:
            return exact[0] or exact[1] if exact else None
        rounded = (-(-possible.start // step) * step for step in _ROUND_AMOUNTS)
        return next(amount for amount in (*exact, *rounded) if amount in possible)

    def in_pool(self, request: int) -> int:
        """What its containers ask of the pool."""
        if self._of_containers() > request:  # One that requests nothing is weighed by its pod's limit.
            return 0
        return sum(
            max(one.container.resources.request - _amount(cpu_hold(one).own), 0)
            for one in self.containers
            if cpu_hold(one).in_pool
        )

    def for_claims(self, request: int) -> int:
        """The part of its request that can stand for claims."""
        if request >= _MOST_WEIGHED:
            return _amount(self.claimed)
        # An init container may use what was requested for a claimant that has yet to start.
        is_complete = self.claimed <= CpuSet.union(cpu_hold(one).own for one in self.containers)
        return request - self.in_pool(request) if is_complete or request < _amount(self.claimed) else request

    def _of_containers(self) -> int:
        return sum(one.container.resources.request for one in self.containers)


def cpu_accounts(
    node: NodeState, request_of: RequestOf = no_cgroups, *, is_mapped: bool = False
) -> list[Account]:
    """`is_mapped`: the scheduler counts claims against the node by itself."""
    requested, uncovered, lacking = _tally(node, request_of, is_mapped=is_mapped)
    allocatable = node.kubelet.allocatable.get(CPU, 0) if node.kubelet else 0
    withheld = max(allocatable - _amount(_for_pods(node)), 0) + lacking
    return [Account(CPU, _amount(Confinement(node).pool), requested, withheld, tuple(uncovered))]


def require_room(node: NodeState, grant: CpuGrant, request_of: RequestOf) -> None:
    """Raises ClaimError if a new grant takes from the pool what the scheduler has sold to other pods."""
    state = CpuState.of(node)
    for uid in grant.pod_uids:
        own = CpuSet.union(one.cpus for one in (grant, *state.grants.values()) if uid in one.pod_uids)
        # The scheduler has made room for such a pod. What still runs there is a pod that has been deleted.
        if request_of(uid).stop > min(_amount(own), _MOST_WEIGHED):
            return
    after = node.having(replace(state, grants={**state.grants, grant.claim.uid: grant}))
    if len(pool := Confinement(after).pool) >= len(Confinement(node).pool):
        return
    if (requested := _tally(after, request_of, without=grant.pod_uids)[0]) > _amount(pool):
        raise ClaimError(
            f"the claim's {len(grant.cpus)} CPU(s) would leave {len(pool)} to pods that request "
            f"{spell(CPU, requested)}; add the claim's CPUs to its pod's requests.cpu, so that the scheduler "
            "finds a node with room"
        )


def _for_pods(node: NodeState) -> CpuSet:
    """The CPUs that pods have or can get, in the pool or by a claim."""
    state = CpuState.of(node)
    sound = node.machine.usable - node.unplugged - state.offer.carving.vacated
    # The pool falls back on reserved CPUs, but they are for sale only where there are no others.
    return (sound - state.offer.reserved) | state.claimed or Confinement(node).pool


def _tally(
    node: NodeState, request_of: RequestOf, *, is_mapped: bool = False, without: Collection[str] = ()
) -> tuple[int, list[Uncovered], int]:
    """What the pool's containers request, the pods that do not cover their claims, and by how much in all."""
    pods, owners = _pods(node)
    found = ((uid, pod.request(request_of(uid))) for uid, pod in pods.items() if uid not in without)
    requests = {uid: request for uid, request in found if request is not None}
    spent = dict.fromkeys(requests, 0)
    lacks: dict[str, int] = defaultdict(int)
    for claim_uid, grant in () if is_mapped else CpuState.of(node).grants.items():
        # With no pod in sight, the claim is about to be released.
        if known := sorted(owners[claim_uid] & requests.keys()):
            lack = _amount(grant.cpus)
            for uid in known:
                part = min(lack, pods[uid].for_claims(requests[uid]) - spent[uid])
                spent[uid], lack = spent[uid] + part, lack - part
            lacks[known[0]] += lack
    requested = sum(
        max(min(pods[uid].in_pool(request), request - spent[uid]), 0) if pods[uid].claimed else request
        for uid, request in requests.items()
    )
    drained = CpuState.of(node).offer.carving.vacated  # A pod that tests these must not request them.
    uncovered = [
        Uncovered(sandbox, _amount(pods[uid].claimed), lack)
        for uid, lack in lacks.items()
        if lack and (sandbox := pods[uid].sandbox) and not pods[uid].claimed <= drained
    ]
    return requested, uncovered, sum(lacks.values())


def _pods(node: NodeState) -> tuple[dict[str, _Pod], dict[str, set[str]]]:
    """The pods by UID, and the UIDs of each claim's pods."""
    grants = CpuState.of(node).grants
    owners = {uid: set(grant.pod_uids) for uid, grant in grants.items()}
    for uid in owners.keys() & node.users.keys():
        owners[uid].add(node.users[uid].uid)
    pods: dict[str, _Pod] = defaultdict(_Pod)
    for sandbox in node.sandboxes:
        pods[sandbox.uid].sandbox = sandbox
    for tracked in node.containers.values():
        sandbox = tracked.container.sandbox
        pods[sandbox.uid].sandbox = sandbox
        pods[sandbox.uid].containers.append(tracked)
        for uid in owners.keys() & cpu_hold(tracked).held.keys():
            owners[uid].add(sandbox.uid)
    for uid, grant in grants.items():
        for owner in owners[uid]:
            pods[owner].claimed |= grant.cpus
    real = {
        uid: pod
        for uid, pod in pods.items()
        if not (pod.sandbox and pod.sandbox.is_placeholder(node.namespace))
    }
    return real, owners


def _amount(cpus: CpuSet) -> int:
    return 1000 * len(cpus)
