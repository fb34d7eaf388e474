"""The release's values, in today's chart."""

import json
import shutil

import pytest

from lab.helm import CHART
from tests.release import fixtures
from tests.release.changes import unexplained
from tests.release.scenes import chart

RELEASED = fixtures.load("chart")


def paths(table, prefix=""):
    for key, value in table.items():
        yield from paths(value, f"{prefix}{key}.") if isinstance(value, dict) and value else [prefix + key]


@pytest.mark.parametrize("row", chart.EFFECTS, ids=lambda row: f"{row[0]} in {row[2]}")
def test_a_value_has_its_effect(row):
    name = "containerPort" if "containerPort" in str(row[3]) and row[2].startswith("DaemonSet") else row[0]
    assert unexplained(f"chart/{name}", {"effect": True}, {"effect": chart.has_effect(CHART, *row)}) == []


def test_every_released_key_is_tried():
    tried = [f"{row[0]}." for row in chart.EFFECTS]
    untried = [
        path for path in paths(RELEASED["defaults"]) if not any(one.startswith(f"{path}.") for one in tried)
    ]
    assert untried == ["controller.nodeSelector.kubernetes.io/os", "nodeSelector.kubernetes.io/os"]
    assert {key for config in chart.CONFIGS for key in config} == set(RELEASED["configKeys"])


def test_config_reaches_the_agents_file():
    assert unexplained("chart/configFiles", RELEASED["configFiles"], chart.config_files(CHART)) == []


def test_defaults_are_the_same():
    assert unexplained("chart/defaults", RELEASED["defaults"], chart.defaults(CHART)) == []


def test_classes_selectors_and_crds_still_fit_what_is_stored():
    assert unexplained("chart/lasting", RELEASED["lasting"], chart.lasting(CHART)) == []


def test_an_upgrade_with_reuse_values_renders_every_object(tmp_path):
    """Helm then takes the old chart's defaults, which lack every later key."""
    reused = shutil.copytree(CHART, tmp_path / "pinfold")
    (reused / "values.yaml").write_text(json.dumps(RELEASED["defaults"]))
    assert RELEASED["lasting"].keys() <= chart.rendered(reused, chart.EVERYTHING).keys()
    agent = chart.read(chart.rendered(reused, {}), "DaemonSet/pinfold")
    assert "--bind-address=:8080" in agent["spec"]["template"]["spec"]["containers"][0]["args"]
