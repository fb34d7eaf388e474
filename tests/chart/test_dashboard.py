"""The dashboard's ConfigMap, and that its queries name what exists. A test in the lab runs them."""

import itertools
import json
import re
import subprocess

import pytest

from lab.errors import CommandError
from lab.programs.prometheus import promtool
from pinfold.agent.metrics import Metrics
from pinfold.cli.local.introspect import descriptors
from pinfold.controller.metrics import ControllerMetrics
from testing import dashboard
from tests.chart.test_chart import config, objects

MODEL = dashboard.load()
PANELS = [panel for row in dashboard.rows(MODEL).values() for panel in row.values()]
TARGETS = [(panel, target) for panel in PANELS for target in panel["targets"]]
CONFIG_MAP = "ConfigMap", "pinfold.dashboard"
_SELECTORS = re.compile(r"\b([A-Za-z_]\w*)(?![\w(]| \()(?:\{(.*?)\})?")


@pytest.fixture(scope="module")
def labels_of():
    """By metric. A controller's `node` is left out: it is where that runs, and says nothing of the series."""
    agent = {"job", "container", "node"}
    known = {"up": agent, "ALERTS": {"alertname", "alertstate", "node", "node_name"}}
    for metrics, of_target in ((ControllerMetrics(), {"job"}), (Metrics(), agent)):
        for one in descriptors(metrics.registry):
            suffix, more = ("_bucket", {"le"}) if one["type"] == "histogram" else ("", set())
            known[one["name"] + suffix] = {*one["labels"], *of_target, *more}
    return known


def unknown(expression, labels_of):
    """The metrics in it that do not exist, and the labels that one of its metrics lacks."""
    text = re.sub(r'"[^"]*"|\[.*?\]|offset \S+|\b(?:or|unless)\b', "", expression)
    grouped = {name for names in re.findall(r"by \((.*?)\)", text) for name in names.split(", ")}
    selectors = _SELECTORS.findall(re.sub(r" by \(.*?\)", "", text))
    assert selectors
    return {
        name
        for metric, matchers in selectors
        for name in (
            {*grouped, *re.findall(r"\w+", matchers)} - labels_of[metric] if metric in labels_of else [metric]
        )
    }


def test_every_metric_and_label_exists(labels_of):
    assert {name for _, target in TARGETS for name in unknown(target["expr"], labels_of)} == set()
    for variable in dashboard.variables(MODEL).values():
        selector, label = dashboard.label_values(variable["query"])
        family = re.fullmatch(r'\{__name__=~"(\w+)\((.*)\)", (.*)\}', selector)
        each = [f"{family[1]}{end}{{{family[3]}}}" for end in family[2].split("|")] if family else [selector]
        assert unknown(f"sum by ({label}) ({' or '.join(each)})", labels_of) == set()


@pytest.mark.parametrize(
    ("expression", "wrong"),
    [
        ("sum(rate(pinfold_repairs[5m]))", "pinfold_repairs"),
        ('pinfold_claim_cpus{namespace="a"}', "namespace"),
        ("sum by (node) (pinfold_controller_unheld)", "node"),
    ],
)
def test_the_check_sees_a_wrong_name(expression, wrong, labels_of):
    assert unknown(expression, labels_of) == {wrong}


def test_legends_and_columns_are_the_labels_that_a_query_keeps():
    for panel, target in TARGETS:
        kept = re.search(r"by \((.*?)\)", target["expr"])
        legend = re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", ""))
        shown = dashboard.columns(panel) if panel["type"] == "table" else legend
        assert set(shown) == set(kept[1].split(", ") if kept else ()) - {"le"}, panel["title"]


def test_prometheus_parses_every_query(tmp_path):
    rules = [{"record": "query", "expr": dashboard.expand(MODEL, target["expr"])} for _, target in TARGETS]
    (file := tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    done = subprocess.run([promtool(), "check", "rules", "--lint=none", file], capture_output=True, text=True)
    assert f"SUCCESS: {len(TARGETS)} rules" in done.stdout, done.stdout + done.stderr


def test_panels_are_distinct_and_none_covers_another():
    panels = MODEL["panels"]
    assert len({one["id"] for one in panels}) == len({one["title"] for one in panels}) == len(panels)
    cells = [
        cell
        for at in (one["gridPos"] for one in panels)
        for cell in itertools.product(range(at["x"], at["x"] + at["w"]), range(at["y"], at["y"] + at["h"]))
    ]
    assert (len(set(cells)), max(cells)[0]) == (len(cells), 23)
    assert {one["datasource"]["uid"] for one in PANELS} == {"${datasource}"}


def test_the_config_map_holds_the_file_where_the_sidecar_looks():
    assert CONFIG_MAP not in objects()
    made = objects(dashboard={"create": True})[CONFIG_MAP]
    assert made["data"] == {"pinfold.json": dashboard.FILE.read_text()}
    assert (made["metadata"]["namespace"], made["metadata"]["labels"]["grafana_dashboard"]) == (
        "kube-system",
        "1",
    )
    own = {"namespace": "123", "labels": {"grafana_dashboard": "ops"}, "annotations": {"folder": "a: b"}}
    metadata = objects(dashboard={"create": True, **own})[CONFIG_MAP]["metadata"]
    assert (metadata["namespace"], metadata["annotations"]) == ("123", own["annotations"])
    assert metadata["labels"]["grafana_dashboard"] == "ops"


def test_it_has_claims_named_unless_the_admin_says_otherwise():
    pools = {
        "dashboard": {"labelValues": ["a"]},
        "secret": {"labelValues": ["b"], "config": {"claimMetrics": False}},
    }
    rendered = objects(dashboard={"create": True}, nodePools={"label": "l", "pools": pools})
    names = "pinfold", "pinfold-dashboard", "pinfold-secret"
    assert [config(rendered, name)["claimMetrics"] for name in names] == [True, True, False]
    assert config(objects(dashboard={"create": True}, config={"claimMetrics": False})) == {
        "claimMetrics": False
    }


@pytest.mark.parametrize("values", [{"namespace": "Not/one"}, {"labels": {"a": 1}}, {"enabled": True}])
def test_bad_values_are_refused(values):
    with pytest.raises(CommandError, match="dashboard"):
        objects(dashboard=values)
