"""Plays the scheduler and the kubelet for claims, and checks what the driver grants."""

import shutil
import time
import uuid
from dataclasses import dataclass

from benchmarks.figures import WrongAnswerError
from benchmarks.protocols.rig import Rig
from pinfold.model.claim import ClaimRef
from pinfold.model.cpuset import CpuSet
from testing.fake_kubelet import Prepared

_CLAIMS = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"


@dataclass(frozen=True)
class Allocated:
    ref: ClaimRef
    device: str
    count: int
    pod_uid: str


@dataclass(frozen=True)
class Held:
    claim: Allocated
    cpus: CpuSet
    env: dict[str, str]


async def allocate(rig: Rig, device: str, count: int, *, is_raised: bool = True) -> Allocated:
    """`is_raised`: its pod requests its CPUs, as admission sees to by default."""
    api, name, pod_uid = rig.site.api, f"claim-{uuid.uuid4().hex}", str(uuid.uuid4())
    amount = {"dra.cpu/cpu": str(count)}
    request = {"name": "cpus", "exactly": {"deviceClassName": "dra.cpu", "capacity": {"requests": amount}}}
    body = {"metadata": {"name": name}, "spec": {"devices": {"requests": [request]}}}
    uid = (await api.create(_CLAIMS, body))["metadata"]["uid"]
    result = {"request": "cpus", "driver": "dra.cpu", "pool": rig.site.node_name, "device": device}
    result |= {"shareID": str(uuid.uuid4()), "consumedCapacity": amount}
    status = {
        "allocation": {"devices": {"results": [result]}},
        "reservedFor": [{"resource": "pods", "name": "pod", "uid": pod_uid}],
    }
    await api.patch(f"{_CLAIMS}/{name}/status", {"status": status})
    # The kubelet makes a pod's cgroup before it prepares the pod's claims.
    (cgroup := rig.pod_cgroup(pod_uid)).mkdir(parents=True)
    shares = 1024 * count if is_raised else 2
    (cgroup / "cpu.weight").write_text(f"{1 + (shares - 2) * 9999 // 262142}\n")
    return Allocated(ClaimRef("default", name, uid), device, count, pod_uid)


async def ask(rig: Rig, claim: Allocated) -> Prepared:
    return (await rig.kubelet.prepare(claim.ref))[claim.ref.uid]


def accept(rig: Rig, claim: Allocated, answer: Prepared) -> Held:
    if answer.error:
        raise WrongAnswerError(f"{rig.driver.name} failed to prepare a claim: {answer.error}")
    env = rig.cdi_env(claim.ref.uid, (cdi_id for each in answer.devices for cdi_id in each.cdi_ids))
    cpus = CpuSet.parse(env[f"DRA_CPUSET_{claim.ref.uid}"])
    if len(cpus) != claim.count:
        raise WrongAnswerError(f"{rig.driver.name} gave CPUs {cpus} to a claim for {claim.count}")
    return Held(claim, cpus, env)


async def prepare(rig: Rig, claim: Allocated) -> tuple[Held, float]:
    """With the seconds that the kubelet waited."""
    began = time.perf_counter()
    answer = await ask(rig, claim)
    seconds = time.perf_counter() - began
    return accept(rig, claim, answer), seconds


async def release(rig: Rig, held: Held) -> None:
    ref = held.claim.ref
    if error := (await rig.kubelet.unprepare(ref))[ref.uid]:
        raise WrongAnswerError(f"{rig.driver.name} failed to unprepare a claim: {error}")
    await rig.site.api.delete(f"{_CLAIMS}/{ref.name}")
    shutil.rmtree(rig.pod_cgroup(held.claim.pod_uid))


def disjoint_union(grants: list[Held]) -> CpuSet:
    claimed = CpuSet.union(held.cpus for held in grants)
    if len(claimed) != sum(len(held.cpus) for held in grants):
        raise WrongAnswerError("two claims share a CPU")
    return claimed
