"""What hugepages on demand add to an install."""

import pytest

from lab.errors import CommandError
from tests.chart.test_chart import objects, template

GROWING = {"config": {"hugepagesOnDemand": "hugepages-2Mi=1Gi"}}


def test_only_growth_needs_sysfs_writable_and_a_watch_on_claims():
    for values, expected in (({}, False), (GROWING, True)):
        rendered = objects(**values)
        paths = [volume.get("hostPath", {}).get("path") for volume in template(rendered)["spec"]["volumes"]]
        rules = rendered["ClusterRole", "pinfold"]["rules"]
        assert ("/sys/devices/system/node" in paths) == expected
        assert (
            any("resourceclaims" in rule["resources"] and "watch" in rule["verbs"] for rule in rules)
            == expected
        )


def test_growth_without_the_controller_is_refused():
    with pytest.raises(CommandError, match="needs the controller"):
        objects(**GROWING, controller={"enabled": False})
