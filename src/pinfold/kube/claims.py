"""Reading ResourceClaims: one as one driver sees it, and the names of those on a node."""

from collections.abc import Iterator
from urllib.parse import quote

from pinfold.kube.client import ApiError, Client, Object
from pinfold.kube.paths import DRA
from pinfold.model.claim import SHARING_ANNOTATION, AllocationResult, Claim, ClaimRef, OpaqueConfig
from pinfold.model.device import OWN_DRIVERS

_POD_CLAIM_NAME = "resource.kubernetes.io/pod-claim-name"


async def fetch_claim(client: Client, ref: ClaimRef, driver: str) -> Claim | None:
    """None when the claim is gone, even if another has taken its name."""
    if not ref.namespace or not ref.name:
        # The path would name a collection, and its lack of a UID would read as "gone".
        raise ApiError(0, f"cannot look up claim {ref.uid} without its namespace and name")
    claim = await fetch_named_claim(client, ref.namespace, ref.name, driver)
    return claim if claim is not None and claim.ref == ref else None


async def fetch_named_claim(client: Client, namespace: str, name: str, driver: str) -> Claim | None:
    """Whichever claim has the name now."""
    try:
        claim = await client.get(claim_path(namespace, name))
    except ApiError as error:
        if error.status == 404:
            return None
        raise
    return _read_claim(claim, ClaimRef(namespace, name, claim["metadata"]["uid"]), driver)


def claim_path(namespace: str, name: str) -> str:
    return f"{DRA}/namespaces/{quote(namespace, safe='')}/resourceclaims/{quote(name, safe='')}"


def read_claim(claim: Object, driver: str) -> Claim:
    metadata = claim["metadata"]
    return _read_claim(claim, ClaimRef(metadata["namespace"], metadata["name"], metadata["uid"]), driver)


def _read_claim(claim: Object, ref: ClaimRef, driver: str, *, with_others: bool = True) -> Claim:
    status = claim.get("status") or {}
    allocation = status.get("allocation")
    devices = (allocation or {}).get("devices") or {}
    annotations = claim["metadata"].get("annotations") or {}
    pods = [
        one
        for one in status.get("reservedFor") or ()
        if one["resource"] == "pods" and not one.get("apiGroup")
    ]
    others = {each["driver"] for each in devices.get("results") or ()} - {driver} if with_others else ()
    return Claim(
        ref=ref,
        results=tuple(
            _read_result(each) for each in devices.get("results") or () if each["driver"] == driver
        ),
        configs=tuple(
            _read_config(each)
            for each in devices.get("config") or ()
            if (each.get("opaque") or {}).get("driver") == driver
        ),
        allocated=allocation is not None,
        pod_uids=tuple(pod["uid"] for pod in pods),
        pod_names=tuple(pod.get("name", "") for pod in pods),
        of_other_drivers={
            other: _read_claim(claim, ref, other, with_others=False)
            for other in OWN_DRIVERS
            if other in others
        },
        pod_claim_name=annotations.get(_POD_CLAIM_NAME),
        shared=annotations.get(SHARING_ANNOTATION) == "true"
        or any(consumer["resource"] == "podgroups" for consumer in status.get("reservedFor") or ()),
    )


def _read_result(result: Object) -> AllocationResult:
    return AllocationResult(
        request=result["request"],
        pool=result["pool"],
        device=result["device"],
        share_id=result.get("shareID"),
        consumed={name: str(amount) for name, amount in (result.get("consumedCapacity") or {}).items()},
        admin_access=bool(result.get("adminAccess")),
    )


def _read_config(config: Object) -> OpaqueConfig:
    return OpaqueConfig(
        parameters=config["opaque"].get("parameters"),
        requests=tuple(config.get("requests") or ()),
        from_class=config.get("source") == "FromClass",
    )


async def claim_names_on(client: Client, node_name: str) -> list[tuple[str, str]]:
    """Namespace and name of each."""
    pods = await client.get("/api/v1/pods", {"fieldSelector": f"spec.nodeName={node_name}"})
    return sorted(
        {(pod["metadata"]["namespace"], name) for pod in pods["items"] for name in _claim_names(pod)}
    )


def _claim_names(pod: Object) -> Iterator[str]:
    status = pod.get("status") or {}
    for entry in (
        *(pod["spec"].get("resourceClaims") or ()),
        *(status.get("resourceClaimStatuses") or ()),
        status.get("extendedResourceClaimStatus") or {},
    ):
        if name := entry.get("resourceClaimName"):
            yield name
