"""How far a pod's requests are raised, and that the API server would still take the pod."""

import copy
import json
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinfold.admission.rules.cost import least_cost
from pinfold.admission.rules.holdings import holdings
from pinfold.admission.rules.pinning import pin
from pinfold.admission.rules.raising import RAISED, patch_for, raise_requests, resize_problems
from pinfold.model.device import OFFLINE
from pinfold.model.quantity import parse_quantity
from testing.catalogs import INDIVIDUAL, PARTITIONED, ask, box, catalog, claim, node, pod

PAGES, MIB = "hugepages-2Mi", 1 << 20
CLUSTER = catalog(node(), classes={"dra.cpu-group": {"extendedResourceName": "pinfold.dev/cpu-group"}})
ON_DEMAND = 'device.attributes["dra.memory"].onDemand'
POOLED = {"opaque": {"driver": "dra.cpu", "parameters": {"cpuConfig": {"sharedPool": True}}}}


def selecting(expression):
    return {"selectors": [{"cel": {"expression": expression}}]}


def memory(size, device_class="dra.memory", **fields):
    return ask(device_class, size, "size", **fields)


def pages(size, **fields):
    return memory(size, "dra.hugepages-2m", **fields)


def growing():
    return with_pages("dra.memory/onDemand", value=True)


def with_pages(attribute, value):
    slices = copy.deepcopy(node())
    for device in (one for spec in slices for one in spec["devices"] if one["name"].startswith("hugepages")):
        device["attributes"][attribute] = {"bool": value}
    return slices


def least(one, *nodes, **classes):
    return least_cost(claim(one)["devices"]["requests"][0], catalog(*nodes, classes=classes))


@pytest.mark.parametrize(
    ("config", "one", "expected"),
    [
        ({}, ask(amount=3, count=2), {"cpu": 6}),
        ({}, ask(), {"cpu": 30}),
        ({}, ask(allocationMode="All"), {"cpu": 62}),
        ({}, ask(allocationMode="All", **selecting("true")), {"cpu": 30}),
        ({}, [ask(amount=8), ask(amount=2)], {"cpu": 2}),
        ({}, [ask(amount=8), ask("gpu.example.com")], {}),
        ({}, [pages("4Mi"), memory("4Mi")], {}),
        ({}, ask(amount=2, adminAccess=True), {}),
        ({}, ask("dra.cache"), {}),
        ({}, memory("100M"), {"memory": 96 * MIB}),
        ({}, pages("3Mi"), {PAGES: 4 * MIB}),
        ({"whole_cores_only": True}, ask(amount=3), {"cpu": 4}),
        (INDIVIDUAL, ask(count=5), {"cpu": 5}),
        (PARTITIONED, ask(**selecting("true")), {"cpu": 2}),
        (PARTITIONED, ask("dra.cpu-numa"), {"cpu": 30}),
    ],
)
def test_a_request_counts_for_the_least_that_it_can_take(config, one, expected):
    assert least(one, node(**config)) == expected


def test_without_a_node_a_request_counts_for_what_it_states():
    assert least(ask(amount=4, count=2)) == {"cpu": 8}
    assert least(ask(count=3)) == {"cpu": 3}
    assert least(memory("1Gi")) == {"memory": 1024 * MIB}
    assert least(pages("2Mi")) == {}


@pytest.mark.parametrize("others", [[], [node()]])
@pytest.mark.parametrize("one", [ask(amount=4), memory("1Gi"), pages("2Mi")])
def test_nothing_is_raised_that_a_node_could_count_itself(one, others):
    assert least(one, node(node_allocatable=True), *others) == {}


def test_pages_that_a_kubelet_does_not_know_are_not_requested():
    assert least(pages("8Mi"), with_pages("dra.memory/allocatable", value=False), node()) == {}


