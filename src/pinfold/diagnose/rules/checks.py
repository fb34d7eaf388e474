"""What `pinfold doctor` concludes from its evidence."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pinfold.diagnose.rules.accounts import shortfall_problem
from pinfold.diagnose.rules.amounts import amount, exact
from pinfold.diagnose.rules.cluster_devices import results_of
from pinfold.diagnose.rules.matching import Object, dig, name_of
from pinfold.diagnose.rules.story import claim_names, containers_of
from pinfold.model.books import Account, spell
from pinfold.model.cpuset import CpuSet
from pinfold.model.device import CPU_DRIVER, MEMORY_DRIVER
from pinfold.model.placeholder import Placeholder
from pinfold.model.report import ID_LENGTH, NodeReport, QuietReport

OK, UNKNOWN, WARNING, ERROR = "ok", "unknown", "warning", "error"
CLUSTER = "cluster"
_SEE_THE_LOG = "see the agent's log"
_GATES = {
    "DRAConsumableCapacity": "a claim takes a whole device, whatever amount it names",
    "DRADeviceTaints": "offline devices are withdrawn, and isolated CPUs are not offered",
    "DRAPartitionableDevices": "partitioned mode cannot run",
    "DRADeviceBindingConditions": "hugepages cannot be made on demand",
    "DRAExtendedResource": "pods cannot ask for pinfold.dev/cpu",
    "DRAResourceClaimDeviceStatus": "claims do not show what they were granted",
}
GATES = tuple(_GATES)
_ON_BEFORE_1_36 = "DRAResourceClaimDeviceStatus"
_CLASSES = {
    "dra.cpu": ("dra.cpu",),
    "dra.memory": ("dra.memory", "dra.hugepages-2m", "dra.hugepages-1g"),
    "dra.cache": ("dra.cache",),
}


@dataclass(frozen=True, slots=True)
class Finding:
    level: str
    where: str
    check: str
    message: str
    remedy: str = ""


@dataclass
class NodeEvidence:
    name: str
    runtime: str = ""
    drivers: list[str] = field(default_factory=list)  # Those that have slices here.
    kubelet: dict[str, Any] | None = None  # Its policies.
    agent: str = ""  # The pod.
    sets_up_runtime: bool = False
    report: NodeReport | None = None
    silence: str = ""  # Why an agent gave no report.
    pods: list[dict[str, Any]] = field(default_factory=list)  # As `pod_evidence` gives them.
    gaps: dict[str, str] = field(default_factory=dict)  # Why a check lacks its evidence.
    silence_remedy: str = ""
    accounts: list[Account] | None = None  # None: its agent has published none.
    placeholders: list[Placeholder] = field(default_factory=list)
    offers_memory: bool = False


@dataclass
class Evidence:
    version: str
    gates: dict[str, bool] | None = None
    classes: list[str] | None = None
    denied: dict[str, list[str]] = field(default_factory=dict)  # What each agent account may not do.
    nodes: list[NodeEvidence] = field(default_factory=list)
    gaps: dict[str, str] = field(default_factory=dict)
    not_raising: list[str] | None = None  # The cause and the remedy, or empty. None: not looked into.


def pod_evidence(pod: Object, claims: Object) -> dict[str, Any]:
    """Only what the checks need: a pod's spec may hold secrets, and a bundle is passed on."""
    names, status = claim_names(pod), pod.get("status") or {}
    statuses = (*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ()))
    ids = {s["name"]: s.get("containerID", "") for s in statuses if dig(s, "state", "running") is not None}
    extended = dig(status, "extendedResourceClaimStatus", "requestMappings") or ()

    def has(driver: str, use: Object) -> bool:
        claim = claims.get(f"{pod['metadata']['namespace']}/{names.get(use['name'])}") or {}
        return any(
            result["driver"] == driver
            and not result.get("adminAccess")
            and use.get("request") in (None, "", result["request"].partition("/")[0])
            for result in results_of(claim)
        )

    def described(container: Object) -> dict[str, Any]:
        name = container["name"]
        uses = list(dig(container, "resources", "claims") or ())
        uses += [{"name": "", "request": m["requestName"]} for m in extended if m["containerName"] == name]
        cpus = amount(dig(container, "resources", "requests", "cpu") or "0")
        memory = amount(dig(container, "resources", "requests", "memory") or "0")
        # The static policies pin the whole CPUs and the memory of Guaranteed pods.
        is_guaranteed = status.get("qosClass") == "Guaranteed"
        has_memory = any(has(MEMORY_DRIVER, use) for use in uses)
        return {
            "name": name,
            "id": ids.get(name, "").rpartition("/")[2][:ID_LENGTH],
            "claimed": any(has(CPU_DRIVER, use) for use in uses),
            "static": int(cpus) if is_guaranteed and cpus == int(cpus) else 0,
            "staticMemory": exact(memory) if is_guaranteed and memory and not has_memory else "",
        }

    return {"name": name_of(pod), "containers": [described(one) for one in containers_of(pod)]}


