"""Claims for machines whose CPUs and memory do not pair one to one, from the command and the webhook."""

import pytest

from pinfold.admission.rules.catalog import NUMA, catalog_of, read_offer
from pinfold.admission.rules.pin_request import PinRequest
from pinfold.admission.rules.shapes import named_claim, write_claims
from pinfold.model.device import CPU_NODE, MEMORY_HOME
from testing.memory import GIB
from testing.numa import APART, HALF_BARE, REPEATED, WITH_EXPANDER, write_nodes


def served(paper, pinfold, devices):
    """The amounts and the attributes, of a claim that the scheduler's rules let in."""
    paper.pod("p", *devices["requests"], constraints=devices["constraints"])
    assert [story["fits"] for story in pinfold("explain -o json")["items"]] == [True]
    amounts = [next(iter(one["exactly"]["capacity"]["requests"].values())) for one in devices["requests"]]
    return " ".join(amounts), {one["matchAttribute"] for one in devices["constraints"]}


@pytest.mark.parametrize(
    ("nodes", "flags", "amounts", "attribute"),
    [
        (REPEATED, "--cpus 1 --memory 2Gi", "1 1Gi 1Gi", CPU_NODE),
        (REPEATED, "--cpus 1 --memory 512Mi", "1 512Mi", CPU_NODE),
        (REPEATED, "--memory 3Gi", "1Gi 1Gi 1Gi", CPU_NODE),
        (APART, "--cpus 2 --memory 4Gi", "2 4Gi", CPU_NODE),
        (APART, "--cpus 2 --memory 9Gi", "2 7Gi 2Gi", CPU_NODE),
        (HALF_BARE, "--cpus 8 --memory 8Gi", "4 4 8Gi", MEMORY_HOME),
        (WITH_EXPANDER, "--cpus 1 --memory 8Gi", "1 8Gi", NUMA),
    ],
)
def test_the_command(paper, pinfold, tmp_path, nodes, flags, amounts, attribute):
    paper.node("a", write_nodes(tmp_path / "a", nodes))
    devices = pinfold(f"claim {flags} -o json")["items"][0]["spec"]["spec"]["devices"]
    assert served(paper, pinfold, devices) == (amounts, {attribute})


def test_hugepages_are_cut_too(paper, pinfold, tmp_path):
    paper.node("a", write_nodes(tmp_path / "a", APART), "--hugepages-on-demand=hugepages-2Mi=1Gi")
    devices = pinfold("claim --cpus 1 --hugepages 2Gi -o json")["items"][0]["spec"]["spec"]["devices"]
    assert served(paper, pinfold, devices) == ("1 1Gi 1Gi", {CPU_NODE})


def test_an_expander_elsewhere_does_not_pass_for_local_memory(paper, pinfold, tmp_path):
    paper.node("a", write_nodes(tmp_path / "a", REPEATED))
    paper.node("b", write_nodes(tmp_path / "b", WITH_EXPANDER))
    paper.hold("full", "b", {"memory-numa000": {"size": "8Gi"}})
    devices = pinfold("claim --cpus 1 --memory 1Gi -o json")["items"][0]["spec"]["spec"]["devices"]
    paper.pod("p", *devices["requests"], constraints=devices["constraints"])
    (story,) = pinfold("explain -o json")["items"]
    assert [node["node"] for node in story["nodes"] if node["fits"]] == ["a"]


def written(paper, cpus, size):
    offers = [read_offer(one["spec"]) for one in paper.items["resourceslices"]]
    return write_claims(PinRequest(cpus, {"memory": size * GIB}), catalog_of(offers, {}))


@pytest.mark.parametrize(
    ("nodes", "cpus", "size", "amounts", "attribute"),
    [
        (REPEATED, 1, 2, "1 1Gi 1Gi", CPU_NODE),
        (APART, 2, 4, "2 4Gi", CPU_NODE),
        (APART, 1, 10, "1 2Gi 2Gi 2Gi 2Gi 2Gi", CPU_NODE),
        (HALF_BARE, 12, 3, "4 1Gi 4 1Gi 4 1Gi", MEMORY_HOME),
        (WITH_EXPANDER, 1, 8, "1 8Gi", NUMA),
    ],
)
def test_the_webhook(paper, pinfold, tmp_path, nodes, cpus, size, amounts, attribute):
    paper.node("a", write_nodes(tmp_path / "a", nodes))
    result = written(paper, cpus, size)
    ((name, spec),) = result.templates
    assert (result.warnings, named_claim(name)) == ([], spec)
    assert served(paper, pinfold, spec["devices"]) == (amounts, {attribute})


def test_the_webhook_does_not_count_on_an_expander(paper, tmp_path):
    paper.node("a", write_nodes(tmp_path / "a", WITH_EXPANDER))
    assert "no node offers 16Gi" in written(paper, 1, 16).warnings[0]


def test_more_than_there_is_stays_refused(paper, pinfold, tmp_path):
    paper.node("a", write_nodes(tmp_path / "a", REPEATED))
    assert "no node could serve" in pinfold("claim --cpus 1 --memory 5Gi", 1)
    assert "no node offers 5Gi" in written(paper, 1, 5).warnings[0]
