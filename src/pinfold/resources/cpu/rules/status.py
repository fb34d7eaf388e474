"""What is said of a CPU claim: its grant, its health, and where the kernel disagrees with it."""

from collections.abc import Iterator, Mapping, Sequence

from pinfold.core.state import NodeState, Phase, Tracked
from pinfold.model.claim import AllocationResult
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.device import CPU_DRIVER, Device, DeviceHealth
from pinfold.model.granted import Granted, GrantedDevice
from pinfold.model.health import Fault, device_health, unplugged_cpus
from pinfold.model.machine import Machine
from pinfold.model.notice import Notice
from pinfold.patches.rules.carve import parent_name, piece
from pinfold.resources.cpu.rules.grant import CpuGrant, Share
from pinfold.resources.cpu.rules.lending import lending_facts
from pinfold.resources.cpu.rules.state import Confinement, CpuState, cpu_hold
from pinfold.resources.cpu.rules.tuning import tuning_facts, verdict_on

_ID_LENGTH = 12


def granted_cpus(node: NodeState, grant: CpuGrant) -> Granted:
    devices, verdict = _devices_of(node, grant), verdict_on(grant, CpuState.of(node).tuned)

    def described(share: Share) -> GrantedDevice:
        device = devices.get(share.device, Device(share.device))
        own = [fault for fault in node.faults if fault.cpus & share.cpus]
        # Admin access has no CPUs, and is there to see what others have.
        facts = (
            {**_facts(node.machine, share, own), **tuning_facts(share, verdict), **lending_facts(node, share)}
            if share.cpus
            else {"deviceCPUs": str(device.cpus), "claimedCPUs": str(device.cpus & CpuState.of(node).claimed)}
        )
        result = AllocationResult(share.request, share.pool, share.device, share.share_id)
        return GrantedDevice(result, facts, device.attributes, "; ".join(fault.message for fault in own))

    shares = tuple(map(described, grant.shares))
    return Granted(CPU_DRIVER, grant.claim, shares, grant.pod_claim_name, grant.adopted)


def _devices_of(node: NodeState, grant: CpuGrant) -> dict[str, Device]:
    state = CpuState.of(node)
    # A device can be carved away under its claim.
    devices = {device.name: device for device in (*state.whole_offer.devices, *state.offer.devices)}
    # And one that was cut out ends with its patch.
    for name in {share.device for share in grant.shares} - devices.keys():
        held = CpuSet.union(share.cpus for share in grant.shares if share.device == name)
        if (parent := devices.get(parent_name(name))) and (cpus := held & node.machine.online):
            devices[name] = piece(node.machine, parent, name, cpus)
    return devices


def _facts(machine: Machine, share: Share, faults: Sequence[Fault]) -> Mapping[str, int | str]:
    cpus = share.cpus - unplugged_cpus(faults)
    members = [machine.by_id[cpu] for cpu in cpus & machine.online]
    facts: dict[str, int | str] = {
        "cpuset": str(cpus),
        "numaNodes": str(CpuSet.of(cpu.numa for cpu in members)),
        "l3Caches": ",".join(map(str, sorted({cpu.l3 for cpu in members if cpu.l3 is not None}))),
    }
    if share.share_id is not None:
        facts["allocatedNumCPUs"] = len(cpus)
    if share.relocation:
        facts["relocatable"] = "true"
    return facts


def cpu_health(node: NodeState) -> list[DeviceHealth]:
    """A device is unhealthy only while a share of it has a faulty CPU: the others' CPUs are sound."""
    state = CpuState.of(node)
    held = dict.fromkeys((device.name for device in state.offer.devices), NO_CPUS)
    for share in (share for grant in state.grants.values() for share in grant.shares):
        held[share.device] = held.get(share.device, NO_CPUS) | share.cpus
    return [
        device_health(node.name, name, [fault for fault in node.faults if fault.cpus & cpus])
        for name, cpus in held.items()
        if name
    ]


def unused_claims(node: NodeState) -> dict[str, Notice]:
    """By claim UID: those whose pod runs containers, none of which ever presented the grant."""
    if not node.never_used:
        return {}
    pods = {
        t.container.sandbox.uid: t.container.sandbox
        for t in node.containers.values()
        if t.phase is Phase.RUNNING
    }
    notices = {}
    for uid, grant in CpuState.of(node).grants.items():
        pod = next((pods[pod_uid] for pod_uid in grant.pod_uids if pod_uid in pods), None)
        if pod is not None and grant.cpus and uid in node.never_used:
            message = (
                f"claim {grant.claim} holds CPUs {grant.cpus}, but no container has run on them; list the "
                "claim in a container's resources.claims, and check that the runtime has CDI on (enable_cdi)"
            )
            notices[uid] = Notice("ClaimUnused", message, pod)
    return notices