def findings(evidence: Evidence) -> list[Finding]:
    found = [*_version(evidence), *_classes(evidence), *_rights(evidence), *_raising(evidence)]
    found += _gaps(CLUSTER, evidence.gaps)
    for node in evidence.nodes:
        found += [*kubelet_findings(node), *_agent(node), *_accounts(node), *_gaps(node.name, node.gaps)]
    return found


def _gaps(where: str, gaps: dict[str, str]) -> Iterator[Finding]:
    for check, why in gaps.items():
        yield Finding(
            UNKNOWN, where, check, f"not checked: {why}", "repeat it with those rights, once it answers"
        )


def _release(text: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"[0-9]{1,6}", text)[:3])


def _version(evidence: Evidence) -> Iterator[Finding]:
    release = _release(evidence.version)
    if release < (1, 34, 2):
        yield Finding(
            ERROR, CLUSTER, "version", f"Kubernetes {evidence.version} is too old", "upgrade to 1.36.2"
        )
    elif release < (1, 35):
        message = "on 1.34 a request for several shareable devices, by count or as All, stays Pending"
        yield Finding(WARNING, CLUSTER, "version", message, "upgrade to 1.36.2, or use separate requests")
    elif release < (1, 35, 6) or (1, 36) <= release < (1, 36, 2):
        message = "in partitioned mode, allocationMode All crashes this release's scheduler"
        remedy = (
            "upgrade to 1.35.6 or 1.36.2; until then run `helm upgrade` after each upgrade of the cluster, "
            "so that the chart refuses such claims"
        )
        yield Finding(WARNING, CLUSTER, "version", message, remedy)
    else:
        yield Finding(OK, CLUSTER, "version", f"Kubernetes {evidence.version}")
    if evidence.gates is None:
        return
    off = [g for g in _GATES if not evidence.gates.get(g, release >= (1, 36) or g == _ON_BEFORE_1_36)]
    for gate in off:
        remedy = (
            "if you need that, turn the gate on in the API server, scheduler, controller manager and kubelets"
        )
        yield Finding(WARNING, CLUSTER, "gates", f"{gate} is off, so {_GATES[gate]}", remedy)
    if not off:
        yield Finding(OK, CLUSTER, "gates", "the API server has every gate that Pinfold uses")


def _classes(evidence: Evidence) -> Iterator[Finding]:
    if evidence.classes is None:
        return
    drivers = {driver for node in evidence.nodes for driver in node.drivers} or {CPU_DRIVER}
    needed = [name for driver, names in _CLASSES.items() if driver in drivers for name in names]
    if missing := [name for name in needed if name not in evidence.classes]:
        message = f"there is no DeviceClass {', '.join(missing)}"
        yield Finding(ERROR, CLUSTER, "classes", message, "install the chart with deviceClass.create=true")
    else:
        yield Finding(OK, CLUSTER, "classes", ", ".join(needed))


def _rights(evidence: Evidence) -> Iterator[Finding]:
    for account, denied in evidence.denied.items():
        if denied:
            message = f"{account} may not {', '.join(denied)}"
            yield Finding(
                ERROR, CLUSTER, "rbac", message, "restore the chart's ClusterRole with `helm upgrade`"
            )
        else:
            yield Finding(OK, CLUSTER, "rbac", f"{account} has its rights")


def _raising(evidence: Evidence) -> Iterator[Finding]:
    if evidence.not_raising:
        cause, remedy = evidence.not_raising
        message = f"pods' requests are not raised to cover their claims: {cause}"
        yield Finding(WARNING, CLUSTER, "requests", message, remedy)
    elif evidence.not_raising is not None:
        yield Finding(OK, CLUSTER, "requests", "admission has them cover their pods' claims")


