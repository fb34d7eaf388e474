"""Gathers what `pinfold doctor` judges. What the user may not read becomes a gap, and the rest goes on."""

import asyncio
import re
from collections.abc import Awaitable
from dataclasses import replace
from typing import TypeVar

from pinfold.diagnose.cluster import (
    NODES,
    PODS,
    agent_among,
    ask_agent,
    listed,
    read_classes,
    read_node,
    read_report,
)
from pinfold.diagnose.rules.accounts import accounts_by_node, covering_webhook, raising_problem
from pinfold.diagnose.rules.checks import GATES, Evidence, NodeEvidence, pod_evidence, strayed
from pinfold.diagnose.rules.matching import Object, dig, name_of
from pinfold.kube.client import ApiError, Client
from pinfold.kube.paths import CLAIMS, SLICES
from pinfold.kube.reviews import is_allowed
from pinfold.model.device import MEMORY_DRIVER
from pinfold.model.errors import InputError, PinfoldError, problem_of
from pinfold.model.placeholder import read_placeholder
from pinfold.model.report import SYSFS_PATH, NodeReport
from pinfold.slices.stoppers import real_devices

_GATE = re.compile(rb'^kubernetes_feature_enabled\{name="(\w+)"[^}]*\} ([01])$', re.MULTILINE)
_POLICIES = ("cpuManagerPolicy", "memoryManagerPolicy", "reservedSystemCPUs")
_DRA = "resource.k8s.io"
_ADMISSION = "/apis/admissionregistration.k8s.io/v1"
_OURS = "app.kubernetes.io/name=pinfold"
_RIGHTS = (
    *((verb, _DRA, "resourceslices") for verb in ("list", "watch", "create", "update", "delete")),
    ("get", _DRA, "resourceclaims"),
    ("patch", _DRA, "resourceclaims/status"),
    ("associated-node:patch", _DRA, "resourceclaims/driver"),
    ("get", "", "nodes"),
    ("create", "", "events"),
    ("create", "authentication.k8s.io", "tokenreviews"),
    ("create", "authorization.k8s.io", "subjectaccessreviews"),
)
_NEEDS = {
    "gates": "get the API server's /metrics",
    "classes": "list deviceclasses",
    "slices": "list resourceslices",
    "cdi": "list resourceclaims",
    "rbac": "create subjectaccessreviews",
    "kubelet": "get nodes/proxy",
    "requests": "list mutatingwebhookconfigurations and validatingwebhookconfigurations",
}
_NODES_AT_ONCE = 24
_SETTLING_SECONDS = 1.5  # Longer than an agent keeps its report.

_Result = TypeVar("_Result")


async def _noting(gaps: dict[str, str], check: str, request: Awaitable[_Result]) -> _Result | None:
    try:
        return await request
    except ApiError as error:
        # The agent's pages take several rights, so there the refusal itself says which is missing.
        gaps[check] = (
            f"you may not {_NEEDS[check]}"
            if error.status == 403 and check in _NEEDS
            else problem_of(error).cause
        )
        return None


