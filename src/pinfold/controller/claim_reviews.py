"""The webhooks for claims, their templates and their classes. They read and write nothing."""

from pinfold.admission.reviews import Admitted, Review
from pinfold.admission.rules.amounts import RefusedError
from pinfold.kube.client import Object
from pinfold.model.errors import ClaimError
from pinfold.resources.parameters import claim_problems, class_problems, guarded, guarded_as


def claim_reviews() -> dict[str, Review]:
    return {"parameters": _check_parameters, "guards": _add_guards}


async def _check_parameters(request: Object) -> Admitted:
    kind, spec = request["object"]["kind"], request["object"].get("spec") or {}
    if kind == "DeviceClass":
        problems = class_problems(spec)
    else:
        claim = (spec.get("spec") or {}) if kind == "ResourceClaimTemplate" else spec
        problems = claim_problems(claim.get("devices") or {})
    if problem := next(problems, None):
        raise RefusedError(problem)
    return Admitted()


async def _add_guards(request: Object) -> Admitted:
    devices = request["object"]["spec"].get("devices") or {}
    if old := request.get("oldObject"):
        # The spec is immutable, and a manifest that is applied again lacks what we added.
        wanted = guarded_as(old["spec"].get("devices") or {}, devices)
    else:
        try:
            wanted = guarded(request["namespace"], devices)
        except ClaimError:  # The other webhook refuses it, with the cause.
            return Admitted()
    if not wanted or wanted == devices.get("requests"):
        return Admitted()
    return Admitted(patch=[{"op": "add", "path": "/spec/devices/requests", "value": wanted}])
