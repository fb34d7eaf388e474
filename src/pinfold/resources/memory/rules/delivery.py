"""How a memory grant reaches its containers and its claim's status."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pinfold.model.claim import AllocationResult, PreparedDevice
from pinfold.model.device import MEMORY_DRIVER, Device
from pinfold.model.granted import Granted, GrantedDevice
from pinfold.model.health import Fault
from pinfold.model.seal import seal_mount
from pinfold.model.tokens import is_token
from pinfold.resources.memory.rules.grant import MemoryGrant, MemoryShare
from pinfold.resources.memory.rules.state import MemoryState

CDI_KIND = "dra.k8s.io/memory"
PROOF_PREFIX = "PINFOLD_MEMORY_"
_PROOF_NAME = re.compile(PROOF_PREFIX + r"([0-9A-Za-z-]+)_([0-9]{1,2})")


def cdi_edits(grant: MemoryGrant) -> dict[str, dict[str, Any]]:
    """The `containerEdits` of each CDI device: one device for each share."""
    uid = grant.claim.uid
    edits: dict[str, dict[str, Any]] = {}
    mounted = set()
    for index, share in enumerate(grant.shares):
        if share.size:
            mounts = [seal_mount(MemoryState.NAME)]
            edits[_device(uid, index)] = {
                "env": [f"{PROOF_PREFIX}{uid}_{index}={share.token}"],
                "mounts": mounts,
            }
            if share.mount_path and share.mount_path not in mounted:
                mounted.add(share.mount_path)
                mounts.append(_mount(grant, share))
    return edits


def _mount(grant: MemoryGrant, share: MemoryShare) -> Any:
    """The runtime mounts it in the container's own namespace, so its files and pages end with it."""
    size = sum(other.size for other in grant.shares if other.mount_path == share.mount_path)
    options = ["nosuid", "nodev", "mode=1777", f"pagesize={share.pool.page_size}", f"size={size}"]
    return {
        "hostPath": "hugetlbfs",
        "containerPath": share.mount_path,
        "type": "hugetlbfs",
        "options": options,
    }


def prepared_memory(grant: MemoryGrant) -> list[PreparedDevice]:
    return [
        PreparedDevice(
            share.parent_request,
            grant.node_name,
            share.device,
            (f"{CDI_KIND}={_device(grant.claim.uid, index)}",) if share.size else (),
            share.share_id,
        )
        for index, share in enumerate(grant.shares)
    ]


def proven_shares(
    env: Mapping[str, str], namespace: str, grants: Mapping[str, MemoryGrant]
) -> Iterator[tuple[MemoryGrant, int] | None]:
    """For each token that a container presents, the grant and the share's index, or None if it is false."""
    for name, value in env.items():
        if match := _PROOF_NAME.fullmatch(name):
            grant, index = grants.get(match[1]), int(match[2])
            if grant is None or grant.claim.namespace != namespace or index >= len(grant.shares):
                yield None
            else:
                share = grant.shares[index]
                yield (grant, index) if share.size and is_token(value, share.token) else None


def _device(uid: str, index: int) -> str:
    return f"claim-{uid}-{index}"


def granted_memory(devices: Mapping[str, Device], grant: MemoryGrant, faults: Sequence[Fault]) -> Granted:
    def described(share: MemoryShare) -> GrantedDevice:
        facts: dict[str, int | str] = {"bytes": share.size, "numaNodes": str(share.pool.node)}
        if share.mount_path:
            facts["mountPath"] = share.mount_path
        return GrantedDevice(
            AllocationResult(share.request, grant.node_name, share.device, share.share_id),
            facts,
            devices.get(share.device, Device(share.device)).attributes,
            "; ".join(fault.message for fault in faults if fault.concerns_memory(share.pool.node)),
        )

    return Granted(MEMORY_DRIVER, grant.claim, tuple(map(described, grant.shares)), grant.pod_claim_name)