def cpu_shortfalls(
    node: NodeState, effective: Mapping[str, CpuSet], failures: Mapping[str, str]
) -> dict[str, str]:
    """By claim UID, the first thing that is wrong.

    `effective` has the CPUs that each container can really run on, by its id. `failures` has the
    writes that failed, by the id of their container or sandbox.
    """
    state, confinement = CpuState.of(node), Confinement(node)
    running = [tracked for tracked in node.containers.values() if tracked.phase is Phase.RUNNING]
    in_use = {uid for tracked in running for uid in cpu_hold(tracked).held}
    found = {
        uid: f"CPUs {barred} are outside the cpuset of all pods; widen that, or recreate the pod"
        for uid, grant in state.grants.items()
        if (barred := grant.cpus & node.machine.barred)
    }

    def cpus_to_guard() -> int:
        """Those of the claims that are in use, and of which nothing is known to be wrong yet."""
        sound = in_use - found.keys()
        return CpuSet.union(grant.cpus for uid, grant in state.grants.items() if uid in sound).mask

    guarded = cpus_to_guard()
    for tracked in node.containers.values():
        container = tracked.container
        failure = failures.get(container.id)
        # Until it starts, the runtime is still at work on its cgroup.
        if (cpus := effective.get(container.id)) is None or not (failure or tracked.phase is Phase.RUNNING):
            continue
        if not (tracked.holds or failure or cpus.mask & guarded):  # Nearly all, and hooks wait meanwhile.
            continue
        causes = list(_of_claimant(node, tracked, cpus, failure or failures.get(container.sandbox.id)))
        cpus -= confinement.borrowed(tracked)
        if cpus & state.claimed - cpu_hold(tracked).own:
            # One that only the runtime can move leaves with the claimant's creation.
            causes += (
                one for one in _of_neighbour(node, tracked, cpus, failure) if failure or one[0] in in_use
            )
        for uid, cause in causes:
            found.setdefault(uid, cause)
        guarded = cpus_to_guard() if causes else guarded
    return {uid: verdict.shortfall for uid, verdict in state.tuned.items() if verdict.shortfall} | found


def unread_claimants(node: NodeState, effective: Mapping[str, CpuSet]) -> dict[str, str]:
    """By claim UID: a running container of it whose CPUs the kernel does not show."""
    # Beside one that shows, it has only ended. CRI-O does not tell a plugin that it is just admitting.
    shown = {tracked.container.sandbox.id for id_, tracked in node.containers.items() if id_ in effective}
    return {
        uid: f"container {tracked.container.name} has no cpuset on the host, as under a sandboxed runtime"
        for tracked in node.containers.values()
        if tracked.phase is Phase.RUNNING and tracked.container.sandbox.id not in shown
        for uid in cpu_hold(tracked).held
    }


def _of_claimant(
    node: NodeState, tracked: Tracked, cpus: CpuSet, failure: str | None
) -> Iterator[tuple[str, str]]:
    hold = cpu_hold(tracked)
    own = hold.own - node.unplugged - node.machine.barred
    if own and not (own <= cpus if hold.in_pool else own == cpus):
        remedy = failure or "a cgroup above it, or another's partition, keeps the CPUs from it"
        cause = f"container {tracked.container.name} runs on CPUs {cpus}, not {own}: {remedy}"
    elif failure:
        cause = failure
    else:
        return
    yield from ((uid, cause) for uid in hold.held)


def _of_neighbour(
    node: NodeState, tracked: Tracked, cpus: CpuSet, failure: str | None
) -> Iterator[tuple[str, str]]:
    container = tracked.container
    pod = container.sandbox
    for uid, grant in CpuState.of(node).grants.items():
        if not (both := cpus & grant.cpus - cpu_hold(tracked).own):
            continue
        # A claim's readers may have no right to another namespace's names.
        if pod.namespace == grant.claim.namespace:
            who = f"container {container.name} of pod {pod.name}"
            why = failure or "the kernel leaves it no other CPUs"
        else:
            who = f"container {container.id[:_ID_LENGTH]} of another namespace"
            why = "the agent cannot move it, and `pinfold doctor` names its pod"
        yield uid, f"{who} can run on the claim's CPUs {both}: {why}"
