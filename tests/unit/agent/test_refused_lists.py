"""A list that fails says nothing of what is offline."""

import asyncio

import pytest

from pinfold.kube.client import Client
from pinfold.kube.credentials import load_credentials
from pinfold.kube.informer import Informer
from pinfold.kube.paths import CLASSES
from pinfold.model.layout import LEDGER_FOLDER
from pinfold.patches.rules.patch import PATCHES
from testing.agent_rig import agent_rig
from testing.fake_runtime import make_container
from testing.memory import memory_files
from testing.patches import offline, put_patch, selector
from testing.rig_steps import allocate, prepare, start
from testing.stub_api import PATCHES_CRD, SLICES
from testing.sysfs import write_files
from testing.values import EIGHT_CPUS
from testing.waiting import running, until
from tests.unit.patches.test_patches import node, published  # noqa: F401

NODES = "/api/v1/nodes"
REFUSALS = [{PATCHES: 403}, {PATCHES: 404}, {PATCHES: 404, PATCHES_CRD: 403}, {PATCHES: 500}]
NEEDS = [(NODES, {"nodeSelector": {"zone": "a"}}), (CLASSES, {"deviceClassName": "any"})]


@pytest.fixture
def cluster(node, monkeypatch):  # noqa: F811
    """Where a watch tries again at once, and minutes pass between its attempts."""
    monkeypatch.setattr("pinfold.kube.informer.FIRST_PAUSE", 0.01)
    monkeypatch.setattr("pinfold.kube.informer._STEADY_AFTER", 0)
    api, _ = node
    api.put(f"{NODES}/n", {"metadata": {"labels": {"zone": "a"}}})
    api.put(f"{CLASSES}/any", {"spec": {}})
    return node


def expire(api, collection):
    api._record(f"{collection}/watch", "ERROR", {"code": 410, "metadata": {}})


async def tried(api, collection, times=5):
    api.requests.clear()
    await until(lambda: api.requests.count(("GET", collection)) >= times)


@pytest.mark.parametrize("refused", REFUSALS)
async def test_a_running_agent_keeps_a_cpu_offline_until_the_crd_is_gone(cluster, refused):
    api, boot = cluster
    put_patch(api, "failing", filter={"cpus": 5}, attributes=offline("failing"))
    async with running((agent := boot()).run()):
        await asyncio.wait_for(agent.cpus.ready(), 5)
        api.refused |= refused
        expire(api, PATCHES)
        await tried(api, PATCHES)
        assert agent.pool() == "0-4,6-7"
        assert f"HTTP {refused[PATCHES]}" in agent.patcher.problem
        api.refused |= {PATCHES: 404, PATCHES_CRD: 404}
        await until(lambda: agent.pool() == "0-7" and not agent.patcher.problem)


@pytest.mark.parametrize(
    ("refused", "chosen"),
    [*((one, {}) for one in REFUSALS), *(({path: 403}, chosen) for path, chosen in NEEDS)],
)
async def test_a_restarted_agent_keeps_it_offline_and_offers_nothing(cluster, refused, chosen):
    api, boot = cluster
    put_patch(api, "failing", filter={"cpus": 5} | chosen, attributes=offline("failing"))
    async with running((agent := boot()).run()):
        await asyncio.wait_for(agent.cpus.ready(), 5)
    api.refused |= refused
    async with running((agent := boot()).run()), running(agent.cpus.ready()) as ready:
        await tried(api, next(iter(refused)))
        assert (agent.pool(), ready.done()) == ("0-4,6-7", False)
        api.refused.clear()
        await asyncio.wait_for(ready, 5)
        assert agent.pool() == "0-4,6-7"


@pytest.mark.parametrize(("path", "chosen"), NEEDS)
async def test_a_list_that_one_patch_needs_holds_up_no_other(cluster, path, chosen):
    api, boot = cluster
    api.refused[path] = 500
    async with running((agent := boot()).run()):
        await asyncio.wait_for(agent.cpus.ready(), 5)
        put_patch(api, "needy", filter={"cpus": 5} | chosen, attributes=offline("failing"))
        put_patch(api, "plain", filter={"cpus": 6}, attributes=offline("failing"))
        await until(lambda: agent.pool() == "0-5,7", 3)
        api.refused.clear()
        await until(lambda: agent.pool() == "0-4,7" and not agent.patcher.problem)


