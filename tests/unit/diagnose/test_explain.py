import json

import pytest
from ruamel.yaml import YAML

from testing.paper_cluster import DRA, WITH_CACHE
from tests.scheduler.devices import CPU, CPUS, INDIVIDUAL, L3, MEMORY, NUMA, ask, cpus, same

_ATTRIBUTE = 'device.attributes["dra.cpu"]'


def stories(pinfold):
    return {story["name"].removeprefix("default/"): story for story in pinfold("explain -o json")["items"]}


def causes(story):
    reasons = story["reasons"] + [reason for node in story["nodes"] for reason in node["reasons"]]
    return story["fits"], [reason["cause"] for reason in reasons]


def test_each_cause_is_named(paper, pinfold):
    devices = paper.node("a")
    devices["hugepages-1g-numa000"]["taints"] = devices["hugepages-1g-numa001"]["taints"] = [
        {"key": "worn", "effect": "NoExecute"}
    ]
    paper.hold("db", "a", {"cpudevnuma001": {CPUS: "30"}, "memory-numa000": {"size": "56Gi"}})
    paper.pod("capacity", cpus(31))
    paper.pod("selector", cpus(1, where=f"{_ATTRIBUTE}.numaNodeID == 7"))
    paper.pod("taint", ask("dra.hugepages-1g"))
    paper.pod("constraint", cpus(8), ask(MEMORY, {"size": "8Gi"}), constraints=[same(NUMA)])
    paper.pod("class", ask("dra.typo"))
    paper.pod("driver", ask("dra.cache"))
    paper.pod("gate", cpus(1), schedulingGates=[{"name": "quota"}])
    paper.pod("node", cpus(1), nodeSelector={"pool": "other"})
    paper.pod("claim")
    told = stories(pinfold)
    assert {name: causes(story) for name, story in told.items()} == {name: (False, [name]) for name in told}
    assert len(told) == 9
    smaller = {one["field"]: one["amount"] for one in told["constraint"]["nodes"][0]["largest"]}
    assert smaller == {CPUS: "2", "size": "2Gi"}
    text = pinfold("explain capacity")
    assert "a: it asks for 31 of dra.cpu/cpu, and no device has more than 30 free" in text
    assert "held by default/db" in text
    assert "Largest that fits: request cpu with dra.cpu/cpu: 30, on a." in text
    assert "Nobody is preempted: the scheduler has not found it unschedulable." in text


def test_admin_access_extended_resources_gates_and_enormous_amounts(paper, pinfold):
    paper.node("a", "realtime", "--without-gate=DRAConsumableCapacity")
    paper.hold("db", "a", {"cpudevnuma000": None})
    paper.pod("plain", cpus())
    paper.pod("admin", cpus(adminAccess=True))
    paper.pod("enormous", ask(MEMORY, {"size": "100e198"}))
    for name, resource in (
        ("unserved", "pinfold.dev/cpu"),
        ("many", "deviceclass.resource.kubernetes.io/dra.cpu"),
    ):
        paper.pod(
            name, resourceClaims=[], containers=[{"name": "main", "resources": {"limits": {resource: "33"}}}]
        )
    assert {name: causes(story) for name, story in stories(pinfold).items()} == {
        "plain": (False, ["gate"]),
        "admin": (True, []),
        "enormous": (False, ["capacity"]),
        "unserved": (False, ["gate"]),
        "many": (False, ["limit"]),
    }


def test_counters_name_the_claim_that_overlaps(paper, pinfold):
    paper.node("a", "realtime", "--cpu-device-mode=partitioned")
    paper.hold("one-core", "a", {"cpupart-core-003": None})
    paper.pod("p", ask(CPU, where=f'{_ATTRIBUTE}.level == "l3"'))
    (reason,) = stories(pinfold)["p"]["nodes"][0]["reasons"]
    assert (reason["cause"], reason["holders"]) == ("counters", ["default/one-core"])


def test_a_failing_selector_stops_the_pod_though_another_node_fits(paper, pinfold):
    paper.node("a")
    paper.node("b", "amd-2s")
    paper.pod("p", cpus(1, where=f"{_ATTRIBUTE}.cacheL3ID == 0"))
    story = stories(pinfold)["p"]
    assert (causes(story), [node["fits"] for node in story["nodes"]]) == (
        (False, ["selector"]),
        [True, False],
    )


def test_a_search_that_stalls_the_scheduler_is_answered(paper, pinfold):
    paper.node("a", "amd-512", INDIVIDUAL)
    paper.pod("p", ask(CPU, count=17), constraints=[same(L3)])
    story = stories(pinfold)["p"]
    assert causes(story) == (False, ["constraint"])
    assert [(one["field"], one["amount"]) for one in story["nodes"][0]["largest"]] == [("count", "16")]


