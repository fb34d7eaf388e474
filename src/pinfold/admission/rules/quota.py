"""What a namespace's ClaimQuotas let through. Only a claim that is stored can cause a refusal."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from pinfold.admission.rules.amounts import Amounts, Object, added, read_all, spell, spell_all
from pinfold.admission.rules.catalog import Catalog
from pinfold.admission.rules.cost import Cost, charges

QUOTA_LABEL, ENFORCED = "pinfold.dev/quota", "enforced"
# The scheduler puts it on a claim just before it writes the allocation.
_ALLOCATING = "resource.kubernetes.io/delete-protection"


@dataclass(frozen=True, slots=True)
class Quota:
    name: str
    hard: Amounts

    @classmethod
    def of(cls, quota: Object) -> Self:
        return cls(quota["metadata"]["name"], read_all(quota["spec"]["hard"]))

    def refusal(self, cost: Cost, used: Amounts) -> str | None:
        for resource, request in cost.unknown.items():
            if resource in self.hard:
                return (
                    f"ClaimQuota {self.name} limits {resource}, and "
                    f"{f'request {request}' if request else 'a request'} takes whole devices "
                    "of a kind that no node offers now; name a count and an amount in capacity.requests"
                )
        over = [
            f"{resource}: requested {spell(resource, amount)}, "
            f"used {spell(resource, used.get(resource, 0))}, "
            f"limited to {spell(resource, self.hard[resource])}"
            for resource, amount in sorted(cost.amounts.items())
            if resource in self.hard and used.get(resource, 0) + amount > self.hard[resource]
        ]
        if not over:
            return None
        return f"exceeds ClaimQuota {self.name} ({'; '.join(over)}); ask for less, delete claims, or raise it"


def counted_status(quota: Object, used: Amounts, *, is_enforced: bool) -> Object:
    return {
        "state": "Enforced" if is_enforced else "NamespaceNotLabelled",
        "used": spell_all(dict.fromkeys(quota["spec"]["hard"], 0) | used),
        "reserved": [],  # Still part of the API, though nothing is reserved.
        "observedGeneration": quota["metadata"]["generation"],
    }


def refusal(quotas: Iterable[Quota], cost: Cost, used: Amounts) -> str | None:
    return next(filter(None, (one.refusal(cost, used) for one in quotas)), None)


@dataclass(frozen=True, slots=True)
class Usage:
    """A namespace's quotas and its stored claims, which are by UID."""

    quotas: Sequence[Quota] = ()
    charges: Mapping[str, Amounts] = field(default_factory=dict)
    used: Amounts = field(default_factory=dict)
    allocated: frozenset[str] = frozenset()
    allocating: Mapping[str, int] = field(default_factory=dict)  # Their resource versions.

    @classmethod
    def of(cls, quotas: Sequence[Quota], claims: Sequence[Object], catalog: Catalog) -> Self:
        found = charges(claims, catalog)
        allocated = frozenset(
            one["metadata"]["uid"] for one in claims if (one.get("status") or {}).get("allocation")
        )
        allocating = {
            metadata["uid"]: int(metadata["resourceVersion"])
            for metadata in (one["metadata"] for one in claims)
            if _ALLOCATING in (metadata.get("finalizers") or ()) and metadata["uid"] not in allocated
        }
        return cls(quotas, found, added(found.values()), allocated, allocating)

    def limited(self, amounts: Amounts) -> Amounts:
        return {name: size for name, size in amounts.items() if any(name in one.hard for one in self.quotas)}

    def refusal(self, cost: Cost, besides: Iterable[Amounts] = ()) -> str | None:
        return refusal(self.quotas, cost, added([self.used, *besides]))

    def allocation_refusal(self, uid: str, amounts: Amounts) -> str | None:
        """A claim must fit beside those that are allocated, and those whose allocation began before its own.

        An allocation is stored only if its claim still has the version that was reviewed. So of two that
        are under way at once, the later version has always seen the earlier, whichever replica was asked.
        """
        own = self.allocating.get(uid)
        earlier = {other for other, version in self.allocating.items() if own is None or version < own}
        ahead = added(self.charges[other] for other in (self.allocated | earlier) - {uid})
        return refusal(self.quotas, Cost(amounts), ahead)