async def test_a_class_that_is_being_applied_again_ends_no_drain(cluster):
    api, boot = cluster
    put_patch(api, "failing", filter={"cpus": 5, "deviceClassName": "any"}, attributes=offline("failing"))
    async with running((agent := boot()).run()):
        await asyncio.wait_for(agent.cpus.ready(), 5)
        api.remove(f"{CLASSES}/any")
        put_patch(api, "later", filter={"cpus": 6}, attributes=offline("failing"))
        await asyncio.sleep(0.2)
        await until(lambda: agent.pool() == "0-4,7", 3)
        api.put(f"{CLASSES}/any", {"spec": {"selectors": [selector("false")]}})
        await until(lambda: agent.pool() == "0-5,7")


async def test_a_node_that_is_being_recreated_keeps_its_labels(cluster):
    api, boot = cluster
    put_patch(
        api, "failing", filter={"cpus": 5, "nodeSelector": {"zone": "a"}}, attributes=offline("failing")
    )
    async with running((agent := boot()).run()):
        await asyncio.wait_for(agent.cpus.ready(), 5)
        api.remove(f"{NODES}/n")
        put_patch(api, "later", filter={"cpus": 6}, attributes=offline("failing"))
        await until(lambda: agent.pool() == "0-4,7", 3)
        api.put(f"{NODES}/n", {"metadata": {"labels": {"zone": "b"}}})
        await until(lambda: agent.pool() == "0-5,7")


@pytest.mark.parametrize("flags", [(), ("--retire",)])
async def test_the_released_record_is_honoured_and_moved_and_a_retired_agent_leaves_none(flags):
    def before(root, api):
        write_files(
            root, {f"var/run/cdi/{LEDGER_FOLDER}/carving": '{"singles": "4", "groups": [], "vacated": "4"}'}
        )
        put_patch(api, "failing", filter={"cpus": 4}, attributes=offline("failing"))
        api.refused[PATCHES] = 403

    async with agent_rig(EIGHT_CPUS, *flags, before=before, admit=False) as rig:
        await rig.runtime.admit()
        assert (await start(rig, make_container("shared"))).read_text().strip() == "0-3,5-7"
        rig.api.refused.clear()
        left = [] if flags else [rig.root / "var/lib/kubelet/plugins/dra.cpu/carving"]
        # The ledger's copy drops the old one with its next sweep.
        await until(lambda: list(rig.root.rglob("carving")) == left, timeout=30)


@pytest.mark.parametrize("mode", ["grouped", "individual", "partitioned"])
async def test_no_drivers_slices_lose_their_taints_at_a_reboot(mode):
    flag = f"--cpu-device-mode={mode}"

    def first(root, api):
        write_files(root, memory_files())
        put_patch(api, "failing", filter={"cpus": 4}, attributes=offline("failing"))
        put_patch(api, "dimm", filter={"driver": "dra.memory"}, attributes=offline("dimm"))

    def second(root, api):
        write_files(root, memory_files())
        (root / carving).parent.mkdir(parents=True, exist_ok=True)
        (root / carving).write_text(record)
        api.objects |= stored
        api.refused[PATCHES] = 403

    async with agent_rig(EIGHT_CPUS, flag, before=first) as rig:
        await until(
            lambda: {one["spec"]["driver"] for one in rig.api.items(SLICES)} >= {"dra.cpu", "dra.memory"}
        )
        [file] = (rig.root / "var/lib").rglob("carving")  # A reboot empties /var/run.
        carving, record = file.relative_to(rig.root), file.read_text()
        stored, devices = dict(rig.api.objects), published(rig)
    assert sum("taints" in one for one in devices.values()) >= 2
    async with agent_rig(EIGHT_CPUS, flag, before=second) as rig:
        await tried(rig.api, PATCHES, 2)
        assert published(rig) == devices
        assert (await start(rig, make_container("shared"))).read_text().strip() == "0-3,5-7"
        if mode == "grouped":
            assert (await prepare(rig, allocate(rig.api, "a", 3)))["DRA_CPUSET_claim-a"] == "5-7"


@pytest.mark.parametrize(("is_listed_first", "expected"), [(False, []), (True, ["failing"])])
async def test_a_list_that_may_be_forbidden_counts_as_empty_only_until_it_has_succeeded(
    cluster, tmp_path, is_listed_first, expected
):
    api, _ = cluster
    client = Client(load_credentials(tmp_path / "kubeconfig"))
    put_patch(api, "failing", filter={"cpus": 4}, attributes=offline("failing"))
    informer = Informer(client, PATCHES, optional=True, may_be_forbidden=True)
    if not is_listed_first:
        api.refused[PATCHES] = 403
    async with client, running(informer.run()):
        await until(informer.synced.is_set)
        api.refused[PATCHES] = 403
        expire(api, PATCHES)
        await tried(api, PATCHES)
        assert (list(informer.objects), informer.problem is None) == (expected, not is_listed_first)
