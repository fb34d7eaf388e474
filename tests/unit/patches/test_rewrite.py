"""The merge on other drivers' slices, and the record that undoes it."""

import random
from dataclasses import replace

import pytest

from pinfold.model.selection import Verdict
from pinfold.patches.rules.originals import RECORD_DOMAIN, own_devices
from pinfold.patches.rules.patch import OFFLINE, PRIORITY
from pinfold.patches.rules.rewrite import group_from, rewritten
from testing.gpus import GOLD, GPU, TIER, changed, gpu, gpu_spec, visible
from testing.patches import make_patch, selector

MEMORY = f"{GPU}/memory"


def plan(specs, *patches, verdicts=(), has_rules=True):
    group = group_from(dict(zip("abcd", specs, strict=False)), patches, {}, {"n": {"rack": "7"}})
    return rewritten(group, verdicts, has_rules=has_rules)


def merged(devices, *patches):
    return plan([gpu_spec(*devices)], *patches).devices["a"]


def refusal(devices, **fields):
    outcome = plan([gpu_spec(*devices)], make_patch(**fields))
    assert outcome.devices["a"] == devices
    return outcome.refusals["uid-p", 1]


def test_attributes_are_set_replaced_and_removed_under_the_drivers_own_spelling():
    attributes = GOLD | {f"{GPU}/model": {"string": "é" * 32}, f"{GPU}/firmware": {"null": {}}}
    patch = make_patch(filter={"device": "gpu-1", "nodeSelector": {"rack": "7"}}, attributes=attributes)
    result = merged([gpu(0), gpu(1)], patch)
    assert visible(result) == [gpu(0), changed(gpu(1, "é" * 32), GOLD | {"firmware": None})]
    assert result[0] == gpu(0)


def test_the_highest_priority_wins_and_then_the_older():
    def tier(name, created, priority):
        return make_patch(name, created, priority=priority, attributes={TIER: {"string": name}})

    patches = [tier("low", "2020", 0), tier("young", "2022", 1), tier("old", "2021", 1)]
    assert merged([gpu(0)], *patches)[0]["attributes"][TIER] == {"string": "old"}


def test_a_few_labels_and_a_rank_take_one_attribute_for_their_record():
    labels = {f"admin.example.com/label{n}": {"bool": True} for n in range(4)}
    [device] = merged([gpu(0)], make_patch(attributes=labels | {PRIORITY: {"int": 1}}))
    assert len(device["attributes"]) == len(gpu(0)["attributes"]) + 5 + 1


def test_a_patch_that_sets_what_is_there_and_a_dry_run_leave_no_record():
    same = make_patch(
        attributes={f"{GPU}/model": {"string": "a100"}}, capacity={MEMORY: {"value": "81920Mi"}}
    )
    dry = replace(make_patch("dry", attributes=GOLD), dry_run=True)
    assert merged([gpu(0)], same, dry) == [gpu(0)]


def test_a_value_that_somebody_changes_in_place_is_the_drivers():
    patch = make_patch(
        attributes=GOLD | {f"{GPU}/model": {"string": "b"}}, capacity={MEMORY: {"value": "1Gi"}}
    )
    [device] = merged([gpu(0)], patch)
    edited = changed(device, {"model": {"string": "h100"}, "new": {"int": 1}})
    edited["capacity"] = {"memory": {"value": "60Gi"}}
    assert own_devices([edited]) == [changed(gpu(0, "h100", "60Gi"), {"new": {"int": 1}})]


def test_the_record_holds_however_the_server_spells_an_amount():
    [device] = merged([gpu(0)], make_patch(capacity={MEMORY: {"value": "1Gi"}}))
    assert own_devices([device | {"capacity": {"memory": {"value": str(1 << 30)}}}]) == [gpu(0)]


@pytest.mark.parametrize("text", ["", "{", '{"at":-1}', '{"add":7}', '{"was":{"x":3}}', "[" * 64])
def test_a_damaged_record_is_dropped(text):
    assert own_devices([changed(gpu(0), {f"{RECORD_DOMAIN}/part0": {"string": text}})]) == [gpu(0)]


