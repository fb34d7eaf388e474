"""Pinfold on a lab cluster, installed as an operator would: by its chart, from its image."""

import base64
import contextlib
import ssl
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from lab.agent_image import agent_image
from lab.api import ApiError, Object
from lab.arm64_image import write_arm64_image
from lab.cluster import Cluster
from lab.errors import LabError
from lab.helm import CHART_FOLDER, NAMESPACE, RELEASE, Values, helm
from lab.isolation.workspace import CHECKOUT
from lab.node import Node
from lab.programs.catalog import architecture
from lab.service import tail
from lab.waiting import WaitTimeoutError, wait_for

PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
DAEMON_SETS = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets"
DEPLOYMENTS = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments"
_ADMISSION = "/apis/admissionregistration.k8s.io/v1"
_OURS = f"?labelSelector=app.kubernetes.io/instance={RELEASE}"
_TIMEOUT = {"native": 90, "vm": 400}

_images: WeakKeyDictionary[Cluster, dict[Path, str]] = WeakKeyDictionary()


@dataclass(frozen=True)
class AgentPod:
    """The pod of an agent or a standby. Every answer is fresh from the cluster."""

    cluster: Cluster
    node: Node
    name: str
    component: str = "agent"

    def get(self) -> Object:
        return self.cluster.api.get(f"{PODS}/{self.name}")

    def status(self, container: str | None = None) -> Object:
        container = container or self.component
        status = self.get()["status"]
        statuses: list[Object] = status.get("containerStatuses", []) + status.get("initContainerStatuses", [])
        return next((one for one in statuses if one["name"] == container), {"state": {}, "restartCount": 0})

    def pid(self) -> int:
        """The agent's process, as the node numbers it."""
        status = self.status()
        if "running" not in status["state"]:
            raise LabError(f"The agent of {self.name} is not running: {status['state']}")
        return self.node.container_pid(status["containerID"])

    def log(self, container: str | None = None, previous: bool = False) -> str:
        query = f"container={container or self.component}&previous={str(previous).lower()}"
        return self.cluster.api.text(f"{PODS}/{self.name}/log?{query}")

    def delete(self) -> None:
        """The DaemonSet then makes another, with none of the back-off that follows a crash."""
        self.cluster.api.delete(f"{PODS}/{self.name}")


def import_image(cluster: Cluster, source: Path = CHECKOUT) -> str:
    """Put that tree's image on every node and give its name. A cluster keeps the first that it gets."""
    images = _images.setdefault(cluster, {})
    if source not in images:
        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as threads:
            if cluster.node.architecture == architecture():
                name, archive = agent_image(source)
            else:
                archive = Path(folder, "image.tar")
                name = write_arm64_image(source, archive)
            list(threads.map(lambda node: node.import_image(archive), cluster.nodes))
        images[source] = name
    return images[source]


def install(
    cluster: Cluster, values: Values | None = None, wait: bool = True, source: Path = CHECKOUT
) -> None:
    """Install or upgrade. `values` go over the chart's defaults, not over those of an earlier call."""
    repository, _, tag = import_image(cluster, source).partition(":")
    lab_values: dict[str, Any] = {
        "image": {"repository": repository, "tag": tag, "pullPolicy": "Never"},
        "maxUnavailable": "100%",
    }
    values = {**lab_values, **(values or {})}
    helm(
        *("upgrade", "--install", RELEASE, source / CHART_FOLDER, "--reset-values", "--force-conflicts"),
        *("--history-max=2", "--disable-openapi-validation"),
        values=values,
        kubeconfig=cluster.kubeconfig,
    )
    if wait:
        wait_ready(cluster)


def run_with(cluster: Cluster, *flags: str, wait: bool = True) -> None:
    """The chart's defaults, with these flags for the agent. The same flags restart nothing."""
    install(cluster, {"extraArgs": flags}, wait)


def uninstall(cluster: Cluster) -> None:
    """Remove the release, if there is one, and wait until its agents and its controller have ended.

    No agent retires, so it is quick and is never refused.
    """
    helm("uninstall", RELEASE, "--ignore-not-found", "--no-hooks", kubeconfig=cluster.kubeconfig)
    wait_gone(cluster)
    _wait(cluster, "the controller to end", lambda: not _pods(cluster, "controller"))


def stop_agents(cluster: Cluster) -> None:
    """Leave the nodes with neither agent nor standby until the next install. All else stays."""
    cluster.api.delete(DAEMON_SETS + _OURS)
    wait_gone(cluster)


def agent_pod(cluster: Cluster, node: Node | None = None, component: str = "agent") -> AgentPod:
    """Wait for the node's newest pod that is not being deleted. It may not run yet."""
    node = node or cluster.node

    def find() -> str | None:
        pods = (pod for pod in _pods(cluster, component) if pod["spec"].get("nodeName") == node.name)
        staying = [pod["metadata"] for pod in pods if not _leaving(pod)]
        newest = max(staying, key=lambda one: int(one["labels"]["pod-template-generation"]), default=None)
        return newest["name"] if newest else None

    name = wait_for(f"a pod of the {component} on {node.name}", find, _timeout(cluster))
    return AgentPod(cluster, node, name, component)


def controller_log(cluster: Cluster) -> str:
    names = (pod["metadata"]["name"] for pod in _pods(cluster, "controller"))
    return "".join(cluster.api.text(f"{PODS}/{name}/log") for name in names)


def controller_pods(cluster: Cluster) -> list[Object]:
    """Those that are not being deleted."""
    return [pod for pod in _pods(cluster, "controller") if not _leaving(pod)]


