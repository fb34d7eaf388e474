"""What the webhooks make of a pod that requests less than it claims."""

import pytest

from pinfold.admission.rules.amounts import RefusedError
from pinfold.config.programs import Cover
from pinfold.kube.paths import DRA
from pinfold.model.claim import SHARING_ANNOTATION
from testing import stub_api
from testing.catalogs import ask, box, claim, pod
from tests.unit.admission.reviewing import TEMPLATES, request, reviewing

SHORT = "take up to 4 cpu, but it requests 1; set resources.requests.cpu of container app to 4"


@pytest.fixture(autouse=True)
def _more_collections(api, monkeypatch):
    monkeypatch.setattr(stub_api, "_COLLECTIONS", (*stub_api._COLLECTIONS, "limitranges", "podgroups"))


def claiming(api, cpus):
    api.put(f"{TEMPLATES}/four", {"spec": {"spec": claim(ask(amount=4))}})
    return pod(box("app", cpus), resourceClaims=[{"name": "it", "resourceClaimTemplateName": "four"}])


async def test_warn_admits_an_uncovered_pod_and_says_what_to_add(api, client):
    async with reviewing(client, cover=Cover.WARN) as reviews:
        [warning] = (await reviews.cover(request(claiming(api, 1)))).warnings
        assert SHORT in warning
        assert (await reviews.cover(request(claiming(api, 4)))).warnings == []


async def test_deny_refuses_the_pod_and_warns_of_its_workload(api, client):
    async with reviewing(client, cover=Cover.DENY) as reviews:
        with pytest.raises(RefusedError, match=SHORT):
            await reviews.cover(request(claiming(api, 1)))
        workload = request({"spec": {"template": claiming(api, 1)}}, "Deployment")
        assert SHORT in (await reviews.cover(workload)).warnings[0]


async def raised(client, item):
    """The resources that each patched container gets, and the warnings."""
    async with reviewing(client, cover=Cover.RAISE) as reviews:
        admitted = await getattr(reviews, "raise")(request(item))
    return [one["value"] for one in admitted.patch if one["path"].endswith("/resources")], admitted.warnings


def using(item):
    item["spec"]["containers"][0]["resources"]["claims"] = [{"name": "it"}]
    return item


async def test_raise_patches_the_container_and_tells_the_author(api, client):
    [resources], warnings = await raised(client, using(claiming(api, 1)))
    assert (resources["requests"]["cpu"], resources["limits"]["cpu"]) == ("4", "4")
    assert warnings == [
        "raised the cpu request and limit of container app from 1 to 4, to cover the pod's claims"
    ]
    assert await raised(client, using(claiming(api, 4))) == ([], [])


async def test_a_missing_template_or_an_unreadable_amount_only_warns(api, client):
    item = using(pod(box("app", 1), resourceClaims=[{"name": "it", "resourceClaimTemplateName": "four"}]))
    patched, [warning] = await raised(client, item)
    assert (patched, warning.partition(",")[0]) == ([], "claim it does not exist yet")
    api.put(f"{TEMPLATES}/four", {"spec": {"spec": claim(ask(amount="1e300"))}})
    patched, [warning] = await raised(client, item)
    assert (patched, warning.partition(" to ")[0]) == ([], "no requests were raised")


async def test_a_limit_range_that_would_refuse_the_pod_is_respected(api, client):
    limits = [{"type": "Container", "max": {"cpu": "2"}}]
    api.put("/api/v1/namespaces/team/limitranges/small", {"spec": {"limits": limits}})
    patched, [warning] = await raised(client, using(claiming(api, 1)))
    assert (patched, warning.rpartition("; ")[2]) == ([], "a LimitRange allows a container at most 2")


@pytest.mark.parametrize(("shared", "patches"), [("true", 0), ("false", 1)])
async def test_a_claim_that_pods_share_is_left_to_the_node(api, client, shared, patches):
    stored = {"metadata": {"annotations": {SHARING_ANNOTATION: shared}}, "spec": claim(ask(amount=4))}
    api.put(f"{DRA}/namespaces/team/resourceclaims/ours", stored)
    item = using(pod(box("app", 1), resourceClaims=[{"name": "it", "resourceClaimName": "ours"}]))
    assert len((await raised(client, item))[0]) == patches
    assert api.requests.count(("GET", f"{DRA}/namespaces/team/resourceclaims/ours")) == 1  # The pod waits.


async def test_of_a_group_only_the_claims_that_are_the_pods_own_are_raised(api, client):
    item, path = using(claiming(api, 1)), "/apis/scheduling.k8s.io/v1alpha2/namespaces/team/podgroups/gang"
    item["spec"]["schedulingGroup"] = {"podGroupName": "gang"}
    assert await raised(client, item) == ([], [])
    api.put(path, {"spec": {"resourceClaims": item["spec"]["resourceClaims"]}})
    assert await raised(client, item) == ([], [])
    api.put(path, {"spec": {}})
    assert len((await raised(client, item))[0]) == 1


async def test_a_resize_may_not_take_a_pod_further_below_its_claims(api, client):
    async with reviewing(client, cover=Cover.RAISE) as reviews:

        def resize(old, new):
            return reviews.resize(request(using(claiming(api, new)), oldObject=using(claiming(api, old))))

        await resize(6, 4)
        await resize(1, 2)
        with pytest.raises(RefusedError, match=r"hold 4 cpu .* request 500m more for container app"):
            await resize(6, "3500m")
        with pytest.raises(RefusedError, match="request 1 more"):
            await resize(2, 1)


async def test_a_dry_run_of_a_resize_does_not_pin_the_pod_again(client):
    bound = pod(box("app", 2), cpus="auto", nodeName="n")
    async with reviewing(client, pin=True, cover=Cover.WARN) as reviews:
        assert (await reviews.cover(request(bound, oldObject=bound, dryRun=True))).warnings == []
