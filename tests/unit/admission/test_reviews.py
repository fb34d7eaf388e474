"""Where the webhooks refuse to act."""

import json

import pytest

from pinfold.admission import templates
from pinfold.admission.rules.amounts import RefusedError
from pinfold.admission.webhook import Webhook
from pinfold.config.programs import AdmissionConfig, ControllerConfig
from pinfold.controller.metrics import ControllerMetrics
from testing.catalogs import box, pod
from testing.waiting import running, until
from tests.unit.admission.reviewing import TEMPLATES, request, reviewing


async def test_a_namespace_gets_only_so_many_templates(api, client, monkeypatch):
    monkeypatch.setattr(templates, "_MOST_TEMPLATES", 2)
    async with reviewing(client, pin=True) as reviews:
        for cpus in (1, 2):
            api.put(f"{TEMPLATES}/pinfold-cpu{cpus}-group.single", {"spec": {"spec": {}}})
        assert (await reviews.pin(request(pod(box("app", 1), cpus="auto")))).patch
        with pytest.raises(RefusedError, match="over 2 ResourceClaimTemplates"):
            await reviews.pin(request(pod(box("app", 3), cpus="auto")))


@pytest.mark.parametrize("namespace", ["kube-system", "own", "infra", "team"])
async def test_nothing_is_read_in_an_exempt_namespace(api, client, namespace):
    rule = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["infra"]}
    hooks = [{"clientConfig": {}, "namespaceSelector": {"matchExpressions": [rule]}}]
    api.put("/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/a", {"webhooks": hooks})
    api.put("/api/v1/namespaces/own/secrets/a", {})
    api.put(f"/api/v1/namespaces/{namespace}", {})
    webhook = Webhook(
        client, ControllerConfig("own"), AdmissionConfig("a", pin=True), ControllerMetrics().admission
    )
    body = json.dumps({"request": request(pod(box("app", 1), cpus="auto"), namespace=namespace)})
    async with reviewing(client, pin=True) as reviews, running(webhook._rotator.run()):
        await until(lambda: not webhook._rotator.problem)
        response = json.loads((await webhook._answer("pin", reviews.pin, body.encode())).body)["response"]
    reads = [path for _, path in api.requests if f"/{namespace}/resourceclaimtemplates" in path]
    assert response["allowed"]
    assert bool(reads) == ("patch" in response) == (namespace == "team")
