"""Reads the cluster and the agents' reports, with the user's rights."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from hashlib import blake2b
from typing import TypeVar
from urllib.parse import quote

import msgspec

from pinfold.diagnose.rules.cluster_devices import ClusterDevices, Part, node_of
from pinfold.diagnose.rules.matching import Object, dig, name_of
from pinfold.diagnose.rules.occupancy import occupancy
from pinfold.diagnose.rules.picture import Occupancy
from pinfold.diagnose.rules.wants import Answers, Unanswered
from pinfold.kube.client import ApiError, Client
from pinfold.kube.paths import CLAIMS, CLASSES, DRA, SLICES
from pinfold.model.cpuset import CpuSet
from pinfold.model.errors import InputError, PinfoldError, Problem
from pinfold.model.report import REPORT_PATH, TOKEN_HEADER, NodeReport, audience_of
from pinfold.model.selection import Subject

NODES, PODS = "/api/v1/nodes", "/api/v1/pods"
AGENTS = "app.kubernetes.io/name=pinfold,app.kubernetes.io/component=agent"
RULE_VERSIONS = ("v1", "v1beta2", "v1alpha3")
_PORT_ANNOTATION = "pinfold.dev/port"
_TOKEN_SECONDS = 600  # The least that an API server grants.
_RESTORE = "bring the install up to date with `helm upgrade`"

Warn = Callable[[str], None]  # Tells the user what is left out.
Known = dict[str, dict[bytes, bool | str]]  # What each expression says, by the digest of a device.
_Result = TypeVar("_Result")


def segment(name: str) -> str:
    """A name as one part of a path."""
    if not name.strip("."):
        raise InputError(f"{name!r} is not a name; give that of an object in the cluster")
    return quote(name, safe="")


async def unless(statuses: Sequence[int], request: Awaitable[_Result]) -> _Result | None:
    try:
        return await request
    except ApiError as error:
        if error.status in statuses:
            return None
        raise


async def listed(client: Client, path: str, **params: str) -> list[Object]:
    try:
        return list(await client.list_all(path, params))
    except ApiError as error:
        if error.status == 404 and path.startswith(DRA):
            raise PinfoldError(
                "the cluster does not serve resource.k8s.io/v1; use Kubernetes 1.34+"
            ) from error
        raise


async def taint_rules(client: Client) -> list[Object] | None:
    """None if this user may not list them."""
    for version in RULE_VERSIONS:
        try:
            return list(await client.list_all(f"/apis/resource.k8s.io/{version}/devicetaintrules"))
        except ApiError as error:
            if error.status == 403:
                return None
            if error.status != 404:
                raise
    return []


async def read_devices(
    client: Client, warn: Warn, node: str = ""
) -> tuple[list[Object], list[Object], list[Object]]:
    """Slices, claims and taint rules."""
    only = {"fieldSelector": f"spec.nodeName={node}"} if node else {}
    slices, claims, rules = await asyncio.gather(
        listed(client, SLICES, **only), listed(client, CLAIMS), taint_rules(client)
    )
    if rules is None:
        warn("you may not list DeviceTaintRules, so their taints are left out")
    return slices, claims, rules or []


async def read_classes(client: Client) -> dict[str, Object]:
    return {one["metadata"]["name"]: one for one in await listed(client, CLASSES)}


async def read_node(client: Client, name: str) -> Object:
    if (node := await unless([404], client.get(f"{NODES}/{segment(name)}"))) is None:
        raise InputError(f"there is no node {name}; see `kubectl get nodes`")
    return node


async def answer(expressions: Sequence[str], parts: Iterable[Part], known: Known | None = None) -> Answers:
    """Nodes of one kind have equal devices, so each is evaluated once. `known` keeps that for later calls."""
    from pinfold.cel.evaluate import evaluate

    known = {} if known is None else known
    keys = {part: blake2b(msgspec.json.encode((part.pool.driver, part.spec))).digest()[:16] for part in parts}
    kinds = {key: part for part, key in keys.items()}
    missing = {one: kinds.keys() - known.setdefault(one, {}).keys() for one in expressions}
    asked, new = [one for one in expressions if missing[one]], list(set().union(*missing.values()))
    verdicts = await evaluate(asked, [Subject(kinds[key].pool.driver, kinds[key].spec) for key in new])
    for expression, verdict in zip(asked, verdicts, strict=True):
        outcomes = [Unanswered(verdict.refusal)] * len(new) if verdict.refusal else verdict.matches
        known[expression].update(zip(new, outcomes, strict=True))
    return {one: {part: known[one][key] for part, key in keys.items()} for one in expressions}


def agent_among(pods: Iterable[Object]) -> Object | None:
    """Anyone can label a pod, so it must also be a DaemonSet's, on the node's network."""
    wanted = dict(label.split("=") for label in AGENTS.split(","))
    agents = [
        pod
        for pod in pods
        if wanted.items() <= (pod["metadata"].get("labels") or {}).items()
        and pod["spec"].get("hostNetwork")
        and any(owner["kind"] == "DaemonSet" for owner in pod["metadata"].get("ownerReferences") or ())
    ]
    return max(agents, key=lambda pod: dig(pod, "status", "phase") == "Running", default=None)


async def ask_agent(client: Client, agent: Object, path: str) -> Object:
    """Through the API server's proxy. The user's own credentials never reach the node."""
    namespace, name = agent["metadata"]["namespace"], agent["metadata"]["name"]
    headers = {TOKEN_HEADER: await _viewer_token(client, agent)}
    port = _port_of(agent)
    try:
        return await client.get(
            f"/api/v1/namespaces/{namespace}/pods/{name}:{port}/proxy{path}", headers=headers
        )
    except ApiError as error:
        if error.status == 403:
            raise
        remedy = (
            "upgrade it"
            if error.status == 404
            else f"see `kubectl -n {namespace} logs {name}`, and let the control plane and port {port} of "
            "the node reach each other"
        )
        cause = f"the agent on {agent['spec'].get('nodeName')} does not report ({error})"
        raise PinfoldError(Problem(cause, remedy)) from error


def _port_of(agent: Object) -> int:
    """Each node pool may have its own."""
    if re.fullmatch("[0-9]{1,5}", port := dig(agent, "metadata", "annotations", _PORT_ANNOTATION) or ""):
        return int(port)
    cause = f"{name_of(agent)} has no port in its annotation {_PORT_ANNOTATION}"
    raise PinfoldError(Problem(cause, _RESTORE))


async def _viewer_token(client: Client, agent: Object) -> str:
    """Of the chart's account that may read the pages and nothing else. RBAC decides who gets one."""
    namespace, spec = agent["metadata"]["namespace"], agent["spec"]
    account = f"{spec.get('serviceAccountName', 'default')}-viewer"
    request = {"spec": {"audiences": [audience_of(spec["nodeName"])], "expirationSeconds": _TOKEN_SECONDS}}
    try:
        answer = await client.create(
            f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token", request
        )
    except ApiError as error:
        if error.status == 404:
            raise PinfoldError(
                Problem(f"there is no service account {namespace}/{account}", _RESTORE)
            ) from error
        if error.status == 403:
            cause = f"you may not create a token of the service account {namespace}/{account}"
            remedy = f"have an admin bind the Role {account} of {namespace} to you"
            raise ApiError(403, Problem(cause, remedy)) from error
        raise
    return str(answer["status"]["token"])


