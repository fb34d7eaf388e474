"""One lab for all end-to-end tests."""

import contextlib
import os
from collections.abc import Generator, Iterator
from dataclasses import replace

import pytest

from lab import chart
from lab.cluster import Cluster, start_cluster
from lab.errors import UnfitHostError
from lab.host import NODE, chosen_options
from lab.node import Node
from lab.vm.qemu import ACCELERATOR_VARIABLE
from lab.vm.rdt import INTEL
from tests.e2e.fixtures import agent, online, workloads  # noqa: F401
from tests.e2e.needs import _needs  # noqa: F401

RUNNING = pytest.StashKey[Cluster]()


@pytest.fixture(scope="session")
def cluster(pytestconfig: pytest.Config) -> Iterator[Cluster]:
    try:
        options = chosen_options()
    except UnfitHostError as error:
        if os.environ.get("CI") or os.environ.get(NODE):
            pytest.fail(f"The end-to-end tests must run. {error}", pytrace=False)
        pytest.skip(str(error))
    if os.environ.get(ACCELERATOR_VARIABLE) != "kvm":
        # Nothing shows of it until a test mounts resctrl.
        options = replace(options, machines=tuple(replace(one, rdt=INTEL) for one in options.machines))
    with start_cluster(options) as cluster:
        pytestconfig.stash[RUNNING] = cluster
        yield cluster
        del pytestconfig.stash[RUNNING]


@pytest.fixture(scope="session")
def node(cluster: Cluster) -> Node:
    return cluster.node


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    # The shared lab lasts until the session ends, and a machine has room for one.
    # So tests that start their own go first.
    items.sort(key=lambda item: "cluster" in getattr(item, "fixturenames", ()))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and (running := item.config.stash.get(RUNNING, None)):
        for name, text in running.log_tails().items():
            # The control plane is rarely at fault, and would bury the rest.
            if name not in ("etcd", "kube-apiserver", "kube-controller-manager"):
                report.sections.append((f"End of the log of {name}", text))
        with contextlib.suppress(Exception):  # The test may have left the API server down.
            report.sections.append(("Pinfold's events and logs", chart.diagnosis(running)))
    return report
