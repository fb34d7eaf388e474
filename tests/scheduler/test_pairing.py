"""The claims that Pinfold writes, on machines whose CPUs and memory do not pair one to one."""

import json
import subprocess
import sys

import pytest

from pinfold.admission.rules.catalog import catalog_of, read_offer
from pinfold.admission.rules.pin_request import PinRequest
from pinfold.admission.rules.shapes import write_claims
from testing.memory import GIB
from testing.numa import APART, HALF_BARE, REPEATED, write_nodes
from tests.scheduler.bench import SLICES
from tests.scheduler.devices import CPU, MEMORY

# NUMA nodes 0 and 1 lie across from each other, and so do 2 and 3.
RING = [
    (f"{4 * a}-{4 * a + 3}", 1, " ".join(str((10, 31, 21, 21)[a ^ b]) for b in range(4))) for a in range(4)
]


def printed(*arguments):
    command = [sys.executable, "-m", "pinfold", *arguments, "--output=json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["items"]


def add_machine(bench, root, nodes):
    specs = [item["spec"] for item in printed("slices", f"--host-root={write_nodes(root, nodes)}")]
    bench.node(*([spec for spec in specs if spec["driver"] == driver] for driver in (CPU, MEMORY)))


def allocated(bench, devices):
    """The kind and NUMA node of each device."""
    outcome = bench.schedule(*devices["requests"], constraints=devices.get("constraints", ()))
    assert not outcome.refusal
    return " ".join(f"{name[:3]}{int(name[-3:])}" for name in outcome.devices)


@pytest.mark.parametrize(
    ("nodes", "flags", "expected"),
    [
        pytest.param(REPEATED, "--cpus=1 --memory=2Gi", "cpu0 mem0 mem1", id="repeated"),
        pytest.param(APART, "--cpus=2 --memory=9Gi", "cpu0 mem1 mem2", id="apart"),
        pytest.param(HALF_BARE, "--cpus=8 --memory=8Gi", "cpu2 cpu3 mem2", id="half bare"),
        pytest.param(RING, "--cpus=6", "cpu0 cpu2", id="ring"),
    ],
)
def test_the_command(control_plane, bench, tmp_path, nodes, flags, expected):
    add_machine(bench, tmp_path, nodes)
    (template,) = printed("claim", f"--kubeconfig={control_plane.kubeconfig}", *flags.split())
    assert allocated(bench, template["spec"]["spec"]["devices"]) == expected


def test_the_webhook(api, bench, tmp_path):
    add_machine(bench, tmp_path, APART)
    specs = [item["spec"] for item in api.get(SLICES)["items"] if item["spec"]["driver"] in (CPU, MEMORY)]
    catalog = catalog_of([read_offer(spec) for spec in specs], {})
    ((_, spec),) = write_claims(PinRequest(1, {"memory": 10 * GIB}), catalog).templates
    assert allocated(bench, spec["devices"]) == "cpu0 mem1 mem1 mem1 mem1 mem2"
