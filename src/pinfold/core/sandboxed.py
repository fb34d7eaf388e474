"""What is said of the claims of a container in a sandboxed runtime."""

from pinfold.core.state import NodeState, Tracked
from pinfold.model.errors import ContainerRefusedError


def refuse_sandboxed(node: NodeState, tracked: Tracked) -> None:
    """Raises ContainerRefusedError if it has a claim that cannot be enforced."""
    if tracked.holds and tracked.container.is_sandboxed and (uids := tracked.claim_uids):
        names = sorted({str(grant.claim) for uid in uids for grant in node.grants_of(uid)})
        raise ContainerRefusedError(f"claim {', '.join(names)} cannot be enforced: {_cause(tracked)}")


def sandboxed_claims(node: NodeState) -> dict[str, str]:
    """By claim UID: those of containers that run in spite of that, and why they are not in force."""
    holders = (one for one in node.containers.values() if one.holds and one.container.is_sandboxed)
    return {uid: _cause(tracked) for tracked in holders for uid in tracked.claim_uids}


def _cause(tracked: Tracked) -> str:
    handler = tracked.container.sandbox.handler
    runtime = f"the runtime handler {handler}" if handler else "the node's default runtime"
    return (
        f"{runtime} runs container {tracked.container.name} in a sandbox, outside its own cgroup; "
        "drop the claim, or give the pod the runtimeClassName of a runtime such as runc"
    )
