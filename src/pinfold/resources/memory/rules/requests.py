"""What containers request of memory. The runtime is not told, so it follows from what the kubelet sets."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from pinfold.core.state import NodeState, Tracked
from pinfold.model.container import Sandbox
from pinfold.model.memory import ORDINARY
from pinfold.resources.memory.rules.state import memory_hold

# A Burstable container's OOM score is 1000 less its request in thousandths of the node, held within these.
_LOWEST_SCORE, _HIGHEST_SCORE = 3, 999


class Request(NamedTuple):
    """In bytes."""

    least: int
    most: int


def pods_of(node: NodeState) -> dict[Sandbox, list[Tracked]]:
    """Those that have a container, oldest first. Placeholders use nothing of what they request."""
    pods: dict[Sandbox, list[Tracked]] = {}
    for tracked in node.containers.values():
        pods.setdefault(tracked.container.sandbox, []).append(tracked)
    return {pod: members for pod, members in pods.items() if not pod.is_placeholder(node.namespace)}


def requests_of(members: Sequence[Tracked], capacity: int) -> Iterator[Request]:
    """One for each container of a pod. `capacity` is the node's memory."""
    cgroup = PurePosixPath(members[0].container.sandbox.cgroup_parent)
    seen = set()
    for tracked in members:
        container = tracked.container
        if "besteffort" in cgroup.name or "besteffort" in cgroup.parent.name:
            yield Request(0, 0)
        elif "burstable" in cgroup.name or "burstable" in cgroup.parent.name:
            least, most = _by_score(tracked, capacity)
            # A sidecar borrows the score of another container.
            yield Request(0 if container.oom_score_adj in seen else least, most)
            seen.add(container.oom_score_adj)
        elif (limit := container.memory.limit) == container.sandbox.memory_limit:
            # Each container without a limit is given the pod's, and together they have what the rest leave.
            own = sum(one.container.memory.limit for one in members if one.container.memory.limit != limit)
            rest = 0 if limit in seen else max(limit - own, 0)
            yield Request(rest, rest)
            seen.add(limit)
        else:
            yield Request(limit, limit)


def _by_score(tracked: Tracked, capacity: int) -> Request:
    score, limit = tracked.container.oom_score_adj, tracked.container.memory.limit or capacity
    # A limit that equals its claim may be ours, and below a request that also covers pages on demand.
    sizes = hold.sizes if (hold := memory_hold(tracked)) else {}
    ceiling = capacity if limit in (sizes.get(ORDINARY), sum(sizes.values())) else limit
    if score < _LOWEST_SCORE:  # A critical pod, or one that was resized.
        return Request(0, ceiling)
    least = 0 if score >= _HIGHEST_SCORE else (1000 - score) * capacity // 1000
    most = capacity if score == _LOWEST_SCORE else (1001 - score) * capacity // 1000
    return Request(min(least, limit), min(most, ceiling))
