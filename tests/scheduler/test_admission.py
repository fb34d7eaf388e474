"""The claims that admission writes, on large machines in each device mode."""

import pytest

from lab.waiting import wait_for
from pinfold.admission.rules.catalog import catalog_of, read_offer
from pinfold.admission.rules.cost import allocated
from pinfold.admission.rules.pin_request import PinRequest
from pinfold.admission.rules.shapes import write_claims
from testing.catalogs import INDIVIDUAL, PARTITIONED, catalog, node
from tests.scheduler.bench import SLICES
from tests.scheduler.devices import MEMORY
from tests.scheduler.test_device_modes import needs_gates

RELEASES = ("1.34", "1.36")
pytestmark = [pytest.mark.deployment, needs_gates]
MODES = {"grouped": {}, "individual": INDIVIDUAL, "partitioned": PARTITIONED}


@pytest.mark.parametrize("mixed", [False, True], ids=["alone", "among-other-modes"])
@pytest.mark.parametrize("mode", MODES)
def test_more_cpus_than_a_device_holds_with_local_memory(control_plane, bench, mode, mixed):
    nodes = {name: node(version=control_plane.version[:2], **config) for name, config in MODES.items()}
    memory = [spec for spec in nodes[mode] if spec["driver"] == MEMORY]
    bench.node([spec for spec in nodes[mode] if spec not in memory], memory)
    known = catalog(*nodes.values()) if mixed else catalog(nodes[mode])
    specs = [spec for _, spec in write_claims(PinRequest(48, {"memory": 8 << 30}), known).templates]
    names = [f"part-{index}" for index in range(len(specs))]
    for name, spec in zip(names, specs, strict=True):
        bench.api.create(bench.claims, {"metadata": {"name": name}, "spec": spec})
    entries = [{"name": name, "resourceClaimName": name} for name in names]
    bench._pod("wide", {"claims": [{"name": name} for name in names]}, entries)
    wait_for("a verdict", lambda: bench.pod("wide")["spec"].get("nodeName") or bench.refusal("wide"))
    assert bench.refusal("wide") == ""
    offers = catalog_of(filter(None, (read_offer(one["spec"]) for one in bench.api.get(SLICES)["items"])), {})
    taken = [allocated(bench.api.get(f"{bench.claims}/{name}"), offers) for name in names]
    assert (sum(one["cpu"] for one in taken), sum(one["memory"] for one in taken)) == (48, 8 << 30)
