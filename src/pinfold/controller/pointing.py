"""Labels each claim that waits for hugepages with its node, so that no agent need watch all claims."""

from prometheus_client import Counter

from pinfold.controller.queue import WorkQueue
from pinfold.kube.claims import claim_path
from pinfold.kube.client import Client
from pinfold.kube.watch import Mirror
from pinfold.memory.waiting import NODE_LABEL, wanted_label


async def point_agents(client: Client, claims: Mirror, results: Counter) -> None:
    async def label(key: str) -> None:
        if (claim := claims.objects.get(key)) is None:
            return
        metadata = claim["metadata"]
        if (wanted := wanted_label(claim)) != (metadata.get("labels") or {}).get(NODE_LABEL):
            patch = {"resourceVersion": metadata["resourceVersion"], "labels": {NODE_LABEL: wanted}}
            await client.patch(claim_path(metadata["namespace"], metadata["name"]), {"metadata": patch})

    queue = WorkQueue("pointing", label, results)
    claims.listen(queue.add)
    await queue.run()
