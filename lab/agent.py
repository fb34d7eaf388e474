"""Pinfold's agent on a lab node."""

from collections.abc import Sequence

from lab.cluster import Cluster
from lab.errors import LabError
from lab.isolation.workspace import CHECKOUT
from lab.node import Node
from lab.service import Service

AGENT_PORT = 8080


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


def install_driver(cluster: Cluster, *flags: str) -> Service:
    """Apply the DeviceClass, start the agent, and wait until the node offers CPUs."""
    cluster.kubectl("apply", "--filename", CHECKOUT / "deploy/deviceclass.yaml")
    agent = start_agent(cluster.node, *flags)
    slices = f"/apis/resource.k8s.io/v1/resourceslices?fieldSelector=spec.nodeName={cluster.node.name}"
    agent.wait_ready(lambda: cluster.api.get(slices)["items"])
    return agent
