"""`pinfold retire`, against a cluster whose DaemonSet rolls out as each test says."""

import copy

import pytest

from pinfold.cli.main import run
from pinfold.kube.client import ApiError
from pinfold.kube.paths import CLAIMS
from pinfold.lifecycle.retirement import Retirement
from pinfold.model.errors import PinfoldError

PATH = "/apis/apps/v1/namespaces/ns/daemonsets/pinfold"
RETIRE = {"name": "PINFOLD_RETIRE", "value": "true"}
HELM = {"manager": "helm"}


def conditions(is_ready):
    return {"conditions": [{"type": "Ready", "status": str(is_ready)}]}


def claim(pod, *, driver="dra.cpu", node="a"):
    allocation = {"devices": {"results": [{"driver": driver, "pool": node}]}}
    status = {"allocation": allocation, "reservedFor": [{"resource": "pods", "name": pod}]}
    return {"metadata": {"namespace": "shop"}, "spec": {}, "status": status}


def unallocated(pod, device_class):
    metadata = {"namespace": "shop", "ownerReferences": [{"kind": "Pod", "name": pod}]}
    requests = [{"exactly": {"deviceClassName": device_class}}]
    return {"metadata": metadata, "spec": {"devices": {"requests": requests}}, "status": {}}


class Cluster:
    """Stands in for the client. Each update of the DaemonSet replaces the pods of the nodes that are up."""

    def __init__(self, *, agent=(), setup=()):
        spec = {
            "initContainers": [{"name": "setup-runtime", "args": list(setup)}],
            "containers": [{"name": "agent", "args": list(agent), "env": [{"name": "NODE_NAME"}]}],
        }
        self.daemon_set = {
            "metadata": {"name": "pinfold", "uid": "u", "generation": 1, "annotations": {}},
            "spec": {
                "selector": {"matchLabels": {"app": "pinfold"}},
                "template": {"spec": spec},
                "updateStrategy": {"rollingUpdate": {"maxSurge": 1}},
            },
            "status": {"observedGeneration": 1, "desiredNumberScheduled": 2},
        }
        self.daemon_set["metadata"]["managedFields"] = [HELM]
        self.nodes = {"a": True, "b": True}
        self.pods = {node: self.new_pod(node) for node in self.nodes}
        self.claims, self.written, self.failures = [], [], []
        self.after_update = lambda: None

    def new_pod(self, node):
        spec = copy.deepcopy(self.daemon_set["spec"]["template"]["spec"]) | {"nodeName": node}
        return {"metadata": {"ownerReferences": [{"uid": "u"}]}, "spec": spec, "status": conditions(True)}

    async def get(self, path):
        if path != PATH:
            raise ApiError(404, "not found")
        return copy.deepcopy(self.daemon_set)

    async def list_all(self, path, _params=None):
        if self.failures:
            raise ApiError(self.failures.pop(), "away")
        nodes = [{"metadata": {"name": name}, "status": conditions(up)} for name, up in self.nodes.items()]
        pods = list(self.pods.values())
        return {"/api/v1/nodes": nodes, CLAIMS: self.claims, "/api/v1/namespaces/ns/pods": pods}[path]

    async def update(self, _path, body):
        before, self.daemon_set = self.daemon_set, body
        if body["spec"] != before["spec"]:
            body["metadata"]["managedFields"] = [HELM, {"manager": "pinfold"}]
            self.written.append(copy.deepcopy(body["spec"]))
            self.pods |= {node: self.new_pod(node) for node, up in self.nodes.items() if up}
            self.after_update()

    def retire(self, names=("pinfold",), timeout=0.01):
        return Retirement(self, "ns", names).run(timeout)


async def test_all_nodes_retire_at_once_and_the_runtime_is_told_too():
    cluster = Cluster(setup=["--require-plugin"])
    assert (await cluster.retire()).warnings() == []
    [spec] = cluster.written
    pod = spec["template"]["spec"]
    assert pod["containers"][0]["env"] == [{"name": "NODE_NAME"}, RETIRE]
    assert pod["initContainers"][0]["env"] == [RETIRE]
    assert spec["updateStrategy"]["rollingUpdate"]["maxSurge"] == "100%"


@pytest.mark.parametrize("driver", ["dra.cpu", "dra.memory", "dra.cache"])
async def test_a_claim_refuses_it_before_any_write(driver):
    cluster = Cluster()
    cluster.claims = [claim("db", driver=driver), claim("db"), claim("api", driver=driver, node="b")]
    with pytest.raises(PinfoldError, match=r"2 pod.* still hold claims: shop/api, shop/db\."):
        await cluster.retire()
    assert cluster.written == []


