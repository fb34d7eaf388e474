"""What a selftest claims on each kind of node, and when it keeps off."""

from dataclasses import replace

import msgspec
import pytest

from pinfold.cli.local.samples import SAMPLES
from pinfold.config.programs import CpuConfig, DeviceMode, GroupBy
from pinfold.diagnose.cluster import answer
from pinfold.diagnose.rules.cluster_devices import ClusterDevices
from pinfold.model.report import NodeReport
from pinfold.resources.cpu.rules.offer import offer
from pinfold.selftest.bench import OWN_REVIEWS
from pinfold.selftest.rules.site import Site
from pinfold.selftest.rules.trials import plan
from testing.paper_cluster import WITH_CACHE, PaperCluster

MIB = 1 << 20
BY_L3 = CpuConfig(group_by=GroupBy.UNCORE_CACHE)
MODES = {
    "grouped": CpuConfig(),
    "individual": CpuConfig(mode=DeviceMode.INDIVIDUAL),
    "partitioned": CpuConfig(mode=DeviceMode.PARTITIONED),
}


class Node:
    def __init__(self, machine="intel-2s", *flags, config=MODES["grouped"], paper=None):
        self.paper = paper or PaperCluster()
        self.devices = self.paper.node("a", machine, f"--cpu-device-mode={config.mode.value}", *flags)
        self.object = self.paper.items["nodes"][0]
        offered = offer(sample := SAMPLES[machine](), config)
        cpus = {device.name: str(device.cpus) for device in offered.devices}
        self.report = NodeReport(sample.cpus, shared=str(offered.shared), devices=cpus)

    def site(self, **report):
        items = self.paper.items
        parts = ClusterDevices(items["resourceslices"], items["resourceclaims"], []).parts
        return Site(self.object, parts, replace(self.report, **report))

    def plan(self, check, **report):
        return plan(check, self.site(**report))

    async def selected(self, trial):
        """The devices that the selectors of its requests let through."""
        parts, drivers = self.site().parts, {"cpu": "dra.cpu", "memory": "dra.memory", "cache": "dra.cache"}
        wanted = {
            drivers[one["name"]]: one["exactly"]["selectors"][0]["cel"]["expression"]
            for one in trial.requests
        }
        answers = await answer(list(wanted.values()), parts)
        return [
            one.name for one in parts if one.pool.driver in wanted and answers[wanted[one.pool.driver]][one]
        ]


def cpu_config(trial):
    return trial.configs[0]["opaque"]["parameters"]["cpuConfig"]


@pytest.mark.parametrize(
    ("mode", "devices"),
    [
        ("grouped", ["cpudevnuma001"]),
        ("individual", ["cpudev032", "cpudev033"]),
        ("partitioned", ["cpupart-core-016"]),
    ],
)
async def test_it_takes_one_whole_core_away_from_other_claims(mode, devices):
    node = Node(config=MODES[mode])
    trial = node.plan("cpus", grants={"db": "1"})
    assert (trial.cpus, trial.amounts["cpu"], cpu_config(trial)) == (2, 2, {"wholeCores": True})
    assert await node.selected(trial) == devices


def test_it_keeps_off_the_siblings_of_claimed_cpus():
    assert "no core is free" in Node().plan("cpus", grants={"db": "1-31"}).message


def test_half_a_core_is_named_and_so_is_any_for_an_external_allocator():
    node = Node()
    devices = {"cpudevnuma000": "32,1-15,33-47"}
    half = node.plan("cpus", shared="0", devices=devices, grants={"db": "1-31"})
    assert cpu_config(half) == {"wholeCores": False, "cpuset": "32"}
    node.devices["cpudevnuma000"]["attributes"]["dra.cpu/cpuIDs"] = {"string": "1-15,33-47"}
    assert cpu_config(node.plan("cpus")) == {"wholeCores": True, "cpuset": "1,33"}


def test_it_leaves_the_shared_pool_its_last_core():
    assert "have left" in Node().plan("cpus", shared="", reserved="0,32", grants={"db": "2-31,34-63"}).message


@pytest.mark.parametrize("check", ["cpus", "memory", "hugepages-2Mi", "cache"])
def test_tainted_devices_and_a_node_under_pressure_get_no_claim(check):
    node = Node("intel-2s", *WITH_CACHE, config=BY_L3)
    assert node.plan(check).requests
    node.object["status"]["conditions"] = [{"type": "MemoryPressure", "status": "True"}]
    assert node.plan(check).message == "the node's condition MemoryPressure is True"
    node.object["status"]["conditions"] = []
    for device in node.devices.values():
        device["taints"] = [{"key": "worn", "effect": "NoSchedule"}]
    assert ((verdict := node.plan(check)).result, verdict.offered) == ("skipped", True)


