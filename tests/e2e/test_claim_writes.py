"""Claims whose opaque parameters the API server would respell."""

import asyncio

import pytest

from lab.api import ApiError
from pinfold.kube.claim_writes import set_label
from pinfold.kube.client import Client
from pinfold.kube.credentials import load_credentials


def test_a_claim_that_no_patch_can_change_is_labelled_and_unlabelled(cluster, workloads):
    # The lab's client leaves a space after each colon.
    claim = workloads.claim(
        "spaced", parameters={"cpuConfig": {"sharedPool": True}, "apiVersion": "v1alpha1"}
    )
    path = f"{workloads.claims}/spaced"
    with pytest.raises(ApiError, match="field is immutable"):
        cluster.api.patch(path, {"metadata": {"labels": {"example.com/a": "b"}}})

    async def label(value):
        async with Client(load_credentials(cluster.kubeconfig)) as client:
            await set_label(client, await client.get(path), "example.com/a", value)
            return await client.get(path)

    labelled = asyncio.run(label("b"))
    assert (labelled["metadata"]["labels"], labelled["spec"]) == ({"example.com/a": "b"}, claim["spec"])
    assert "labels" not in asyncio.run(label(None))["metadata"]
