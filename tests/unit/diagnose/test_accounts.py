"""What `top`, `doctor` and `explain` say of what a node withholds."""

import pytest

from pinfold.host.snapshot import snapshot
from pinfold.model.books import Account
from pinfold.model.container import PLACEHOLDER_LABEL
from pinfold.slices.accounts import ACCOUNTS, encode_accounts
from testing.sysfs import sysfs_files, write_files
from testing.values import EIGHT_CPUS
from tests.unit.diagnose.test_node import CONTROLLERS, MUTATING, VALIDATING, complaints, healthy

SHORT = Account("cpu", pool=1000, requested=3950, withheld=3000)
FIGURES = "request 3950m of cpu, but their pool has 1: they were placed before 3 was withheld"


def publish(paper, *accounts, text=None):
    first = next(one for one in paper.items["resourceslices"] if one["spec"]["driver"] == "dra.cpu")
    first["metadata"]["annotations"] = {ACCOUNTS: text or encode_accounts(accounts)}
    return first


def placeholder(paper, cpu, **status):
    metadata = {"labels": {PLACEHOLDER_LABEL: "cpu"}, "ownerReferences": [{"kind": "PodTemplate"}]}
    container = {"name": "main", "image": "pinfold", "resources": {"requests": {"cpu": cpu}}}
    spec = {"nodeName": "a", "containers": [container]}
    paper.add("pods", "held", "kube-system", metadata, spec=spec, status={"phase": "Running"} | status)


def test_top_shows_what_is_withheld_and_names_a_shortfall(paper, pinfold):
    paper.node("a")
    assert pinfold("top -o json")["accounts"] == []
    assert "WITHHELD" not in pinfold("top")
    publish(paper, Account("memory", 9, 1, 3 << 29), SHORT)
    cpu, memory = pinfold("top -o json")["accounts"]
    assert memory == {"node": "a", "resource": "memory", "withheld": 3 << 29, "shortfall": 0}
    assert (cpu["pool"], cpu["requested"], cpu["shortfall"]) == (1000, 3950, 2950)
    text = " ".join(pinfold("top a").split())
    assert "WITHHELD SHORTFALL a cpu 3 2950m a memory 1536Mi 0" in text
    assert FIGURES in text
    assert "To do: move pods that request 2950m" in text


def test_top_shows_a_node_that_has_no_device_left(paper, pinfold):
    paper.node("a")
    paper.items["resourceslices"] = [only := publish(paper, SHORT)]
    only["spec"]["devices"] = []
    assert FIGURES in pinfold("top a")


@pytest.mark.parametrize(
    "text",
    [
        "x",
        '[{"x":' + "[" * 5000,
        encode_accounts([Account("\x1b[2J", 0, 1, 1), Account("cpu", 0, 10**40, -1)]),
    ],
    ids=["text", "deep", "strange"],
)
def test_accounts_that_no_agent_would_write_are_left_out(paper, pinfold, text):
    healthy(paper)
    publish(paper, text=text)
    assert pinfold("top -o json")["accounts"] == []
    assert complaints(pinfold("doctor -o json")) == {}


def test_doctor_names_a_shortfall_and_so_does_its_bundle(paper, pinfold, tmp_path):
    files = snapshot(write_files(tmp_path / "host", sysfs_files(EIGHT_CPUS)))
    paper.pages[healthy(paper) + "/sysfs"] = {"files": files}
    publish(paper, SHORT)
    placeholder(paper, "3")
    found = pinfold(f"doctor --bundle {tmp_path}/b -o json", 1)
    assert list(complaints(found)) == ["pool"]
    assert FIGURES in complaints(found)["pool"]
    assert pinfold(f"doctor --host-root {tmp_path}/b -o json", 1) == found


@pytest.mark.parametrize(
    ("cpu", "status", "message"),
    [
        ("1500m", {}, "placeholders hold 1500m, so the scheduler can sell the rest"),
        (
            "2",
            {"phase": "Failed", "reason": "OutOfpods"},
            "hold 0, so the scheduler can sell the rest; held: Out",
        ),
        ("2", {"conditions": [{"type": "PodResizePending", "reason": "Infeasible"}]}, "is infeasible"),
        ("2", {"conditions": [{"type": "PodResizePending", "reason": "Deferred"}]}, ""),
    ],
)
def test_doctor_counts_of_a_placeholder_what_the_scheduler_does(paper, pinfold, cpu, status, message):
    healthy(paper)
    publish(paper, Account("cpu", 0, 0, 2000))
    placeholder(paper, cpu, **status)
    found = complaints(pinfold("doctor -o json"))
    assert message in found["withheld"] if message else not found


def test_doctor_says_why_requests_are_not_raised(paper, pinfold):
    def complaint():
        return complaints(pinfold("doctor -o json")).get("requests", "")

    healthy(paper)
    (controller,) = paper.pages[CONTROLLERS]["items"]
    (webhook,) = paper.pages[MUTATING]["items"][0]["webhooks"]
    assert not complaint()
    paper.pages[VALIDATING], paper.pages[MUTATING] = paper.pages[MUTATING], {"items": []}
    webhook["name"] = "cover.pinfold.dev"
    controller["spec"]["containers"][0]["args"] = ["--uncovered-claims=deny"]
    assert not complaint()
    controller["spec"]["containers"][0]["args"] = ["--uncovered-claims=warn"]
    assert complaint().endswith("admission only warns")
    del webhook["clientConfig"]["caBundle"]
    assert complaint().endswith("has no caBundle")
    controller["status"]["conditions"][0]["status"] = "False"
    assert complaint().endswith("no replica of the controller is ready")
    paper.pages[VALIDATING] = {"items": []}
    assert complaint() == "pods' requests are not raised to cover their claims: there is no webhook for that"
    paper.pages[MUTATING] = 403
    assert complaint().startswith("not checked: you may not list mutatingwebhookconfigurations")


def test_explain_tells_a_placeholder_for_what_it_is_and_only_when_asked(paper, pinfold):
    paper.node("a")
    placeholder(paper, "2", phase="Pending")
    assert pinfold("explain -A -o json")["items"] == []
    assert "keeps the scheduler from selling 2 of cpu" in pinfold("explain held -n kube-system")
