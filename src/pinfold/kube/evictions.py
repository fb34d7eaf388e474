"""The Eviction API, which honours a pod's grace period and its disruption budget."""

from urllib.parse import quote

from pinfold.kube.client import Client


async def evict(client: Client, namespace: str, name: str, uid: str, *, dry_run: bool = False) -> None:
    """Fails with 429 if a budget forbids it, and with 409 if another pod has the name by now."""
    body = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name, "namespace": namespace},
        "deleteOptions": {"preconditions": {"uid": uid}},
    }
    path = f"/api/v1/namespaces/{quote(namespace, safe='')}/pods/{quote(name, safe='')}/eviction"
    await client.create(path, body, dry_run=dry_run, patient=False)
