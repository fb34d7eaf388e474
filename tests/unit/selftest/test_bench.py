"""A selftest on an API server that fails it."""

import asyncio
import signal

import msgspec
import pytest

from pinfold.cli.local.samples import SAMPLES
from pinfold.cli.main import run
from pinfold.model.report import NodeReport
from pinfold.selftest import bench

JOBS = "/apis/batch/v1/namespaces/kube-system/jobs"
CLAIMS = "/apis/resource.k8s.io/v1/namespaces/kube-system/resourceclaims"


@pytest.fixture
def deleted(paper, monkeypatch):
    """The paths that the command deletes. Its Job never gets a pod."""
    paths = []

    async def delete(_, path, **options):
        paths.append(path.rpartition("/")[0])

    monkeypatch.setattr(bench.Client, "delete", delete)
    paper.node("a", "realtime")
    paper.agent("a", msgspec.to_builtins(NodeReport(SAMPLES["realtime"]().cpus)))
    paper.items["pods"][0]["spec"]["containers"][0]["image"] = "pinfold"
    paper.pages["/apis/scheduling.k8s.io/v1/priorityclasses/pinfold-selftest"] = {}
    paper.pages["/api/v1/namespaces/kube-system/pods"] = {"items": []}
    paper.pages[bench.OWN_REVIEWS] = {"status": {"allowed": True}}
    paper.pages[JOBS] = paper.pages[CLAIMS] = lambda body: {"metadata": body["metadata"] | {"uid": "u"}}
    return paths


@pytest.mark.parametrize(
    ("path", "status", "tidied"),
    [(JOBS, 404, []), (JOBS, 504, [JOBS, CLAIMS]), (CLAIMS, 422, [JOBS, CLAIMS])],
)
def test_whatever_may_have_been_made_is_deleted(paper, pinfold, deleted, path, status, tidied):
    paper.pages[path] = status
    assert f"HTTP {status}" in pinfold("selftest a --only memory", status=1)
    assert deleted == tidied


def test_a_quota_skips_its_check_and_the_rest_go_on(paper, pinfold, deleted):
    paper.pages[CLAIMS] = 403
    items = pinfold("selftest a --only memory --only cache -o json", status=3)["items"]
    assert [one["result"] for one in items] == ["skipped", "skipped", "passed"]
    assert ("the namespace refuses" in items[0]["message"], deleted) == (True, [JOBS, CLAIMS])


def test_a_pod_that_stays_fails_the_cleanup_and_ends_the_run(paper, pinfold, deleted, monkeypatch):
    monkeypatch.setattr(bench, "CLEANUP_SECONDS", 0)
    stuck = {"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}
    paper.pages["/api/v1/namespaces/kube-system/pods"] = {"items": [stuck]}
    items = pinfold("selftest a --only memory --only cache -o json", status=2)["items"]
    assert [one["result"] for one in items] == ["not measured", "skipped", "failed"]
    assert "its pod has not ended; see `kubectl -n kube-system get" in items[-1]["message"]


def test_who_could_not_clean_up_makes_nothing(paper, pinfold, deleted):
    def review(body):
        return {"status": {"allowed": body["spec"]["resourceAttributes"]["verb"] != "delete"}}

    paper.pages[bench.OWN_REVIEWS] = review
    error = pinfold("selftest a -n mine", status=1)
    assert "may not delete jobs, delete resourceclaims in the namespace mine; ask" in error
    assert not [target for target in paper.requests if "/jobs" in target]


@pytest.mark.parametrize("refusal", [None, 422], ids=["while it runs", "after an error"])
def test_further_signals_do_not_end_the_cleanup(paper, deleted, monkeypatch, capsys, refusal):
    delete, signals = bench.Client.delete, [signal.SIGTERM] * 2

    async def delete_under_fire(client, path, **options):
        if signals:
            signal.raise_signal(signals.pop())
            await asyncio.sleep(0.05)
        return await delete(client, path, **options)

    monkeypatch.setattr(bench.Client, "delete", delete_under_fire)
    paper.pages[CLAIMS] = refusal or paper.pages[CLAIMS]
    assert run(["selftest", "a", "--only=memory", "--timeout=1"]) == 1
    assert capsys.readouterr().err.endswith("interrupted; nothing of the selftest is left\n")
    assert (signals, deleted) == ([], [JOBS, CLAIMS])
