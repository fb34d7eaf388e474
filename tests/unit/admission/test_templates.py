"""The leader makes the templates that stored pods wait for, and removes them afterwards."""

import asyncio

import pytest

from pinfold.admission import templates
from pinfold.admission.inventory import Inventory
from pinfold.admission.pod_claims import PodClaims
from pinfold.admission.rules.shapes import named_claim
from pinfold.controller.metrics import ControllerMetrics
from pinfold.kube.paths import DRA
from testing.waiting import running, until
from tests.unit.admission.reviewing import TEMPLATES

ONE, TWO, HASHED = "pinfold-cpu1-group", "pinfold-cpu2-group", "pinfold-4e1019e88ec993a6"
EVENTS = "/api/v1/namespaces/team/events"


def naming(*names):
    return {"resourceClaims": [{"name": one, "resourceClaimTemplateName": one} for one in names]}


def store_pod(api, name, *names):
    api.put(f"/api/v1/pods/{name}", {"metadata": {"namespace": "team"}, "spec": naming(*names)})


def show(api, name):
    """The stub keeps the whole cluster's collection apart from the namespace's."""
    template = api.put(f"{TEMPLATES}/{name}", {"metadata": {"namespace": "team"}})
    api.objects[f"{TEMPLATES}/{name}"] = api.put(f"{DRA}/resourceclaimtemplates/{name}", template)


def made(api):
    return {one["metadata"]["name"] for one in api.items(TEMPLATES)}


def leading(client, grace=60):
    return running(templates.Templating(client, ControllerMetrics().reconciles, grace).run())


async def test_a_stored_pod_gets_its_template_and_none_of_another_name(api, client):
    async with leading(client):
        store_pod(api, "p", "mine", "pinfold-cpu99-single", HASHED, TWO)
        await until(lambda: api.items(EVENTS))
    [template] = api.items(TEMPLATES)
    assert template["metadata"]["labels"] == {"pinfold.dev/pinned": "true"}
    [request] = template["spec"]["spec"]["devices"]["requests"]
    assert request["exactly"]["capacity"] == {"requests": {"dra.cpu/cpu": "2"}}
    assert "does not describe a claim" in api.items(EVENTS)[0]["message"]


async def test_a_pod_beyond_the_limit_is_told_once_and_served_when_there_is_room(api, client, monkeypatch):
    monkeypatch.setattr(templates, "_MOST_TEMPLATES", 1)
    monkeypatch.setattr(templates, "_RETRY_SECONDS", 0.02)
    store_pod(api, "first", ONE)
    store_pod(api, "second", TWO)
    async with leading(client):
        await until(lambda: api.requests.count(("GET", TEMPLATES)) > 3)
        [event] = api.items(EVENTS)
        assert (event["involvedObject"]["name"], made(api)) == ("second", {ONE})
        assert "over 1 ResourceClaimTemplates" in event["message"]
        api.remove("/api/v1/pods/first")
        api.remove(f"{TEMPLATES}/{ONE}")
        await until(lambda: made(api) == {TWO})


async def test_a_template_stays_while_a_pod_waits_and_one_that_is_lost_comes_back(api, client):
    for name in (HASHED, ONE, TWO):
        show(api, name)
    store_pod(api, "p", HASHED, ONE)
    async with leading(client, grace=0.05):
        await until(lambda: TWO not in made(api))
        api.remove(f"{DRA}/resourceclaimtemplates/{TWO}")
        await asyncio.sleep(0.1)
        assert made(api) == {HASHED, ONE}
        for collection in (TEMPLATES, f"{DRA}/resourceclaimtemplates"):
            api.remove(f"{collection}/{ONE}")
        await until(lambda: ONE in made(api))
        api.remove("/api/v1/pods/p")
        await until(lambda: HASHED not in made(api))


@pytest.mark.parametrize("pins", [True, False])
async def test_reviews_know_a_template_before_it_is_made_and_believe_one_that_is_stored(api, client, pins):
    api.put(f"{TEMPLATES}/{ONE}", {"spec": {"spec": named_claim(TWO)}})
    found = await PodClaims(client, Inventory(client), pins=pins).specs("team", naming(ONE, TWO))
    assert found == dict.fromkeys([ONE, TWO] if pins else [ONE], named_claim(TWO))
