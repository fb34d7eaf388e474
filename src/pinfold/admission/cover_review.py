"""The webhooks that hold a pod's requests to its claims."""

from functools import partial

from pinfold.admission.inventory import Inventory
from pinfold.admission.pod_claims import PodClaims
from pinfold.admission.reviews import Admitted, Review
from pinfold.admission.rules.amounts import RefusedError
from pinfold.admission.rules.cover import shortfalls
from pinfold.admission.rules.pods import keeps_its_pods
from pinfold.config.programs import Cover
from pinfold.kube.client import Object


def cover_reviews(cover: Cover, inventory: Inventory, pod_claims: PodClaims) -> dict[str, Review]:
    return {} if cover is Cover.OFF else {"cover": partial(_check, cover, inventory, pod_claims)}


async def _check(cover: Cover, inventory: Inventory, pod_claims: PodClaims, request: Object) -> Admitted:
    if keeps_its_pods(request):
        return Admitted()
    spec, claims = await pod_claims.as_it_will_run(request)
    problems = shortfalls(spec, claims, await inventory.catalog())
    # A LimitRange or a webhook may yet add to the requests in a workload's template.
    if problems and cover is Cover.DENY and request["object"]["kind"] == "Pod":
        raise RefusedError(". Also, ".join(problems))
    missing = [one["name"] for one in spec.get("resourceClaims") or () if one["name"] not in claims]
    unchecked = [f"claim {name} does not exist yet, so no requests were checked for it" for name in missing]
    return Admitted(problems + unchecked)
