"""The webhook for other drivers' ResourceSlices. It never refuses one."""

from pinfold.admission.reviews import Admitted
from pinfold.kube.client import Object
from pinfold.patches.rewriting import Rewriting


async def review_slice(rewriting: Rewriting, request: Object) -> Admitted:
    item = request["object"]
    if (devices := await rewriting.admitted(item)) == (item["spec"].get("devices") or []):
        return Admitted()
    return Admitted(patch=[{"op": "replace", "path": "/spec/devices", "value": devices}])
