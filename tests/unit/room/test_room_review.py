"""The webhook only reads, and sets no gate that nobody would lift."""

import pytest

from pinfold.controller.metrics import ControllerMetrics
from pinfold.kube.client import Client
from pinfold.kube.credentials import Credentials
from pinfold.room.making import MakingRoom
from testing.stub_api import StubApi
from testing.waiting import running, until
from tests.chart.test_chart import objects

OWN = "/api/v1/namespaces/own"
MARK = f"{OWN}/configmaps/pinfold-no-controller"
LABELS = {"name": "pinfold", "instance": "pinfold", "component": "agent"}
TERM = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n"]}]}
ON_NODE = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [TERM]}}}


def agent(**spec):
    labels = {f"app.kubernetes.io/{key}": value for key, value in LABELS.items()}
    containers = [{"name": "agent", "resources": {"requests": {"cpu": "100m"}}}]
    return {"metadata": {"namespace": "own", "labels": labels}, "spec": {"containers": containers} | spec}


@pytest.mark.parametrize(
    ("case", "is_gated"),
    [("full", True), ("roomy", True), ("turned off", False), ("rolled back", False), ("elsewhere", False)],
)
async def test_a_gate_is_set_only_by_a_controller_that_stays(case, is_gated):
    async with StubApi() as api, Client(Credentials(api.url)) as client:
        allocatable = {"cpu": "200m" if case == "roomy" else "199m", "pods": "110"}
        api.put("/api/v1/nodes/n", {"status": {"allocatable": allocatable}})
        for path in (f"{OWN}/pods/old", "/api/v1/pods/old"):
            api.put(path, agent(nodeName="n"))
        if case == "turned off":
            api.put(MARK, {})
        if case == "rolled back":
            api.refused[MARK] = 403
        room = MakingRoom(client, "own", "pinfold", ControllerMetrics().reconciles)
        async with running(room.run()):
            await until(lambda: api.requests.count(("GET", f"{OWN}/pods")) == 2)  # The list and the watch.
            pod = agent(affinity=ON_NODE, schedulingGates=[{"name": "other"}])
            admitted = await room.review({"namespace": "x" if case == "elsewhere" else "own", "object": pod})

    gates = [{"name": "other"}, {"name": "pinfold.dev/room"}]
    assert [one["value"] for one in admitted.patch] == ([gates] if is_gated else [])
    assert {method for method, _ in api.requests} == {"GET"}


@pytest.fixture(params=["pinfold", "pinfold-standby"])
def holds(request):
    return objects()["DaemonSet", request.param]["spec"]["template"]["spec"]["topologySpreadConstraints"]


async def test_the_webhook_takes_the_charts_hold_off_and_leaves_other_constraints(holds):
    foreign = {"topologyKey": "zone", "maxSkew": 1, "minDomains": 3, "whenUnsatisfiable": "DoNotSchedule"}
    async with StubApi() as api, Client(Credentials(api.url)) as client:
        api.put("/api/v1/nodes/n", {"status": {"allocatable": {"cpu": "1", "pods": "110"}}})
        api.put(f"{OWN}/pods/old", agent(nodeName="n"))
        room = MakingRoom(client, "own", "pinfold", ControllerMetrics().reconciles)
        async with running(room.run()):
            await until(lambda: api.requests.count(("GET", f"{OWN}/pods")) == 2)
            pod = agent(affinity=ON_NODE, topologySpreadConstraints=[*holds, foreign])
            admitted = await room.review({"namespace": "own", "object": pod})

    assert admitted.patch[0] == {"op": "add", "path": "/spec/topologySpreadConstraints", "value": [foreign]}
