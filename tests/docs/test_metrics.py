"""The manual and the alerts name the metrics and events that there are."""

import json
import re

import pytest

from pinfold.cli.local.introspect import descriptors
from pinfold.controller.metrics import ControllerMetrics
from tests.docs.manual import CHECKOUT, literal, page, pinfold, quoted, rows, section

MANUAL, GUIDE = page("reference/metrics.md"), page("guides/monitoring.md")
ALERTS = (CHECKOUT / "deploy/alerts.yaml").read_text()


@pytest.fixture(scope="module")
def metrics():
    # A scrape would not show the labels of a metric that has no sample yet.
    return {
        "agent": json.loads(pinfold("introspect", "metrics").stdout),
        "controller": descriptors(ControllerMetrics().registry),
    }


@pytest.mark.parametrize("program", ["agent", "controller"])
def test_metrics_with_their_types_and_labels(metrics, program):
    table = rows(section(MANUAL, f"metrics-of-the-{program}"), "Metric")
    documented = [(literal(row["Metric"]), row["Type"], quoted(row["Labels"])) for row in table]
    assert sorted(documented) == sorted((one["name"], one["type"], one["labels"]) for one in metrics[program])


@pytest.mark.parametrize("text", [ALERTS, GUIDE], ids=["alerts", "guide"])
def test_queries_use_metrics_that_exist(metrics, text):
    used = {name.removesuffix("_bucket") for name in re.findall(r"\b(?:pinfold|dra_cpu)_[a-z_]+\b", text)}
    assert set() < used <= {one["name"] for exported in metrics.values() for one in exported}


def test_alerts():
    assert [literal(row["Alert"]) for row in rows(GUIDE, "Alert")] == re.findall(r"- alert: (\w+)", ALERTS)


def test_events():
    source = "".join(path.read_text() for path in (CHECKOUT / "src").rglob("*.py"))
    reasons = set(re.findall(r'Notice\(\s*"(\w+)"', source))
    # An agent that does not get the node has no recorder, and posts for itself.
    reasons |= set(
        re.findall(r'reason="(\w+)"', (CHECKOUT / "src/pinfold/handover/succession.py").read_text())
    )
    assert reasons == {literal(row["Reason"]) for row in rows(MANUAL, "Reason")}
