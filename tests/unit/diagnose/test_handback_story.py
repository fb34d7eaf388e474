"""What `pinfold explain` tells of claims that a node cannot deliver."""

from pinfold.model import guards
from tests.scheduler.devices import CPUS, cpus


def test_a_pod_before_and_after_its_hand_back(paper, pinfold):
    paper.node("a")
    claim = paper.hold("marked", "a", {"cpudevnuma001": {CPUS: "2"}})
    condition = {"type": "Ready", "status": "False", "reason": "ClaimUndeliverable", "message": "no core"}
    entry = {"driver": "dra.cpu", "pool": "a", "conditions": [condition], "data": {"refusedPods": ["uid"]}}
    claim["status"]["devices"] = [entry]
    paper.pod("marked", nodeName="a")
    paper.pod(
        "over", nodeName="a", status={"phase": "Failed", "reason": "ClaimUndeliverable", "message": "why"}
    )
    text = pinfold("explain marked")
    assert "node a cannot deliver it: no core" in text
    assert "has its devices" not in text
    assert "[handback]: why" in pinfold("explain over")


def test_the_cause_outlasts_a_kubelet_that_erases_the_reason(paper, pinfold):
    paper.node("a")
    told = {"type": "DisruptionTarget", "status": "True", "reason": "ClaimUndeliverable", "message": "why"}
    paper.pod("over", nodeName="a", status={"phase": "Failed", "conditions": [told]})
    paper.pod("evicted", nodeName="a", status={"phase": "Failed", "conditions": [told | {"reason": "Other"}]})
    assert "[handback]: why" in pinfold("explain over")
    assert "handback" not in pinfold("explain evicted")


def test_fragments_are_not_blamed_on_the_users_selectors(paper, pinfold):
    devices = paper.node("a")
    for name in ("cpudevnuma000", "cpudevnuma001"):
        devices[name]["attributes"][guards.WHOLE_CORES] = {"int": 0}
        devices[name]["attributes"][guards.REFUSED + "0a"] = {"bool": True}
    paper.pod("cores", cpus(2, where=guards.at_least(guards.WHOLE_CORES, 2)))
    paper.pod("tagged", cpus(2, where=guards.not_refused("0a")))
    paper.pod("other", cpus(2, where=guards.not_refused("0b")))
    causes = {
        story["name"]: [reason["cause"] for reason in story["nodes"][0]["reasons"]]
        for story in pinfold("explain -o json")["items"]
    }
    assert causes == {"default/cores": ["placement"], "default/tagged": ["placement"], "default/other": []}