def _accounts(node: NodeEvidence) -> Iterator[Finding]:
    if node.accounts is None:
        return
    problems = [shortfall_problem(account) for account in node.accounts if account.shortfall]
    for problem in problems:
        yield Finding(ERROR, node.name, "pool", problem.cause, problem.remedy)
    if not problems:
        yield Finding(OK, node.name, "pool", "it covers the requests of the pods without a claim")
    for account in (account for account in node.accounts if account.withheld):
        resource = account.resource
        pods = [pod for pod in node.placeholders if pod.resource == resource]
        held, what = sum(pod.held for pod in pods), f"{spell(resource, account.withheld)} of {resource}"
        if held >= account.withheld:
            yield Finding(OK, node.name, "withheld", f"{what}, held by a placeholder")
            continue
        message = f"{what} is withheld, but placeholders hold {spell(resource, held)}"
        message += ", so the scheduler can sell the rest"
        message += "".join(f"; {pod.name}: {pod.trouble}" for pod in pods if pod.trouble)
        remedy = "check that the controller runs, and see the node's event PlaceholderFailed"
        yield Finding(WARNING, node.name, "withheld", message, remedy)


def kubelet_findings(node: NodeEvidence) -> Iterator[Finding]:
    if node.kubelet is None:
        return
    if node.report and node.report.rdt_only:
        yield Finding(OK, node.name, "kubelet", "the agent leaves CPUs and memory to the kubelet")
        return
    clashes = [
        (policy, file, off)
        for policy, file, off in (
            ("cpuManagerPolicy", "cpu_manager_state", "none"),
            ("memoryManagerPolicy", "memory_manager_state", "None"),
        )
        if str(node.kubelet.get(policy)).lower() == "static"
    ]
    for policy, file, off in clashes:
        remedy = f"drain the node, set {policy}: {off}, delete the kubelet's {file} and restart it"
        if policy == "cpuManagerPolicy":
            is_harm, effect = bool(node.agent), "which would overwrite Pinfold's cpusets"
            if reserved := node.kubelet.get("reservedSystemCPUs"):
                remedy += f"; keep reservedSystemCPUs: {reserved}, which Pinfold then reserves too"
        elif is_harm := bool(node.agent) and node.offers_memory:
            effect = "so the kubelet and Pinfold's memory driver give out the same memory"
        else:
            effect = "so Pinfold serves no memory claims here, and a claim's CPUs may be far from its memory"
        level = ERROR if is_harm else WARNING
        yield Finding(level, node.name, "kubelet", f"{policy} is static, {effect}", remedy)
    if not clashes:
        yield Finding(OK, node.name, "kubelet", "its CPU and memory managers are off")
    elif clashes[0][0] == "cpuManagerPolicy":
        for name, container in _containers(node):
            if container["id"] and container["static"] and not container["claimed"]:
                message = f"{name} would lose its {container['static']} pinned CPUs without the static policy"
                remedy = f"give it a claim first: `pinfold claim --cpus {container['static']} --offline`"
                yield Finding(WARNING, node.name, "migration", message, remedy)
    if clashes and clashes[-1][0] == "memoryManagerPolicy":
        for name, container in _containers(node):
            if container["id"] and (size := container.get("staticMemory")):
                message = f"{name} would lose its pinned memory without the static policy"
                remedy = f"claim its memory first: give `pinfold claim` --memory {size}"
                yield Finding(WARNING, node.name, "migration", message, remedy)


def _containers(node: NodeEvidence) -> Iterator[tuple[str, Object]]:
    for pod in node.pods:
        for container in pod["containers"]:
            yield f"container {container['name']} of {pod['name']}", container


def _agent(node: NodeEvidence) -> Iterator[Finding]:
    runtime, _, version = node.runtime.partition("://")
    if runtime == "containerd" and _release(version) < (1, 7):
        yield Finding(
            ERROR, node.name, "nri", f"containerd {version} has no NRI", "upgrade it to 1.7 or later"
        )
    if not node.agent and "agent" not in node.gaps:
        remedy = "install the chart, or check its nodeSelector and tolerations"
        yield Finding(WARNING, node.name, "agent", "no agent runs here", remedy)
    if (report := node.report) is None:
        if node.silence:
            yield Finding(ERROR, node.name, "agent", node.silence, node.silence_remedy or _SEE_THE_LOG)
        return
    for check, problem in report.problems.items():
        yield Finding(ERROR, node.name, check, problem, report.remedies.get(check, _SEE_THE_LOG))
    for check, fine in (("nri", "the runtime is connected"), ("slices", "they are current")):
        if check not in report.problems:
            yield Finding(OK, node.name, check, fine)
    if report.wants_resctrl and not report.has_resctrl:
        remedy = "mount it, set mountResctrl, or turn RDT off on nodes that lack it"
        yield Finding(WARNING, node.name, "resctrl", "RDT is on, but resctrl is not mounted", remedy)
    else:
        yield Finding(OK, node.name, "resctrl", "mounted" if report.wants_resctrl else "not used")
    if not report.rdt_only:
        yield from _cdi(node, report, runtime == "containerd" and _release(version) < (2,))
        yield from _cpusets(node, report)
        yield from _reserved(node, report)
    if report.quiet:
        yield from _quiet(node.name, report.quiet)


