"""What the controller and `pinfold explain` both read for a decision."""

from pinfold.diagnose.cluster import Known, answer, segment, unless
from pinfold.diagnose.rules.wants import Answers, expressions_of
from pinfold.kube.client import Client, Object
from pinfold.preemption.rules.cluster import Cluster
from pinfold.preemption.rules.pods import Pod
from pinfold.preemption.rules.volumes import Volume

NAMESPACES = "/api/v1/namespaces"
BUDGETS = "/apis/policy/v1/poddisruptionbudgets"
_STORAGE = "/apis/storage.k8s.io/v1"
CSI_NODES = f"{_STORAGE}/csinodes"


async def with_holders(answers: Answers, cluster: Cluster, known: Known) -> Answers:
    """Adds what the selectors of the pods with holds say of their nodes' devices."""
    more = {expression: dict(found) for expression, found in answers.items()}
    for node in cluster.holds.keys() & cluster.nodes.keys():
        holders = filter(None, (cluster.holders.get(pod.uid) for _, pod in cluster.holds[node]))
        requests = [request for one in holders for request in one.case.requests]
        if expressions := [one for one in expressions_of(requests) if one not in answers]:
            parts = cluster.devices.on(cluster.nodes[node])
            for expression, found in (await answer(expressions, parts, known)).items():
                more.setdefault(expression, {}).update(found)
    return more


async def read_volumes(client: Client, pod: Pod) -> list[Volume]:
    async def find(collection: str, name: str | None) -> Object | None:
        return await unless([404], client.get(f"{collection}/{segment(name)}")) if name else None

    volumes = []
    for name in filter(None, pod.volumes):
        claim = await find(f"{NAMESPACES}/{pod.namespace}/persistentvolumeclaims", name)
        spec = claim["spec"] if claim else {}
        if spec.get("volumeName"):
            volumes.append(Volume(name, claim, await find("/api/v1/persistentvolumes", spec["volumeName"])))
            continue
        storage_class = await find(f"{_STORAGE}/storageclasses", spec.get("storageClassName"))
        provisioner = storage_class["provisioner"] if storage_class else ""
        driver = None if "/" in provisioner else await find(f"{_STORAGE}/csidrivers", provisioner)
        volumes.append(Volume(name, claim, None, storage_class, driver))
    return volumes
