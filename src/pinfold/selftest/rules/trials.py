"""The smallest claim that can show each promise, or why there is none."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pinfold.diagnose.rules.amounts import charge, exact
from pinfold.diagnose.rules.cluster_devices import Part
from pinfold.diagnose.rules.compose import Order
from pinfold.diagnose.rules.matching import Object, dig
from pinfold.diagnose.rules.usage import NUMA, size_of
from pinfold.model.device import CACHE_DRIVER, CPU_CAPACITY, CPU_DRIVER, MEMORY_DRIVER
from pinfold.model.quantity import parse_quantity
from pinfold.selftest.rules.reading import Task
from pinfold.selftest.rules.results import SKIPPED, Check, Verdict, not_offered
from pinfold.selftest.rules.site import Core, Site, is_open
from pinfold.slices.features import MAPPINGS_FIELD, RESOURCES_FIELD

_MIB = 1 << 20
_PROBE_MEMORY = 32 * _MIB
_CLAIMED_MEMORY, _TOUCHED_MEMORY = 64 * _MIB, 16 * _MIB
_STREAMED = 128 * _MIB  # Several times the largest way of any L3.
_STEERING_SLACK = 16  # With less than this part of a NUMA node to spare, the agent moves others' pages.
_LARGEST_MADE = 2 * _MIB  # For a larger page the kernel would compact the memory of running pods.
_L3, _ON_DEMAND = "dra.cpu/cacheL3ID", "dra.memory/onDemand"
_CPU_TRAITS = [
    f"dra.cpu/{name}"
    for name in ("socketID", "numaNodeID", "cacheL3ID", "coreID", "cpuID", "numCPUs", "level", "coreType")
]
_UNSHARED = "a claim would take a whole device; turn on the feature gate DRAConsumableCapacity"


@dataclass(frozen=True, slots=True)
class Trial:
    task: Task
    requests: tuple[Object, ...]
    configs: tuple[Object, ...] = ()
    constraints: tuple[Object, ...] = ()
    amounts: dict[str, int] = field(default_factory=dict)  # What its pod requests.
    # What the claim is due.
    cpus: int = 0
    numa: int = 0
    size: int = 0  # Bytes of memory, of hugepages, or of cache. 0 if a way's size is unknown.
    ways: int = 0
    bandwidth_unit: str = "none"


def plan(check: Check, site: Site) -> Trial | Verdict:
    """For `bandwidth` it has no ceiling yet."""
    if check in ("cpus", "quiet"):
        planned = _cpus(site, quiet=check == "quiet")
    elif check in ("cache", "bandwidth"):
        planned = _cache(site, limited=check == "bandwidth")
    elif check == "memory":
        planned = _memory(site)
    else:
        planned = _hugepages(site, check.removeprefix("hugepages-"))
    if isinstance(planned, Trial) and (trouble := site.trouble()):
        return Verdict(SKIPPED, trouble)
    # A driver that is down offers nothing, and that must not pass for a node with nothing to prove.
    if isinstance(planned, Verdict) and not planned.offered and site.report.problems:
        cause = next(iter(site.report.problems.values()))
        return Verdict(
            SKIPPED, f"none is offered, but the agent is not ready ({cause}); see `pinfold doctor`"
        )
    return planned


def with_ceiling(trial: Trial, ceiling: str, settling_seconds: float) -> Trial:
    config = _config(CACHE_DRIVER, cacheConfig={"maxBandwidth": ceiling})
    task = replace(trial.task, settling_seconds=settling_seconds)
    return replace(trial, task=task, configs=(*trial.configs, config))


def _cpus(site: Site, *, quiet: bool) -> Trial | Verdict:
    if quiet and not any(part.scalar("dra.cpu/quiet") for part in site.of(CPU_DRIVER)):
        refusal = site.report.quiet.refusal if site.report.quiet else ()
        return not_offered("; ".join(refusal) or "the node offers no quiet CPUs; see the setting quietCPUs")
    cores = _spare_cores(site)
    if isinstance(cores, Verdict):
        return cores
    return _on_core(cores[0], "dra.cpu-quiet" if quiet else CPU_DRIVER)


def _spare_cores(site: Site) -> list[Core] | Verdict:
    if not (parts := site.of(CPU_DRIVER)):
        return not_offered("the node offers no CPUs")
    if not (cores := site.free_cores()):
        if any(is_open(one) and not (one.shareable or one.draws) and size_of(one) > 1 for one in parts):
            return Verdict(SKIPPED, _UNSHARED)
        return Verdict(SKIPPED, "no core is free of claims and taints; see `pinfold map`")
    pool = site.pool()
    return [core for core in cores if not pool or pool - core.cpus] or Verdict(
        SKIPPED, "the only free core is all that containers without a claim have left"
    )


def _on_core(core: Core, device_class: str = CPU_DRIVER) -> Trial:
    first, count = core.parts[0], len(core.cpus)
    amount = _taking(CPU_CAPACITY, count) if first.shareable else {"count": len(core.parts)}
    config: dict[str, object] = {"wholeCores": core.is_whole}
    # The agent chooses, unless it does not place claims at all or might choose a claim's sibling.
    if first.scalar("dra.cpu/cpuIDs") or (first.shareable and not core.is_whole):
        config["cpuset"] = str(core.cpus)
    return Trial(
        Task("cpus"),
        (_request("cpu", device_class, core.parts, _CPU_TRAITS, amount),),
        (_config(CPU_DRIVER, cpuConfig=config),),
        amounts={"memory": _PROBE_MEMORY, **({} if _counts_itself(first) else {"cpu": count})},
        cpus=count,
    )


def _memory(site: Site) -> Trial | Verdict:
    # Other kinds may be unable to hold the kernel's part of a process.
    parts = [
        part
        for part in site.of(MEMORY_DRIVER)
        if not part.scalar("resource.kubernetes.io/hugeTLB") and part.scalar("dra.memory/kind") == "dram"
    ]
    if not parts:
        return not_offered("the node offers no memory; see the setting offerMemory")
    roomy = [one for one in parts if one.free("size") >= _CLAIMED_MEMORY + size_of(one) // _STEERING_SLACK]
    part = _freest(parts, roomy, f"no NUMA node has {exact(_CLAIMED_MEMORY)} to spare")
    if isinstance(part, Verdict):
        return part
    amounts = {} if _counts_itself(part) else {"memory": _CLAIMED_MEMORY}
    return _on_memory(part, MEMORY_DRIVER, _CLAIMED_MEMORY, Task("memory", _TOUCHED_MEMORY), amounts)


def _hugepages(site: Site, page_size: str) -> Trial | Verdict:
    page = int(parse_quantity(page_size))
    parts = [
        part
        for part in site.of(MEMORY_DRIVER)
        if part.scalar("resource.kubernetes.io/pageSize") == page_size and size_of(part)
    ]
    if not parts:
        return not_offered(f"the node offers no hugepages of {page_size}")
    roomy = [part for part in parts if part.free("size") >= page and is_open(part)]
    there = [part for part in roomy if not part.scalar(_ON_DEMAND)]
    if roomy and not there and page > _LARGEST_MADE:
        return Verdict(SKIPPED, "to make such a page, the kernel would move the memory of running pods")
    part = _freest(parts, there or roomy, f"no hugepage of {page_size} is free")
    if isinstance(part, Verdict):
        return part
    order, amounts = Order(page_size=page), {"memory": _PROBE_MEMORY}
    if not _counts_itself(part):
        if part.scalar(_ON_DEMAND):
            amounts["memory"] += page
        elif part.scalar("dra.memory/allocatable") is not False:  # Or the kubelet knows no such pages.
            amounts[order.page_resource] = page
    return _on_memory(part, order.page_class, page, Task("memory", page, page), amounts)


def _freest(parts: Sequence[Part], roomy: Sequence[Part], lack: str) -> Part | Verdict:
    if not any(part.shareable for part in parts):
        return Verdict(SKIPPED, _UNSHARED)
    best = max(filter(is_open, roomy), key=lambda part: part.free("size"), default=None)
    return best or Verdict(SKIPPED, f"{lack}; see `pinfold top -o wide`")


def _on_memory(part: Part, device_class: str, size: int, task: Task, amounts: dict[str, int]) -> Trial:
    """With no CPUs, so that the probe can touch its pages from another NUMA node."""
    request = _request("memory", device_class, [part], (NUMA, _ON_DEMAND), _taking("size", size))
    return Trial(task, (request,), amounts=amounts, numa=int(str(part.scalar(NUMA))), size=size)


def _cache(site: Site, *, limited: bool) -> Trial | Verdict:
    if not (parts := site.of(CACHE_DRIVER)):
        if site.report.wants_resctrl and not site.report.has_resctrl:
            return not_offered("the node offers no cache, since it has no resctrl; see `pinfold doctor`")
        return not_offered("the node offers no cache; see the setting cacheClaimWays")
    if limited:
        if not (parts := [one for one in parts if one.scalar("dra.cache/bandwidthUnit") != "none"]):
            return not_offered("the machine cannot limit memory bandwidth")
        if dig(site.node, "metadata", "labels", "HWDRC") == "enabled":
            return not_offered("a claim can have no ceiling while HWDRC is on")
    if not any(part.shareable for part in parts):
        return Verdict(SKIPPED, _UNSHARED)
    cores = _spare_cores(site)
    if isinstance(cores, Verdict):
        return cores
    roomy = {part.scalar(_L3): part for part in parts if _has_ways(part)}
    for core in cores:
        if part := roomy.get(core.parts[0].scalar(_L3)):
            return _under(part, _on_core(core))
    return Verdict(SKIPPED, "no L3 above a free core has ways and a group to spare; see `pinfold map`")


def _least_ways(part: Part) -> int:
    return int(charge(part.capacity["ways"], 1) or 1)


def _has_ways(part: Part) -> bool:
    ways = _least_ways(part)
    # One way fits any gap. For more, the agent might move the other claims' ways.
    is_harmless = ways == 1 or not part.holders
    return is_open(part) and is_harmless and part.free("ways") >= ways and part.free("slots") >= 1


def _under(part: Part, cpus: Trial) -> Trial:
    ways, way_bytes = _least_ways(part), part.scalar("dra.cache/bytesPerWay")
    return replace(
        cpus,
        task=Task("cache", _STREAMED),
        requests=(*cpus.requests, _request("cache", CACHE_DRIVER, [part], [_L3], _taking("ways", ways))),
        constraints=({"matchAttribute": _L3},),
        amounts=cpus.amounts | {"memory": _PROBE_MEMORY + _STREAMED},
        ways=ways,
        size=ways * way_bytes if isinstance(way_bytes, int) else 0,
        bandwidth_unit=str(part.scalar("dra.cache/bandwidthUnit")),
    )


def _counts_itself(part: Part) -> bool:
    return MAPPINGS_FIELD in part.spec or RESOURCES_FIELD in part.spec


def _taking(capacity: str, amount: int) -> Object:
    return {"capacity": {"requests": {capacity: exact(amount)}}}


def _config(driver: str, **section: object) -> Object:
    return {"opaque": {"driver": driver, "parameters": {"apiVersion": "v1alpha1", **section}}}


def _request(
    name: str, device_class: str, parts: Sequence[Part], traits: Sequence[str], amount: Object
) -> Object:
    """A selector cannot name a device, so it names what tells the devices apart."""
    tests = []
    for trait in traits:
        values = list(dict.fromkeys(part.scalar(trait) for part in parts))
        if None not in values:
            domain, _, key = trait.partition("/")
            # One that reads a missing attribute would fail the pod.
            attribute = f'device.attributes["{domain}"]'
            tests.append(f"has({attribute}.{key}) && {attribute}.{key} in {json.dumps(values)}")
    selectors = [{"cel": {"expression": " && ".join(tests)}}] if tests else []
    return {"name": name, "exactly": {"deviceClassName": device_class, "selectors": selectors, **amount}}
