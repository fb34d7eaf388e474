"""Pinfold on a lab node as plain processes, where the chart's pods are not wanted or cannot run."""

import json
import os
from collections.abc import Callable, Sequence

from ruamel.yaml import YAML

from lab import chart, node_config
from lab.api import Object
from lab.cluster import Cluster
from lab.errors import LabError
from lab.helm import CHART, NAMESPACE, render
from lab.node import Node
from lab.service import Service

AGENT_PORT = node_config.AGENT_PORT


def start_agent(node: Node, *flags: str, command: Sequence[str] | None = None, wait: bool = True) -> Service:
    """Start the agent of this checkout, or that of `command`. One that never gets ready is killed."""
    argv = [
        *(command or node.pinfold),
        "agent",
        *("--kubeconfig", node.kubeconfig),
        *("--hostname-override", node.name),
        *("--bind-address", f"127.0.0.1:{AGENT_PORT}"),
        *flags,
    ]
    agent = node.spawn("agent", argv)
    if wait:
        try:
            agent.wait_ready(lambda: _require_ready(node), timeout=60)
        except BaseException:
            agent.kill()
            raise
    return agent


def _require_ready(node: Node) -> bool:
    status, body = node.http_get(AGENT_PORT, "/readyz")
    if status != 200:
        # Raised, so that a timeout quotes the agent's own reason.
        raise LabError(f"/readyz answers {status}: {body.strip()}")
    return True


def install_driver(cluster: Cluster, *flags: str) -> Callable[[], str]:
    """Install the chart, and give a function that reads the agent's log. Only root can build its image."""
    if os.geteuid() == 0:
        chart.run_with(cluster, *flags)
        return lambda: chart.agent_pod(cluster).log()
    return install_without_image(cluster, *flags).log


def install_without_image(cluster: Cluster, *flags: str) -> Service:
    """The chart's objects, but with processes for its agent and its controller. Gives the agent."""
    objects = [one for one in YAML(typ="safe").load_all(render()) if one]
    items = [one for one in objects if one["kind"] not in ("DaemonSet", "Deployment")]
    cluster.kubectl("create", "--filename", CHART / "crds")
    cluster.kubectl("wait", "--for=condition=Established", "--all", "crd")
    cluster.kubectl(
        "create", "--filename=-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    )
    [deployment] = (one for one in objects if one["kind"] == "Deployment")
    [service] = (one for one in objects if one["kind"] == "Service")
    _start_controller(
        cluster, deployment["spec"]["template"]["spec"]["containers"][0], service["metadata"]["name"]
    )
    return start_agent(cluster.node, *flags)


def _start_controller(cluster: Cluster, container: Object, service: str) -> None:
    node, ports = cluster.node, {one["name"]: one["containerPort"] for one in container["ports"]}
    controller = node.spawn(
        "controller", [*node.pinfold, *container["args"], f"--kubeconfig={node.kubeconfig}"]
    )
    controller.wait_ready(lambda: node.http_get(ports["http"], "/readyz")[0] == 200)
    endpoints = {
        "metadata": {"name": service, "labels": {"kubernetes.io/service-name": service}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": [node.address], "nodeName": node.name, "conditions": {"ready": True}}],
        "ports": [{"name": "webhook", "port": ports["webhook"]}],
    }
    cluster.api.create(f"/apis/discovery.k8s.io/v1/namespaces/{NAMESPACE}/endpointslices", endpoints)
    chart.wait_webhooks(cluster)
