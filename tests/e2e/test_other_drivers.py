"""Patches on the slices of a driver that publishes through Kubernetes' own Go controller."""

import json
import re
import time

import pytest

from lab import chart
from lab.api import ApiError
from lab.errors import UnfitHostError
from lab.helm import NAMESPACE, RELEASE, helm
from lab.programs.catalog import slice_driver
from lab.slice_driver import SLICES, SliceDriver
from lab.waiting import wait_for
from pinfold.model.device import OFFLINE
from pinfold.patches.rules.patch import PATCHES, PRIORITY
from testing.gpus import GOLD, GPU, changed, gpu, gpu_spec, visible
from testing.patches import patch_object, selector
from tests.e2e.identities import client, may

# The driver is built from the Go module of 1.36, which a run on 1.34 has no other reason to download.
pytestmark = pytest.mark.needs(kubernetes=(1, 36))

NIC = "nic.example.com"
DRA = "/apis/resource.k8s.io/v1"
PODS, CLAIMS = "/api/v1/namespaces/default/pods", f"{DRA}/namespaces/default/resourceclaims"
RULES = "/apis/resource.k8s.io/v1beta2/devicetaintrules"
OWN = [gpu(0), gpu(1, "h100"), gpu(2)]
SYNC_DELAY = 1
PATIENCE = 40  # A new controller may have to wait for the old one's lease.


class Scene:
    def __init__(self, cluster):
        self.cluster, self.api, self.drivers = cluster, cluster.api, []

    def driver(self, *slices, name=GPU, sync_delay=SYNC_DELAY):
        self.drivers.append(driver := SliceDriver(self.cluster, name, sync_delay))
        driver.publish(*slices)
        shows(driver, [one for devices in slices for one in devices])
        return driver

    def patch(self, name, driver=GPU, filter=None, **devices):  # noqa: A002
        self.api.create(PATCHES, patch_object(name, filter={"driver": driver} | (filter or {}), **devices))

    def status(self, name, state):
        def reached():
            status = self.api.get(f"{PATCHES}/{name}")["status"]
            assert status.get("state") == state, status
            return status

        return wait_for(f"{name} to be {state}", reached, PATIENCE)

    def submit(self, name, *expressions):
        ask = {"deviceClassName": GPU, "selectors": list(map(selector, expressions))}
        requests = [{"name": "gpu", "exactly": ask}]
        self.api.create(CLAIMS, {"metadata": {"name": name}, "spec": {"devices": {"requests": requests}}})
        spec = {
            "containers": [{"name": "main", "image": "localhost/never-run"}],
            "resourceClaims": [{"name": "gpu", "resourceClaimName": name}],
        }
        self.api.create(PODS, {"metadata": {"name": name}, "spec": spec})

    def allocated(self, name):
        def device():
            return self.api.get(f"{CLAIMS}/{name}")["status"]["allocation"]["devices"]["results"][0]["device"]

        return wait_for(f"a device for {name}", device, PATIENCE)

    def submit_in_vain(self, name, expression):
        self.submit(name, expression)
        [condition] = wait_for(
            "the scheduler", lambda: self.api.get(f"{PODS}/{name}")["status"]["conditions"]
        )
        assert condition["reason"] == "Unschedulable"

    def seconds_to_steer(self, name, index):
        """From a patch on that GPU until a pod that has been waiting for its attribute is given it."""
        self.submit_in_vain(name, f'has(device.attributes["admin.example.com"].{name})')
        chosen = {"selectors": [selector(f'device.attributes["{GPU}"].index == {index}')]}
        began = time.monotonic()
        self.patch(name, filter=chosen, attributes={f"admin.example.com/{name}": {"bool": True}})
        assert self.allocated(name) == f"gpu-{index}"
        seconds = time.monotonic() - began
        self.api.delete(f"{PATCHES}/{name}")
        return seconds

    def writes(self, resources="resourceslices|resourceslicepatches|devicetaintrules"):
        """Anybody's requests, also those that changed nothing or were refused."""
        labels = rf'resource="(?:{resources})".*verb="(?:POST|PUT|PATCH|APPLY|DELETE)"'
        found = re.findall(rf"(?m)^apiserver_request_total{{.*{labels}.*}} (\d+)$", self.api.text("/metrics"))
        return sum(map(int, found))

    def settle(self):
        """Until a driver with the short delay has sent back what it was given, and nobody answers that."""
        for _ in range(5):
            before = self.writes("resourceslices")
            time.sleep(SYNC_DELAY + 1)
            if self.writes("resourceslices") == before:
                return
        pytest.fail("the slices go on being written")