def test_it_says_when_it_cannot_tell(paper, pinfold):
    paper.node("a", "intel-2s", INDIVIDUAL)
    paper.pod("distinct", ask(CPU, count=3), constraints=[{"distinctAttribute": NUMA}])
    refusal = {"type": "PodScheduled", "status": "False", "message": "1 Insufficient cpu\x1b[2J"}
    paper.pod("other", ask(CPU), status={"phase": "Pending", "conditions": [refusal]})
    text = pinfold("explain -A")
    assert "distinct is waiting, and Pinfold cannot tell whether it fits" in text
    assert "its claims fit on a. Pinfold cannot tell what else holds it" in text
    assert "The scheduler says: 1 Insufficient cpu\\x1b[2J" in text


def test_a_grant_is_shown_with_the_rights_and_namespace_of_the_context(paper, pinfold, tmp_path):
    claim = paper.hold("p", "a", {"cpudevnuma000": {CPUS: "2"}}, "team")
    claim["status"]["devices"] = [
        claim["status"]["allocation"]["devices"]["results"][0] | {"data": {"cpuset": "4-5"}}
    ]
    paper.pod("p", nodeName="a")["metadata"]["namespace"] = "team"
    paper.add("events", "e", "team", message="the node refused")
    paper.pages |= dict.fromkeys([f"{DRA}/resourceclaims", f"{DRA}/deviceclasses", "/api/v1/nodes"], 403)
    config = json.loads((tmp_path / "kubeconfig").read_text())
    config["contexts"][0]["context"]["namespace"] = "team"
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    text = pinfold("explain p")
    assert "Pod team/p has its devices on a." in text
    assert "It has not started: the node refused" in text
    assert "cpuset=4-5" in pinfold("explain claim/p")


def asked(document):
    devices = document["spec"]["spec"]["devices"]
    exact = {request["name"]: request["exactly"] for request in devices["requests"]}
    amounts = {n: e.get("count") or next(iter(e["capacity"]["requests"].values())) for n, e in exact.items()}
    return amounts, devices.get("constraints")


def test_a_claim_without_a_cluster(pinfold, monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    text = pinfold("claim --cpus 8 --memory 16Gi --hugepages 2Gi --cache-ways 4")
    (template,) = YAML(typ="safe").load_all(text)
    assert asked(template) == (
        {"cpu": "8", "cache": "4", "memory": "16Gi", "hugepages": "2Gi"},
        [same(L3, "cpu", "cache"), same(NUMA, "cpu", "memory", "hugepages")],
    )
    fragment = YAML(typ="safe").load("\n".join(line[4:] for line in text.splitlines() if line[:4] == "#   "))
    assert fragment["resourceClaims"][0]["resourceClaimTemplateName"] == template["metadata"]["name"]
    requests = fragment["containers"][0]["resources"]["requests"]
    assert requests == {"cpu": "8", "memory": "16Gi", "hugepages-2Mi": "2Gi"}


@pytest.mark.parametrize(
    ("node", "flags", "amounts"),
    [
        (
            ["intel-2s"],
            "--cpus 48 --memory 3Gi",
            {"cpu-0": "24", "cpu-1": "24", "memory-0": "1536Mi", "memory-1": "1536Mi"},
        ),
        (
            ["amd-2s", *WITH_CACHE],
            "--cpus 21 --cache-ways 2",
            {"cpu-0": "11", "cpu-1": "10", "cache-0": "2", "cache-1": "2"},
        ),
        (["intel-2s"], "--cpus 62", {"cpu-0": "32", "cpu-1": "30"}),
        (["intel-2s", INDIVIDUAL], "--cpus 6", {"cpu": 6}),
        (["realtime", "--cpu-device-mode=partitioned"], "--cpus 5", {"cpu": 3}),
    ],
)
def test_a_claim_is_split_to_fit(paper, pinfold, node, flags, amounts):
    paper.node("a", *node)
    assert asked(pinfold(f"claim {flags} -o json")["items"][0])[0] == amounts


def test_a_claim_is_shaped_for_an_idle_node(paper, pinfold):
    paper.node("a", "realtime")
    paper.hold("db", "a", {"cpudevnuma000": {CPUS: "10"}})
    assert asked(pinfold("claim --cpus 8 -o json")["items"][0])[0] == {"cpu": "8"}
    assert "its pod will wait" in pinfold.warnings
    assert "even when idle" in pinfold("claim --cpus 15", 1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "would be empty"),
        ("--cpus=-1", "out of range"),
        ("--memory 16", "with its unit"),
        ("--memory 16GB", "not a quantity"),
        ("--memory 1Gi --cache-ways 2", "add --cpus"),
        ("--cpus 1 --name A_B", "not a valid name"),
    ],
)
def test_bad_amounts(pinfold, flags, message):
    assert message in pinfold(f"claim --offline {flags}", 1)


