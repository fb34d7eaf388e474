"""Which containers get claims, and what those ask for."""

import pytest

from pinfold.admission.rules.amounts import RefusedError
from pinfold.admission.rules.cost import alternatives, spec_cost, total
from pinfold.admission.rules.cover import shortfalls
from pinfold.admission.rules.pinning import generated_templates, json_patch, pin
from pinfold.admission.rules.pods import claims_of, containers
from pinfold.admission.rules.shapes import named_claim
from pinfold.config.programs import Allocator, GroupBy
from testing.catalogs import INDIVIDUAL, PARTITIONED, ask, box, catalog, claim, node, pod

AUTO = {"pinfold.dev/cpus": "auto"}
CLUSTER = catalog(node())


def pinned_cpus(item, labels=AUTO, own=None):
    result = pin(item, labels, own or {}, CLUSTER)
    names = generated_templates(result.pod["spec"])
    cpus = {name: spec_cost(result.templates[one], CLUSTER).amounts["cpu"] for name, one in names.items()}
    found = {
        one["name"]: sum(cpus.get(use["name"], 0) for use in claims_of(one))
        for one in containers(result.pod["spec"])
    }
    return {name: count for name, count in found.items() if count}


def asks(result):
    requests = (one for spec in result.templates.values() for one in spec["devices"]["requests"])
    return [one for request in requests for one in alternatives(request)]


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        (pod(box("a", 2), box("b", "500m"), box("c", "1000m")), {"a": 2, "c": 1}),
        (pod(box("a", 2), {"name": "burstable"}), {}),
        (pod(box("a", 2), initContainers=[{"name": "burstable"}]), {}),
        (pod(box("a", 2), resources={"limits": {"cpu": "4"}}), {}),
        (pod(box("a", 2), cpus="none"), {}),
        (pod(box("a", 2), nodeName="n"), {}),
        (pod(box("a", 2), {"name": "b"}, cpus="b=3"), {"b": 3}),
        (pod(box("a", 2), initContainers=[box("side", 1, restartPolicy="Always")]), {"a": 2, "side": 1}),
        (pod(box("a" * 63, 1), box("a" * 62, 2)), {"a" * 63: 1, "a" * 62: 2}),
    ],
)
def test_who_is_pinned(item, expected):
    assert pinned_cpus(item) == expected


def test_without_a_label_or_an_annotation_nothing_changes():
    item = pod(box("a", 2))
    assert json_patch(item, pin(item, {}, {}, CLUSTER).pod) == []


def test_init_containers_borrow_so_that_an_unchanged_pod_covers_its_claims():
    item = pod(box("a", 2), initContainers=[box("i", 5), box("j", 2), box("side", 1, restartPolicy="Always")])
    assert pinned_cpus(item) == {"a": 2, "i": 5, "j": 2, "side": 1}
    result = pin(item, AUTO, {}, CLUSTER)
    claims = {name: result.templates[one] for name, one in generated_templates(result.pod["spec"]).items()}
    assert total(spec_cost(one, CLUSTER) for one in claims.values()).amounts == {"cpu": 5}
    assert shortfalls(result.pod["spec"], claims, CLUSTER) == []


def test_a_container_with_cpus_of_its_own_is_left_and_one_with_a_gpu_is_not():
    cpus, gpu = box("cpus", 2), box("gpu", 3)
    for one in (cpus, gpu):
        one["resources"]["claims"] = [{"name": "it", "request": "r0" if one is cpus else "r1"}]
    item = pod(cpus, gpu, resourceClaims=[{"name": "it", "resourceClaimName": "it"}])
    assert pinned_cpus(item, own={"it": claim(ask(amount=2), ask("gpu.example.com"))}) == {"gpu": 3}


def test_a_second_pass_changes_nothing_unless_the_class_has_changed():
    once = pin(pod(box("a", 2)), AUTO, {}, CLUSTER).pod
    assert json_patch(once, pin(once, AUTO, {}, CLUSTER).pod) == []
    once["spec"]["containers"].append({"name": "injected"})
    assert pin(once, AUTO, {}, CLUSTER).pod["spec"]["resourceClaims"] == []


@pytest.mark.parametrize(
    ("nodes", "cpus", "expected"),
    [
        ([node()], 32, [32]),
        ([node()], 48, [24, 24]),
        ([node()], 62, [16, 16, 15, 15]),
        ([node(whole_cores_only=True)], 46, [24, 22]),
        ([node("amd-2s"), node()], 48, [24, 24]),
        ([node("amd-2s"), node()], 100, [100]),
    ],
)
def test_shares_are_cut_only_as_far_as_the_nodes_need(nodes, cpus, expected):
    found = asks(pin(pod(box("a", cpus)), AUTO, {}, catalog(*nodes)))
    assert [int(one["capacity"]["requests"]["dra.cpu/cpu"]) for one in found] == expected
    assert not any("count" in one for one in found)


@pytest.mark.parametrize("memory", ["any", "local"])
@pytest.mark.parametrize("configs", [[{}], [INDIVIDUAL], [PARTITIONED], [{}, INDIVIDUAL, PARTITIONED]])
def test_claims_cost_what_was_asked_and_keep_to_the_limit_of_devices(configs, memory):
    cluster = catalog(*(node(**config) for config in configs))
    for cpus in (4, 34, 60):
        result = pin(pod(box("a", cpus, "10G"), memory=memory), AUTO, {}, cluster)
        specs = [result.templates[name] for name in generated_templates(result.pod["spec"]).values()]
        cost = total(spec_cost(spec, cluster) for spec in specs)
        assert (cost.amounts["cpu"], cost.unknown, result.warnings) == (cpus, {}, [])
        assert cost.amounts.get("memory") == (9536 << 20 if memory == "local" else None)
        for requests in (spec["devices"]["requests"] for spec in specs):
            assert sum(max(one.get("count", 1) for one in alternatives(each)) for each in requests) <= 32


