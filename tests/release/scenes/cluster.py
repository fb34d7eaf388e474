"""What the controller leaves in the API server: statuses, taint rules, a quota's books and a template."""

import asyncio
import re
import tempfile
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from tests.release import adapter, fixtures
from tests.release.adapter import NODE_NAME, until
from tests.release.program import COMMAND
from tests.release.scenes import node, objects
from tests.release.scenes.objects import DRA, GROUP, NAMESPACE, PATCHES, SLICES

RULES = f"{DRA}/devicetaintrules"
CLAIMS = f"{DRA}/namespaces/{NAMESPACE}/resourceclaims"
TEMPLATES = f"{DRA}/namespaces/{NAMESPACE}/resourceclaimtemplates"
QUOTAS = f"{GROUP}/namespaces/{NAMESPACE}/claimquotas"
_KINDS = (
    *("leases", "secrets", "namespaces", "devicetaintrules", "resourceclaimtemplates", "claimquotas"),
    *("mutatingwebhookconfigurations", "validatingwebhookconfigurations"),
)
_GPUS = {"driver": "gpu.example.com", "nodeName": NODE_NAME, "pool": {"name": NODE_NAME, "generation": 1}}
_SURROUNDINGS = node.CLUSTER | {
    f"{DRA}/deviceclasses/dra.memory": {
        "spec": {
            "selectors": objects.selectors(
                'device.driver == "dra.memory" && '
                'device.attributes["resource.kubernetes.io"].?hugeTLB.orValue(true) == false'
            )
        }
    },
    f"{SLICES}/gpus": {"spec": _GPUS | {"devices": [{"name": "gpu-0"}]}},
    f"/api/v1/namespaces/{NAMESPACE}": {"metadata": {"labels": {"pinfold.dev/quota": "enforced"}}},
    # Empty, since a recorded key would be a secret in the repository, and its certificate would expire.
    "/api/v1/namespaces/kube-system/secrets/pinfold-admission": {},
    "/api/v1/namespaces/kube-system/configmaps/pinfold-admission": {},
}
PINNED_POD = {
    "kind": "Pod",
    "metadata": {
        "name": "auto",
        "annotations": {"pinfold.dev/cpus": "main=2", "pinfold.dev/memory": "local"},
    },
    "spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "2", "memory": "64Mi"}}}]},
}


def wanting(name, cpus, memory):
    amounts = {"dra.cpu": {"dra.cpu/cpu": str(cpus)}, "dra.memory": {"size": memory}}
    requests = [
        {"name": one[4:], "exactly": {"deviceClassName": one, "capacity": {"requests": amount}}}
        for one, amount in amounts.items()
    ]
    metadata = {"namespace": NAMESPACE, "name": name, "uid": f"uid-{name}"}
    return {"kind": "ResourceClaim", "metadata": metadata, "spec": {"devices": {"requests": requests}}}


@dataclass
class Controller:
    api: object
    port: int
    webhook_port: int

    async def get(self, path):
        async with aiohttp.request("GET", f"http://127.0.0.1:{self.port}{path}") as response:
            return response.status, await response.text()

    async def review(self, webhook, item):
        request = {"uid": "review", "namespace": NAMESPACE, "operation": "CREATE", "object": item}
        url = f"https://127.0.0.1:{self.webhook_port}/{webhook}"
        async with (
            aiohttp.ClientSession() as http,
            http.post(url, json={"request": request}, ssl=False) as reply,
        ):
            return (await reply.json())["response"]

    async def metrics(self):
        text = (await self.get("/metrics"))[1]
        return dict(re.findall(r"^# TYPE (pinfold_\w+)(?<!_created) (\w+)$", text, re.MULTILINE))

    async def ready(self):
        async with asyncio.timeout(60):
            while True:
                await asyncio.sleep(0.1)
                try:
                    if (await self.get("/readyz"))[0] == 200:
                        return
                except aiohttp.ClientConnectionError:
                    continue


@asynccontextmanager
async def controller(stored):
    with tempfile.TemporaryDirectory() as folder:
        async with adapter.api_serving(*_KINDS) as api:
            objects.put_all(api, _SURROUNDINGS | stored)
            # The stub does not show a namespace's objects in the cluster-wide list by itself.
            api.put(f"{GROUP}/claimquotas/team", stored[f"{QUOTAS}/team"])
            running = Controller(api, adapter.free_port(), adapter.free_port())
            kubeconfig = adapter.write_kubeconfig(Path(folder, "kubeconfig"), {"server": api.url})
            process = await asyncio.create_subprocess_exec(
                *(
                    *COMMAND,
                    "controller",
                    "--kubeconfig",
                    kubeconfig,
                    "--pin-pods",
                    "--claim-quotas",
                    "--v=0",
                ),
                *(f"--bind-address=127.0.0.1:{running.port}", f"--webhook-port={running.webhook_port}"),
            )
            try:
                await running.ready()
                yield running
            finally:
                if process.returncode is None:
                    process.kill()
                await process.wait()


def of_the_agent():
    return {path: item for path, item in fixtures.load("node")["objects"].items() if path.startswith(SLICES)}


async def record():
    patches = {
        path: item for path, item in fixtures.load("node")["objects"].items() if path.startswith(PATCHES)
    }
    patches[f"{PATCHES}/gpu"] = objects.patch(
        "gpu",
        filter={"driver": "gpu.example.com", "nodeSelector": {"example.com/rack": "r7"}},
        taints=[{"key": "example.com/broken", "value": "fan", "effect": "NoExecute"}],
    )
    hard = {"cpu": 10, "memory": "32Gi", "hugepages-2Mi": "1Gi", "cache-ways": 4}
    quota = {"metadata": {"namespace": NAMESPACE, "generation": 2}, "spec": {"hard": hard}, "status": {}}
    stored = {path: item | {"status": {}} for path, item in patches.items()}
    stored |= {f"{QUOTAS}/team": quota, f"{CLAIMS}/counted": wanting("counted", 3, "1Gi")}
    async with controller(of_the_agent() | stored) as running:
        api = running.api
        await until(lambda: all(one["status"] for one in api.items(PATCHES) + api.items(QUOTAS)), 30)
        assert (await running.review("quota", wanting("admitted", 2, "512Mi")))["allowed"]
        assert (await running.review("pin", PINNED_POD))["allowed"]
        left = objects.stored(api, PATCHES, RULES, QUOTAS, CLAIMS, TEMPLATES)
        fixtures.save("cluster", {"objects": left, "metrics": await running.metrics()})