def test_a_selector_that_only_kubernetes_can_evaluate_is_no_refusal(paper, pinfold):
    paper.node("a", "realtime")
    paper.pod("p", cpus(1, where='isIP("127.0.0.1")'))
    assert causes(stories(pinfold)["p"]) == (None, ["unknown"])
    text = pinfold("explain p")
    assert "does not support isIP" in text
    assert "fails on" not in text
    assert "smaller" not in text


@pytest.mark.parametrize(
    ("nodes", "flag", "amount", "least"),
    [
        (["hybrid-laptop"], "--cpu-device-mode=partitioned", 6, 2),
        (["realtime", "arm-2s"], "--cpu-device-mode=partitioned", 6, None),
        (["intel-2s"], "--without-gate=DRAConsumableCapacity", 31, 31),
    ],
)
def test_a_count_of_unequal_devices_gives_no_less_than_was_asked(paper, pinfold, nodes, flag, amount, least):
    for machine in nodes:
        paper.node(machine, machine, flag)
    (request,) = pinfold(f"claim --cpus {amount} -o json")["items"][0]["spec"]["spec"]["devices"]["requests"]
    least = least or amount // request["exactly"]["count"]
    assert request["exactly"]["count"] * least >= amount
    selector = {"cel": {"expression": f"{_ATTRIBUTE}.?numCPUs.orValue(1) >= {least}"}}
    assert request["exactly"].get("selectors") == ([selector] if least > 1 else None)
    paper.pod("p", request)
    assert stories(pinfold)["p"]["fits"]


def test_small_cores_serve_what_the_large_ones_cannot(paper, pinfold):
    paper.node("a", "hybrid-laptop", "--cpu-device-mode=partitioned")
    assert asked(pinfold("claim --cpus 8 -o json")["items"][0])[0] == {"cpu": 8}


@pytest.mark.parametrize("amount", ["1", "8"])
def test_a_cpu_taken_offline_does_not_turn_amounts_into_counts(paper, pinfold, tmp_path, amount):
    offline = {"attributes": {"kubernetes.io/offline": {"string": "worn"}}, "filter": {"cpus": "5"}}
    patch = {"apiVersion": "pinfold.dev/v1alpha1", "kind": "ResourceSlicePatch", "metadata": {"name": "p"}}
    (tmp_path / "patch").write_text(json.dumps(patch | {"spec": {"devices": offline}}))
    assert "cpudevnuma000-cpu005" in paper.node("a", "intel-2s", f"--patch={tmp_path}/patch")
    assert asked(pinfold(f"claim --cpus {amount} -o json")["items"][0])[0] == {"cpu": amount}


def test_a_held_pod_without_claims_is_explained_only_by_name(paper, pinfold):
    paper.pod("p", resourceClaims=[], schedulingGates=[{"name": "quota"}])
    assert stories(pinfold) == {}
    assert "the scheduling gate quota" in pinfold("explain p")


def test_a_count_of_single_cpus_takes_no_whole_numa_node_elsewhere(paper, pinfold):
    paper.node("a", "intel-2s", INDIVIDUAL)
    paper.node("b")
    (request,) = pinfold("claim --cpus 1 -o json")["items"][0]["spec"]["spec"]["devices"]["requests"]
    paper.pod("p", request)
    fitting = [node["node"] for node in stories(pinfold)["p"]["nodes"] if node["fits"]]
    assert (request["exactly"]["count"], fitting) == (1, ["a"])


def test_a_running_pod_whose_claim_is_gone_is_not_waiting(paper, pinfold):
    paper.node("a")
    paper.pod("db", status={"phase": "Running"}, nodeName="a")
    text = pinfold("explain db")
    assert "waiting" not in text
    assert "it was deleted under the running pod" in text


def test_on_1_34_a_count_of_shares_is_explained_and_stoppers_are_no_devices(paper, pinfold):
    paper.node("a", "intel-2s", "--kubernetes-version=1.34")
    paper.pod("two", cpus(1, count=2))
    paper.pod("three", cpus(1, count=3))
    paper.pod("apart", cpus(1), cpus(1, name="more"))
    assert {name: story["fits"] for name, story in stories(pinfold).items()} == {
        "two": False,
        "three": False,
        "apart": True,
    }
    assert "use a request for each" in pinfold("explain two")
    assert "the class has 2" in pinfold("explain three")
