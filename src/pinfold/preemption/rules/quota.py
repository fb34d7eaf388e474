"""Whether a ClaimQuota would refuse the allocation that a plan makes room for."""

from dataclasses import replace

from pinfold.admission.rules.amounts import added
from pinfold.admission.rules.quota import Usage
from pinfold.diagnose.rules.matching import dig
from pinfold.preemption.rules.cluster import Cluster
from pinfold.preemption.rules.plan import Plan
from pinfold.preemption.rules.preemptor import Preemptor


def quota_refusal(usage: Usage, preemptor: Preemptor, plan: Plan, cluster: Cluster) -> str | None:
    """By then the claims of all victims are free, and those of the other pods with holds are allocated."""
    if not usage.quotas:
        return None

    def stored(one: Preemptor) -> set[str]:
        return {dig(claim, "metadata", "uid") for claim in one.case.claims} & usage.charges.keys()

    gone = {one.uid for one in (*plan.victims, *plan.leaving)}
    gone |= {uid for own in cluster.holds.values() for hold, _ in own for uid in hold.victims}
    displaced = {one.uid for one in plan.displaced}
    freed = set()
    for claim in cluster.claims.values():
        users = {one["uid"] for one in dig(claim, "status", "reservedFor") or ()}
        if users and not (users - gone) & cluster.by_uid.keys():
            freed.add(claim["metadata"]["uid"])
    coming = (stored(one) for uid, one in cluster.holders.items() if uid not in displaced)
    own = stored(preemptor) - usage.allocated
    then = replace(usage, allocated=(usage.allocated - freed).union(*coming) - own, allocating={})
    return then.allocation_refusal("", added(usage.charges[uid] for uid in own))
