"""The webhook that holds claims, and the pods and templates that make them, to the ClaimQuotas."""

from pinfold.admission.inventory import Inventory
from pinfold.admission.pod_claims import PodClaims
from pinfold.admission.quotas import Reserving
from pinfold.admission.reviews import Admitted
from pinfold.admission.rules.amounts import RefusedError
from pinfold.admission.rules.cost import spec_cost, total
from pinfold.admission.rules.pods import containers, extended_claim, keeps_its_pods
from pinfold.admission.rules.quota import Applicant
from pinfold.kube.client import Object


async def review_quota(
    reserving: Reserving, inventory: Inventory, pod_claims: PodClaims, request: Object
) -> Admitted:
    namespace, item = request["namespace"], request["object"]
    catalog, metadata = await inventory.catalog(), item["metadata"]
    uid = None
    if item["kind"] == "ResourceClaim":
        cost = spec_cost(item["spec"], catalog)
        uid = None if request.get("dryRun") else metadata["uid"]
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
    if not cost:
        return Admitted()
    if item["kind"] in ("ResourceClaim", "Pod"):
        refusal = await reserving.refusal(namespace, Applicant(metadata.get("name", ""), cost, uid))
    else:
        refusal = await reserving.never_fits(namespace, cost)
    if refusal:
        raise RefusedError(refusal)
    return Admitted()


def _is_its_own(entry: Object, spec: Object) -> bool:
    """In a PodGroup a template may stand for the group's claim, which exists already."""
    return bool(entry.get("resourceClaimTemplateName")) and not spec.get("schedulingGroup")