def test_no_count_runs_past_a_slice():
    whole = node(version=(1, 34), **PARTITIONED)[0]
    specs = [whole | {"devices": whole["devices"][start : start + 8]} for start in (0, 8)]
    counts = [one["count"] for one in asks(pin(pod(box("a", 28)), AUTO, {}, catalog(specs)))]
    assert counts == [7, 7]


def test_a_pod_that_no_node_can_hold_is_told_so():
    [warning] = pin(pod(box("a", 63)), AUTO, {}, CLUSTER).warnings
    assert "no node has room for 63 CPUs; the largest offers 62" in warning
    [warning] = pin(pod(box("a", 1, "8Gi"), memory="local"), AUTO, {}, CLUSTER).warnings
    assert "no node offers 8Gi of memory beside those CPUs" in warning


@pytest.mark.parametrize(
    ("item", "config", "complaint"),
    [
        (pod(box("a", 1), cpus=""), {}, "has ''; write auto"),
        (pod(box("a", 1), cpus="a=0"), {}, "1 to 9999"),
        (pod(box("a", 1), cpus="b=1"), {}, "the containers are a"),
        (pod(box("a", 1), cpus="a=1,a=2"), {}, "twice"),
        (pod(box("a", 1), memory="near"), {}, "write local or any"),
        (pod({"name": "a"}, cpus="a=1", memory="local"), {}, "requests none"),
        (pod(box("a", 1), cpus="auto", nodeName="n"), {}, "use a nodeSelector"),
        (pod(box("a", 1), memory="local"), {"group_by": GroupBy.MACHINE}, "groupBy: numanode"),
        (pod(box("a", 1)), {"allocator": Allocator.EXTERNAL}, "allocator: external"),
        (pod(box("a", 9999)), INDIVIDUAL, "ask for fewer"),
    ],
)
def test_what_cannot_be_done_is_refused_with_the_remedy(item, config, complaint):
    with pytest.raises(RefusedError, match=complaint):
        pin(item, AUTO, {}, catalog(node(**config)))


@pytest.mark.parametrize(
    ("cpus", "pages", "expected"),
    [(2, "512Mi", ["512Mi"]), (48, "6Mi", ["4Mi", "2Mi"]), (48, "2Mi", ["2Mi"])],
)
def test_hugepages_are_claimed_in_whole_pages_beside_their_cpus(cpus, pages, expected):
    app = box("a", cpus)
    app["resources"]["limits"]["hugepages-2Mi"] = pages
    result = pin(pod(app, memory="local"), AUTO, {}, CLUSTER)
    found = [one for one in asks(result) if one["deviceClassName"] == "dra.hugepages-2m"]
    assert [one["capacity"]["requests"]["size"] for one in found] == expected
    [spec] = result.templates.values()
    assert spec["devices"]["constraints"][0]["requests"] == ["cpu-0", "memory-0", "hugepages-2mi-0"]
    assert result.warnings == []
    assert {one["deviceClassName"] for one in asks(pin(pod(app), AUTO, {}, CLUSTER))} == {"dra.cpu"}


def test_hugepages_that_no_node_offers_are_named():
    app = box("a", 2)
    app["resources"]["limits"]["hugepages-1Gi"] = "64Gi"
    result = pin(pod(app, memory="local"), AUTO, {}, CLUSTER)
    assert "dra.hugepages-1g" in {one["deviceClassName"] for one in asks(result)}
    assert "64Gi of hugepages-1Gi" in result.warnings[0]


@pytest.mark.parametrize("memory", ["any", "local"])
@pytest.mark.parametrize(
    "configs", [[], [{"whole_cores_only": True}], [INDIVIDUAL], [PARTITIONED], [{}, INDIVIDUAL, PARTITIONED]]
)
def test_a_templates_name_alone_gives_its_spec(configs, memory):
    cluster = catalog(*(node(**config) for config in configs))
    for cpus in (1, 3, 31, 46, 61, 130):
        app = box("a", cpus, "10G")
        app["resources"]["limits"] |= {"hugepages-2Mi": "6Mi", "hugepages-1Gi": "1Gi"}
        templates = pin(pod(app, memory=memory), AUTO, {}, cluster).templates
        assert templates
        assert {name: named_claim(name) for name in templates} == templates


@pytest.mark.parametrize(
    "name",
    [
        "pinfold-4e1019e88ec993a6",
        "pinfold-cpu0-group",
        "pinfold-cpu2-gpu",
        "pinfold-cpu33-single",
        "pinfold-cpu2-cut3x1-group",
        "pinfold-cpu999999-cut65x1-group",
        "pinfold-cpu2-group-claim1",
        f"pinfold-cpu2-{'.'.join(['group'] * 9)}",
    ],
)
def test_a_name_that_pinning_does_not_write_gives_no_spec(name):
    assert named_claim(name) is None


def test_a_copy_of_a_pod_with_a_hash_in_its_templates_name_is_pinned_only_once():
    item = pin(pod(box("a", 2)), AUTO, {}, CLUSTER).pod
    item["spec"]["resourceClaims"][0]["resourceClaimTemplateName"] = "pinfold-4e1019e88ec993a6"
    [entry] = pin(item, AUTO, {}, CLUSTER).pod["spec"]["resourceClaims"]
    assert entry["resourceClaimTemplateName"] == "pinfold-cpu2-group"


def test_an_amount_too_long_for_a_name_is_refused():
    with pytest.raises(RefusedError, match="ask for less"):
        pin(pod(box("a", "1e30")), AUTO, {}, CLUSTER)