@pytest.mark.parametrize("key", ["was", "cut", "cap"])
def test_a_record_nests_no_deeper_than_a_device(key):
    """Any kubelet can publish one, and its values would join every other device's in one evaluation."""
    text = f'{{"at":0,"{key}":{{"x":{{"value":{"[" * 400}{"]" * 400}}}}}}}'
    parts = {f"{RECORD_DOMAIN}/part{n}": {"string": text[n * 64 : n * 64 + 64]} for n in range(14)}
    assert own_devices([gpu(0), changed(gpu(1), parts)]) == [gpu(0), gpu(1)]


def test_a_list_that_is_replaced_or_removed_comes_back():
    own = [changed(gpu(0), {"links": {"ints": [1, 2]}, "modes": {"bools": [True, False]}})]
    patch = make_patch(attributes={f"{GPU}/links": {"int": 1}, f"{GPU}/modes": {"null": {}}})
    assert own_devices(result := merged(own, patch)) == own != result


def _random_patch(chance, name):
    values = [
        {"null": {}},
        {"int": 1},
        {"bool": False},
        {"string": ""},
        {"string": "a100"},
        {"string": '"ü' * 21},
    ]
    names = chance.sample([TIER, f"{GPU}/model", f"{GPU}/index", f"{GPU}/firmware"], chance.randint(1, 4))
    attributes = {one: chance.choice(values) for one in names}
    if chance.random() < 0.5:
        attributes[PRIORITY] = {"int": chance.randint(-2, 2)}
    capacity = {MEMORY: {"value": chance.choice(["1", "20Gi", "40Gi"])}} if chance.random() < 0.5 else {}
    chosen = {"device": f"gpu-{chance.randrange(5)}"} if chance.random() < 0.7 else {}
    return make_patch(name, filter=chosen, attributes=attributes, capacity=capacity)


def test_whatever_was_patched_before_an_echo_gives_what_the_drivers_own_devices_give():
    chance = random.Random(1)
    for _ in range(60):
        own = [gpu(n, memory=chance.choice(["20Gi", "80Gi"])) for n in chance.sample(range(5), 4)]
        own[0] = changed(own[0], {f"a{n}": {"int": n} for n in range(chance.randint(20, 28))})
        own.insert(chance.randrange(5), {"name": "bare"})
        echo = own
        for _ in range(4):
            patches = [_random_patch(chance, f"p{n}") for n in range(chance.randrange(4))]
            echo = merged(echo, *patches)
            assert echo == merged(own, *patches)
            assert own_devices(echo) == own
            for device in echo:
                attributes = device.get("attributes", {})
                assert len(attributes) + len(device.get("capacity", ())) <= 32
                assert all(len(one.get("string", "").encode()) <= 64 for one in attributes.values())


@pytest.mark.parametrize(
    ("policy", "fitted"),
    [
        ({"default": "8Gi"}, {"default": "5Gi"}),
        (
            {"default": "8Gi", "validValues": ["1Gi", "4Gi", "8Gi"]},
            {"default": "4Gi", "validValues": ["1Gi", "4Gi"]},
        ),
        (
            {"default": "4Gi", "validRange": {"min": "4Gi", "step": "2Gi"}},
            {"default": "4Gi", "validValues": ["4Gi"]},
        ),
        (
            {"default": "8Gi", "validRange": {"min": "2Gi", "max": "8Gi", "step": "2Gi"}},
            {"default": "4Gi", "validRange": {"min": "2Gi", "max": "4Gi", "step": "2Gi"}},
        ),
        (
            {"default": "1Gi", "validRange": {"min": "1Gi", "max": "8Gi"}},
            {"default": "1Gi", "validRange": {"min": "1Gi", "max": "5Gi"}},
        ),
        ({"default": "6Gi", "validValues": ["6Gi"]}, None),
        ({"default": "6Gi", "validRange": {"min": "6Gi"}}, None),
        ({"default": "8Gi", "validRange": {"min": "500m", "step": "500m"}}, None),
    ],
)
def test_a_request_policy_shrinks_with_its_capacity(policy, fitted):
    own = [gpu(0, capacity={"memory": {"value": "8Gi", "requestPolicy": policy}})]
    less = {MEMORY: {"value": "5Gi"}}
    if fitted is None:
        assert "requestPolicy" in refusal(own, capacity=less)
    else:
        result = merged(own, make_patch(capacity=less))
        assert result[0]["capacity"] == {"memory": {"value": "5Gi", "requestPolicy": fitted}}
        assert own_devices(result) == own


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"capacity": {MEMORY: {"value": "40Gi"}}}, "gpu-1 has only 20Gi"),
        ({"capacity": {MEMORY: {"value": 0}}}, "0 cannot withdraw"),
        ({"capacity": {f"{GPU}/cores": {"value": 1}}}, "has no capacity"),
        ({"attributes": {f"{RECORD_DOMAIN}/part0": {"string": "{}"}}}, "use another domain"),
        ({"attributes": {f"a.example.com/a{n}": {"int": n} for n in range(26)}}, "would have 34 attributes"),
    ],
)
def test_a_patch_that_one_device_cannot_take_changes_none(fields, cause):
    assert cause in refusal([gpu(0), gpu(1, memory="20Gi")], **fields)