def _cdi(node: NodeEvidence, report: NodeReport, is_off_by_default: bool) -> Iterator[Finding]:
    """The agent cannot read the runtime's settings, but a token that arrived proves them."""
    bare = {container.id for container in report.containers if not container.claim_uids}
    missed = [
        name for name, container in _containers(node) if container["claimed"] and container["id"] in bare
    ]
    remedy = "install with setupRuntime.enabled=true, or set enable_cdi in containerd"
    for name in missed:
        message = f"{name} has a CPU claim but is not pinned: its grant did not arrive"
        yield Finding(ERROR, node.name, "cdi", message, f"{remedy}; then recreate the pod")
    if not report.cdi_writable:
        yield Finding(ERROR, node.name, "cdi", "the agent cannot write /var/run/cdi", "mount it writable")
    elif not missed and any(container.claim_uids for container in report.containers):
        yield Finding(OK, node.name, "cdi", "grants reach their containers")
    elif not missed and is_off_by_default and not node.sets_up_runtime:
        yield Finding(UNKNOWN, node.name, "cdi", "containerd 1.7 has CDI off by default", remedy)
    elif not missed:
        yield Finding(OK, node.name, "cdi", "on by default, or by the init container; no claim has tried it")


def strayed(report: NodeReport) -> set[str]:
    """The ids of the containers that are not where they belong."""
    parse = CpuSet.parse
    return {c.id for c in report.containers if c.real is not None and parse(c.real) != parse(c.wanted)}


def _cpusets(node: NodeEvidence, report: NodeReport) -> Iterator[Finding]:
    names = {container["id"]: name for name, container in _containers(node)}
    claimed, wrong = CpuSet.union(map(CpuSet.parse, report.grants.values())), strayed(report)
    for one in (one for one in report.containers if one.id in wrong):
        name = names.get(one.id) or f"container {one.id} of the pod with UID {one.pod_uid}"
        intrudes = (CpuSet.parse(one.real or "") - CpuSet.parse(one.wanted)) & claimed
        message = (
            f"{name} runs on CPUs {one.real}, but {'its grant' if one.claim_uids else 'the shared pool'}"
        )
        message += f" is {one.wanted}" + (f"; {intrudes} belong to a claim" if intrudes else "")
        remedy = "look for another program that sets cpusets, and at the pod's events; recreate the pod"
        yield Finding(ERROR if one.claim_uids or intrudes else WARNING, node.name, "cpusets", message, remedy)
    if unseen := sum(one.real is None for one in report.containers):
        message = f"the cgroups of {unseen} containers are not visible"
        yield Finding(
            UNKNOWN, node.name, "cpusets", message, "mount the host's /sys/fs/cgroup into the agent"
        )
    elif not wrong:
        yield Finding(OK, node.name, "cpusets", f"{len(report.containers)} checked, each on its own CPUs")


def _reserved(node: NodeEvidence, report: NodeReport) -> Iterator[Finding]:
    for uid, cpus in report.grants.items():
        if held := CpuSet.parse(cpus) & CpuSet.parse(report.reserved):
            message = f"CPUs {held} are reserved, but the claim with UID {uid} had them first and keeps them"
            yield Finding(WARNING, node.name, "reserved", message, "recreate its pod to move it")


def _quiet(node: str, quiet: QuietReport) -> Iterator[Finding]:
    if quiet.refusal:
        yield Finding(ERROR, node, "quiet", *quiet.refusal[:2])
    if quiet.problem:
        yield Finding(ERROR, node, "quiet", quiet.problem, "restore the chart's mounts with `helm upgrade`")
    for uid, cause in quiet.shortfalls.items():
        if cause and cause != quiet.problem:
            message = f"the claim with UID {uid} is not in force: {cause}"
            yield Finding(ERROR, node, "quiet", message, "remove that cause, or recreate its pod elsewhere")
    for uid, found in quiet.disturbances.items():
        for one in found:
            yield Finding(WARNING, node, "quiet", f"for the claim with UID {uid}, {one.cause}", one.remedy)
    if not (quiet.refusal or quiet.problem or any(quiet.shortfalls.values())):
        yield Finding(OK, node, "quiet", f"offered, and in force for {len(quiet.shortfalls)} claim(s)")


def has_errors(found: Sequence[Finding]) -> bool:
    return any(finding.level == ERROR for finding in found)