async def gather(client: Client, only: str, *, with_sysfs: bool) -> tuple[Evidence, Object]:
    """With `with_sysfs`, also the agent's copy of its node's files."""
    evidence = Evidence((await client.get("/version")).get("gitVersion", ""))
    nodes = [await read_node(client, only)] if only else await listed(client, NODES)
    if with_sysfs and len(nodes) != 1:
        raise InputError("a bundle holds one node; name it, as in `pinfold doctor NODE --bundle DIR`")
    gaps, here = evidence.gaps, {"fieldSelector": f"spec.nodeName={only}"} if only else {}
    # The answer is text whatever is asked for.
    if metrics := await _noting(gaps, "gates", client.get_protobuf("/metrics")):
        states = {name.decode(): value == b"1" for name, value in _GATE.findall(metrics)}
        evidence.gates = {gate: states[gate] for gate in GATES if gate in states}
    if (classes := await _noting(gaps, "classes", read_classes(client))) is not None:
        evidence.classes = sorted(classes)
    slices = await _noting(gaps, "slices", listed(client, SLICES, **here)) or []
    # Pods first: a claim is allocated before its pod runs.
    pods = await listed(client, PODS, **here)
    claims = {name_of(one): one for one in await _noting(gaps, "cdi", listed(client, CLAIMS)) or []}

    found = {node["metadata"]["name"]: NodeEvidence(node["metadata"]["name"]) for node in nodes}
    hosted: dict[str, list[Object]] = {name: [] for name in found}
    for pod in pods:
        hosted.get(pod["spec"].get("nodeName"), []).append(pod)
    for spec in (one["spec"] for one in slices):
        if (entry := found.get(spec.get("nodeName"))) and spec["driver"] not in entry.drivers:
            entry.drivers.append(spec["driver"])
        if entry and spec["driver"] == MEMORY_DRIVER and real_devices(spec):
            entry.offers_memory = True
    agents = {name: agent for name, own in hosted.items() if (agent := agent_among(own))}
    published = accounts_by_node(slices)
    if published:
        evidence.not_raising = await _noting(gaps, "requests", _not_raising(client))
    turns = asyncio.Semaphore(_NODES_AT_ONCE)

    async def examine(node: Object) -> None:
        entry = found[node["metadata"]["name"]]
        entry.runtime = dig(node, "status", "nodeInfo", "containerRuntimeVersion") or ""
        entry.pods = [pod_evidence(pod, claims) for pod in hosted[entry.name]]
        entry.accounts = published.get(entry.name)
        entry.placeholders = list(filter(None, map(read_placeholder, hosted[entry.name])))
        async with turns:
            await _examine(client, entry, agents.get(entry.name))

    await asyncio.gather(*map(examine, nodes))
    evidence.nodes = list(found.values())
    accounts = {
        (a["metadata"]["namespace"], a["spec"].get("serviceAccountName", "default")) for a in agents.values()
    }
    for namespace, account in sorted(accounts):
        if (denied := await _noting(gaps, "rbac", _denied(client, namespace, account))) is not None:
            evidence.denied[f"{namespace}/{account}"] = denied
    if not with_sysfs:
        return evidence, {}
    if not agents:
        raise PinfoldError(
            f"no agent runs on {evidence.nodes[0].name} to copy its files; on that node, "
            "run `pinfold doctor --host-root / --bundle DIR`"
        )
    return evidence, await ask_agent(client, agents[evidence.nodes[0].name], SYSFS_PATH)


async def _not_raising(client: Client) -> list[str]:
    configurations: list[Object] = []
    for kind in ("mutating", "validating"):
        configurations += await listed(
            client, f"{_ADMISSION}/{kind}webhookconfigurations", labelSelector=_OURS
        )
    webhook, controllers = covering_webhook(configurations), []
    if namespace := dig(webhook, "clientConfig", "service", "namespace"):
        selector = f"{_OURS},app.kubernetes.io/component=controller"
        controllers = await listed(client, f"/api/v1/namespaces/{namespace}/pods", labelSelector=selector)
    problem = raising_problem(webhook, controllers)
    return [problem.cause, problem.remedy] if problem else []


async def _examine(client: Client, node: NodeEvidence, agent: Object | None) -> None:
    if config := await _noting(node.gaps, "kubelet", client.get(f"{NODES}/{node.name}/proxy/configz")):
        node.kubelet = {key: dig(config, "kubeletconfig", key) for key in _POLICIES}
    if agent is None:
        return
    node.agent = name_of(agent)
    node.sets_up_runtime = any(
        one["name"] == "setup-runtime" for one in agent["spec"].get("initContainers") or ()
    )
    try:
        node.report = await _noting(node.gaps, "agent", _settled_report(client, agent))
    except PinfoldError as error:
        problem = problem_of(error)
        node.silence, node.silence_remedy = problem.cause, problem.remedy


async def _settled_report(client: Client, agent: Object) -> NodeReport:
    """A container that the agent is moving just now is no finding, so one must be astray twice."""
    first = await read_report(client, agent)
    if not strayed(first):
        return first
    await asyncio.sleep(_SETTLING_SECONDS)
    second = await read_report(client, agent)
    moving = strayed(second) - strayed(first)
    return replace(second, containers=tuple(one for one in second.containers if one.id not in moving))


async def _denied(client: Client, namespace: str, account: str) -> list[str]:
    who = {
        "user": f"system:serviceaccount:{namespace}:{account}",
        "groups": ["system:serviceaccounts", f"system:serviceaccounts:{namespace}", "system:authenticated"],
    }
    denied = []
    for verb, group, path in _RIGHTS:
        resource, _, part = path.partition("/")
        what = {"verb": verb, "group": group, "resource": resource, "subresource": part}
        what["name"] = "dra.cpu" if part == "driver" else ""
        if not await is_allowed(client, who, {"resourceAttributes": what}):
            denied.append(f"{verb} {path}")
    return denied
