"""A whole lab for benchmarks, on which drivers come and go as plain processes."""

import contextlib
import time
from collections.abc import Iterator

from benchmarks.drivers import Driver
from benchmarks.shipped import unpack_image
from lab.agent import AGENT_PORT
from lab.cluster import Cluster, start_cluster
from lab.helm import CHART, device_classes
from lab.node import Node
from lab.versions import options_from_environment
from lab.waiting import wait_for


@contextlib.contextmanager
def prepared_cluster() -> Iterator[Cluster]:
    """With the chart's classes and CRD, and no driver."""
    unpack_image()
    with start_cluster(options_from_environment()) as cluster:
        cluster.kubectl("apply", "--filename=-", stdin=device_classes())
        cluster.kubectl("create", "--filename", CHART / "crds")
        cluster.kubectl("wait", "--for=condition=Established", "--all", "crd")
        yield cluster


@contextlib.contextmanager
def serving(node: Node, driver: Driver) -> Iterator[float]:
    """Gives the seconds from the start of its process until it called itself ready."""
    process = node.spawn("driver", driver.command(node.name, node.kubeconfig))
    began = time.perf_counter()
    try:
        wait_for(
            f"{driver.name} to be ready",
            lambda: node.http_get(AGENT_PORT, driver.ready_path)[0] == 200,
            interval=0.01,
        )
        yield time.perf_counter() - began
    finally:
        process.stop()