def shows(driver, devices):
    def check():
        assert visible(driver.devices()) == devices
        return True

    wait_for(f"the devices of {driver.name}", check, PATIENCE)


def is_restored(driver, devices):
    wait_for(f"{driver.name} to have its own devices", lambda: driver.devices() == devices, PATIENCE)


def has_adopted(driver, times):
    wait_for(f"{driver.name} to take an answer for its own", lambda: driver.adoptions() >= times, PATIENCE)


@pytest.fixture(scope="module")
def _no_hook_afterwards(cluster):
    """No driver is left, so the next upgrade need not wait for one to forget a patch."""
    yield
    cluster.api.delete(f"/api/v1/namespaces/{NAMESPACE}/configmaps/{RELEASE}-foreign-drivers")


@pytest.fixture
def scene(cluster, agent, _no_hook_afterwards):
    try:
        slice_driver()
    except UnfitHostError:
        pytest.skip("needs Go, to build the driver")
    agent.ensure(patches={"foreignDrivers": [GPU, NIC]})
    spec = {"selectors": [selector(f'device.driver == "{GPU}"')]}
    cluster.api.create(f"{DRA}/deviceclasses", {"metadata": {"name": GPU}, "spec": spec})
    yield (scene := Scene(cluster))
    for driver in scene.drivers:
        driver.kill()
        driver.wipe()
    for path in (f"{PODS}?gracePeriodSeconds=0", CLAIMS, PATCHES, f"{DRA}/deviceclasses/{GPU}"):
        cluster.api.delete(path)
    wait_for("the claims to go", lambda: not cluster.api.get(CLAIMS)["items"])


def patch_everything(scene):
    """Each kind of change, on the one H100. The selector reads a value that the patch replaces."""
    chosen = {"deviceClassName": GPU, "selectors": [selector(f'device.attributes["{GPU}"].model == "h100"')]}
    attributes = {f"{GPU}/model": {"string": "best"}, f"{GPU}/firmware": {"null": {}}, PRIORITY: {"int": 5}}
    scene.patch(
        "all", filter=chosen, attributes=attributes | GOLD, capacity={f"{GPU}/memory": {"value": "40Gi"}}
    )
    best = changed(gpu(1, "best", "40Gi"), GOLD | {"firmware": None, PRIORITY: {"int": 5}})
    return [best, gpu(0), gpu(2)]


def test_a_patch_steers_the_scheduler_and_the_drivers_changes_survive_it(scene):
    driver = scene.driver(OWN)
    scene.submit_in_vain("gold", 'has(device.attributes["admin.example.com"].tier)')
    patched = patch_everything(scene)
    assert scene.allocated("gold") == "gpu-1"
    shows(driver, patched)
    status = scene.status("all", "Applied")
    assert (status["matchedDevices"], status["matchedNodes"]) == (1, 1)
    has_adopted(driver, 1)

    # Its memory is now the very value that we have written. No version of the slice lacks the patch.
    generation = driver.slices()[0]["metadata"]["generation"]
    later = [gpu(0, "a200"), changed(gpu(1, "h100", "40Gi"), {"firmware": {"version": "2.0.0"}}), gpu(3)]
    driver.publish(later)
    shows(driver, [patched[0], later[0], later[2]])
    has_adopted(driver, 2)
    assert driver.slices()[0]["metadata"]["generation"] == generation + 1

    scene.api.delete(f"{PATCHES}/all")
    is_restored(driver, later)
    has_adopted(driver, 3)
    assert driver.devices() == later


@pytest.mark.deployment
def test_a_rank_decides_which_device_is_taken(scene):
    scene.driver(OWN)
    scene.patch("last", filter={"device": "gpu-0"}, attributes={PRIORITY: {"int": -1}})
    scene.patch("first", filter={"device": "gpu-2"}, attributes={PRIORITY: {"int": 1}})
    for name in ("last", "first"):
        scene.status(name, "Applied")
    for name, device in (("one", "gpu-2"), ("two", "gpu-1")):
        scene.submit(name)
        assert scene.allocated(name) == device


