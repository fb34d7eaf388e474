"""`map` and `doctor`, and the agent's pages behind them."""

import asyncio
import sys
from dataclasses import replace
from xml.etree import ElementTree

import msgspec
import pytest

from pinfold.cli.local.samples import SAMPLES
from pinfold.daemon.endpoints import Page
from pinfold.host.snapshot import snapshot
from pinfold.host.topology import read_machine
from pinfold.model.report import ContainerReport, NodeReport, QuietReport
from pinfold.model.tuning import Disturbance
from testing.agent_rig import agent_rig
from testing.fake_runtime import make_container
from testing.machines import regular_machine
from testing.paper_cluster import WITH_CACHE
from testing.reviews import read_page
from testing.rig_steps import allocate, prepare, start
from testing.sysfs import sysfs_files, write_files
from testing.values import EIGHT_CPUS

REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
MUTATING = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
VALIDATING = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
CONTROLLERS = "/api/v1/namespaces/pinfold/pods"
HOSTILE = "<script>\x1b[2J&"


def busy_node(paper, name="db"):
    devices = paper.node("a", "amd-512", *WITH_CACHE)
    devices["cpudevnuma000-l3-002"]["taints"] = [{"key": "worn", "effect": "NoSchedule"}]
    claim = paper.hold(
        name, "a", {"cpudevnuma000-l3-001": {"dra.cpu/cpu": "4"}, "cache-l3-001": {"ways": "2"}}
    )
    result = claim["status"]["allocation"]["devices"]["results"][1]
    claim["status"]["devices"] = [result | {"data": {"mask": "c", "l3Caches": "1"}}]
    machine = SAMPLES["amd-512"]()
    offered = {f"cpudevnuma{l3 // 16:03d}-l3-{l3:03d}": str(cpus) for l3, cpus in machine.l3s.items()}
    grants = {f"uid-{name}": "8-9,264-265"}
    report = NodeReport(machine.cpus, "1", "0,256", offline="2", devices=offered, grants=grants, ways=16)
    paper.agent("a", msgspec.to_builtins(report))


def test_a_map_of_512_cpus_fits_80_columns_without_colour(paper, pinfold):
    busy_node(paper)
    lines = pinfold("map a").splitlines()
    assert max(map(len, lines)) <= 80
    rows = [line.split() for line in lines[5:8]]
    assert [row[:4] for row in rows[:2]] == [
        ["0", "~#!.....", "8", "AA......"],
        ["256", "~.......", "264", "AA......"],
    ]
    assert rows[2][3:5] == ["ways", "..AA...."]
    assert "A default/db: CPUs 8-9,264-265; ways 2-3 of L3 1" in lines
    document = pinfold("map a -o json")
    assert (document["unavailable"], document["claims"][0]["cache"]) == (
        "16-23,272-279",
        [{"l3": 1, "mask": "c"}],
    )


def test_names_stay_text_and_no_color_is_obeyed(paper, pinfold, monkeypatch):
    busy_node(paper, HOSTILE)
    picture = ElementTree.fromstring(pinfold("map a -o svg"))
    assert {element.tag.rpartition("}")[2] for element in picture.iter()} == {
        "svg",
        "rect",
        "g",
        "text",
        "title",
    }
    assert "CPU 264: default/<script>\\x1b[2J&" in list(picture.itertext())
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    coloured = pinfold("map a")
    assert ("\x1b[0m" in coloured, "\x1b[2J" in coloured) == (True, False)
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in pinfold("map a")


@pytest.mark.parametrize("machine", SAMPLES)
def test_topology_draws_every_cpu_once(pinfold, machine):
    tips = [
        text.split(":")[0]
        for text in ElementTree.fromstring(pinfold(f"topology --machine {machine} -o svg")).itertext()
    ]
    assert sorted(int(tip[4:]) for tip in tips if tip.startswith("CPU ")) == list(SAMPLES[machine]().online)


def healthy(paper, **changes):
    paper.node("a", "realtime")
    paper.pages["/metrics"] = b'kubernetes_feature_enabled{name="DRADeviceTaints",stage="BETA"} 1\n'
    paper.pages["/api/v1/nodes/a/proxy/configz"] = {"kubeletconfig": {"cpuManagerPolicy": "none"}}
    paper.pages[REVIEWS] = {"status": {"allowed": True}}
    client = {"service": {"namespace": "pinfold"}, "caBundle": "Cg=="}
    paper.pages[MUTATING] = {"items": [{"webhooks": [{"name": "raise.pinfold.dev", "clientConfig": client}]}]}
    paper.pages[VALIDATING] = {"items": []}
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    paper.pages[CONTROLLERS] = {"items": [{"spec": {"containers": [{"args": []}]}, "status": ready}]}
    return paper.agent("a", msgspec.to_builtins(replace(NodeReport(EIGHT_CPUS.cpus), **changes)))