def test_pages_that_may_be_grown_are_never_native_ones():
    assert least(pages("8Mi"), growing()) == {"memory": 8 * MIB}
    assert least(pages("8Mi"), growing(), node()) == {}
    for test in (ON_DEMAND, f"{ON_DEMAND} == true && true"):
        assert least(pages("8Mi", **selecting(test)), growing(), node()) == {"memory": 8 * MIB}
    for test in (f"!{ON_DEMAND}", f"{ON_DEMAND} == false"):
        assert least(pages("8Mi", **selecting(test)), growing(), node()) == {PAGES: 8 * MIB}
    assert least(pages("8Mi", **selecting(f"{ON_DEMAND} && true || true")), growing(), node()) == {}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ('device.driver == "dra.cpu"', {"cpu": 4}),
        ("(true || false) && device.driver=='dra.cpu'", {"cpu": 4}),
        ('device.driver == "dra.cpu" || device.driver == "gpu.example.com"', {}),
        ('!(true && device.driver == "dra.cpu" && true)', {}),
        ('device.driver == "dra.cpu" && true ? false : true', {}),
    ],
)
def test_another_class_counts_if_it_can_select_only_our_devices(expression, expected):
    assert least(ask("mine", 4), node(), mine=selecting(expression)) == expected


def one(name, *uses, requests=None, limits=None, **fields):
    claims = [dict(zip(("name", "request"), use.split("/"), strict=False)) for use in uses]
    resources = {"claims": claims, "requests": (limits or {}) | (requests or {}), "limits": limits}
    return {"name": name, "resources": {key: value for key, value in resources.items() if value}, **fields}


def claiming(claims, *containers, **spec):
    entries = [{"name": name, "resourceClaimTemplateName": name} for name in claims]
    return pod(*containers, resourceClaims=entries, **spec)


def raised(item, claims, ranges=()):
    return raise_requests(item, claims, holdings(item["spec"], claims, CLUSTER), ranges)


def requests(item, resource="cpu"):
    """By container. The pod's own has no name."""
    spec = item["spec"]
    found = {each.get("name", ""): side(each, "requests") for each in (spec, *everyone(spec))}
    return {name: stated[resource] for name, stated in found.items() if resource in stated}


def side(holder, name):
    return holder.get("resources", {}).get(name, {})


def everyone(spec):
    return spec.get("initContainers", []) + spec["containers"]


def cpu(amount):
    return {"cpu": str(amount)}


PROXY = one("proxy", requests=cpu("500m"))
SIDECAR = PROXY | {"restartPolicy": "Always"}
FOUR = {"a": claim(ask(amount=3), ask(amount=1))}


@pytest.mark.parametrize(
    ("containers", "spec", "expected"),
    [
        ([one("app", "a"), PROXY], {}, {"app": "4", "proxy": "500m"}),
        ([one("app", "a"), one("big", requests=cpu(8))], {}, {"app": "4", "big": "8"}),
        ([one("x", "a/r0"), one("y", "a/r1")], {}, {"x": "3", "y": "1"}),
        ([one("x", "a", requests=cpu(1)), one("y", "a", requests=cpu(2))], {}, {"x": "1", "y": "3"}),
        ([one("x", "a/r0")], {}, {"x": "4"}),
        (
            [PROXY],
            {"initContainers": [one("log", "a", restartPolicy="Always")]},
            {"log": "4", "proxy": "500m"},
        ),
        ([PROXY], {"initContainers": [one("init", "a")]}, {"init": "4500m", "proxy": "500m"}),
        ([one("app")], {"initContainers": [SIDECAR, one("init", "a")]}, {"init": "4", "proxy": "500m"}),
        ([one("app", "a")], {"initContainers": [one("init", "a")]}, {"app": "4"}),
        ([PROXY], {}, {"": "4500m", "proxy": "500m"}),
        ([one("app", "a"), PROXY], {"resources": {"requests": cpu(1)}}, {"": "4500m", "proxy": "500m"}),
        ([one("app", "a")], {"os": {"name": "windows"}}, {}),
    ],
)
def test_whoever_uses_the_claim_is_raised(containers, spec, expected):
    assert requests(raised(claiming(FOUR, *containers, **spec), FOUR).pod) == expected


def test_what_a_container_requests_for_the_shared_pool_covers_no_claim():
    claims = {"a": claim(ask(amount=1)), "b": claim(ask(amount=2))}
    item = claiming(claims, one("x", "a", requests=cpu(3)), one("y", "b"))
    assert requests(raised(item, claims).pod) == {"x": "3"}
    claims["a"]["devices"]["config"] = [POOLED]
    assert requests(raised(item, claims).pod) == {"x": "3", "y": "2"}


