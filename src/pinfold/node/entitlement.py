"""Which claimed CPUs a container has a right to."""

import hmac
from collections.abc import Mapping
from dataclasses import dataclass, field

from pinfold.cpu.delivery import Proof, proofs
from pinfold.model.container import Container, Sandbox
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.grant import Grant
from pinfold.node.effects import Notice


@dataclass(slots=True)
class Entitlement:
    held: dict[str, CpuSet] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)
    conflict: str | None = None  # Set when another pod uses one of the container's claims.


def entitlement(
    container: Container, grants: Mapping[str, Grant], users: Mapping[str, Sandbox]
) -> Entitlement:
    found = Entitlement()
    pod = container.sandbox
    unproven = False
    for proof in proofs(container.env):
        grant = grants.get(proof.claim_uid)
        if grant is None or not _proves(proof, grant, pod):
            unproven = True
        elif (user := users.get(proof.claim_uid, pod)).uid != pod.uid:
            found.conflict = (
                f"claim {grant.claim} is in use by pod {user.namespace}/{user.name}, and exclusive CPUs "
                "serve one pod at a time; give each pod its own claim, with a ResourceClaimTemplate"
            )
        else:
            cpus = grant.shares[proof.share_index].cpus
            found.held[proof.claim_uid] = found.held.get(proof.claim_uid, NO_CPUS) | cpus
    if unproven:
        message = (
            f"container {container.name} presents a grant that this node does not hold, and gets no CPUs "
            "for it; remove PINFOLD_GRANT_* from its environment, or recreate the pod if it has a claim"
        )
        found.notices.append(Notice("UnknownGrant", message, pod))
    return found


def _proves(proof: Proof, grant: Grant, pod: Sandbox) -> bool:
    if proof.share_index >= len(grant.shares) or not (
        grant.anonymous or grant.claim.namespace == pod.namespace
    ):
        return False
    share = grant.shares[proof.share_index]
    return bool(share.cpus) and hmac.compare_digest(
        proof.token.encode(errors="replace"), share.token.encode()
    )
