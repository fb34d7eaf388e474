"""What `pinfold explain` says of preemption."""

import json

import pytest

from pinfold.cli.main import run
from pinfold.preemption.rules.holds import new_hold
from testing.contention import CPU, OWN_NAMESPACE, Scene, ask
from testing.deciding import decision, preemptor_in
from testing.paper_cluster import PaperCluster
from testing.scene_api import TEMPLATE
from testing.stub_api import write_kubeconfig


@pytest.fixture
def scene():
    scene = Scene()
    for node, priority in (("a", 5), ("b", 100)):
        scene.node(node)
        scene.running(f"on-{node}", node, priority, {"cpu0": 8}, labels={"app": "db"})
    scene.waiting("high", 100, ask(CPU, 4))
    return scene


@pytest.fixture
def explain(scene, tmp_path, capsys):
    with PaperCluster() as paper:
        kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", {"server": paper.url})
        paper.items |= scene.items

        def told(*flags):
            assert run(["explain", "high", f"--kubeconfig={kubeconfig}", *flags]) == 0
            return " ".join(capsys.readouterr().out.split())

        told.pages = paper.pages
        yield told


def test_it_names_the_victims_and_says_if_no_controller_would_evict_them(scene, explain):
    assert "would evict default/on-a (priority 5) on a. No controller runs with preemption on" in explain()
    labels = {"app.kubernetes.io/name": "pinfold", "app.kubernetes.io/component": "controller"}
    controller = scene.running("controller", "b", labels=labels)
    controller["spec"]["containers"][0]["args"] = ["controller", "--preemption"]
    [story] = json.loads(explain("-o", "json"))["items"]
    victims = [{"pod": "default/on-a", "priority": 5}]
    assert story["preemption"] == {
        "state": "possible",
        "node": "a",
        "victims": victims,
        "message": "",
        "nodes": {},
    }


def test_it_says_why_nobody_on_each_node(scene, explain):
    scene.budget("db", 0, app="db")
    assert (
        "Nobody is preempted: no eviction would let it run. a: disruption budgets allow too few evictions "
        "b: pods of lower priority hold too few"
    ) in explain()


def test_it_tells_of_a_preemption_that_is_under_way(scene, explain):
    cluster = scene.cluster()
    hold = new_hold(TEMPLATE, preemptor_in(cluster, "high"), decision(scene).plan, cluster)
    hold["metadata"] |= {"namespace": OWN_NAMESPACE, "uid": "hold"}
    scene.items["pods"].append(hold)
    assert "is making room on a, and waits for default/on-a (priority 5) to end." in explain()


def test_without_the_rights_it_tells_the_rest(explain):
    explain.pages["/apis/policy/v1/poddisruptionbudgets"] = 403
    text = explain()
    assert "cannot tell who would be preempted: GET /apis/policy/v1/poddisruptionbudgets" in text
    assert "held by default/on-a" in text
