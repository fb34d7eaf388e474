"""Finds the claims that a pod under review will have."""

import asyncio
import re
from collections.abc import Collection
from typing import NamedTuple

import msgspec

from pinfold.admission.inventory import Inventory
from pinfold.admission.rules.amounts import RefusedError
from pinfold.admission.rules.limits import at_most, check_claims
from pinfold.admission.rules.pinning import Pinned, pin, unpinned
from pinfold.admission.rules.pods import pod_of
from pinfold.admission.rules.shapes import named_claim
from pinfold.admission.templates import made_templates, no_room
from pinfold.kube.client import ApiError, Client, Object
from pinfold.kube.paths import DRA
from pinfold.model.claim import SHARING_ANNOTATION

# Mutation comes before the API server's validation, so a name may be anything.
_NAME = re.compile(r"[a-z0-9][-a-z0-9.]{0,252}")
_READS_AT_ONCE = 8  # The lease and the watches need the client's other connections.
_MOST_BYTES = 512 << 10


class Claims(NamedTuple):
    """Those of one pod, by its names for them."""

    specs: dict[str, Object]  # Of those that exist or that the leader will make.
    shared: Collection[str]  # Other pods may use these at the same time.


class PodClaims:
    def __init__(self, client: Client, inventory: Inventory, *, pins: bool) -> None:
        self._client = client
        self._inventory = inventory
        self._pins = pins
        self._reading = asyncio.Semaphore(_READS_AT_ONCE)

    async def pinned(self, namespace: str, pod: Object) -> Pinned:
        # One that does not exist looks like one without labels.
        found = await self._get(f"/api/v1/namespaces/{namespace}") or {"metadata": {}}
        own = await self.specs(namespace, unpinned(pod)["spec"])
        return pin(pod, found["metadata"].get("labels") or {}, own, await self._inventory.catalog())

    async def require_room(self, namespace: str, templates: Collection[str]) -> None:
        """Refuses a pod whose templates the leader would not make."""
        missing = [
            one for one in templates if not await self.find(DRA, namespace, "resourceclaimtemplates", one)
        ]
        if missing:
            async with self._reading:
                made = await made_templates(self._client, namespace)
            if problem := no_room(len(made) + len(missing)):
                raise RefusedError(problem)

    async def as_it_will_run(self, request: Object) -> tuple[Object, dict[str, Object]]:
        """A pod's spec and those of its claims, with any that pinning has yet to give it."""
        namespace, item = request["namespace"], request["object"]
        pod = pod_of(item)
        if self._pins and item["kind"] != "Pod":
            pod = (await self.pinned(namespace, pod)).pod
        return pod["spec"], await self.specs(namespace, pod["spec"], status=pod.get("status"))

    async def specs(self, namespace: str, spec: Object, status: Object | None = None) -> dict[str, Object]:
        return (await self.read(namespace, spec, status)).specs

    async def read(self, namespace: str, spec: Object, status: Object | None = None) -> Claims:
        statuses = (status or {}).get("resourceClaimStatuses") or ()
        made = {one["name"]: one.get("resourceClaimName") for one in statuses}
        found, shared, size = {}, set(), 0
        for entry in spec.get("resourceClaims") or ():
            name, template = entry["name"], entry.get("resourceClaimTemplateName") or ""
            if claim := entry.get("resourceClaimName") or made.get(name):
                if item := await self.find(DRA, namespace, "resourceclaims", claim):
                    found[name] = item["spec"]
                    if entry.get("resourceClaimName") and _is_shared(item):
                        shared.add(name)
            elif item := await self.find(DRA, namespace, "resourceclaimtemplates", template):
                found[name] = item["spec"]["spec"]
            elif self._pins and (generated := named_claim(template)):
                found[name] = generated
            size += len(msgspec.json.encode(found.get(name)))
            at_most(_MOST_BYTES, size, "bytes of claims")
        check_claims(found.values())
        return Claims(found, shared)

    async def find(self, group: str, namespace: str, collection: str, name: str) -> Object | None:
        """Reviews read through this and `list_all`, which let only a few requests out at once."""
        if not _NAME.fullmatch(name):
            return None
        return await self._get(f"{group}/namespaces/{namespace}/{collection}/{name}")

    async def list_all(self, path: str) -> list[Object]:
        async with self._reading:
            return await self._client.list_all(path)

    async def _get(self, path: str) -> Object | None:
        try:
            async with self._reading:
                return await self._client.get(path)
        except ApiError as error:
            if error.status != 404:
                raise
            return None


def _is_shared(claim: Object) -> bool:
    return (claim["metadata"].get("annotations") or {}).get(SHARING_ANNOTATION) == "true"
