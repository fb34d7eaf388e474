"""What RDT and cache claims add to an install."""

import pytest

from lab.errors import CommandError
from tests.chart.test_chart import config, objects, pod, template

BUDGET = {"cacheClaimWays": 4, "cacheClaimGroups": 2}


def test_cache_claims_select_uncorecache_unless_the_operator_chose():
    assert config(objects(config=BUDGET)) == BUDGET | {"groupBy": "uncorecache"}
    for chosen in ({"groupBy": "socket"}, {"cpuDeviceMode": "individual"}):
        assert config(objects(config=BUDGET | chosen)) == BUDGET | chosen


def test_config_maps_are_read_in_one_namespace_and_only_with_rdt():
    assert ("Role", "pinfold-rc-config") not in objects()
    rendered = objects(config={"rdtOnly": True}, setupRuntime={"enabled": False})
    assert rendered["Role", "pinfold-rc-config"]["metadata"]["namespace"] == "rc-config"
    spec = template(rendered)["spec"]
    assert spec["hostPID"]
    assert {volume["name"] for volume in spec["volumes"]} == {"nri", "cdi", "cgroups", "resctrl", "config"}


@pytest.mark.parametrize(
    ("key", "privileged", "propagation"),
    [
        ("manageRDT", False, "HostToContainer"),
        ("hwdrc", True, "HostToContainer"),
        ("mountResctrl", True, "Bidirectional"),
    ],
)
def test_only_msrs_and_mounting_need_privilege(key, privileged, propagation):
    [agent] = pod(config={key: True})["containers"]
    assert agent["securityContext"].get("privileged", False) == privileged
    assert {"name": "resctrl", "mountPath": "/host/fs", "mountPropagation": propagation} in agent[
        "volumeMounts"
    ]


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"cacheClaimWays": 4}, "go together"),
        (BUDGET | {"rdtOnly": True}, "serves no CPU claims"),
        ({"hwdrc": True, "manageRDT": False}, "manageRDT is false"),
        ({"mountResctrl": True, "resctrlMountOptions": "cdp3"}, "resctrlMountOptions"),
    ],
)
def test_settings_that_would_stop_the_agent_are_refused(settings, complaint):
    with pytest.raises(CommandError, match=complaint):
        objects(config=settings)