def running(name):
    status = {"name": "main", "containerID": f"containerd://{name}", "state": {"running": {}}}
    return {"phase": "Running", "qosClass": "Guaranteed", "containerStatuses": [status]}


def complaints(document):
    assert all(one["remedy"] for one in document["items"] if one["level"] != "ok")
    return {one["check"]: one["message"] for one in document["items"] if one["level"] != "ok"}


def test_each_fault_is_found_and_has_a_remedy(paper, pinfold, monkeypatch):
    monkeypatch.setattr("pinfold.diagnose.evidence._SETTLING_SECONDS", 0)
    containers = (ContainerReport("x", "u", ("c",), "2-3", "0-7"), ContainerReport("y", "v", (), "0", "0"))
    off = {"problems": {"nri": "it is off"}, "remedies": {"nri": "turn it on"}}
    healthy(paper, containers=containers, wants_resctrl=True, **off)
    for name in "xy":
        paper.hold(name, "a", {"cpudevnuma000": {"dra.cpu/cpu": "2"}})
        paper.pod(name, nodeName="a", status=running(name))
    paper.pages["/metrics"] = b'kubernetes_feature_enabled{name="DRADeviceTaints",stage="BETA"} 0\n'
    paper.pages[REVIEWS] = lambda body: {
        "status": {"allowed": body["spec"]["resourceAttributes"]["verb"] != "delete"}
    }
    paper.pages["/api/v1/nodes/a/proxy/configz"] = 403
    del paper.items["deviceclasses"][0]
    found = complaints(pinfold("doctor -o json", 1))
    assert set(found) == {"gates", "classes", "rbac", "kubelet", "nri", "cdi", "resctrl", "cpusets"}
    assert found["cpusets"] == "container main of default/x runs on CPUs 0-7, but its grant is 2-3"
    assert "default/y has a CPU claim but is not pinned" in found["cdi"]
    assert found["rbac"].endswith("may not delete resourceslices")
    assert "To do: turn it on" in pinfold("doctor", 1)


def test_before_a_migration_it_lists_the_pods_that_would_lose_their_pinning(paper, pinfold):
    healthy(paper)
    paper.items["pods"].clear()
    paper.pages["/api/v1/nodes/a/proxy/configz"] = {"kubeletconfig": {"cpuManagerPolicy": "static"}}
    for name, cpu in (("whole", "4"), ("part", "1500m")):
        containers = [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]
        paper.pod(name, nodeName="a", containers=containers, status=running(name))
    (lost,) = (one for one in pinfold("doctor -o json")["items"] if one["check"] == "migration")
    assert "default/whole would lose its 4 pinned CPUs" in lost["message"]


def test_a_bundle_replays_and_stays_in_its_directory(paper, pinfold, tmp_path):
    machine = regular_machine(sockets=2, cores=2)
    host = write_files(
        tmp_path / "host", sysfs_files(machine) | {"sys/class/dmi/id/product_serial": "secret"}
    )
    paper.pages[(path := healthy(paper) + "/sysfs")] = {"files": snapshot(host)}
    paper.pod("p", nodeName="a", containers=[{"name": "main", "env": [{"name": "K", "value": "secret"}]}])
    found = pinfold(f"doctor --bundle {tmp_path}/b -o json")
    assert complaints(found) == {}
    assert pinfold(f"doctor --host-root {tmp_path}/b -o json") == found
    assert read_machine(tmp_path / "b") == read_machine(host)
    assert not any("secret" in file.read_text() for file in (tmp_path / "b").rglob("*") if file.is_file())
    assert "not empty" in pinfold(f"doctor --bundle {tmp_path}/b", 1)
    assert "no NRI socket" in pinfold(f"doctor --host-root {host} --bundle {tmp_path}/c")
    assert read_machine(tmp_path / "c") == read_machine(host)
    paper.pages[path] = {"files": {"sys/../../escaped": ""}}
    assert "not of sysfs" in pinfold(f"doctor --bundle {tmp_path}/d", 1)
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize(("answer", "message"), [(503, "on a does not report"), ({"cpus": []}, "unreadable")])
def test_a_broken_agent_is_one_line_and_one_finding(paper, pinfold, answer, message):
    paper.pages[healthy(paper)] = answer
    assert message in pinfold("map a", 1)
    assert set(complaints(pinfold("doctor -o json", 1))) == {"agent"}


async def test_the_agent_reports_real_cpusets_and_no_names():
    async with agent_rig(EIGHT_CPUS, "--reserved-cpus=0") as rig:
        env = await prepare(rig, allocate(rig.api, "db"))
        cpuset = await start(rig, make_container("db", env=env))
        effective = cpuset.with_name("cpuset.cpus.effective")
        effective.unlink()  # The rig links it to what was written.
        effective.write_text("1")
        _, body = await read_page(rig)
        report = msgspec.json.decode(body, type=NodeReport)
        (container,) = report.containers
        assert (container.wanted, container.real) == (cpuset.read_text(), "1")
        assert (report.grants, report.reserved) == ({"claim-db": container.wanted}, "0")
        assert b"default" not in body


