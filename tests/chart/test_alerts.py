"""The example alerts, as Prometheus evaluates them."""

import json
import subprocess

import pytest

from lab.isolation.workspace import CHECKOUT
from lab.programs.prometheus import promtool
from pinfold.agent.metrics import Metrics

SHORTFALL = 'pinfold_pool_shortfall{instance="a",resource="cpu"}'
UNHELD = 'pinfold_controller_unheld{node_name="a",resource="cpu"}'


def check(test, tmp_path):
    file = tmp_path / "test.yaml"
    file.write_text(json.dumps({"rule_files": [str(CHECKOUT / "deploy/alerts.yaml")], "tests": [test]}))
    done = subprocess.run([promtool(), "test", "rules", file], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout + done.stderr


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
        "input_series": [
            {"series": series, "values": "0 1 1 0 0 0 0 0.5x7 0 0"},
            {"series": "pinfold_nri_connected", "values": "1x16"},
        ],
        "promql_expr_test": [
            {"expr": firing, "eval_time": moment, "exp_samples": samples}
            for moment, samples in moments.items()
        ],
    }
    check(test, tmp_path)


def agent(node, values):
    """A scrape that fails leaves `up` at 0 and no other series."""
    labels = f'{{job="kube-system/pinfold",container="agent",node="{node}",instance="{node}:10472"}}'
    connected = " ".join("stale" if word.startswith("0") else word for word in values.split())
    return {f"up{labels}": values, f"pinfold_nri_connected{labels}": connected}


def daemonset(name, **fields):
    labels = f'{{namespace="kube-system",daemonset="{name}"}}'
    return {f"kube_daemonset_status_{field}{labels}": values for field, values in fields.items()}


def agents(desired, updated=None):
    return daemonset("pinfold", desired_number_scheduled=desired, updated_number_scheduled=updated or desired)


def standbys(unavailable):
    counts = {"desired_number_scheduled": "2x40", "updated_number_scheduled": "2x40"}
    return daemonset("pinfold-standby", number_unavailable=unavailable, **counts)


def hooks(node, slow):
    """A hundred in each minute, of which so many take a second."""
    counts = {"0.5": 100 - slow, "1.0": 100, "+Inf": 100}
    name = f'pinfold_nri_hook_duration_seconds_bucket{{node="{node}",instance="{node}:10472"'
    return {f'{name},le="{bound}"}}': f"0+{count}x40" for bound, count in counts.items()}


ALWAYS, FAILS, GOES = "1x40", "1x9 0x30", "1x9 stale"
NODE_B = 'kube_node_info{node="b"}'
B_CORDONED = {'kube_node_spec_unschedulable{node="b"}': "0x4 1x35"}
B_READY = 'kube_node_status_condition{node="b",condition="Ready",status="true"}'
WITHOUT_STATE_METRICS = agent("a", ALWAYS) | agent("b", ALWAYS)
HEALTHY = WITHOUT_STATE_METRICS | agents("2x40") | standbys("0x40")
HEALTHY |= {'kube_node_info{node="a"}': ALWAYS, NODE_B: ALWAYS, B_READY: ALWAYS}
DOWN = {'alertname="PinfoldAgentDown",node="b"'}
# One sample a minute, with the trouble from minute 10, and all that fires at some time in 40 minutes.
STORIES = {
    "all is well": (HEALTHY, set()),
    "an agent does not answer": (HEALTHY | agent("b", FAILS), DOWN),
    "the same without kube-state-metrics": (WITHOUT_STATE_METRICS | agent("b", FAILS), DOWN),
    "the same on a cordoned node": (HEALTHY | agent("b", FAILS) | B_CORDONED, DOWN),
    "the same on a node that has crashed": (HEALTHY | agent("b", FAILS) | {B_READY: FAILS}, DOWN),
    "another program's agent": (HEALTHY | {'up{job="other",container="agent",node="c"}': FAILS}, set()),
    "an agent's pod has gone": (HEALTHY | agent("b", GOES), {'alertname="PinfoldAgentMissing",node="b"'}),
    "the DaemonSet has gone": (agent("a", GOES) | agent("b", GOES), {'alertname="PinfoldNoAgents"'}),
    "nothing was ever scraped": ({NODE_B: ALWAYS}, {'alertname="PinfoldNoAgents"'}),
    "a node is deleted": (
        HEALTHY | agent("b", "1x9 0x2 stale") | agents("2x11 1x28") | {NODE_B: "1x11 stale"},
        set(),
    ),
    "one node is deleted, and another loses its pod": (
        HEALTHY | agent("b", GOES) | agent("c", GOES) | agents("3x9 2x30"),
        {'alertname="PinfoldAgentMissing",node="b"'},
    ),
    "a node is no longer selected": (HEALTHY | agent("b", GOES) | agents("2x9 1x30"), set()),
    "a node is cordoned and shut down": (
        HEALTHY | agent("b", FAILS) | B_CORDONED | {B_READY: FAILS} | standbys("0x9 1x30"),
        set(),
    ),
    "a handover": (HEALTHY | agent("b", "1x9 0 1x29") | agents("2x40", "2x8 0 1 2x29"), set()),
    "a long rollout": (HEALTHY | agents("2x40", "2x4 0x11 1x11 2x11"), set()),
    "a rollout has failed": (
        HEALTHY | agents("2x40", "2x9 0x30"),
        {'alertname="PinfoldRolloutStuck",daemonset="pinfold"'},
    ),
    "a standby is missing": (
        HEALTHY | standbys("0x9 1x30"),
        {'alertname="PinfoldStandbyMissing",daemonset="pinfold-standby"'},
    ),
    "a loop keeps failing": (
        HEALTHY
        | {
            'pinfold_loop_failures_total{node="a"}': "1x9 2x30",
            'pinfold_loop_failures_total{node="b"}': "1+2x40",
        },
        {'alertname="PinfoldLoopFailing",node="b"'},
    ),
    "hooks are slow": (
        HEALTHY | hooks("a", slow=0) | hooks("b", slow=5),
        {'alertname="PinfoldSlowHooks",node="b"'},
    ),
    "settings are refused": (
        HEALTHY
        | {'pinfold_settings_refused{node="a"}': "0x40", 'pinfold_settings_refused{node="b"}': "0x9 1x30"},
        {'alertname="PinfoldSettingsRefused",node="b"'},
    ),
}


@pytest.mark.parametrize("story", STORIES)
def test_what_fires_when_something_is_absent(story, tmp_path):
    series, alerts = STORIES[story]
    ever = 'group by (alertname, node, daemonset) (max_over_time(ALERTS{alertstate="firing"}[1h]))'
    still = 'group by (alertname, node, daemonset) (ALERTS{alertstate="firing"})'
    fired = [{"labels": f"{{{labels}}}", "value": 1} for labels in alerts]
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [
            {"expr": one, "eval_time": "40m", "exp_samples": fired} for one in (ever, still)
        ],
    }
    check(test, tmp_path)


@pytest.mark.parametrize(("problems", "value"), [({"nri": None}, 0), ({"settings": "no such CPU"}, 1)])
def test_the_agent_reports_refused_settings(problems, value):
    assert f"\npinfold_settings_refused {value}.0\n" in Metrics().scrape(problems).decode()
