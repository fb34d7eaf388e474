"""Quotas across replicas, and admitted claims that never come."""

import asyncio
import itertools
import json
import random

import pytest

from pinfold.admission import arrivals, quotas
from pinfold.admission.inventory import Inventory
from pinfold.admission.quotas import GROUP, Enforcing, quotas_path
from pinfold.admission.rules.catalog import Catalog
from pinfold.admission.rules.cost import Cost
from pinfold.admission.rules.quota import Quota, Usage
from pinfold.controller.metrics import ControllerMetrics
from pinfold.kube.client import ApiError
from pinfold.kube.informer import Informer
from pinfold.kube.paths import DRA
from testing.catalogs import ask, claim
from testing.waiting import running, until

QUOTAS, CLAIMS = quotas_path("team"), f"{DRA}/namespaces/team/resourceclaims"
ARRIVALS = "/api/v1/namespaces/own/configmaps/a"
ALLOCATING = {"finalizers": ["resource.kubernetes.io/delete-protection"]}
ALLOCATED = {"allocation": {"devices": {}}}


@pytest.fixture
async def inventory(client):
    inventory = Inventory(client)
    async with running(inventory.run()):
        yield inventory


@pytest.fixture
def replica(api, client, inventory):
    """Makes one."""
    api.put(ARRIVALS, {})
    return lambda: Enforcing(client, inventory, arrivals.Arrivals(client, "own", "a", asyncio), asyncio)


def put_quota(api, name, cpus, collection=QUOTAS, **status):
    metadata = {"namespace": "team", "generation": 1}
    api.put(f"{collection}/{name}", {"metadata": metadata, "spec": {"hard": {"cpu": cpus}}, "status": status})


def store(api, uid, cpus, status=None, **metadata):
    item = {"metadata": {"uid": uid, **metadata}, "spec": claim(ask(amount=cpus)), "status": status}
    return api.put(f"{CLAIMS}/{uid}", item)


def admit(replica, uid, cpus=1):
    return replica.admit("team", uid, Cost({"cpu": cpus}))


async def race(api, replicas, number):
    """As the API server does, it stores each claim a moment after its review. Gives the refusals."""

    async def create(n):
        if (refusal := await admit(replicas[n % len(replicas)], f"uid-{n}")) is None:
            await asyncio.sleep(n % 5 / 50)
            store(api, f"uid-{n}", 1)
        return refusal

    return list(filter(None, await asyncio.gather(*map(create, range(number)))))


async def test_replicas_together_admit_what_the_tightest_quota_has_left(api, replica):
    put_quota(api, "loose", 20)
    put_quota(api, "tight", 12)
    store(api, "old", 2)
    refusals = await race(api, [replica() for _ in range(3)], 50)
    assert len(refusals) == 40
    assert all("ClaimQuota tight (cpu: requested 1, used 12, limited to 12)" in one for one in refusals)
    assert {path for method, path in api.requests if method != "GET"} == {ARRIVALS}


async def test_a_made_up_claim_neither_takes_room_from_racers_nor_lets_more_through(api, replica):
    put_quota(api, "q", 10)
    assert await admit(replica(), "never-made", 10) is None
    assert len(await race(api, [replica(), replica()], 20)) == 10


async def test_a_flood_of_made_up_claims_does_not_starve_a_real_one(api, replica, monkeypatch):
    monkeypatch.setattr(arrivals, "VOID_SECONDS", 60)  # As if each were followed by the next.
    monkeypatch.setattr(quotas, "LONGEST_WAIT_SECONDS", 0.3)
    put_quota(api, "q", 4)
    assert await admit(replica(), "never-made", 4) is None
    assert await admit(replica(), "real", 4) is None
    assert [one[1] for one in json.loads(api.objects[ARRIVALS]["data"]["arrivals"])] == ["never-made"]


async def test_made_up_claims_cannot_swell_what_the_replicas_share(api, replica):
    put_quota(api, "q", 10**6)
    api.put(ARRIVALS, {"data": {"arrivals": "damaged"}})
    one = replica()
    await asyncio.gather(*(admit(one, f"{'x' * 1000}{n}") for n in range(600)))
    text = api.objects[ARRIVALS]["data"]["arrivals"]
    assert (len(json.loads(text)), len(text) < 32 << 10) == (512, True)


async def test_a_trial_and_a_claim_that_no_quota_limits_write_nothing(api, replica):
    put_quota(api, "q", 1)
    assert await replica().fits_now("team", Cost({"cpu": 1})) is None
    assert await replica().admit("team", "uid", Cost({"memory": 1})) is None
    assert {method for method, _ in api.requests} == {"GET"}