def test_a_claim_under_two_names_counts_once_and_not_at_all_if_no_container_uses_it():
    entries = [{"name": name, "resourceClaimName": "same"} for name in "ab"]
    claims = dict.fromkeys("ab", FOUR["a"])
    assert requests(raised(pod(one("x", "a"), one("y", "b"), resourceClaims=entries), claims).pod) == {
        "x": "4"
    }
    assert requests(raised(pod(one("x"), resourceClaims=entries), claims).pod) == {}


def test_an_init_container_may_borrow_extended_resources():
    group = {"pinfold.dev/cpu-group": "1"}
    item = pod(one("app", limits=group), initContainers=[one("init", limits=group)])
    assert requests(raised(item, {}).pod) == {"app": "30"}


def test_hugepages_get_a_limit_and_the_request_that_they_need_beside_them():
    claims = {"a": claim(pages("8Mi"))}
    result = raised(claiming(claims, one("app", "a")), claims).pod
    [app] = result["spec"]["containers"]
    assert (side(app, "requests"), side(app, "limits")) == ({PAGES: "8Mi", "memory": "0"}, {PAGES: "8Mi"})
    assert result["metadata"]["annotations"] == {RAISED: f"app/{PAGES}"}


def test_no_other_container_inherits_the_hugepages_through_the_pods_resources():
    claims = {"a": claim(pages("8Mi"))}
    item = claiming(claims, one("app", "a"), PROXY, resources={"requests": cpu(1)})
    assert requests(raised(item, claims).pod, PAGES) == {"app": "8Mi", "proxy": "0"}


def test_a_pod_with_hugepages_gets_no_resources_of_its_own_to_inherit_them_from():
    native = one("app", limits={PAGES: "8Mi", "memory": "1Gi"})
    result = raised(claiming(FOUR, native, PROXY), FOUR)
    assert "resources" not in result.pod["spec"]
    assert "4 cpu short" in result.warnings[0]


# From Kubernetes 1.37 on, a pod's own requests are defaulted only after admission.
def test_a_request_of_zero_does_not_replace_the_pods_default_of_its_limit():
    claims = {"a": claim(pages("8Mi"))}
    item = claiming(claims, one("app", "a"), resources={"limits": cpu(1) | {"memory": "1Gi"}})
    assert requests(raised(item, claims).pod, "memory") == {"": "1Gi", "app": "0"}


def test_a_pod_gets_no_request_of_zero_below_those_of_its_containers():
    claims = {"a": claim(pages("8Mi"))}
    item = claiming(claims, one("app", "a", requests={"memory": "1Gi"}), resources={"limits": {PAGES: "2Mi"}})
    assert side(raised(item, claims).pod["spec"], "requests") == {PAGES: "8Mi"}


@pytest.mark.parametrize(("medium", "expected"), [("HugePages", {}), ("HugePages-1Gi", {"app": "8Mi"})])
def test_a_volume_without_a_page_size_keeps_the_pod_to_one(medium, expected):
    claims, volumes = {"a": claim(pages("8Mi"))}, [{"name": "v", "emptyDir": {"medium": medium}}]
    app = one("app", "a", limits={"hugepages-1Gi": "1Gi", "memory": "1Gi"})
    assert requests(raised(claiming(claims, app, volumes=volumes), claims).pod, PAGES) == expected


@pytest.mark.parametrize(
    ("entry", "amount"),
    [
        ({"type": "Container", "max": cpu(4)}, "4"),
        ({"type": "Container", "max": cpu(3)}, "1"),
        ({"type": "Pod", "max": cpu(6)}, "1"),
        ({"type": "Pod", "max": cpu(7)}, "4"),
        ({"type": "Pod", "maxLimitRequestRatio": cpu("1500m")}, "1"),
        ({"type": "Container", "max": {"memory": "1"}}, "4"),
    ],
)
def test_no_pod_is_raised_beyond_a_limit_range(entry, amount):
    containers = one("app", "a", limits=cpu(1)), one("proxy", requests=cpu("100m"), limits=cpu(3))
    item = claiming(FOUR, *containers, initContainers=[one("init", limits=cpu(3))])
    result = raised(item, FOUR, [entry])
    assert requests(result.pod)["app"] == amount
    assert ("LimitRange" in result.warnings[0]) == (amount == "1")


