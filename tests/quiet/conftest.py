import os
from dataclasses import replace

import pytest

from lab import chart, host
from lab.cluster import start_cluster
from lab.versions import options_from_environment
from lab.vm.machine import Machine, Topology
from testing.workloads import Workloads
from tests.quiet.rig import VALUES, Guest

THREE_CORES = Topology(1, 3, 2)
MACHINES = {
    "v2-systemd": Machine(THREE_CORES),
    "v2-cgroupfs": Machine(THREE_CORES, "cgroupfs"),
    "v1-systemd": Machine(THREE_CORES, cgroup_version=1),
}


@pytest.fixture(scope="module")
def lab(request):
    if os.environ.get(host.NODE) != "vm":
        pytest.skip("make test-vm runs this")
    machine = MACHINES[getattr(request, "param", "v2-systemd")]
    with start_cluster(replace(options_from_environment(), machines=(machine,))) as cluster:
        chart.install(cluster, VALUES)
        yield cluster


@pytest.fixture(scope="module")
def guest(lab):
    return Guest(lab.node)


@pytest.fixture
def workloads(lab):
    workloads = Workloads(lab, lab.node)
    yield workloads
    if lab.api.find(f"{chart.DAEMON_SETS}/pinfold"):
        workloads.clear()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (cluster := getattr(item, "funcargs", {}).get("lab")):
        report.sections.append(("Pinfold's events and logs", chart.diagnosis(cluster)))
    return report