async def test_a_page_is_made_once_for_many_requests():
    made = []
    page = Page(lambda: lambda: made.append(1) or b"{}", lifetime=60)
    assert [*await asyncio.gather(*(page.body() for _ in range(20))), await page.body()] == [b"{}"] * 21
    assert made == [1]


@pytest.mark.parametrize("damage", [{"grants": {"u": "x"}}, {"devices": {"d": "3-1"}}, {"reserved": "-"}])
def test_a_report_with_a_bad_cpu_list_harms_only_its_node(paper, pinfold, damage):
    healthy(paper, **damage)
    assert set(complaints(pinfold("doctor -o json", 1))) == {"agent"}
    assert "report is unreadable" in pinfold("map a", 1)


def test_the_static_memory_policy_pins_every_guaranteed_container(paper, pinfold):
    healthy(paper)
    paper.items["pods"].clear()
    paper.pages["/api/v1/nodes/a/proxy/configz"] = {"kubeletconfig": {"memoryManagerPolicy": "Static"}}
    containers = [{"name": "main", "resources": {"requests": {"cpu": "500m", "memory": "2Gi"}}}]
    paper.pod("bound", nodeName="a", containers=containers, status=running("bound"))
    paper.pod("loose", nodeName="a", containers=containers, status=running("x") | {"qosClass": "Burstable"})
    (lost,) = (one for one in pinfold("doctor -o json")["items"] if one["check"] == "migration")
    assert "default/bound would lose its pinned memory" in lost["message"]
    assert "--memory 2Gi" in lost["remedy"]


@pytest.mark.parametrize(("offers_memory", "level"), [(True, "error"), (False, "warning")])
def test_the_static_memory_policy_is_an_error_only_beside_the_memory_driver(
    paper, pinfold, offers_memory, level
):
    healthy(paper)
    paper.pages["/api/v1/nodes/a/proxy/configz"] = {"kubeletconfig": {"memoryManagerPolicy": "Static"}}
    for one in paper.items["resourceslices"]:
        if one["spec"]["driver"] == "dra.memory" and not offers_memory:
            one["spec"]["devices"] = []
    (found,) = (one for one in pinfold("doctor -o json", offers_memory)["items"] if one["check"] == "kubelet")
    assert found["level"] == level
    assert ("the same memory" if offers_memory else "serves no memory claims") in found["message"]
    assert "memoryManagerPolicy: None" in found["remedy"]


def test_a_copy_of_a_bundle_keeps_its_overlay(paper, pinfold, tmp_path):
    files = snapshot(write_files(tmp_path / "host", sysfs_files(EIGHT_CPUS)))
    overlay = {"/sys/devices/system/cpu/isolated": "3"}
    paper.pages[healthy(paper) + "/sysfs"] = {"files": files, "overlay": overlay}
    pinfold(f"doctor --bundle {tmp_path}/b")
    pinfold(f"doctor --host-root {tmp_path}/b --bundle {tmp_path}/c")
    assert (tmp_path / "c/overlay.json").read_text() == (tmp_path / "b/overlay.json").read_text()


@pytest.mark.parametrize(
    ("quiet", "status", "message"),
    [
        (QuietReport(refusal=("none is reserved", "reserve one")), 1, "none is reserved"),
        (
            QuietReport(problem="cannot set irq 9", shortfalls={"a": "cannot set irq 9"}),
            1,
            "cannot set irq 9",
        ),
        (QuietReport(shortfalls={"a": "no driver"}), 1, "the claim with UID a is not in force: no driver"),
        (
            QuietReport(disturbances={"a": (Disturbance("tick", "it ticks", "boot with nohz_full=2"),)}),
            0,
            "for the claim with UID a, it ticks",
        ),
    ],
)
def test_what_disturbs_quiet_cpus_is_a_warning_and_what_fails_an_error(
    paper, pinfold, quiet, status, message
):
    healthy(paper, quiet=quiet)
    assert complaints(pinfold("doctor -o json", status)) == {"quiet": message}


def test_a_claim_on_reserved_cpus_is_a_warning(paper, pinfold):
    healthy(paper, reserved="0-1", grants={"old": "1-2", "new": "3"})
    assert complaints(pinfold("doctor -o json")) == {
        "reserved": "CPUs 1 are reserved, but the claim with UID old had them first and keeps them"
    }


@pytest.mark.parametrize(
    ("version", "warning"),
    [("1.34.3", "Pending"), ("1.35.5", "crashes"), ("1.35.6", ""), ("1.36.1", "crashes"), ("1.36.2", "")],
)
def test_a_release_with_a_known_fault_of_the_scheduler_is_a_warning(paper, pinfold, version, warning):
    healthy(paper)
    paper.pages["/version"] = {"gitVersion": f"v{version}-eks.1"}
    found = complaints(pinfold("doctor -o json")).get("version", "")
    assert warning in found if warning else not found
