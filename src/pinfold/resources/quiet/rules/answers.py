"""The answers of quiet CPUs to the core's questions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Never

from pinfold.core.rules import Plan, Review, Rules
from pinfold.core.state import NodeState
from pinfold.model.claim import Claim, PreparedDevice
from pinfold.model.cpuset import CpuSet
from pinfold.model.device import Device
from pinfold.model.errors import Problem
from pinfold.model.granted import Granted
from pinfold.model.notice import Notice
from pinfold.model.tuning import Tuned
from pinfold.resources.cpu.rules.state import CpuState
from pinfold.resources.quiet.rules.desired import Desired
from pinfold.resources.quiet.rules.disturbances import disturbances
from pinfold.resources.quiet.rules.plan import plan_writes
from pinfold.resources.quiet.rules.settings import BANS, POWER, Kind, Observed, Write
from pinfold.resources.quiet.rules.state import QuietState
from pinfold.resources.quiet.rules.wanted import Wanted

_NO_HOME = "no CPU is left for the host; bring its reserved CPUs online"
_NOT_RESERVED = Problem(
    "quietCPUs is on, but no CPU is reserved for the host, so none is offered as quiet",
    "set reservedCPUs, or the kubelet's reservedSystemCPUs",
)


class QuietRules(Rules[Never, Observed, Write]):
    name = QuietState.NAME
    noun = "quiet CPUs"

    def inputs(self, node: NodeState) -> tuple[object, ...]:
        cpu = CpuState.of(node)
        is_heard = node.in_sync if cpu.grants else None
        return cpu.grants, cpu.offer, node.machine, node.unplugged, node.kubelet, is_heard

    def plan(self, node: NodeState, observed: Observed) -> Plan[Write]:
        return Plan(plan_writes(Desired(node), observed))

    def review(self, node: NodeState, began: NodeState, observed: Observed) -> Review:
        problem = next(iter(observed.failures.values()), "")
        standing = [Notice("HostSettingFailed", f"{problem}; the agent keeps trying")] if problem else []
        if cause := not_offered(node):
            standing.append(Notice("QuietNotOffered", cause))
        is_undone = not (observed.notes or problem)
        node = node.having(replace(QuietState.of(node), is_undone=is_undone, problem=problem))
        node = node.having(replace(CpuState.of(node), tuned=dict(_verdicts(began, observed))))
        return Review(node, standing=standing, is_final=not problem)

    # It has no driver, so nothing is published and no claim comes.

    def devices(self, node: NodeState) -> Sequence[Device]:
        return ()

    def allocate(self, node: NodeState, claim: Claim, secret: str) -> Never:
        raise AssertionError(claim.ref)

    def renew(self, node: NodeState, held: Never, claim: Claim, secret: str) -> None:
        return None

    def prepared(self, grant: Never) -> Sequence[PreparedDevice]:
        return grant

    def status(self, node: NodeState, grant: Never) -> Granted:
        return grant


def not_offered(node: NodeState) -> Problem | None:
    is_lacking = QuietState.of(node).is_enabled and node.kubelet and not CpuState.of(node).offer.reserved
    return _NOT_RESERVED if is_lacking else None


def _verdicts(node: NodeState, observed: Observed) -> Iterator[tuple[str, Tuned]]:
    desired, state = Desired(node), CpuState.of(node)
    wanted = Wanted(desired, observed)
    for uid in dict.fromkeys(one.claim_uid for one in desired.tuned):
        quiet = CpuSet.union(one.cpus for one in desired.tuned if one.claim_uid == uid and one.tuning.quiet)
        causes = [wanted.refusals.get(uid), _NO_HOME if quiet and not desired.home else None]
        # What irqbalance moves onto quiet CPUs is moved off again, so that ban may fail.
        kinds = set(Kind) - POWER - BANS if quiet else set()
        if any(one.tuning.pci_addresses for one in desired.tuned if one.claim_uid == uid):
            kinds.add(Kind.BANNED_IRQS)
        causes += (
            cause
            for setting, cause in observed.failures.items()
            if wanted.owners.get(setting) == uid or setting.kind in kinds
        )
        found = disturbances(quiet, state.offer.offered, node.machine, observed.leftovers)
        yield uid, Tuned(state.grants[uid].held, next(filter(None, causes), ""), tuple(found))