@pytest.mark.deployment
def test_all_of_it_holds_through_restarts_of_either_side(cluster, scene):
    driver = scene.driver(OWN)
    shows(driver, patched := patch_everything(scene))
    seconds = [scene.seconds_to_steer("before", 2)]
    driver.kill()
    driver.publish([*OWN, gpu(3)])
    shows(driver, [*patched, gpu(3)])
    scene.settle()

    with chart.controller_stopped(cluster):
        driver.publish([*OWN, gpu(4)])
        is_restored(driver, [*OWN, gpu(4)])
    shows(driver, [*patched, gpu(4)])
    seconds.append(scene.seconds_to_steer("after", 4))
    shows(driver, [*patched, gpu(4)])
    scene.settle()

    # The driver makes a new slice out of what it was last answered, and nobody is there to see it.
    with chart.controller_stopped(cluster):
        driver.wipe()
        shows(driver, [*patched, gpu(4)])
        scene.api.delete(f"{PATCHES}/all")
    is_restored(driver, [*OWN, gpu(4)])
    scene.settle()
    assert driver.devices() == [*OWN, gpu(4)]
    print(f"seconds from a patch to the allocation, before and after the restarts: {seconds}")
    assert max(seconds) < 5


@pytest.mark.deployment
def test_in_several_slices_a_patch_applies_wholly_or_not_at_all(scene):
    own = [[gpu(0)], [gpu(1)], [gpu(2, memory="20Gi")]]
    driver = scene.driver(*own)
    scene.patch("gold", attributes=GOLD)
    scene.patch("half", capacity={f"{GPU}/memory": {"value": "40Gi"}})
    scene.patch("rank", filter={"device": "gpu-2"}, attributes={PRIORITY: {"int": 1}})
    scene.patch("none", filter={"device": "gpu-0"}, capacity={f"{GPU}/memory": {"value": 0}})
    assert scene.status("gold", "Applied")["matchedDevices"] == 3
    assert "gpu-2 has only 20Gi" in scene.status("half", "Refused")["message"]
    assert "several ResourceSlices" in scene.status("rank", "Refused")["message"]
    assert "0 cannot withdraw" in scene.status("none", "Refused")["message"]
    scene.settle()
    assert visible(driver.devices()) == [changed(one, GOLD) for [one] in own]


@pytest.mark.deployment
@pytest.mark.needs(gate="DRADeviceTaintRules")
def test_a_patch_with_values_also_takes_a_listed_drivers_device_offline(scene):
    driver = scene.driver(OWN)
    scene.driver(OWN, name="unlisted.example.com")
    both = {"filter": {"device": "gpu-0"}, "attributes": GOLD | {OFFLINE: {"string": "hot"}}}
    scene.patch("listed", **both)
    scene.patch("unlisted", "unlisted.example.com", **both)
    scene.status("listed", "Applied")
    assert "patches.foreignDrivers" in scene.status("unlisted", "Refused")["message"]
    shows(driver, [changed(OWN[0], GOLD), *OWN[1:]])
    [rule] = scene.api.get(RULES)["items"]
    assert (rule["spec"]["deviceSelector"]["driver"], rule["spec"]["taint"]["value"]) == (GPU, "hot")


@pytest.mark.deployment
@pytest.mark.needs(gate="DRAConsumableCapacity")
def test_the_server_accepts_every_lowered_policy_and_a_device_that_is_full(scene):
    def shared(index, value, **policy):
        capacity = {"memory": {"value": value, "requestPolicy": policy}}
        return gpu(index, allowMultipleAllocations=True, capacity=capacity)

    def full(index, memory):
        return changed(gpu(index, memory=memory), {f"a{n}": {"int": n} for n in range(27)})

    own = [
        shared(0, "80k", default="80k", validValues=["10k", "20k", "80k"]),
        shared(1, "80k", default="80k", validRange={"min": "10k", "max": "80k", "step": "10k"}),
        shared(2, "80k", default="20k", validRange={"min": "20k", "step": "20k"}),
        full(3, "80k"),
    ]
    driver = scene.driver(own)
    scene.patch("less", capacity={f"{GPU}/memory": {"value": 25000}})
    lowered = [
        shared(0, "25k", default="20k", validValues=["10k", "20k"]),
        shared(1, "25k", default="20k", validRange={"min": "10k", "max": "20k", "step": "10k"}),
        shared(2, "25k", default="20k", validValues=["20k"]),
        full(3, "25k"),
    ]
    shows(driver, lowered)
    scene.patch("more", attributes=GOLD)
    assert "gpu-3 would have 33 attributes" in scene.status("more", "Refused")["message"]
    scene.settle()
    scene.api.delete(PATCHES)
    is_restored(driver, own)


