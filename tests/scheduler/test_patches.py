"""What the scheduler makes of patched slices, and the real controller of other drivers' devices."""

import subprocess
import sys
import time

import pytest

from lab.helm import CHART
from lab.waiting import wait_for
from pinfold.config.programs import CpuConfig, DeviceMode
from pinfold.model.device import OFFLINE, REPORT_ANNOTATION
from pinfold.patches.rules.patch import PATCHES, PRIORITY
from pinfold.patches.rules.report import Order, Report, encode_report
from pinfold.resources.cpu.rules.offer import offer
from pinfold.slices.features import ServerFeatures
from pinfold.slices.layout import slice_specs
from testing.machines import regular_machine
from testing.patches import make_patch, merged_devices, offline, patch_object, selector
from tests.e2e.needs import gate_in_metrics
from tests.scheduler.bench import DRA, SLICES
from tests.scheduler.devices import CPU, ask, cpus, one_slice

MACHINE = regular_machine(sockets=2, cores=2)
GPU = "gpu.example.com"
RULES = "/apis/resource.k8s.io/v1beta2/devicetaintrules"
RULES_GATE = "DRADeviceTaintRules"


def published(*patches, **config):
    _, devices = merged_devices(MACHINE, offer(MACHINE, CpuConfig(**config)), *patches)
    return slice_specs(CPU, "n", devices, ServerFeatures())


def leaving(bench, outcome):
    return "deletionTimestamp" in bench.pod(outcome.pod)["metadata"]


def test_priority_changes_which_device_is_picked(bench):
    node = bench.node(published())
    assert bench.schedule(cpus(1)).devices == ["cpudevnuma000"]
    last = make_patch(filter={"device": "cpudevnuma000"}, attributes={PRIORITY: {"int": -1}})
    bench.republish(node, published(last))
    assert bench.schedule(cpus(1)).devices == ["cpudevnuma001"]


def test_an_offline_cpu_is_only_for_those_who_tolerate_it(bench):
    bench.node(published(make_patch(filter={"cpus": "2"}, attributes=offline("failing"))))
    assert bench.schedule(cpus(4)).no_fit
    assert bench.schedule(cpus(3)).devices == ["cpudevnuma001"]
    assert bench.schedule(cpus(2)).devices == ["cpudevnuma000"]
    assert bench.schedule(cpus(1)).no_fit
    toleration = {"key": OFFLINE, "value": "failing", "effect": "NoExecute"}
    assert bench.schedule(cpus(1, tolerations=[toleration])).devices == ["cpudevnuma001-cpu002"]


def test_an_offline_core_takes_the_devices_that_overlap_it_along(bench):
    patch = make_patch(filter={"device": "cpupart-core-002"}, attributes=offline("failing"))
    bench.node(published(patch, mode=DeviceMode.PARTITIONED))
    assert bench.schedule(cpus(4)).no_fit
    assert [bench.schedule(cpus(2)).devices for _ in range(3)] == [
        ["cpupart-core-001"],
        ["cpupart-core-003"],
        [],
    ]


def test_a_native_rule_evicts_from_our_devices(api, bench, needs):
    needs(RULES_GATE)
    node = bench.node(published())
    first, second = bench.schedule(cpus(2)), bench.schedule(cpus(2))
    spec = {
        "deviceSelector": {"driver": CPU, "pool": node, "device": first.devices[0]},
        "taint": {"key": "example.com/broken", "effect": "NoExecute"},
    }
    api.create(RULES, {"metadata": {"name": node}, "spec": spec})
    wait_for("the eviction", lambda: leaving(bench, first))
    assert not leaving(bench, second)
    api.delete(f"{RULES}/{node}")


