"""RDT's part of the node's state: what is wanted of resctrl, and how it stood after the last pass."""

from dataclasses import dataclass, replace
from typing import ClassVar

from pinfold.config.rdt import RdtConfig
from pinfold.core.state import NodeState, ResourceState
from pinfold.resources.cpu.rules.state import CpuState
from pinfold.resources.rdt.rules.grant import CacheGrant
from pinfold.resources.rdt.rules.observed import Desired, held_cpus
from pinfold.resources.rdt.rules.offer import CacheCapacity
from pinfold.resources.rdt.rules.rc_conf import RcConf
from pinfold.resources.rdt.rules.report import Report
from pinfold.resources.rdt.rules.resctrl import FeatureState

_UNREAD = Report(FeatureState.NO, FeatureState.NO, absence="resctrl has not been read yet")


@dataclass(frozen=True, kw_only=True)
class RdtState(ResourceState[CacheGrant]):
    NAME: ClassVar[str] = "rdt"

    config: RdtConfig
    conf: RcConf | None = None  # None: unknown or unreadable, so the last good one stays.
    report: Report = _UNREAD
    was_mounted: bool = False
    known_capacity: CacheCapacity = _UNREAD.capacity  # Of the last pass that finished.

    @property
    def is_read(self) -> bool:
        return self.report is not _UNREAD

    @property
    def is_mount_lost(self) -> bool:
        """Whether resctrl has been in use and is out of reach now, so that no claim's mask is in force."""
        return self.was_mounted and self.is_read and self.report.absence is not None

    @property
    def capacity(self) -> CacheCapacity:
        """Without the mount the devices stay, tainted: only so can their pods be evicted."""
        return self.known_capacity if self.is_mount_lost else self.report.capacity

    def after(self, report: Report) -> "RdtState":
        if report.failure:  # It tells nothing of the groups, which are most likely as they were.
            before = self.report
            report = replace(report, groups=before.groups, managed=before.managed, masks=before.masks)
        is_whole = not report.absence and not report.failure
        return replace(
            self,
            report=report,
            was_mounted=self.was_mounted or report.absence is None,
            known_capacity=report.capacity if is_whole else self.known_capacity,
        )

    def masks(self, grant: CacheGrant) -> dict[int, int]:
        """By L3. A mask moves when others are repacked, so no record has it."""
        return {hold.l3: self.report.masks[hold] for hold in grant.holds if hold in self.report.masks}


def desired(node: NodeState) -> Desired:
    state = RdtState.of(node)
    cpus = {uid: grant.held for uid, grant in CpuState.of(node).grants.items()} if state.grants else {}
    holds = held_cpus(state.grants.values(), cpus, node.machine)
    return Desired(state.config.budget, holds, state.config.shared_bandwidth)
