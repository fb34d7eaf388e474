"""Where the standby puts a container. It only ever keeps one off the CPUs of others."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from pinfold.model.cpuset import CpuSet


@dataclass(frozen=True, slots=True)
class Holdings:
    pool: CpuSet  # As the agent last noted it, which can be a moment behind the grants.
    usable: CpuSet  # All that pods may have.
    shares: Mapping[str, CpuSet]  # The CPUs of every grant, by token.

    def within(self, allowed: CpuSet) -> "Holdings":
        """An admin may have narrowed the pods' cgroup since. On cgroup v1, a wider cpuset fails the start."""
        return Holdings(self.pool & allowed, self.usable & allowed or allowed, self.shares)

    def shared_cpus(self) -> CpuSet:
        """As for the agent, claims are the last to be intruded on."""
        claimed = CpuSet.union(self.shares.values())
        return self.pool - claimed or self.usable - claimed or self.pool

    def is_claimant(self, tokens: Collection[str]) -> bool:
        return any(token and token in self.shares for token in tokens)

    def without_others(self, cpus: CpuSet, tokens: Collection[str]) -> CpuSet:
        """What is left to a container that has `cpus`, of which a claim may have taken some since."""
        others = CpuSet.union(held for token, held in self.shares.items() if token not in tokens)
        return cpus - others or self.shared_cpus() or cpus
