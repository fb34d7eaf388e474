"""The webhook that gives claims to ordinary pods."""

from pinfold.admission.pod_claims import PodClaims
from pinfold.admission.reviews import Admitted
from pinfold.admission.rules.pinning import json_patch
from pinfold.admission.templates import provide
from pinfold.kube.client import Client, Object


async def review_pinning(client: Client, claims: PodClaims, request: Object) -> Admitted:
    namespace, pod = request["namespace"], request["object"]
    pinned = await claims.pinned(namespace, pod)
    if not request.get("dryRun"):
        for name, spec in pinned.templates.items():
            await provide(client, namespace, name, spec)
    return Admitted(pinned.warnings, json_patch(pod, pinned.pod))
