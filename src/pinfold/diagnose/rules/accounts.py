"""What the nodes' accounts say, and whether admission keeps claims from upsetting them."""

from collections.abc import Iterable, Sequence

from pinfold.diagnose.rules.matching import Object, dig
from pinfold.model.books import Account, spell
from pinfold.model.errors import Problem
from pinfold.model.placeholder import RESOURCES
from pinfold.slices.pool_accounts import SliceAccounts, pool_accounts, slice_accounts

_COVERING_WEBHOOKS = ("raise.pinfold.dev", "cover.pinfold.dev")
_RAISE = "upgrade the chart with controller.enabled=true and admission.uncoveredClaims=raise"


def accounts_by_node(slices: Iterable[Object]) -> dict[str, list[Account]]:
    """Only of nodes whose agent has published."""
    pools: dict[str, list[SliceAccounts]] = {}
    for told in filter(None, map(slice_accounts, slices)):
        pools.setdefault(told.node, []).append(told)
    return {
        node: [accounts[resource] for resource in RESOURCES if resource in accounts]
        for node, pool in sorted(pools.items())
        if (accounts := pool_accounts(pool)) is not None
    }


def shortfall_problem(account: Account) -> Problem:
    requested, pool, shortfall, withheld = (
        spell(account.resource, amount)
        for amount in (account.requested, account.pool, account.shortfall, account.withheld)
    )
    cause = f"pods without a claim request {requested} of {account.resource}, but their pool has {pool}"
    remedy = f"move pods that request {shortfall} to other nodes"
    if not account.withheld:
        return Problem(f"{cause}: they did not all come through the scheduler, or the node shrank", remedy)
    return Problem(
        f"{cause}: they were placed before {withheld} was withheld, "
        "as reserved, drained, unplugged or claimed without a request",
        f"{remedy}, or give back what is withheld, as with `pinfold uncordon`",
    )


def covering_webhook(configurations: Iterable[Object]) -> Object | None:
    webhooks = [webhook for one in configurations for webhook in one.get("webhooks") or ()]
    return next((one for name in _COVERING_WEBHOOKS for one in webhooks if one["name"] == name), None)


def raising_problem(webhook: Object | None, controllers: Sequence[Object]) -> Problem | None:
    """Why a new pod could claim more than it requests. `controllers` are the pods behind the webhook."""
    if webhook is None:
        return Problem("there is no webhook for that", _RAISE)
    namespace = dig(webhook, "clientConfig", "service", "namespace")
    look = f"see `kubectl -n {namespace} describe pods -l app.kubernetes.io/component=controller`"
    ready = [
        pod
        for pod in controllers
        for condition in dig(pod, "status", "conditions") or ()
        if (condition["type"], condition["status"]) == ("Ready", "True")
    ]
    if not ready:
        return Problem("no replica of the controller is ready", look)
    if not dig(webhook, "clientConfig", "caBundle"):
        return Problem(f"the webhook {webhook['name']} has no caBundle", "see the controller's log")
    if "--uncovered-claims=warn" in (ready[0]["spec"]["containers"][0].get("args") or ()):
        return Problem("admission only warns", _RAISE)
    return None
