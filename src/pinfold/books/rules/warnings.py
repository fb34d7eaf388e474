"""What is said of accounts that are not in order, and how soon."""

from pinfold.model.books import Account, Uncovered, spell
from pinfold.model.notice import Notice

_BRIEFLY_SECONDS = 3.0
_GRACE_SECONDS = 40.0  # Beyond a pod's default time to end.


def patience(account: Account) -> float:
    """The seconds for which a shortfall must last before it is told.

    What is withheld explains so much. More may be a pod that was deleted by force, and is still ending.
    """
    return _BRIEFLY_SECONDS if account.shortfall <= account.withheld else _GRACE_SECONDS


def shortfall_notice(account: Account) -> Notice:
    name = account.resource
    requested, pool, short = (
        spell(name, one) for one in (account.requested, account.pool, account.shortfall)
    )
    message = (
        f"containers without a claim request {requested} of {name}, and their pool has {pool}; move pods "
        f"that request {short} to other nodes, or give the pool back what is drained, reserved or claimed"
    )
    return Notice("PoolShortfall", message)


def uncovered_notice(resource: str, uncovered: Uncovered) -> Notice:
    claimed, lacking = spell(resource, uncovered.claimed), spell(resource, uncovered.lacking)
    message = (
        f"the pod's claims take {claimed} of {resource}, and its requests leave {lacking} of that uncovered, "
        f"so quotas and autoscalers miss it; recreate the pod with {lacking} more in requests.{resource}"
    )
    return Notice("ClaimNotCovered", message, uncovered.pod)