@pytest.mark.parametrize("check", ["cpus", "memory", "hugepages-1Gi"])
def test_it_never_takes_a_whole_numa_node(check):
    assert (
        "DRAConsumableCapacity"
        in Node("intel-2s", "--without-gate=DRAConsumableCapacity").plan(check).message
    )


async def test_memory_is_claimed_where_no_pages_have_to_move_for_it():
    node = Node()
    node.paper.hold("db", "a", {"memory-numa000": {"size": "1Gi"}})
    trial = node.plan("memory")
    assert (trial.numa, trial.amounts) == (1, {"memory": 64 * MIB})
    assert "memory-numa000" not in (selected := await node.selected(trial))
    assert "memory-numa001" in selected
    node.paper.hold("big", "a", {"memory-numa000": {"size": "56Gi"}, "memory-numa001": {"size": "57Gi"}})
    assert "to spare" in node.plan("memory").message


@pytest.mark.parametrize(
    ("attribute", "value", "amounts"),
    [
        ("onDemand", False, {"memory": 32 * MIB, "hugepages-2Mi": 2 * MIB}),
        ("onDemand", True, {"memory": 34 * MIB}),
        ("allocatable", False, {"memory": 32 * MIB}),
    ],
)
def test_the_pod_requests_its_hugepage_as_the_node_counts_it(attribute, value, amounts):
    node = Node()
    for device in node.devices.values():
        device["attributes"].pop(attribute, None)
        device["attributes"][f"dra.memory/{attribute}"] = {"bool": value}
    assert node.plan("hugepages-2Mi").amounts == amounts
    if value:
        assert "would move the memory" in node.plan("hugepages-1Gi").message


def test_what_counts_by_itself_is_not_requested_again():
    node = Node()
    for device in node.devices.values():
        device["nodeAllocatableResourceMappings"] = {}
    assert (node.plan("cpus").amounts, node.plan("memory").amounts) == ({"memory": 32 * MIB}, {})


async def test_cache_is_claimed_under_an_l3_with_a_group_to_spare():
    node = Node("intel-2s", *WITH_CACHE, config=BY_L3)
    node.paper.hold("db", "a", {"cache-l3-000": {"ways": "2", "slots": "2"}})
    trial = node.plan("bandwidth")
    assert (trial.ways, trial.bandwidth_unit) == (1, "percent")
    assert await node.selected(trial) == ["cache-l3-001", "cpudevnuma001-l3-001"]
    node.object["metadata"]["labels"] = {"HWDRC": "enabled"}
    assert (node.plan("bandwidth").offered, node.plan("cache").ways) == (False, 1)


def test_what_an_ailing_agent_does_not_offer_stays_to_be_proved():
    node = Node()
    assert not node.plan("cache").offered
    assert "has no resctrl" in node.plan("cache", wants_resctrl=True).message
    verdict = node.plan("cache", problems={"slices": "the API server refuses them"})
    assert (verdict.result, verdict.offered, "refuses them" in verdict.message) == ("skipped", True, True)


def test_a_full_node_is_not_written_to_and_proves_nothing(paper, pinfold):
    node = Node("realtime", paper=paper)
    paper.agent("a", msgspec.to_builtins(replace(node.report, grants={"db": "1-7"})))
    assert "no PriorityClass pinfold-selftest" in pinfold("selftest a", status=1)
    paper.pages["/apis/scheduling.k8s.io/v1/priorityclasses/pinfold-selftest"] = {}
    paper.pages[OWN_REVIEWS] = {"status": {"allowed": True}}
    paper.hold("db", "a", {"memory-numa000": None})
    report = pinfold("selftest node/a -o json", status=3)
    assert {one["result"] for one in report["items"]} == {"skipped"}
    assert [one["check"] for one in report["items"] if one["offered"]] == ["cpus", "memory"]
    assert not [target for target in paper.requests if "/jobs" in target]
    assert pinfold("selftest a --only quiet", status=3).endswith("Not measured: 0. Skipped: 1.\n")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("b", "there is no node b"),
        ("'b\x1b[2J?x=#'", r"there is no node b\x1b[2J?x=#; see"),
        ("a,spec.nodeName=a", "there is no node a,spec"),
        ("..", "is not a name"),
        ("''", "is not a name"),
        ("../pods/a", "does not name one node"),
        ("a", "no agent runs on a"),
        ("a --timeout 0", "give 1 to 3600"),
        ("a --only numa", "hugepages-2Mi"),
    ],
)
def test_bad_input(paper, pinfold, words, cause):
    paper.node("a")
    assert cause in pinfold(f"selftest {words}", status=1)
