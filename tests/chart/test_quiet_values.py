"""What quiet CPUs add to an install."""

import pytest

from lab.errors import CommandError
from tests.chart.test_chart import objects, pod

NO_INIT = {"setupRuntime": {"enabled": False}}
QUIET = {"quietCPUs": True, "reservedCPUs": "0"}


def rights(**config):
    spec = pod(config=config, **NO_INIT)
    [agent] = spec["containers"]
    paths = {volume["name"]: volume.get("hostPath", {}).get("path") for volume in spec["volumes"]}
    return {
        *(f"{paths[one['name']]} {'ro' if one.get('readOnly') else 'rw'}" for one in agent["volumeMounts"]),
        *agent["securityContext"]["capabilities"].get("add", ()),
        *["hostPID"] * spec.get("hostPID", False),
        *["privileged"] * agent["securityContext"].get("privileged", False),
    }


def test_it_adds_only_the_rights_that_it_needs():
    assert rights(**QUIET) - rights(reservedCPUs="0") == {
        *("/proc/irq rw", "/proc/sys/kernel rw", "/sys/devices/virtual/workqueue rw", "/run ro"),
        *("hostPID", "SYS_NICE", "DAC_OVERRIDE"),
    }
    assert objects(config=QUIET)["ClusterRole", "pinfold"] == objects()["ClusterRole", "pinfold"]


@pytest.mark.parametrize(
    "limit", [{"allowedGovernors": "performance"}, {"allowedFrequencies": "1GHz-2GHz"}, {"minWakeLatency": 0}]
)
def test_the_cpus_files_are_writable_only_with_a_limit_on_power(limit):
    assert rights(**QUIET, **limit) - rights(**QUIET) == {"/sys/devices/system/cpu rw"}


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"allowedGovernors": "performance"}, "need quietCPUs"),
        ({"quietExempt": "ovs.service"}, "need quietCPUs"),
        ({"quietCPUs": True, "rdtOnly": True}, "serves no CPU claims"),
        (QUIET | {"minWakeLatency": 10}, "minWakeLatency"),
    ],
)
def test_settings_that_would_stop_the_agent_are_refused(settings, complaint):
    with pytest.raises(CommandError, match=complaint):
        objects(config=settings)
