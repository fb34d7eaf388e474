"""What the webhooks make of a pod that requests less than it claims."""

import pytest

from pinfold.admission.rules.amounts import RefusedError
from pinfold.config.programs import Cover
from testing.catalogs import ask, box, claim, pod
from tests.unit.admission.reviewing import TEMPLATES, request, reviewing

SHORT = "take up to 4 cpu, but it requests 1; set resources.requests.cpu of container app to 4"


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


async def test_a_dry_run_of_a_resize_does_not_pin_the_pod_again(client):
    bound = pod(box("app", 2), cpus="auto", nodeName="n")
    async with reviewing(client, pin=True, cover=Cover.WARN) as reviews:
        assert (await reviews.cover(request(bound, oldObject=bound, dryRun=True))).warnings == []