def test_a_request_that_pinning_goes_by_is_not_raised():
    item = pod(box("app", 2), box("proxy", "100m"), initContainers=[box("init", 4)], cpus="auto")
    pinned = pin(item, {}, {}, CLUSTER)
    entries = pinned.pod["spec"]["resourceClaims"]
    result = raised(
        pinned.pod, {e["name"]: pinned.templates[e["resourceClaimTemplateName"]] for e in entries}
    )
    assert result.pod == pinned.pod
    assert "100m cpu short" in result.warnings[0]


def test_a_second_pass_adds_to_the_list_of_what_was_raised():
    annotations = {RAISED: "app/memory,app/cpu", "other": "x"}
    item = claiming(FOUR, one("app", "a/r0"), one("late", "a/r1")) | {
        "metadata": {"annotations": annotations}
    }
    change, *_ = patch_for(item, raised(item, FOUR).pod)
    assert change["value"] == {RAISED: "app/memory,app/cpu,late/cpu", "other": "x"}


def test_any_request_may_grow_in_a_resize():
    def spec(proxy):
        init = one("init", "a", requests=cpu("4500m"))
        return claiming(FOUR, one("proxy", requests=cpu(proxy)), initContainers=[init])["spec"]

    assert resize_problems(spec("500m"), spec(1), holdings(spec(1), FOUR, CLUSTER)) == []


# The rest judges by its own reading of the API's rules, with nothing from the code under test.
UNITS = {"cpu": "{}00m", "memory": "{}Mi", PAGES: "{}Mi"}
ASKS = {
    "cpu": lambda n: ask(amount=n),
    "memory": lambda n: memory(f"{n}Mi"),
    PAGES: lambda n: pages(f"{n}Mi"),
}


def amount(holder, name, resource):
    return parse_quantity(side(holder, name).get(resource, "0"))


def is_lasting(spec, container):
    return "restartPolicy" in container or container in spec["containers"]


def summed(spec, resource):
    moments, running = [], Fraction(0)
    for each in everyone(spec):
        moments.append(running + amount(each, "requests", resource))
        running = moments[-1] if is_lasting(spec, each) else running
    return max(moments)


def is_guaranteed(spec):
    return all(
        0 < amount(each, "requests", resource) == amount(each, "limits", resource)
        for each in ([spec] if "resources" in spec else everyone(spec))
        for resource in ("cpu", "memory")
    )


def check_valid(spec):
    for each in (spec, *everyone(spec)):
        for resource in side(each, "limits"):
            assert amount(each, "requests", resource) <= amount(each, "limits", resource)
            if resource in side(spec, "limits"):
                assert amount(each, "limits", resource) <= amount(spec, "limits", resource)
        if PAGES in side(each, "requests"):
            assert side(each, "requests")[PAGES] == side(each, "limits")[PAGES]
            assert amount(each, "requests", PAGES) % (2 * MIB) == 0
            assert side(each, "requests").keys() & {"cpu", "memory"}
    for resource in side(spec, "requests"):
        assert summed(spec, resource) <= amount(spec, "requests", resource)


def covers(spec, sizes, resource):
    own = {name for name, (kind, _) in sizes.items() if kind == resource}
    claimed = sum(sizes[name][1] for name in own) * (1 if resource == "cpu" else MIB)
    beside = sum(
        amount(each, "requests", resource)
        for each in everyone(spec)
        if is_lasting(spec, each) and not own & {use["name"] for use in side(each, "claims")}
    )
    return max(amount(spec, "requests", resource), summed(spec, resource)) >= claimed + beside


