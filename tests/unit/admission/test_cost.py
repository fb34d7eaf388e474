"""What a claim is charged, and what a pod must request for it."""

import pytest

from pinfold.admission.rules.cost import charges, spec_cost
from pinfold.admission.rules.cover import shortfalls
from pinfold.model.guards import WHOLE_CORES, at_least
from testing.catalogs import INDIVIDUAL, PARTITIONED, ask, box, catalog, claim, node

ANY = [{"cel": {"expression": "true"}}]
WAYS = {"value": "8", "requestPolicy": {"default": "2", "validRange": {"min": "2", "step": "1"}}}
CACHE = [{"driver": "dra.cache", "devices": [{"name": "l3", "allowMultipleAllocations": True}]}]
CACHE[0]["devices"][0]["capacity"] = {"ways": WAYS}


def selecting(driver):
    return {"selectors": [{"cel": {"expression": f'device.driver == "{driver}"'}}]}


@pytest.mark.parametrize(
    ("config", "asks", "expected"),
    [
        ({}, [ask(amount=4), ask(amount=3, count=2)], {"cpu": 10}),
        ({}, [ask()], {"cpu": 32}),
        ({}, [ask(amount="500m"), ask(amount=-8)], {"cpu": 2}),
        ({}, [ask(amount=96)], {"cpu": 96}),
        ({}, [ask(allocationMode="All")], {"cpu": 62}),
        ({}, [[ask(amount=2), ask(amount=8, count=2), ask(amount=4)]], {"cpu": 16}),
        ({}, [ask(adminAccess=True), ask("gpu.example.com")], {}),
        ({}, [ask("mine", 5), ask("theirs")], {"cpu": 5}),
        ({"whole_cores_only": True}, [ask(amount=3)], {"cpu": 4}),
        (INDIVIDUAL, [ask(count=5), ask("dra.cpu-single")], {"cpu": 6}),
        (PARTITIONED, [ask(), ask("dra.cpu-core", count=2)], {"cpu": 6}),
        (PARTITIONED, [ask(amount=3)], {"cpu": 32}),
        (PARTITIONED, [ask(selectors=ANY)], {"cpu": 32}),
        ({}, [ask("dra.memory", "100M", "size")], {"memory": 96 << 20}),
        (
            {},
            [ask("dra.memory"), ask("dra.hugepages-2m", "3Mi", "size")],
            {"memory": 7 << 30, "hugepages-2Mi": 4 << 20},
        ),
        ({}, [ask("dra.cache"), ask("dra.cache", 3, "ways")], {"cache-ways": 5}),
    ],
)
def test_a_claim_costs_the_most_that_it_can_take(config, asks, expected):
    classes = {"mine": selecting("dra.cpu"), "theirs": selecting("gpu.example.com")}
    cost = spec_cost(claim(*asks), catalog(node(**config) + CACHE, classes=classes))
    assert (cost.amounts, cost.unknown) == (expected, {})


def test_an_omitted_amount_follows_the_largest_node_and_is_unknown_without_any():
    assert spec_cost(claim(ask()), catalog(node(), node("amd-2s"))).amounts == {"cpu": 128}
    assert spec_cost(claim(ask()), catalog()).unknown == {"cpu": "r0"}


def test_what_was_allocated_counts_where_the_class_hid_it():
    results = [{"driver": "dra.cpu", "pool": "n0", "device": "cpudevnuma001"}]
    hidden = {"spec": claim(ask("gone")), "status": {"allocation": {"devices": {"results": results}}}}
    assert charges([hidden | {"metadata": {"uid": "u"}}], catalog(node())) == {"u": {"cpu": 32}}


def test_the_message_names_the_container_and_the_amount():
    app = box("app", 1)
    app["resources"]["claims"] = [{"name": "it"}]
    spec = {"containers": [box("proxy", "500m"), app]}
    claims = {"it": claim(ask(amount=4), ask("dra.memory", "2Gi", "size"))}
    assert shortfalls(spec, claims, catalog(node())) == [
        "the pod's claims take up to 4 cpu, but it requests 1500m; "
        "set resources.requests.cpu of container app to 3500m, and its limit too"
    ]
    assert shortfalls(spec, claims, catalog(node(node_allocatable=True))) == []
    assert len(shortfalls(spec, claims, catalog(node(node_allocatable=True), node()))) == 1
    assert shortfalls(spec | {"resources": {"requests": {"cpu": "4"}}}, claims, catalog(node())) == []


def test_extended_resources_need_cover_too():
    spec = {"containers": [{"name": "app", "resources": {"limits": {"pinfold.dev/cpu": "3"}}}]}
    classes = {"dra.cpu-single": {"extendedResourceName": "pinfold.dev/cpu"}}
    [message] = shortfalls(spec, {}, catalog(node(**INDIVIDUAL), classes=classes))
    assert message.endswith("of container app to 3")


@pytest.mark.parametrize(
    ("constraint", "cpus"),
    [
        ({"matchAttribute": "dra.cpu/level"}, 64),
        ({"distinctAttribute": "dra.cpu/numCPUs", "requests": ["r0", "r1/big"]}, 64),
        ({"matchAttribute": "dra.cpu/level", "requests": ["r0"]}, 34),
        ({"matchAttribute": "dra.cpu/numaNodeIDs"}, 34),
        ({"matchAttribute": "resource.kubernetes.io/numaNode"}, 34),
    ],
)
def test_a_constraint_can_force_a_larger_partition(constraint, cpus):
    spec = claim(ask(amount=3), [ask(name="big")])
    spec["devices"]["constraints"] = [constraint]
    assert spec_cost(spec, catalog(node(**PARTITIONED))).amounts == {"cpu": cpus}


def test_a_guard_leaves_the_cost_as_it_is():
    guard = [{"cel": {"expression": at_least(WHOLE_CORES, 2)}}]
    assert spec_cost(claim(ask(selectors=guard)), catalog(node(**PARTITIONED))).amounts == {"cpu": 2}


def test_a_negative_count_gives_no_room_back():
    assert spec_cost(claim(ask(amount=4, count=-100)), catalog(node())).amounts == {"cpu": 4}
