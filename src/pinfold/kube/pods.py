"""The claims that one node's pods name."""

from collections.abc import Iterator

from pinfold.kube.client import Client, Object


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
