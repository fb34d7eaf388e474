"""The targets that Prometheus makes of the chart's pods with the PodMonitor's relabelling."""

import json
import subprocess

import pytest
from ruamel.yaml import YAML

from lab.helm import render
from lab.programs.prometheus import promtool
from testing.prometheus import META, meta_label, relabelling

SIDECARS = [{"name": "proxy", "ports": [{"name": "http", "containerPort": 15000}]}, {"name": "logs"}]


def discovered(template, name, address):
    """As Prometheus finds a pod: a target for each port of each container, or one if it declares none."""
    shared = {f"{META}ip": address, f"{META}name": name, f"{META}node_name": address}
    for kind in ("label", "annotation"):
        for key, value in template["metadata"].get(f"{kind}s", {}).items():
            shared[meta_label(kind, key)] = value
    host, spec = f"[{address}]" if ":" in address else address, template["spec"]
    for container in spec["containers"] + spec.get("initContainers", []) + SIDECARS:
        for port in container.get("ports") or [{}]:
            own = {"container_name": container["name"], "container_port_name": port.get("name", "")}
            yield {
                "targets": [f"{host}:{port['containerPort']}" if port else address],
                "labels": shared | {META + key: value for key, value in own.items()},
            }


@pytest.fixture(scope="module")
def targets(tmp_path_factory):
    """The distinct sets of labels, which is how Prometheus tells targets apart."""
    text = render({"podMonitor": {"create": True}, "port": 9000})
    found = {(one["kind"], one["metadata"]["name"]): one for one in YAML(typ="safe").load_all(text) if one}
    agent, standby = (found["DaemonSet", name]["spec"]["template"] for name in ("pinfold", "pinfold-standby"))
    pods = [
        *discovered(agent, "old", "192.0.2.1"),
        *discovered(agent, "new", "192.0.2.1"),
        *discovered(agent, "other", "2001:db8::1"),
        *discovered(standby, "standby", "192.0.2.1"),
        *discovered(found["Deployment", "pinfold-controller"]["spec"]["template"], "controller", "192.0.2.9"),
    ]
    monitor = found["PodMonitor", "pinfold"]
    jobs = [
        {
            "job_name": str(number),
            "static_configs": pods,
            "relabel_configs": list(relabelling(monitor, endpoint)),
        }
        for number, endpoint in enumerate(monitor["spec"]["podMetricsEndpoints"])
    ]
    file = tmp_path_factory.mktemp("prometheus") / "config.yaml"
    file.write_text(json.dumps({"scrape_configs": jobs}))
    command = [promtool(), "check", "service-discovery", "--timeout=1s", file]  # It scrapes nothing.
    results = [json.loads(subprocess.check_output([*command, job["job_name"]], timeout=60)) for job in jobs]
    distinct = {frozenset(one["labels"].items()) for result in results for one in result if one["labels"]}
    return [dict(labels) for labels in distinct]


def test_one_target_for_each_nodes_agent_and_for_each_controller(targets):
    assert sorted((one["container"], one["__address__"], one["node"]) for one in targets) == [
        ("agent", "192.0.2.1:9000", "192.0.2.1"),
        ("agent", "[2001:db8::1]:9000", "2001:db8::1"),
        ("controller", "192.0.2.9:10473", "192.0.2.9"),
    ]


def test_all_have_the_same_job_and_endpoint_and_their_address_as_instance(targets):
    found = {(one["job"], one["endpoint"], one["instance"] == one["__address__"]) for one in targets}
    assert found == {("kube-system/pinfold", "http", True)}
