"""The CPUs' answers to the core's questions."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from pinfold.core.rules import Plan, Review, Rights, Rules
from pinfold.core.state import NodeState, Outcome, Tracked
from pinfold.model.alignment import NumaRequest
from pinfold.model.books import Account
from pinfold.model.claim import Claim, PreparedDevice
from pinfold.model.container import Adjustment, Container, CpuResources, Sandbox, Update
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.device import Device, DeviceHealth
from pinfold.model.granted import Granted
from pinfold.model.health import Fault, FaultKind
from pinfold.model.notice import Notice
from pinfold.resources.cpu.rules import booking, near
from pinfold.resources.cpu.rules.account import cpu_accounts
from pinfold.resources.cpu.rules.delivery import CPUSET_PREFIX, ENV_PREFIXES, prepared_devices
from pinfold.resources.cpu.rules.entitlement import cpu_rights, pinned_claims
from pinfold.resources.cpu.rules.grant import CpuGrant
from pinfold.resources.cpu.rules.limits import offered_now
from pinfold.resources.cpu.rules.repair import CgroupWrite, Observed, plan_repairs, review_round
from pinfold.resources.cpu.rules.state import Confinement, CpuState, cpu_hold, sheds_quota
from pinfold.resources.cpu.rules.status import cpu_health, granted_cpus
from pinfold.resources.cpu.rules.takeover import follow_containers
from pinfold.slices.features import ServerFeatures


class CpuRules(Rules[CpuGrant, Observed, CgroupWrite]):
    name = CpuState.NAME
    noun = "CPUs"
    env_prefixes = ENV_PREFIXES
    pushes_updates = True

    def inputs(self, node: NodeState) -> tuple[object, ...]:
        # A new pod may be one that can borrow.
        return *super().inputs(node), node.sandboxes if CpuState.of(node).lending_cpus else None

    def devices(self, node: NodeState) -> Sequence[Device]:
        return CpuState.of(node).whole_offer.devices

    def deliverable(self, node: NodeState, features: ServerFeatures) -> Sequence[Device]:
        return offered_now(node, CpuState.of(node).offer, features)

    def is_ready(self, node: NodeState) -> bool:
        # Earlier slices would count the adopted CPUs twice, and shrink for a moment.
        state = CpuState.of(node)
        return state.is_takeover_tried or not state.anonymous_uids()

    def health(self, node: NodeState) -> Sequence[DeviceHealth]:
        return cpu_health(node)

    def faults(self, node: NodeState) -> Sequence[Fault]:
        absent = CpuState.of(node).absent
        return [Fault(FaultKind.UNPLUGGED, f"CPU {cpu}", "was unplugged", CpuSet.of([cpu])) for cpu in absent]

    def stranded(self, node: NodeState) -> CpuSet:
        if CpuState.of(node).survives_unplugging:
            return NO_CPUS
        owned = (cpu_hold(tracked).confined_to for tracked in node.containers.values())
        return CpuSet.union(own for own in owned if own <= node.unplugged)

    def accounts(self, node: NodeState) -> Sequence[Account]:
        return cpu_accounts(node)

    def allocate(self, node: NodeState, claim: Claim, secret: str) -> CpuGrant:
        return booking.allocate(node, claim, secret)

    def renew(self, node: NodeState, held: CpuGrant, claim: Claim, secret: str) -> CpuGrant | None:
        return booking.renew(node, held, claim, secret)

    def booked(self, before: NodeState, after: NodeState, grant: CpuGrant) -> Outcome:
        return booking.booked(before, after, grant)

    def prepared(self, grant: CpuGrant) -> Sequence[PreparedDevice]:
        return prepared_devices(grant)

    def status(self, node: NodeState, grant: CpuGrant) -> Granted:
        return granted_cpus(node, grant)

    def summary(self, node: NodeState, grant: CpuGrant) -> Mapping[str, object]:
        return {"cpus": str(grant.cpus)}

    def numa_requests(self, node: NodeState, claim: Claim) -> Mapping[str, NumaRequest]:
        return near.numa_requests(node, claim)

    def numa_nodes(self, node: NodeState, grant: CpuGrant) -> Mapping[str, CpuSet]:
        return near.numa_nodes(node, grant)

    def numa_trial(self, node: NodeState, claim: Claim) -> CpuGrant | None:
        return near.numa_trial(node, claim)

    def numa_room(self, node: NodeState, claim: Claim, number: int) -> float:
        return near.numa_room(node, claim, number)

    def resume(self, node: NodeState, running: Sequence[Container]) -> tuple[NodeState, dict[str, Sandbox]]:
        state = follow_containers(CpuState.of(node), running)
        users: dict[str, Sandbox] = {}
        for container in running:
            for uid in pinned_claims(container, state):
                users.setdefault(uid, container.sandbox)
        return node.having(state), users

    def admit(
        self, node: NodeState, container: Container, users: Mapping[str, Sandbox], *, is_new: bool
    ) -> Rights:
        return cpu_rights(CpuState.of(node), container, users, is_new=is_new)

    def adjust(self, node: NodeState, tracked: Tracked) -> Adjustment:
        # CDI gives the whole claim's CPUs, also to a container that names one request.
        env = {
            CPUSET_PREFIX + uid: str(cpus)
            for uid, cpus in cpu_hold(tracked).held.items()
            if tracked.container.env.get(CPUSET_PREFIX + uid) != str(cpus)
        }
        return Adjustment(Confinement(node).wanted(tracked), sheds_quota(tracked), env)

    def resized(self, node: NodeState, tracked: Tracked, container: Container, cpu: CpuResources) -> Tracked:
        resources = tracked.container.resources
        if cpu.quota:
            resources = replace(resources, quota=cpu.quota, period=cpu.period)
        resources = replace(resources, request=cpu.request or resources.request)
        tracked = replace(tracked, container=replace(tracked.container, resources=resources))
        # The runtime writes its whole record, which an update that is still on its way has not reached.
        written = cpu.cpus or container.resources.cpus
        moves = written and written != Confinement(node).wanted(tracked)
        return tracked.telling(NO_CPUS) if moves or (cpu.quota and sheds_quota(tracked)) else tracked

    def outdated(self, node: NodeState, among: Collection[Tracked]) -> Collection[str]:
        confinement = Confinement(node)
        if confinement.is_uniform:  # Every reply asks, and nearly all containers have the pool already.
            pool = confinement.pool.mask
            among = [tracked for tracked in among if tracked.holds or tracked.told.mask != pool]
        return [one.container.id for one in among if one.told.mask != confinement.wanted(one).mask]

    def updates(self, node: NodeState, due: Sequence[Tracked]) -> Iterable[Update]:
        wanted = Confinement(node).wanted
        return [Update(tracked.container.id, wanted(tracked), sheds_quota(tracked)) for tracked in due]

    def checks_start(self, node: NodeState, starting: Tracked) -> bool:
        return True

    def plan(self, node: NodeState, observed: Observed) -> Plan[CgroupWrite]:
        return plan_repairs(node, observed)

    def review(self, node: NodeState, began: NodeState, observed: Observed) -> Review:
        return review_round(node, began, observed)

    def failures(self, observed: Observed) -> Sequence[Notice]:
        return list(observed.failures.values())