@pytest.mark.deployment
def test_a_driver_that_publishes_by_server_side_apply_meets_no_conflict(cluster, scene):
    scene.drivers.append(driver := SliceDriver(cluster, GPU))

    def apply(*devices):
        head = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {"name": "applied"}}
        item = head | {"spec": gpu_spec(*devices, node=cluster.node.name)}
        cluster.kubectl("apply", "--server-side", "--field-manager=gpu", "-f", "-", stdin=json.dumps(item))

    apply(gpu(0))
    scene.patch("gold", attributes=GOLD)
    scene.status("gold", "Applied")
    apply(gpu(0, "h100"))
    assert visible(driver.devices()) == [changed(gpu(0, "h100"), GOLD)]


@pytest.mark.deployment
def test_the_controller_can_change_only_the_listed_drivers_devices(cluster, scene, agent):
    listed, unlisted = scene.driver(OWN), scene.driver(OWN, name="unlisted.example.com")
    token = cluster.kubectl("create", "token", f"{RELEASE}-controller", "-n", NAMESPACE).strip()
    with client(cluster, token) as api:

        def write(item, devices, metadata=None, **spec):
            body = {"metadata": metadata or {}, "spec": {"devices": devices, **spec}}
            api.patch(f"{SLICES}/{item['metadata']['name']}?dryRun=All", body)

        write(listed.slices()[0], OWN[::-1])
        with pytest.raises(ApiError, match="neither add nor remove"):
            write(listed.slices()[0], OWN[1:])
        with pytest.raises(ApiError, match="only the slices of the drivers in"):
            write(unlisted.slices()[0], OWN[::-1])
        with pytest.raises(ApiError, match="only the slices of the drivers in"):
            write(ours := agent.slices()[0], ours["spec"]["devices"])
        for driver in (listed, unlisted):
            with pytest.raises(ApiError, match="nothing of a slice but its devices"):
                write(driver.slices()[0], OWN, {"ownerReferences": None})
        with pytest.raises(ApiError, match="nothing of a slice but its devices"):
            write(listed.slices()[0], OWN, pool={"generation": 7})
        assert not any(may(api, verb, "resourceslices.resource.k8s.io") for verb in ("create", "delete"))


@pytest.mark.deployment
def test_a_driver_that_leaves_the_list_gets_its_values_back(cluster, scene, agent):
    gpus, nics = scene.driver(OWN), scene.driver(OWN, name=NIC)
    for driver in (gpus, nics):
        scene.patch(driver.name, driver.name, attributes=GOLD)
        shows(driver, [changed(one, GOLD) for one in OWN])
    scene.settle()

    agent.ensure(patches={"foreignDrivers": [GPU]})
    is_restored(nics, OWN)
    scene.settle()
    assert (nics.devices(), visible(gpus.devices())) == (OWN, [changed(one, GOLD) for one in OWN])

    agent.ensure()
    gpus.wipe()
    is_restored(gpus, OWN)
    assert (
        cluster.api.find(f"/apis/rbac.authorization.k8s.io/v1/clusterroles/{RELEASE}-foreign-drivers") is None
    )


@pytest.mark.deployment
@pytest.mark.timeout(420)
def test_with_the_helpers_own_delay_a_minute_is_quiet_and_an_uninstall_restores(cluster, scene, agent):
    driver = scene.driver(OWN, sync_delay=None)
    eager = scene.driver([gpu(0)], [gpu(1)], name=NIC)
    shows(driver, patched := patch_everything(scene))
    scene.patch("gold", NIC, attributes=GOLD)
    scene.status("gold", "Applied")
    with chart.controller_stopped(cluster):
        driver.kill()
    driver.publish(OWN)
    has_adopted(driver, 1)
    has_adopted(eager, 2)
    scene.settle()

    before = scene.writes()
    time.sleep(60)
    assert 0 < before == scene.writes()
    assert visible(driver.devices()) == patched

    adoptions = driver.adoptions()
    try:
        helm("uninstall", RELEASE, "--timeout=4m", kubeconfig=cluster.kubeconfig)
    finally:
        agent.stop()
    assert (driver.devices(), eager.devices()) == (OWN, [gpu(0), gpu(1)])
    assert driver.adoptions() > adoptions
    eager.wipe()  # The new slices show what the driver now believes.
    wait_for("its slices", lambda: len(eager.slices()) == 2)
    assert eager.devices() == [gpu(0), gpu(1)]