def controller_get(cluster: Cluster, path: str, pod: Object | None = None) -> tuple[int, str]:
    """The status and body from a controller's health and metrics port."""
    pod = pod or controller_pods(cluster)[0]
    [node] = (node for node in cluster.nodes if node.name == pod["spec"]["nodeName"])
    [port] = (one for one in pod["spec"]["containers"][0]["ports"] if one["name"] == "http")
    return node.http_get(port["containerPort"], path, pod["status"]["podIP"])


@contextlib.contextmanager
def controller_stopped(cluster: Cluster) -> Iterator[None]:
    """No controller runs during the block. Its webhook configurations stay."""
    path = f"{DEPLOYMENTS}/{RELEASE}-controller"
    replicas = cluster.api.get(path)["spec"]["replicas"]
    cluster.api.patch(path, {"spec": {"replicas": 0}})
    try:
        _wait(cluster, "the controller to end", lambda: not _pods(cluster, "controller"))
        yield
    finally:
        cluster.api.patch(path, {"spec": {"replicas": replicas}})
        wait_controller(cluster)


def wait_ready(cluster: Cluster) -> None:
    """Wait until the rollout is over and all of it serves. A failure quotes the pods' logs."""
    _wait(cluster, "the agents to be ready", partial(_agents_rolled_out, cluster))
    wait_controller(cluster)


def wait_controller(cluster: Cluster) -> None:
    """Wait until the controller, if the chart has one, is ready and the API server can call its webhooks."""
    _wait(cluster, "the controller to be ready", partial(_controller_rolled_out, cluster))
    wait_webhooks(cluster)


def wait_webhooks(cluster: Cluster) -> None:
    _wait(cluster, "the webhooks to answer", partial(_webhooks_answer, cluster))


def _wait(cluster: Cluster, description: str, condition: Callable[[], bool]) -> None:
    try:
        wait_for(description, condition, _timeout(cluster), interval=0.1)
    except WaitTimeoutError as error:
        raise LabError(f"{error}\n{diagnosis(cluster)}") from None


def wait_gone(cluster: Cluster) -> None:
    """Once their DaemonSets are deleted. A standby would guard the claims for its whole grace period."""
    cluster.api.delete(f"{PODS}{_OURS},app.kubernetes.io/component=standby&gracePeriodSeconds=1")
    wait_for("the agents' pods to go", lambda: not _node_pods(cluster), _timeout(cluster), interval=0.1)


def _timeout(cluster: Cluster) -> float:
    return max(_TIMEOUT[node.kind] for node in cluster.nodes)


def _pods(cluster: Cluster, component: str = "agent") -> list[Object]:
    pods: list[Object] = cluster.api.get(f"{PODS}{_OURS},app.kubernetes.io/component={component}")["items"]
    return pods


def _node_pods(cluster: Cluster) -> list[Object]:
    return _pods(cluster) + _pods(cluster, "standby")


def _leaving(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def _agents_rolled_out(cluster: Cluster) -> bool:
    wanted = 0
    for daemon_set in cluster.api.get(DAEMON_SETS + _OURS)["items"]:
        status = daemon_set["status"]
        desired = status["desiredNumberScheduled"]
        current = status.get("observedGeneration") == daemon_set["metadata"]["generation"]
        if not current or status.get("updatedNumberScheduled", 0) != desired:
            return False
        wanted += desired
    pods = _node_pods(cluster)
    return 0 < wanted == len(pods) and all(map(_ready, pods))


def _controller_rolled_out(cluster: Cluster) -> bool:
    wanted = 0
    for deployment in cluster.api.get(DEPLOYMENTS + _OURS)["items"]:
        status, desired = deployment["status"], deployment["spec"]["replicas"]
        current = status.get("observedGeneration") == deployment["metadata"]["generation"]
        if not current or status.get("updatedReplicas", 0) != desired:
            return False
        wanted += desired
    pods = _pods(cluster, "controller")
    return wanted == len(pods) and all(map(_ready, pods))


def _webhooks_answer(cluster: Cluster) -> bool:
    """Shake hands as the API server does: at the Service's address, trusting only the webhook's bundle."""
    clients = [
        webhook["clientConfig"]
        for kind in ("mutating", "validating")
        for one in cluster.api.get(f"{_ADMISSION}/{kind}webhookconfigurations{_OURS}")["items"]
        for webhook in one["webhooks"]
    ]
    for name, port, bundle in {
        (one["service"]["name"], one["service"]["port"], one.get("caBundle")) for one in clients
    }:
        if not bundle:
            raise LabError("A webhook has no caBundle")
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(cadata=base64.b64decode(bundle).decode())
        address = cluster.api.get(f"/api/v1/namespaces/{NAMESPACE}/services/{name}")["spec"]["clusterIP"]
        with cluster.control_plane.enclosure.connect(port, host=address) as connection:
            tls.wrap_socket(connection, server_hostname=f"{name}.{NAMESPACE}.svc").close()
    return True


def _ready(pod: Object) -> bool:
    conditions = {one["type"]: one["status"] for one in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and not _leaving(pod)


def diagnosis(cluster: Cluster) -> str:
    parts = [tail(cluster.kubectl("events", f"--namespace={NAMESPACE}"), 15)]
    for name in (pod["metadata"]["name"] for pod in _node_pods(cluster) + _pods(cluster, "controller")):
        for container in ("setup-runtime", "agent", "standby", "controller"):
            with contextlib.suppress(ApiError):  # It is left out, or never started.
                log = cluster.api.text(f"{PODS}/{name}/log?container={container}")
                parts.append(f"The log of {name}/{container} ends:\n{tail(log)}")
    return "\n".join(parts)