async def read_report(client: Client, agent: Object) -> NodeReport:
    try:
        report = msgspec.convert(await ask_agent(client, agent, REPORT_PATH), NodeReport)
        states = (report.reserved, report.shared, report.isolated, report.offline)
        for cpus in (*states, *report.devices.values(), *report.grants.values()):
            CpuSet.parse(cpus)
    except (msgspec.ValidationError, InputError) as error:
        raise PinfoldError(
            Problem(f"the agent's report is unreadable ({error})", "use its version of pinfold")
        ) from error
    return report


async def read_occupancy(client: Client, warn: Warn, node: str) -> Occupancy:
    await read_node(client, node)
    here = f"spec.nodeName={node}"
    pods = await listed(client, PODS, fieldSelector=here, labelSelector=AGENTS)
    if (agent := agent_among(pods)) is None:
        raise PinfoldError(
            f"no agent runs on {node}; install the chart, or check its nodeSelector and tolerations"
        )
    report = await read_report(client, agent)
    slices = await listed(client, SLICES, fieldSelector=here)
    if (claims := await unless([403], listed(client, CLAIMS))) is None:
        warn("you may not list ResourceClaims, so holders are shown by UID, and cache ways not at all")
    claims = [claim for claim in claims or () if node_of(claim) == node]
    return occupancy(node, report, claims, ClusterDevices(slices, claims, await taint_rules(client) or []))
