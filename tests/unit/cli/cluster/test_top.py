import functools
import signal
import subprocess
import sys

import pytest

from testing.paper_cluster import DRA, WITH_CACHE

CPUS = "dra.cpu/cpu"
TAINT = {"key": "kubernetes.io/offline", "value": "fw", "effect": "NoSchedule"}


def figures(resources, name="cpu"):
    """Total, allocated, available, unavailable, largest."""
    return tuple(resources[name].values())


def test_shares_add_up_and_a_taint_closes_only_what_is_free(paper, pinfold):
    paper.node("a")["cpudevnuma001"]["taints"] = [TAINT]
    paper.hold("one", "a", {"cpudevnuma000": {CPUS: "4"}, "hugepages-2m-numa000": {"size": "1Gi"}})
    paper.hold("two", "a", {"cpudevnuma000": {CPUS: "6"}, "cpudevnuma001": {CPUS: "2"}}, "other")
    paper.hold("watcher", "a", {"cpudevnuma000": {CPUS: "9"}}, adminAccess=True)
    found = pinfold("top -o json -n other")
    assert figures(found["cluster"]) == (62, 12, 20, 30, 20)
    assert figures(found["cluster"], "hugepages-2Mi") == (4 << 30, 1 << 30, 3 << 30, 0, 2 << 30)
    assert [figures(n["resources"]) for n in found["nodes"][0]["numaNodes"]] == [
        (30, 10, 20, 0, 20),
        (32, 2, 0, 30, 0),
    ]
    assert found["claims"] == [{"name": "other/two", "node": "a", "resources": {"cpu": 8}, "lentCPUs": 0}]
    assert "a 1 cpu 32 2 0 30 0" in " ".join(pinfold("--context test top a -A").split())


def test_overlapping_devices_count_once(paper, pinfold):
    paper.node("a", "intel-snc", "--cpu-device-mode=partitioned")
    paper.hold("big", "a", {"cpupart-l3-001": None})
    paper.hold("small", "a", {"cpupart-core-001": None})
    (node,) = pinfold("top -o json")["nodes"]
    assert figures(node["resources"]) == (94, 50, 44, 0, 44)
    assert [figures(n["resources"])[:3] for n in node["numaNodes"][:4]] == [
        (22, 2, 20),
        (24, 0, 24),
        *[(24, 24, 0)] * 2,
    ]


def test_single_cpus_taint_rules_spent_slots_and_withdrawn_devices(paper, pinfold):
    paper.node("a", "intel-2s", "--cpu-device-mode=individual")
    paper.add(
        "devicetaintrules", "r", spec={"deviceSelector": {"pool": "a", "device": "cpudev005"}, "taint": TAINT}
    )
    paper.node("b", "intel-2s", *WITH_CACHE)
    for name in "xy":
        paper.hold(name, "b", {"cache-l3-000": {"ways": "1", "slots": "1"}, "cpudevgone": {CPUS: "1"}})
    a, b = (node["resources"] for node in pinfold("top -o json")["nodes"])
    assert figures(a) == (62, 0, 61, 1, 32)
    assert figures(b, "ways") == (12, 2, 6, 4, 6)
    assert figures(b)[:2] == (64, 2)


def test_a_withdrawn_device_that_was_taken_whole_counts_with_all_its_cpus(paper, pinfold):
    paper.node("a", "intel-2s")
    entry = {"driver": "dra.cpu", "pool": "a", "device": "cpudevgone", "data": {"cpuset": "4-11"}}
    paper.hold("x", "a", {"cpudevgone": None})["status"]["devices"] = [entry]
    assert figures(pinfold("top -o json")["nodes"][0]["resources"])[1] == 8


def test_lists_are_paged(paper, pinfold):
    paper.node("a")
    for number in range(600):
        paper.hold(f"c{number}", "a", {"memory-numa000": {"size": "1Mi"}})
    assert pinfold("top -o json")["cluster"]["memory"]["allocated"] == 600 << 20
    assert sum("resourceclaims" in request for request in paper.requests) == 2


def test_a_watch_prints_each_change_and_ends_quietly(paper):
    paper.node("a", "realtime")
    command = [sys.executable, "-m", "pinfold", "top", "--watch", "--interval=0.1"]
    # A shell has its background jobs ignore the signal, and they pass that on.
    heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True, preexec_fn=heed) as watch:
        allocated = (line.split()[3] for line in watch.stdout if line.split()[:2] == ["a", "cpu"])
        try:
            assert next(allocated) == "0"
            paper.hold("one", "a", {"cpudevnuma000": {CPUS: "4"}})
            assert next(allocated) == "4"
        finally:
            watch.send_signal(signal.SIGINT)
        assert (watch.wait(), watch.stderr.read()) == (0, "")


@pytest.mark.parametrize("command", ["top", "map a", "explain p", "doctor", "claim --cpus 1"])
def test_no_cluster_and_no_rights_are_one_line(paper, pinfold, command, tmp_path):
    paper.node("a")
    paper.pages |= dict.fromkeys(
        [f"{DRA}/resourceclaims", "/api/v1/pods", "/api/v1/namespaces/default/pods/p"], 403
    )
    assert "ask the cluster's admin" in pinfold(command, 1)
    assert "name another with --kubeconfig" in pinfold(f"{command} --kubeconfig {tmp_path}/none", 1)
    paper.__exit__()
    assert "cannot reach the API server" in pinfold(command, 1)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("top b", "there is no node b"),
        ("top a", "node a publishes no devices"),
        ("top --interval 0", "out of range"),
        ("map ..", "is not a name"),
        ("map a", "no agent runs on a"),
        ("doctor b", "there is no node b"),
        ("explain p -n x", "there is no pod or claim p in namespace x"),
        ("explain '\x1b[2J'", "no pod or claim \\x1b[2J"),
        ("explain svc/p", "write pod/NAME or claim/NAME"),
    ],
)
def test_bad_names(paper, pinfold, command, message):
    paper.add("nodes", "a")
    assert message in pinfold(command, 1)
