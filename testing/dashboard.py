"""Reads the Grafana dashboard, and does Grafana's part between its queries and Prometheus."""

import json
import re

from lab.helm import CHART

FILE = CHART / "dashboards/pinfold.json"


def rows(dashboard):
    """The panels by their row's title and their own."""
    found = {}
    for panel in dashboard["panels"]:
        if panel["type"] == "row":
            row = found[panel["title"]] = {}
        else:
            row[panel["title"]] = panel
    return found


def load():
    return json.loads(FILE.read_text())


def variables(dashboard):
    return {one["name"]: one for one in dashboard["templating"]["list"] if one["type"] == "query"}


def expand(dashboard, expression, seconds=60, **chosen):
    """A variable that is not chosen is at All. `seconds` is both the time range and a rate's window."""
    values = {name: one["allValue"] for name, one in variables(dashboard).items()} | chosen
    values |= dict.fromkeys(("__range", "__rate_interval"), f"{seconds}s")
    return re.sub(r"\$([a-z_]+)", lambda found: values[found[1]], expression)


def columns(panel):
    """The labels that a table shows, from the left."""
    [organize] = panel["transformations"]
    order = organize["options"]["indexByName"]
    return sorted(order.keys() - {"Value"}, key=order.get)


def caption(panel, target, labels):
    """A series as the panel names it: by its legend, or by its row of a table."""
    if panel["type"] == "table":
        assert labels.keys() <= set(columns(panel)), labels
        return " ".join(labels[name] for name in columns(panel) if name in labels)
    return re.sub(r"\{\{(\w+)\}\}", lambda found: labels[found[1]], target.get("legendFormat", ""))


def label_values(query):
    """The selector and the label of a variable's query."""
    return re.fullmatch(r"label_values\((.*), (\w+)\)", query).groups()
