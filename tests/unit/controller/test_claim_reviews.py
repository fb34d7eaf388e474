"""Parameters are checked, and guarded by selectors, when a claim is applied."""

import pytest
from ruamel.yaml import YAML

from lab.isolation.workspace import CHECKOUT
from pinfold.admission.rules.amounts import RefusedError
from pinfold.controller.claim_reviews import claim_reviews
from pinfold.model import guards
from testing.catalogs import ask, claim

CHECK, GUARD = claim_reviews()["parameters"], claim_reviews()["guards"]
PAGES = ask("dra.hugepages-2m", "2Mi", "size")


def config(driver="cpu", requests=(), **values):
    parameters = {"apiVersion": "v1alpha1", f"{driver}Config": values}
    return {"requests": list(requests), "opaque": {"driver": f"dra.{driver}", "parameters": parameters}}


def spec(asks, *configs):
    return {"devices": claim(*asks)["devices"] | {"config": list(configs)}}


def review(spec, kind="ResourceClaim", old=None, namespace="team"):
    return {
        "namespace": namespace,
        "object": {"kind": kind, "spec": spec},
        "oldObject": old and {"spec": old},
    }


async def mutated(spec, **fields):
    patch = (await GUARD(review(spec, **fields))).patch
    return {"devices": spec["devices"] | {"requests": patch[0]["value"]}} if patch else spec


def selectors(spec):
    asks = (pair for one in spec["devices"]["requests"] for pair in guards.asks_of(one).items())
    return {name: [one["cel"]["expression"] for one in ask.get("selectors", ())] for name, ask in asks}


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (spec([ask(amount=2)], config(wholecores=True)), "did you mean wholeCores"),
        (spec([ask("own-class")], config(placement="wide")), "placement cannot be 'wide'"),
        (spec([ask(amount=2)], config(wholeCores=True, placement="spread-cores")), "contradicts wholeCores"),
        (spec([ask(amount=2)], config(cpuset="2-3", placement="spread-l3")), "nothing to choose"),
        (spec([ask(amount=4)], config(cpuset="2-3")), "names 2 CPUs, but the request asks for 4"),
        (spec([ask("dra.cpu-single", count=3)], config(cpuset="2-3")), "asks for 3"),
        (spec([ask("dra.cpu-single", count=2)], config(placement="spread-l3")), "needs a grouped device"),
        (spec([[ask(amount=4, name="a"), ask(amount=3, name="b")]], config(cpuset="1")), "'r0/a'"),
        (spec([PAGES], config("memory", mountPath="/proc/x")), "no container can start"),
        (spec([PAGES, PAGES], config("memory", mountPath="/pages")), "both mounted at /pages"),
        (spec([ask("dra.memory")], config("memory", ["r0"], mountPath="/pages")), "no hugepages"),
        (spec([ask("dra.cache")], config("cache", maxBandwidth="200%")), "out of range"),
    ],
)
async def test_what_no_node_could_serve_is_refused_in_a_claim_and_in_a_template(bad, words):
    for one in (review(bad), review({"spec": bad}, "ResourceClaimTemplate")):
        with pytest.raises(RefusedError, match=words):
            await CHECK(one)


@pytest.mark.parametrize(
    "good",
    [
        spec([ask(amount=2)], config(cpuset="2-3", note="dra-driver-cpu ignores this")),
        spec([ask(amount=3)], config(cpuset="2-5")),  # Whole cores round the amount up.
        spec([ask(amount=2, count=2)], config(cpuset="2-5")),
        spec([ask()], config(cpuset="2-5")),
        spec([[ask(amount=4, name="a"), ask(amount=2, name="b")]], config(cpuset="2-3")),
        spec([ask(amount=2), ask("gpu.example.com", count=1)], config(cpuset="2-3")),
        spec([ask("dra.memory"), PAGES], config("memory", mountPath="/pages")),
    ],
)
async def test_what_some_node_could_serve_is_admitted(good):
    assert not (await CHECK(review(good))).warnings


async def test_every_example_is_admitted():
    items = [one for path in CHECKOUT.glob("examples/**/*.yaml") for one in YAML(typ="safe").load_all(path)]
    claims = [one for one in items if one and one.get("kind", "").startswith("ResourceClaim")]
    assert claims
    for one in claims:
        assert not (await CHECK({"object": one})).warnings


async def test_a_class_is_read_as_a_class():
    assert not (await CHECK(review({"config": [config(wholeCores=True)]}, "DeviceClass"))).warnings
    with pytest.raises(RefusedError, match="a DeviceClass cannot name a cpuset"):
        await CHECK(review({"config": [config(cpuset="1")]}, "DeviceClass"))


async def test_only_requests_for_cpus_with_such_parameters_get_selectors():
    own = {"cel": {"expression": "true"}}
    asks = [ask(amount=4, selectors=[own]), [ask(name="all")], ask(amount=1), PAGES, ask(adminAccess=True)]
    written = spec(asks, config(wholeCores=True), config(requests=["r2"], wholeCores=False))
    found = selectors(await mutated(written))
    assert found["r0"][:2] == ["true", guards.at_least(guards.WHOLE_CORES, 4)]
    assert found["r1/all"][0] == guards.unlimited(guards.WHOLE_CORES)
    assert (found["r2"], found["r3"], found["r4"]) == ([], [], [])
    assert [guards.is_guard(one) for one in found["r0"] + found["r1/all"]] == [False, *[True] * 4]
    assert not guards.is_guard(found["r0"][1] + " && false")
    assert selectors(await mutated(written, namespace="other"))["r0"][2] != found["r0"][2]


async def test_a_claim_can_be_applied_again_and_copied():
    written = spec([ask(amount=2)], config(placement="spread-cores"))
    stored = await mutated(written)
    assert stored != written
    assert await mutated(written, old=stored) == await mutated(stored) == stored
    assert await mutated(written, old=written) == written, "it was created while the webhook was away"
    assert await mutated(spec([ask(amount=3)], config(placement="spread-cores")), old=stored) != stored


async def test_a_claim_without_room_for_selectors_or_with_bad_parameters_is_left_alone():
    full = spec([ask(amount=2, selectors=[{"cel": {"expression": "true"}}] * 32)], config(wholeCores=True))
    for one in (full, spec([ask(amount=2)], config(wholeCores="yes"))):
        assert await mutated(one) == one


async def test_alternatives_of_one_name_are_left_for_the_server_to_refuse():
    twins = spec([[ask(amount=4, name="a"), ask(amount=2, name="a")]], config(wholeCores=True))
    assert await mutated(twins) == twins
