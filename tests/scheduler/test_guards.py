"""The selectors that admission adds to a claim, against the attributes that an agent publishes."""

import pytest

from lab.waiting import wait_for
from pinfold.handback.rules.offer import Bar, barred
from pinfold.model import guards
from pinfold.model.claim import ClaimRef
from pinfold.model.cpuset import CpuSet
from pinfold.resources.cpu.rules.grant import CpuGrant, Share
from pinfold.resources.parameters import guarded
from pinfold.slices.features import ServerFeatures
from pinfold.slices.layout import slice_specs
from testing.values import CPU_RULES, node_state
from tests.scheduler.devices import CPU, cpus
from tests.scheduler.test_device_modes import needs_gates

RELEASES = ("1.34", "1.36")
pytestmark = needs_gates
SMALL, LARGE = "cpudevnuma000", "cpudevnuma001"  # With CPUs 2-3 and 4-7. Siblings are side by side.


@pytest.fixture
def specs(control_plane):
    """The capacities stay whole, so only the attributes can turn a claim away."""

    def of(held=None, bars=()):
        grants = [
            CpuGrant(ClaimRef("default", name, name), (Share(CpuSet.parse(text), "token", device=name),))
            for name, text in (held or {}).items()
        ]
        features = ServerFeatures(control_plane.version[:2])
        devices = barred(CPU, CPU_RULES.deliverable(node_state(grants), features), bars, shareable=True)
        return slice_specs(CPU, "n", list(devices), features)

    return of


def written(amount, **cpu_config):
    parameters = {"apiVersion": "v1alpha1", "cpuConfig": cpu_config}
    return {"requests": [cpus(amount)], "config": [{"opaque": {"driver": CPU, "parameters": parameters}}]}


def admitted(amount, **cpu_config):
    return guarded("team", written(amount, **cpu_config))[0]


def test_whole_cores_wait_among_fragments_until_a_slice_shows_a_core(bench, specs):
    node = bench.node(specs({SMALL: "2", LARGE: "4,6"}))
    pod = bench.submit(admitted(2, wholeCores=True))
    assert "cannot allocate all claims" in wait_for("a refusal", lambda: bench.refusal(pod))
    # No other event may wake it, so this does without the bench's marker.
    for index, spec in enumerate(specs({SMALL: "2", LARGE: "4"})):
        path = f"/apis/resource.k8s.io/v1/resourceslices/{index:05x}-{CPU}-{node}"
        bench.api.patch(path, {"spec": {"devices": spec["devices"]}})
    assert bench.bound(pod).devices == [LARGE]


def test_a_spread_and_a_whole_device_pass_by_what_could_not_deliver(bench, specs):
    bench.node(specs({SMALL: "2", LARGE: "4-5"}))
    assert bench.schedule(admitted(4, placement="spread-cores")).no_fit
    assert bench.schedule(admitted(None, wholeCores=True)).devices == [LARGE]


def test_a_tag_turns_away_its_own_claims_and_no_others(bench, specs):
    devices = written(1, cpuset="0")
    tag = guards.tag_of("team", devices, devices["requests"][0]["exactly"])
    bench.node(specs(bars=[Bar(name, "claim", frozenset(), tag) for name in (SMALL, LARGE)]))
    assert bench.schedule(admitted(1, cpuset="0")).no_fit
    assert bench.schedule(admitted(1, cpuset="2")).devices
