"""Upgrades a CustomResourceDefinition in place, since deleting one deletes its objects."""

from pinfold.kube.client import Client, Object
from pinfold.lifecycle.rewrite import rewrite

_DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


async def upgrade_definition(client: Client, name: str, spec: Object) -> bool:
    """Says whether it changed. Its metadata stays, as do the keys that the API server adds to a spec."""
    return await rewrite(client, f"{_DEFINITIONS}/{name}", lambda live: live | {"spec": live["spec"] | spec})
