import os
from dataclasses import replace

import pytest

from lab import chart, host
from lab.cluster import start_cluster
from lab.versions import options_from_environment
from lab.vm.machine import CPULESS_NODE, Machine, Topology

# With the lab of the end-to-end tests, both drivers run on both versions of cgroups.
MACHINES = (
    Machine(CPULESS_NODE, "cgroupfs"),
    Machine(Topology(1, 2, 1, cpuless_nodes=1, node_mebibytes=1792), "systemd", cgroup_version=1),
)
LIMIT = "640Mi"


@pytest.fixture(scope="package")
def lab():
    if os.environ.get(host.NODE) != "vm":
        pytest.skip("make test-vm runs this")
    with start_cluster(replace(options_from_environment(), machines=MACHINES)) as cluster:
        yield cluster


@pytest.fixture(scope="package")
def installed(lab):
    # One runtime sets containers' hugepage limits, and the other does not.
    lab.nodes[1].configure_containerd(hugetlb=True)
    lab.nodes[1].restart("containerd")
    values = {
        "config": {"hugepagesOnDemand": f"hugepages-2Mi={LIMIT}"},
        "controller": {"nodeSelector": {"kubernetes.io/hostname": lab.nodes[1].name}},
    }
    chart.install(lab, values)
    yield
    chart.stop_agents(lab)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (cluster := getattr(item, "funcargs", {}).get("lab")):
        report.sections.append(("Pinfold's events and logs", chart.diagnosis(cluster)))
    return report