@pytest.mark.parametrize(
    ("device", "value", "is_refused"),
    [
        ("gpu-1", {"null": {}}, True),
        ("gpu-1", {"int": 1}, True),
        ("gpu-1", {"version": "1.0.0"}, True),
        ("gpu-1", {"string": "half"}, False),
        ("gpu-0", {"null": {}}, False),
    ],
)
def test_a_partition_keeps_a_string_as_its_type(device, value, is_refused):
    own = [gpu(0), gpu(1, consumesCounters=[{"counterSet": "a", "counters": {"b": {"value": "1"}}}])]
    spec = gpu_spec(*own) | {"partitionTypeAttribute": f"{GPU}/model"}
    outcome = plan([spec], make_patch(filter={"device": device}, attributes={f"{GPU}/model": value}))
    assert ("partitionTypeAttribute" in outcome.refusals["uid-p", 1]) == is_refused
    assert (outcome.devices["a"] == own) == is_refused


def test_the_items_of_lists_count_towards_the_limit():
    assert "49 attribute values" in refusal([changed(gpu(0), {"l": {"ints": [*range(44)]}})], attributes=GOLD)


def test_a_refused_selector_or_taint_takes_the_patchs_values_along_and_no_others():
    costly = make_patch("costly", filter={"selectors": [selector("x")]}, attributes={TIER: {"int": 1}})
    hot = make_patch("hot", filter={"driver": GPU}, attributes={TIER: {"int": 2}, OFFLINE: {"string": "hot"}})
    patches = costly, hot, make_patch(attributes=GOLD)
    outcome = plan([gpu_spec(gpu(0))], *patches, verdicts=[Verdict("too costly")], has_rules=False)
    assert visible(outcome.devices["a"]) == [changed(gpu(0), GOLD)]
    assert "too costly" in outcome.refusals["uid-costly", 1]
    assert "DeviceTaintRules" in outcome.refusals["uid-hot", 1]


def test_only_slices_with_devices_stand_in_the_way_of_a_rank():
    rank = make_patch(filter={"device": "gpu-1"}, attributes={PRIORITY: {"int": 1}})
    both = gpu_spec(gpu(0), gpu(1), count=2)
    assert [one["name"] for one in plan([both, gpu_spec(count=2)], rank).devices["a"]] == ["gpu-1", "gpu-0"]
    assert "several ResourceSlices" in plan([both, gpu_spec(gpu(2), count=2)], rank).refusals["uid-p", 1]


def test_an_older_slice_counts_until_the_newer_generation_is_complete():
    half, small = make_patch(capacity={MEMORY: {"value": "40Gi"}}), gpu_spec(gpu(1, memory="20Gi"), count=2)
    assert plan([gpu_spec(gpu(0), generation=2, count=2), small], half).devices["a"] == [gpu(0)]
    assert visible(plan([gpu_spec(gpu(0), generation=2), small], half).devices["a"]) == [
        gpu(0, memory="40Gi")
    ]