async def test_a_failure_to_tell_the_other_replicas_is_not_an_admission(api, replica):
    put_quota(api, "q", 1)
    api.refused[ARRIVALS] = 503
    with pytest.raises(ApiError, match="503"):
        await admit(replica(), "uid")


async def test_a_caller_that_hangs_up_leaves_no_read_behind(api, replica):
    api.stalled[QUOTAS] = asyncio.Event()
    one = replica()
    async with running(admit(one, "gone")):
        await until(lambda: ("GET", QUOTAS) in api.requests)
    del api.stalled[QUOTAS]
    async with asyncio.timeout(10):
        assert await admit(one, "next") is None


async def test_a_stored_reservation_counts_for_nothing_and_is_cleared(api, client, inventory, replica):
    lost = [{"uid": "lost", "name": "c", "amounts": {"cpu": "1"}}]
    # The stub keeps the whole cluster's collection apart from the namespace's.
    for collection in (QUOTAS, f"{GROUP}/claimquotas"):
        put_quota(api, "q", 3, collection, reserved=lost)
    store(api, "old", 2)
    assert await admit(replica(), "new") is None
    claims = Informer(client, f"{DRA}/resourceclaims")
    async with running(quotas.Counting(client, inventory, claims, ControllerMetrics().reconciles).run()):
        await until(lambda: api.objects[f"{QUOTAS}/q"]["status"].get("state"))
    status = api.objects[f"{QUOTAS}/q"]["status"]
    assert (status["used"], status["reserved"]) == ({"cpu": "2"}, [])


async def test_an_absurd_amount_harms_only_its_own_claim(api, replica):
    put_quota(api, "q", 4)
    for name, size in (("unwritable", "1e99"), ("unreadable", "1e102")):
        api.put(f"{CLAIMS}/{name}", {"spec": claim(ask("dra.memory", size, "size"))})
    assert await replica().admit("team", "vast", Cost({"cpu": 1, "memory": 10**99})) is None
    assert await admit(replica(), "next") is None


@pytest.mark.parametrize("labels", [{}, {"pinfold.dev/quota": "enforced"}])
async def test_nothing_is_refused_once_the_label_is_gone(api, replica, labels):
    api.put("/api/v1/namespaces/team", {"metadata": {"labels": labels}})
    put_quota(api, "q", 1, state="NamespaceNotLabelled")
    assert bool(await admit(replica(), "uid", 2)) == bool(labels)


async def test_an_allocation_must_fit_beside_those_that_began_before_it(api, replica):
    put_quota(api, "q", 4)
    store(api, "idle", 4)
    store(api, "first", 2, **ALLOCATING)
    store(api, "second", 2, **ALLOCATING)
    store(api, "running", 2, ALLOCATED, **ALLOCATING)
    assert await replica().allocate("team", "first", {"cpu": 2}) is None
    assert "requested 2, used 4, limited to 4" in await replica().allocate("team", "second", {"cpu": 2})
    api.remove(f"{CLAIMS}/running")
    assert await replica().allocate("team", "second", {"cpu": 2}) is None


@pytest.mark.parametrize("seed", range(20))
def test_no_order_of_reviews_and_writes_allocates_beyond_the_quota(seed):
    rng, versions = random.Random(seed), itertools.count()
    claims, sizes, approved, most = {}, {}, {}, 0
    for _ in range(300):
        uid, step = (
            str(rng.randrange(12)),
            rng.choice(["touch", "review", "review", "write", "write", "delete"]),
        )
        item = claims.get(uid)
        if step == "delete":
            claims.pop(uid, None)
        elif item is None:
            sizes[uid] = rng.randint(1, 3)
            metadata = {"uid": uid, "resourceVersion": next(versions), **ALLOCATING}
            claims[uid] = {"metadata": metadata, "spec": claim(ask(amount=sizes[uid]))}
        elif step == "touch":
            item["metadata"]["resourceVersion"] = next(versions)
        elif step == "review":
            usage = Usage.of([Quota("q", {"cpu": 6})], list(claims.values()), Catalog())
            if usage.allocation_refusal(uid, {"cpu": sizes[uid]}) is None:
                approved[uid] = item["metadata"]["resourceVersion"]
        elif approved.get(uid) == item["metadata"]["resourceVersion"]:
            item["status"], item["metadata"]["resourceVersion"] = ALLOCATED, next(versions)
        most = max(most, sum(sizes[uid] for uid, one in claims.items() if "status" in one))
    assert 0 < most <= 6
