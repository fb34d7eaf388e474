"""Where the standby puts a container. It keeps one off the CPUs of others, and gives it no claim."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from pinfold.model.cpuset import NO_CPUS, CpuSet


@dataclass(frozen=True, slots=True)
class Holdings:
    pool: CpuSet  # As the agent last noted it, which can be a moment behind the grants.
    usable: CpuSet  # All that pods may have.
    shares: Mapping[str, CpuSet]  # The CPUs of every grant, by token.
    transit: CpuSet = NO_CPUS  # Those that claims hold for a move.

    def within(self, allowed: CpuSet) -> "Holdings":
        """An admin may have narrowed the pods' cgroup since. On cgroup v1, a wider cpuset fails the start."""
        return Holdings(self.pool & allowed, self.usable & allowed or allowed, self.shares, self.transit)

    def shared_cpus(self) -> CpuSet:
        """As for the agent, claims are the last to be intruded on."""
        claimed = CpuSet.union(self.shares.values()) | self.transit
        return self.pool - claimed or self.usable - claimed or self.pool

    def is_claimant(self, tokens: Collection[str]) -> bool:
        return any(token and token in self.shares for token in tokens)

    def without_others(self, cpus: CpuSet, tokens: Collection[str]) -> CpuSet:
        """What is left to a container that has `cpus`, of which a claim may have taken some since."""
        own = CpuSet.union(self.shares.get(token, NO_CPUS) for token in tokens if token) & self.usable
        if not own <= cpus:  # Its own claim has moved.
            return own
        others = CpuSet.union(held for token, held in self.shares.items() if token not in tokens)
        return cpus - others - (self.transit - own) or self.shared_cpus() or cpus
