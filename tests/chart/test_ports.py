"""The ports that the chart takes on a node's own network."""

import pytest

from lab.agent import AGENT_PORT
from lab.errors import CommandError
from tests.chart.test_chart import objects

_TAKEN = {
    "NodeLocal DNSCache, dra-driver-cpu, and controllers' usual metrics and probes": range(8080, 8090),
    "Prometheus and its exporters": range(9090, 10100),
    "Kubernetes' own components": range(10248, 10270),
    "NodePorts, and Linux's ephemeral ports": range(30000, 61000),
}


def test_the_default_host_ports_are_no_common_daemons():
    rendered = objects(controller={"hostNetwork": True})
    agent = rendered["DaemonSet", "pinfold"]["spec"]["template"]
    [controller] = rendered["Deployment", "pinfold-controller"]["spec"]["template"]["spec"]["containers"]
    ports = [int(agent["metadata"]["annotations"]["pinfold.dev/port"])]
    ports += [one["containerPort"] for one in controller["ports"]]
    assert f"--bind-address=:{ports[0]}" in agent["spec"]["containers"][0]["args"]
    assert f"--bind-address=:{ports[1]}" in controller["args"]
    assert [owner for owner, taken in _TAKEN.items() for port in ports if port in taken] == []
    assert ports[0] == AGENT_PORT
    assert len(set(ports)) == len(ports) == 3


@pytest.mark.parametrize(
    ("admission", "host_network", "port"),
    [({}, False, 9443), ({}, True, 10474), ({"pinPods": True}, True, 9443), ({"port": 9443}, True, 9443)],
)
def test_the_webhooks_keep_the_port_that_a_firewall_may_know(admission, host_network, port):
    rendered = objects(admission=admission, controller={"hostNetwork": host_network})
    [container] = rendered["Deployment", "pinfold-controller"]["spec"]["template"]["spec"]["containers"]
    assert f"--webhook-port={port}" in container["args"]
    assert {"name": "webhook", "containerPort": port} in container["ports"]


@pytest.mark.parametrize("flags", [["--bind-address=0.0.0.0:8080"], ["--bind-address", "[::]:8080"]])
def test_a_flag_cannot_move_the_agent_away_from_its_declared_port(flags):
    assert objects(extraArgs=flags, port=8080)
    with pytest.raises(CommandError, match="8080, but port is 9000; set port"):
        objects(extraArgs=flags, port=9000)
