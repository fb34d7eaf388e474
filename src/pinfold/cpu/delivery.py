"""How a grant reaches its containers: CDI devices that set environment variables."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pinfold.model.claim import ClaimRef, PreparedDevice
from pinfold.model.cpuset import CpuSet
from pinfold.model.errors import InputError
from pinfold.model.grant import Grant, Share

CDI_KIND = "dra.k8s.io/cpu"
CPUSET_PREFIX = "DRA_CPUSET_"
PROOF_PREFIX = "PINFOLD_GRANT_"
ENV_PREFIXES = (CPUSET_PREFIX, PROOF_PREFIX)

# The value repeats the CPUs, so that the CDI spec alone can stand in for a damaged record.
_PROOF_NAME = re.compile(PROOF_PREFIX + r"([0-9A-Za-z-]+)_([0-9]{1,2})")


@dataclass(frozen=True, slots=True)
class Proof:
    claim_uid: str
    share_index: int
    token: str


def cdi_devices(grant: Grant) -> dict[str, list[str]]:
    """The environment of each CDI device: one for the claim, and one for each share."""
    uid = grant.claim.uid
    if not grant.cpus:
        return {}
    devices = {_claim_device(uid): [f"{CPUSET_PREFIX}{uid}={grant.cpus}"]}
    for index, share in enumerate(grant.shares):
        if share.cpus:
            devices[_share_device(uid, index)] = [f"{PROOF_PREFIX}{uid}_{index}={share.token}/{share.cpus}"]
    return devices


def prepared_devices(grant: Grant) -> list[PreparedDevice]:
    """The answer to the kubelet. The share's id comes first: it names the device in health reports."""
    uid = grant.claim.uid
    return [
        PreparedDevice(
            request=share.request.partition("/")[0],
            pool=share.pool,
            device=share.device,
            cdi_ids=(f"{CDI_KIND}={_share_device(uid, index)}", f"{CDI_KIND}={_claim_device(uid)}")
            if share.cpus
            else (),
            share_id=share.share_id,
        )
        for index, share in enumerate(grant.shares)
    ]


def proofs(env: Mapping[str, str]) -> Iterator[Proof]:
    """What a container presents. Anyone can write these; only the token tells."""
    for name, value in env.items():
        if match := _PROOF_NAME.fullmatch(name):
            yield Proof(match[1], int(match[2]), value.partition("/")[0])


def grant_from_cdi_env(uid: str, env: Mapping[str, str]) -> Grant:
    """The grant that a CDI spec describes, given the environment of all its devices."""
    shares = {
        proof.share_index: Share(
            CpuSet.parse(env[f"{PROOF_PREFIX}{uid}_{proof.share_index}"].partition("/")[2]), proof.token
        )
        for proof in proofs(env)
        if proof.claim_uid == uid
    }
    if not shares:
        raise InputError("it grants no CPUs")
    unused = Share(CpuSet(), token="")
    return Grant(ClaimRef("", "", uid), tuple(shares.get(index, unused) for index in range(max(shares) + 1)))


def _claim_device(uid: str) -> str:
    return f"claim-{uid}"


def _share_device(uid: str, index: int) -> str:
    return f"claim-{uid}-{index}"