@pytest.fixture(scope="module")
def controller(control_plane, tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("controller")
    control_plane.kubectl("apply", "--filename", CHART / "crds")
    control_plane.kubectl("wait", "--for=condition=Established", "crd/resourceslicepatches.pinfold.dev")
    words = ["controller", f"--kubeconfig={control_plane.kubeconfig}", "--bind-address=127.0.0.1:0"]
    with (tmp_path / "log").open("w") as log:
        process = subprocess.Popen([sys.executable, "-m", "pinfold", *words], stdout=log, stderr=log)
    yield
    process.terminate()
    process.wait(10)
    print((tmp_path / "log").read_text())


def test_another_drivers_devices_are_tainted_by_rules_and_never_written(
    api, bench, controller, control_plane, needs
):
    needs(RULES_GATE)
    spec = {"selectors": [selector(f'device.driver == "{GPU}"')]}
    api.create(f"{DRA}/deviceclasses", {"metadata": {"name": GPU}, "spec": spec})
    gpus = [{"name": name, "attributes": {"model": {"string": name}}} for name in ("old", "new")]
    node = bench.node(one_slice(GPU, *gpus))
    path = f"{SLICES}/00000-{GPU}-{node}"
    version = api.get(path)["metadata"]["resourceVersion"]
    old, new = (bench.schedule(ask(GPU, name="gpu")) for _ in range(2))
    assert (old.devices, new.devices) == (["old"], ["new"])

    chosen = {
        "deviceClassName": GPU,
        "nodeSelector": {"case": bench.name},
        "selectors": [selector(f'device.attributes["{GPU}"].model == "old"')],
    }
    api.create(PATCHES, patch_object("label", filter=chosen, attributes={"a.example.com/b": {"int": 1}}))
    api.create(PATCHES, patch_object("retire", filter=chosen, attributes=offline("retired")))
    wait_for("the eviction", lambda: leaving(bench, old), timeout=30)
    events = f"/api/v1/namespaces/{bench.name}/events?fieldSelector=reason=DeviceEviction"
    [event] = wait_for("the event", lambda: api.get(events)["items"])
    assert (event["involvedObject"]["name"], "old is offline (retired)" in event["message"]) == (
        old.pod,
        True,
    )
    label, retire = (
        wait_for("a status", lambda name=name: api.get(f"{PATCHES}/{name}").get("status"))
        for name in ("label", "retire")
    )
    assert (retire["state"], retire["matchedDevices"], retire["matchedNodes"]) == ("Applied", 1, 1)
    assert label["state"] == "Refused"
    assert f"only {GPU} itself can change" in label["message"]
    [rule] = api.get(RULES)["items"]
    assert rule["spec"]["deviceSelector"] == {"driver": GPU, "pool": node, "device": "old"}
    assert not leaving(bench, new)
    assert api.get(path)["metadata"]["resourceVersion"] == version

    api.delete(f"{RULES}/{rule['metadata']['name']}")
    wait_for("the rule to come back", lambda: api.get(RULES)["items"])
    api.delete(PATCHES)
    wait_for("the rule to go", lambda: not api.get(RULES)["items"])

    drain = ["drain", node, "--device=new", "--timeout=0", f"--kubeconfig={control_plane.kubeconfig}"]
    done = subprocess.run(
        [sys.executable, "-m", "pinfold", *drain], capture_output=True, text=True, timeout=60
    )
    assert f"still have 1 pod ({bench.name}/{new.pod})" in done.stderr  # No kubelet ends it.
    wait_for("the drained pod's eviction", lambda: leaving(bench, new))
    api.delete(PATCHES)
    api.delete(f"{DRA}/deviceclasses/{GPU}")


def test_without_rules_a_patch_for_another_driver_names_the_gate(api, bench, controller):
    if gate_in_metrics(api, RULES_GATE):
        pytest.skip(f"needs the feature gate {RULES_GATE} off")
    bench.node(one_slice(GPU, {"name": "old"}))
    api.create(PATCHES, patch_object("retire", filter={"driver": GPU}, attributes=offline("retired")))
    status = wait_for("a status", lambda: api.get(f"{PATCHES}/retire").get("status"))
    assert status["state"] == "Refused"
    assert RULES_GATE in status["message"]
    api.delete(PATCHES)


def test_the_controller_evicts_a_holder_when_its_toleration_ends(api, bench, controller):
    node = bench.node(published())
    hot = {"key": OFFLINE, "value": "hot", "effect": "NoExecute"}
    brief = bench.schedule(cpus(1, tolerations=[hot | {"tolerationSeconds": 3}]))
    lasting, neighbour = bench.schedule(cpus(1, tolerations=[hot])), bench.schedule(cpus(1))
    began, now = time.monotonic(), time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    uids = (api.get(f"{bench.claims}/{one.pod}")["metadata"]["uid"] for one in (brief, lasting))
    orders = tuple(Order(brief.devices[0], OFFLINE, "hot", uid, since=now) for uid in uids)
    annotations = {REPORT_ANNOTATION: encode_report(Report(orders=orders))}
    api.patch(f"{SLICES}/00000-{CPU}-{node}", {"metadata": {"annotations": annotations}})
    wait_for("the eviction", lambda: leaving(bench, brief))
    assert time.monotonic() - began >= 2  # The date is rounded down to a second.
    assert not leaving(bench, lasting)
    assert not leaving(bench, neighbour)
    events = api.get(f"/api/v1/namespaces/{bench.name}/events?fieldSelector=reason=DeviceEvictionPending")
    assert [one["involvedObject"]["name"] for one in events["items"]] == [brief.pod]
