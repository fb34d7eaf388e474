"""Finds the claims that a pod under review will have."""

import re

from pinfold.admission.inventory import Inventory
from pinfold.admission.rules.pinning import Pinned, pin, unpinned
from pinfold.admission.rules.pods import pod_of
from pinfold.kube.client import ApiError, Client, Object
from pinfold.kube.paths import DRA

# Mutation comes before the API server's validation, so a name may be anything.
_NAME = re.compile(r"[a-z0-9][-a-z0-9.]{0,252}")


class PodClaims:
    def __init__(self, client: Client, inventory: Inventory, *, pins: bool) -> None:
        self._client = client
        self._inventory = inventory
        self._pins = pins

    async def pinned(self, namespace: str, pod: Object) -> Pinned:
        labels = (await self._client.get(f"/api/v1/namespaces/{namespace}"))["metadata"].get("labels") or {}
        own = await self.specs(namespace, unpinned(pod)["spec"])
        return pin(pod, labels, own, await self._inventory.catalog())

    async def as_it_will_run(self, request: Object) -> tuple[Object, dict[str, Object]]:
        """A pod's spec and those of its claims, with any that pinning has yet to create."""
        namespace, item = request["namespace"], request["object"]
        pod, templates = pod_of(item), {}
        is_trial = request.get("dryRun") and not request.get("oldObject")  # A resize pins nothing.
        if self._pins and (item["kind"] != "Pod" or is_trial):
            pinned = await self.pinned(namespace, pod)
            templates = pinned.templates
            pod = pod if item["kind"] == "Pod" else pinned.pod
        return pod["spec"], await self.specs(namespace, pod["spec"], templates, pod.get("status"))

    async def specs(
        self,
        namespace: str,
        spec: Object,
        templates: dict[str, Object] | None = None,
        status: Object | None = None,
    ) -> dict[str, Object]:
        """The specs of those that exist, by the pod's names for them."""
        statuses = (status or {}).get("resourceClaimStatuses") or ()
        made = {one["name"]: one.get("resourceClaimName") for one in statuses}
        found = {}
        for entry in spec.get("resourceClaims") or ():
            name, template = entry["name"], entry.get("resourceClaimTemplateName") or ""
            if claim := entry.get("resourceClaimName") or made.get(name):
                if item := await self._find(namespace, "resourceclaims", claim):
                    found[name] = item["spec"]
            elif templates and template in templates:
                found[name] = templates[template]
            elif item := await self._find(namespace, "resourceclaimtemplates", template):
                found[name] = item["spec"]["spec"]
        return found

    async def _find(self, namespace: str, collection: str, name: str) -> Object | None:
        if not _NAME.fullmatch(name):
            return None
        try:
            return await self._client.get(f"{DRA}/namespaces/{namespace}/{collection}/{name}")
        except ApiError as error:
            if error.status != 404:
                raise
            return None
