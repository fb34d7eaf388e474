"""The webhook that gives claims to ordinary pods. Their templates are made once they are stored."""

from pinfold.admission.pod_claims import PodClaims
from pinfold.admission.reviews import Admitted
from pinfold.admission.rules.pinning import json_patch
from pinfold.kube.client import Object


async def review_pinning(claims: PodClaims, request: Object) -> Admitted:
    namespace, pod = request["namespace"], request["object"]
    pinned = await claims.pinned(namespace, pod)
    await claims.require_room(namespace, pinned.templates)
    return Admitted(pinned.warnings, json_patch(pod, pinned.pod))
