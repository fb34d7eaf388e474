"""The example alerts, as Prometheus evaluates them."""

import json
import subprocess

import pytest

from lab.isolation.workspace import CHECKOUT
from lab.programs.prometheus import promtool

SHORTFALL = 'pinfold_pool_shortfall{instance="a",resource="cpu"}'
UNHELD = 'pinfold_controller_unheld{node_name="a",resource="cpu"}'


@pytest.mark.parametrize(
    ("series", "alert", "place"),
    [(SHORTFALL, "PinfoldPoolBelowRequests", "instance"), (UNHELD, "PinfoldWithheldNotHeld", "node_name")],
)
def test_an_alert_fires_only_while_the_trouble_lasts(series, alert, place, tmp_path):
    firing = f'count by (alertname, {place}, resource) (ALERTS{{alertstate="firing"}})'
    fired = [{"labels": f'{{alertname="{alert}",{place}="a",resource="cpu"}}', "value": 1}]
    moments = {"2m": [], "7m": [], "13m": fired, "16m": []}
    test = {
        "interval": "1m",
        "input_series": [{"series": series, "values": "0 1 1 0 0 0 0 0.5x7 0 0"}],
        "promql_expr_test": [
            {"expr": firing, "eval_time": moment, "exp_samples": samples}
            for moment, samples in moments.items()
        ],
    }
    file = tmp_path / "test.yaml"
    file.write_text(json.dumps({"rule_files": [str(CHECKOUT / "deploy/alerts.yaml")], "tests": [test]}))
    done = subprocess.run([promtool(), "test", "rules", file], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout + done.stderr
