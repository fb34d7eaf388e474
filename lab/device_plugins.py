"""Device plugins on a virtual node, whose devices lie on the NUMA nodes that a test chooses."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from lab.cluster import Cluster
from lab.service import Service
from lab.vm.system import PYTHON
from lab.waiting import wait_for

_PROGRAM = "/run/device_plugin.py"


@contextlib.contextmanager
def device_plugins(cluster: Cluster, devices: Mapping[str, Sequence[int]]) -> Iterator[Service]:
    """`devices` has, by resource, the NUMA node of each device. The Node lists them when the block begins."""
    node = cluster.node
    node.write(_PROGRAM, (Path(__file__).parent / "tools/device_plugin.py").read_text())
    arguments = [f"{name}={','.join(map(str, numbers))}" for name, numbers in devices.items()]
    service = node.spawn("device-plugins", [PYTHON, _PROGRAM, *arguments])

    def are_listed() -> bool:
        allocatable = cluster.api.get(f"/api/v1/nodes/{node.name}")["status"]["allocatable"]
        return all(allocatable.get(name) == str(len(numbers)) for name, numbers in devices.items())

    try:
        wait_for("the plugins' devices", are_listed, timeout=120)
        yield service
    finally:
        service.stop()
