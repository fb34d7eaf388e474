"""What the node's CPU grants ask of the host."""

from dataclasses import dataclass

from pinfold.core.state import NodeState
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.tuning import NO_TUNING, Tuning
from pinfold.resources.cpu.rules.state import CpuState


@dataclass(frozen=True, slots=True)
class TunedCpus:
    """Those of one claim that have the same tuning."""

    claim_uid: str
    cpus: CpuSet
    tuning: Tuning


class Desired:
    def __init__(self, node: NodeState) -> None:
        state, machine = CpuState.of(node), node.machine
        offer = state.offer
        self.online = machine.online - node.unplugged
        self.claimed = state.claimed
        self.numa_nodes = tuple(machine.numa_nodes.values())
        self.tuned: list[TunedCpus] = []
        for uid, grant in state.grants.items():
            for tuning in dict.fromkeys(share.tuning for share in grant.shares if share.tuning != NO_TUNING):
                shares = [share for share in grant.shares if share.tuning == tuning]
                # Either place of a moving claim must do on its own. The later one gets the NIC's interrupts.
                if any(share.transit for share in shares):
                    other = CpuSet.union(share.transit or share.cpus for share in shares)
                    self.tuned.append(TunedCpus(uid, other, tuning))
                self.tuned.append(TunedCpus(uid, CpuSet.union(share.cpus for share in shares), tuning))

        self._ordinary = (self.online - machine.isolated) or self.online
        unclaimed = (self._ordinary - self.claimed) or (self.online - self.claimed)
        self.home = (unclaimed - offer.carving.vacated) or unclaimed
        # With no CPU left for the host, it stays where it is.
        self.quiet = CpuSet.union(one.cpus for one in self.tuned if one.tuning.quiet and self.home)
        self._for_pods = machine.usable & self.online
        self._for_sandboxes = self.home & self._for_pods if self.claimed else NO_CPUS
        # No claim can come to these, so a pause container is moved once, and not for each new claim.
        self.for_pauses = (offer.reserved | offer.shared) & self._for_sandboxes or self._for_sandboxes

    @property
    def pci_addresses(self) -> list[str]:
        return [address for one in self.tuned for address in one.tuning.pci_addresses]

    def off_quiet(self, cpus: CpuSet) -> CpuSet:
        """Where something goes whose owner has given it these CPUs."""
        if not cpus & self.quiet:
            return cpus
        if (rest := cpus - self.claimed) & self.online:
            return rest
        return CpuSet.union(node for node in self.numa_nodes if node & cpus) & self.home or self.home

    def of_cgroup(self, cpus: CpuSet) -> CpuSet:
        """One that chooses no CPUs must not gain the isolated ones, which its processes have kept off."""
        if (cpus and not self.online <= cpus) or not self._ordinary & self.quiet:
            return self.off_quiet(cpus)
        return self.off_quiet(self._ordinary)

    def of_pause(self, cpus: CpuSet, *, is_idle: bool) -> CpuSet:
        """Under gVisor or Kata it is not idle. It is ours only while its pod has no container."""
        if not self.for_pauses:
            return cpus
        if not cpus or self._for_pods <= cpus:
            return self.for_pauses if is_idle else self._for_sandboxes
        # Its runtime has placed it, and may have followed the pod's own claim.
        return (cpus - self.claimed or self.for_pauses) if is_idle else cpus