async def test_claims_that_others_serve_are_no_obstacle_and_pods_that_wait_for_ours_are_named():
    cluster = Cluster()
    cluster.claims = [claim("gpu", driver="gpu.example.com"), claim("theirs", node="without-an-agent")]
    cluster.claims += [unallocated("late", "dra.cpu"), unallocated("other", "gpu.example.com")]
    [warning] = (await cluster.retire()).warnings()
    assert warning.endswith("Delete them: shop/late")


async def test_a_claim_that_arrives_meanwhile_calls_it_off_as_fast_as_it_began():
    cluster = Cluster(setup=["--require-plugin"])
    before = copy.deepcopy(cluster.daemon_set)
    cluster.after_update = lambda: cluster.claims.append(claim("late"))
    with pytest.raises(PinfoldError, match="shop/late"):
        await cluster.retire(timeout=60)
    assert cluster.daemon_set == before
    retiring, recalling, _ = cluster.written
    assert recalling == before["spec"] | {"updateStrategy": retiring["updateStrategy"]}


@pytest.mark.parametrize("fault", ["unready", "old pod", "no pod", "unseen"])
async def test_an_agent_that_has_not_retired_fails_it(fault):
    cluster = Cluster()
    before, old = copy.deepcopy(cluster.daemon_set["spec"]), cluster.pods["b"]

    def spoil():
        if fault == "unready":
            cluster.pods["b"]["status"] = conditions(False)
        elif fault == "old pod":
            cluster.pods["old"] = old
        elif fault == "no pod":
            del cluster.pods["b"]
        else:
            cluster.daemon_set["metadata"]["generation"] += 1

    cluster.after_update = spoil
    where = "b" if fault in ("unready", "old pod") else "some node of the DaemonSet pinfold"
    with pytest.raises(PinfoldError, match=rf"has not retired on {where}\."):
        await cluster.retire()
    assert cluster.daemon_set["spec"] == before


async def test_a_node_that_is_down_is_passed_over_and_named():
    cluster = Cluster()
    cluster.nodes["b"] = False
    [warning] = (await cluster.retire()).warnings()
    assert warning.startswith("These nodes are down")
    assert warning.endswith(": b")


async def test_a_node_that_is_down_and_requires_the_agent_refuses_it():
    cluster = Cluster(setup=["--require-plugin"])
    cluster.nodes["b"] = False
    with pytest.raises(PinfoldError, match=r"requires the agent on 1 node.* down: b\."):
        await cluster.retire()
    assert cluster.written == []


async def test_agents_that_were_retired_by_hand_stay_so_whether_or_not_it_is_refused():
    cluster = Cluster(agent=["--retire"])
    await cluster.retire()
    cluster.claims = [claim("db")]
    with pytest.raises(PinfoldError, match="shop/db"):
        await cluster.retire()
    assert cluster.written == []


async def test_a_refusal_undoes_what_an_earlier_run_left():
    cluster = Cluster()
    before = copy.deepcopy(cluster.daemon_set)
    await cluster.retire()
    cluster.claims = [claim("db")]
    with pytest.raises(PinfoldError, match="shop/db"):
        await cluster.retire()
    assert cluster.daemon_set == before


async def test_a_missing_daemon_set_is_named_and_then_claims_count_on_every_node():
    cluster = Cluster()
    [warning] = (await cluster.retire(["pinfold", "pinfold-metal"])).warnings()
    assert warning.endswith(": pinfold-metal")
    cluster.claims = [claim("db", node="metal-1")]
    with pytest.raises(PinfoldError, match="shop/db"):
        await cluster.retire(["pinfold-metal"])


async def test_it_outlasts_an_api_server_that_is_briefly_away():
    cluster = Cluster()
    cluster.after_update = lambda: cluster.failures.append(503)
    await cluster.retire(timeout=60)
    assert (len(cluster.written), cluster.failures) == (1, [])


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["retire", "pinfold", "--timeout=0"], "no time to wait"),
        (["retire", "../pods"], "is not a name"),
        (["upgrade-crd", "{folder}/absent.json"], "cannot read"),
        (["upgrade-crd", "{folder}/pod.json"], "is no CustomResourceDefinition"),
    ],
)
def test_bad_input_is_refused(arguments, complaint, tmp_path, capsys):
    (tmp_path / "pod.json").write_text('{"kind": "Pod", "metadata": {"name": "a"}, "spec": {}}')
    words = [word.format(folder=tmp_path) for word in arguments]
    assert run([*words, f"--kubeconfig={tmp_path}/none"]) == 1
    assert complaint in capsys.readouterr().err
