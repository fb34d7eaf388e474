"""The webhooks that hold claims, and the pods and templates that make them, to the ClaimQuotas."""

from functools import partial

from pinfold.admission.inventory import Inventory
from pinfold.admission.pod_claims import PodClaims
from pinfold.admission.quotas import Enforcing
from pinfold.admission.reviews import Admitted, Review
from pinfold.admission.rules.amounts import RefusedError
from pinfold.admission.rules.cost import Cost, charges, spec_cost, total
from pinfold.admission.rules.pods import containers, extended_claim, keeps_its_pods
from pinfold.kube.client import Object


def quota_reviews(enforcing: Enforcing, inventory: Inventory, pod_claims: PodClaims) -> dict[str, Review]:
    return {
        "quota": partial(_review_creation, enforcing, inventory, pod_claims),
        "allocation": partial(_review_allocation, enforcing, inventory),
    }


async def _review_creation(
    enforcing: Enforcing, inventory: Inventory, pod_claims: PodClaims, request: Object
) -> Admitted:
    namespace, item = request["namespace"], request["object"]
    catalog = await inventory.catalog()
    if item["kind"] == "ResourceClaim":
        cost = spec_cost(item["spec"], catalog)
    elif item["kind"] == "ResourceClaimTemplate":
        cost = spec_cost(item["spec"]["spec"], catalog)
    elif keeps_its_pods(request):
        return Admitted()
    else:
        # The pod's claims are charged when they are made. This only tells its author now.
        spec, claims = await pod_claims.as_it_will_run(request)
        made = [one["name"] for one in spec.get("resourceClaims") or () if _is_its_own(one, spec)]
        specs = [claims[name] for name in made if name in claims]
        specs += [extended_claim(one, catalog) for one in containers(spec)]
        cost = total(spec_cost(one, catalog) for one in specs)
        # The caller may have no right to read the templates, so their requests go unnamed.
        cost = Cost(cost.amounts, dict.fromkeys(cost.unknown, ""))
    if not cost:
        return Admitted()
    if item["kind"] == "ResourceClaim" and not request.get("dryRun"):
        refusal = await enforcing.admit(namespace, str(item["metadata"]["uid"]), cost)
    elif item["kind"] in ("ResourceClaim", "Pod"):
        refusal = await enforcing.fits_now(namespace, cost)
    else:
        refusal = await enforcing.ever_fits(namespace, cost)
    if refusal:
        raise RefusedError(refusal)
    return Admitted()


async def _review_allocation(enforcing: Enforcing, inventory: Inventory, request: Object) -> Admitted:
    """The scheduler puts the refusal on the pod, and tries again."""
    [(uid, amounts)] = charges([request["object"]], await inventory.catalog()).items()
    if amounts and (refusal := await enforcing.allocate(request["namespace"], uid, amounts)):
        raise RefusedError(refusal)
    return Admitted()


def _is_its_own(entry: Object, spec: Object) -> bool:
    """In a PodGroup a template may stand for the group's claim, which exists already."""
    return bool(entry.get("resourceClaimTemplateName")) and not spec.get("schedulingGroup")