@st.composite
def pods(draw):
    """A valid pod after defaulting, and the resource and size of each of its claims."""
    size = st.tuples(st.sampled_from(list(UNITS)), st.sampled_from([2, 4]))
    sizes = draw(st.dictionaries(st.sampled_from("abc"), size, min_size=1))
    guaranteed = draw(st.booleans())

    def container(name, **fields):
        asked, limits = {}, {}
        for resource in ("cpu", "memory"):
            if number := draw(st.sampled_from([1, 5, 20, 45] + [0, 0] * (not guaranteed))):
                asked[resource] = UNITS[resource].format(number)
                if (room := 0 if guaranteed else draw(st.sampled_from([None, 0, 10]))) is not None:
                    limits[resource] = UNITS[resource].format(number + room)
        if asked and draw(st.booleans()):
            limits[PAGES] = "2Mi"
        return one(
            name,
            *sorted(draw(st.sets(st.sampled_from(list(sizes))))),
            requests=asked,
            limits=limits,
            **fields,
        )

    kinds = draw(st.lists(st.sampled_from([{}, {"restartPolicy": "Always"}]), max_size=2))
    inits = [container(f"init-{index}", **kind) for index, kind in enumerate(kinds)]
    mains = [container(f"main-{index}") for index in range(draw(st.integers(1, 3)))]
    item = claiming(sizes, *mains, initContainers=inits)
    if level := draw(st.sampled_from([None, None, "requests", "limits"])):
        spec = item["spec"]
        own = {
            "cpu": f"{summed(spec, 'cpu') * 1000 + 1000}m",
            "memory": str(summed(spec, "memory") + 10 * MIB),
        }
        huge = {PAGES: str(summed(spec, PAGES))} if summed(spec, PAGES) else {}
        spec["resources"] = {"requests": own | huge, "limits": (own if level == "limits" else {}) | huge}
    return item, sizes


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(pods())
def test_a_raised_pod_is_valid_and_covered_and_keeps_its_class(drawn):
    item, sizes = drawn
    claims = {name: claim(ASKS[resource](size)) for name, (resource, size) in sizes.items()}
    text, before = json.dumps(item), item["spec"]
    check_valid(before)
    result = raised(item, claims)
    after = result.pod["spec"]
    assert json.dumps(item) == text
    check_valid(after)
    assert is_guaranteed(after) or not is_guaranteed(before)
    assert raised(result.pod, claims).pod == result.pod
    used = {use["name"] for each in everyone(before) for use in side(each, "claims")}
    for resource in UNITS:
        if covers(before, sizes, resource):
            old, new = (requests(each, resource).items() for each in (item, result.pod))
            assert old <= new <= old | {(each["name"], "0") for each in everyone(before)}
        elif not covers(after, sizes, resource):
            assert not [name for name in used if sizes[name][0] == resource]
            assert any(f"{resource} short" in warning for warning in result.warnings)
    if all(covers(before, sizes, resource) for resource in UNITS):
        assert (json.dumps(result.pod), result.warnings) == (text, [])


@pytest.mark.parametrize(
    ("selector", "toleration", "expected"),
    [
        ("&& {offline}", {"value": "firmware", "effect": "NoExecute"}, {}),
        ("&& {offline}", {"value": "firmware", "effect": "NoSchedule"}, {"cpu": 1}),
        ("&& {offline}", {"operator": "Exists"}, {"cpu": 1}),
        ("&& !{offline}", {"value": "firmware", "effect": "NoExecute"}, {"cpu": 1}),
        ("&& ({offline} || true)", {"value": "firmware", "effect": "NoExecute"}, {"cpu": 1}),
        ("", {"value": "firmware", "effect": "NoExecute"}, {"cpu": 1}),
    ],
)
def test_only_a_class_of_offline_cpus_spares_a_pod_that_tolerates_a_drain(selector, toleration, expected):
    test = selector.format(offline='has(device.attributes["offline.pinfold.dev"].firmware)')
    tolerations = [{"key": OFFLINE, **toleration}]
    mine = selecting(f'device.driver == "dra.cpu" {test}')
    assert least(ask("mine", 1, tolerations=tolerations), node(), mine=mine) == expected
    assert least(ask(amount=1, tolerations=tolerations), node(), mine=mine) == {"cpu": 1}
