"""The auditor as the host sees it, and the stocktaking before and after a run."""

import contextlib
import os
import re
import sys
from pathlib import Path

from lab.agent import AGENT_PORT
from lab.errors import LabError
from lab.service import tail
from lab.vm.system import PYTHON
from lab.waiting import WaitTimeoutError, wait_for
from testing.workloads import DRA
from tests.chaos.census import PLACEHOLDER
from tests.chaos.record import parse_samples

_SCRIPT = "/run/chaos-auditor.py"
_SCAN_SECONDS = 0.04
_TAIL_BYTES = 1 << 16
_LEDGER = "/var/run/cdi/.pinfold"
_FILES = (
    "find /var/run/cdi/ ! -type d; cd /var/lib/kubelet; find plugins plugins_registry -type s; "
    "find plugins/*/dra-device-metadata -mindepth 1"
)
_GAUGES = re.compile(
    r"^(?:dra_cpu_(?:allocated_cpus|available_cpus|resource_claims_active)"
    r"|pinfold_(?:shared_pool_cpus|pinned_containers|shared_containers|memory_claimed_bytes))\b.*",
    re.MULTILINE,
)


class Audit:
    def __init__(self, service):
        self._service = service

    def samples(self):
        return parse_samples(self._service.log())

    def latest(self):
        if not self._service.running:
            raise LabError(f"The auditor has ended:\n{tail(self._service.log(), 10)}")
        with self._service.log_file.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            return parse_samples(file.read().decode().split("\n")[-2] + "\n")[0]

    def containers(self, name):
        return [one for one in self.latest().containers.values() if one.name == name]


@contextlib.contextmanager
def auditing(node):
    node.write(_SCRIPT, Path(__file__).with_name("auditor.py").read_text())
    python = PYTHON if node.kind == "vm" else sys.executable
    service = node.spawn("auditor", [python, "-IS", _SCRIPT, str(_SCAN_SECONDS)])
    try:
        service.wait_ready(lambda: parse_samples(service.log()))
        yield Audit(service)
    finally:
        service.stop()


def take_stock(workloads, audit):
    """One line for each thing that a life could leave behind or take away."""
    api, node = workloads.cluster.api, workloads.node
    stock = [f"file {path}" for path in node.run(["sh", "-c", _FILES], check=False).split()]
    stock.append(f"pool {node.run(['cat', f'{_LEDGER}/pool'], check=False)}")  # The standby goes by it.
    stock += [f"gauge {line}" for line in _GAUGES.findall(node.http_get(AGENT_PORT, "/metrics")[1])]
    stock += [f"claim {claim['metadata']['name']}" for claim in api.get(workloads.claims)["items"]]
    placeholders = api.get(f"/api/v1/pods?labelSelector={PLACEHOLDER}")["items"]
    stock += [f"placeholder {pod['metadata']['name']}" for pod in placeholders]
    sample = audit.latest()  # An upgrade changes the names of pods, but not those of containers.
    stock += [f"container {one.name} on CPUs {one.cpus}" for one in sample.containers.values()]
    stock += ["an agent's connection"] * len(sample.agents) + ["a standby's connection"] * len(
        sample.standbys
    )
    for one in api.get(f"{DRA}/resourceslices")["items"]:
        stock += [f"device {device['name']}" for device in one["spec"].get("devices") or ()]
    return sorted(stock)


def first_stock(workloads, audit):
    """Once the agent has made the files that last as long as it serves."""
    lasting = {f"file {_LEDGER}/{name}" for name in ("pool", "handover.sock")}
    return wait_for(
        "the ledger's lasting files", lambda: lasting <= {*(stock := take_stock(workloads, audit))} and stock
    )


def settled_stock(workloads, audit, before, timeout):
    """The agent may take 30 s to free a claim that the kubelet forgot."""
    with contextlib.suppress(WaitTimeoutError):
        wait_for("the node to be as it was", lambda: take_stock(workloads, audit) == before, timeout, 0.5)
    return take_stock(workloads, audit)


def wait_for_releases(workloads, audit, before, timeout):
    """Until all but the cpusets is as before. What is still held by then, the stock shows."""

    def is_released():
        return all(line.startswith("container ") for line in {*take_stock(workloads, audit)} ^ {*before})

    with contextlib.suppress(WaitTimeoutError):
        wait_for("the last claims' release", is_released, timeout, 0.5)
