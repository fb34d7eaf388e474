"""Each setting that a config file may hold, its flag, and what a valid value is."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

from pinfold.config.health import parse_policy
from pinfold.config.memory import MemoryConfig, parse_amounts, parse_growth
from pinfold.config.programs import AgentConfig, Allocator, Choices, CpuConfig, DeviceMode, GroupBy
from pinfold.config.quiet import QuietConfig, parse_exempt, parse_frequencies, parse_governors
from pinfold.config.rdt import Budget, Ceiling, MountOptions, RdtConfig, parse_ceiling, parse_namespaces
from pinfold.model.cpuset import CpuSet
from pinfold.model.errors import InputError
from pinfold.model.tuning import parse_latency

Value = str | bool
Settings = Mapping[str, Value]  # Checked values, by config key. What is not set is absent.

_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = re.compile(rf"{_LABEL}(?:\.{_LABEL})*")
_MAX_SUBDOMAIN = 253
_WORD = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
# Go's spellings for a flag, and YAML 1.1's for a file.
_TRUE = {"true", "t", "1", "yes", "y", "on"}
_FALSE = {"false", "f", "0", "no", "n", "off"}


def boolean(text: str) -> bool:
    if (word := text.strip().lower()) not in _TRUE | _FALSE:
        raise InputError(f"{text[:80]!r} is not a boolean; write true or false")
    return word in _TRUE


def is_subdomain(text: str) -> bool:
    return len(text) <= _MAX_SUBDOMAIN and _SUBDOMAIN.fullmatch(text) is not None


def is_label_key(text: str) -> bool:
    prefix, slash, name = text.rpartition("/")
    return _WORD.fullmatch(name) is not None and (not slash or is_subdomain(prefix))


def is_label_value(text: str) -> bool:
    return not text or _WORD.fullmatch(text) is not None


def _choice(choices: type[StrEnum]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.strip() not in list(choices):
            raise InputError(f"{text[:80]!r} is not a choice; write one of {', '.join(choices)}")
        return text.strip()

    return parse


def _cpu_list(text: str) -> str:
    return str(CpuSet.parse(text))


def _checked_by(parse: Callable[[str], object]) -> Callable[[str], str]:
    def check(text: str) -> str:
        parse(text)
        return text.strip()

    return check


def _count(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,3}", text.strip()):
        raise InputError(f"{text[:80]!r} is not a count; write a whole number from 0 to 999, such as 4")
    return str(int(text))


def _ceiling(text: str) -> Ceiling | None:
    return parse_ceiling(text) if text.strip() else None


def _latency(text: str) -> int | None:
    return parse_latency(text) if text.strip() else None


def _node_name(text: str) -> str:
    name = text.strip().lower()
    if name and not is_subdomain(name):
        raise InputError(f"{text[:80]!r} is not a node name; write the name in `kubectl get nodes`")
    return name


def _taint_key(text: str) -> str:
    if text.strip() and not is_label_key(text.strip()):
        raise InputError(
            f"{text[:80]!r} is not a taint's key; write one such as pinfold.dev/starting, "
            "with no value or effect"
        )
    return text.strip()


def _path(text: str) -> str:
    if not text.strip().isprintable():
        raise InputError(f"{text[:80]!r} is not a path; write it on one line, without control characters")
    return text.strip()


@dataclass(frozen=True, slots=True)
class Key:
    flag: str
    parse: Callable[[str], Value]
    separator: str = ""  # Between a value's entries. With one, the values of a repeated flag add up.


KEYS = {
    "cpuDeviceMode": Key("cpu-device-mode", _choice(DeviceMode)),
    "groupBy": Key("group-by", _choice(GroupBy)),
    "reservedCPUs": Key("reserved-cpus", _cpu_list),
    "sharedCPUs": Key("shared-cpus", _cpu_list),
    "allocator": Key("allocator", _choice(Allocator)),
    "publishNodeAllocatableResourceMapping": Key("publish-node-allocatable-resource-mapping", boolean),
    "fullPhysicalCPUsOnly": Key("full-physical-cpus-only", boolean),
    "separateCoreTypes": Key("separate-core-types", boolean),
    "separateIsolatedCPUs": Key("separate-isolated-cpus", boolean),
    "singleNUMANode": Key("single-numa-node", boolean),
    "quietCPUs": Key("quiet-cpus", boolean),
    "quietExempt": Key("quiet-exempt", _checked_by(parse_exempt), ","),
    "allowedGovernors": Key("allowed-governors", _checked_by(parse_governors), ","),
    "allowedFrequencies": Key("allowed-frequencies", _checked_by(parse_frequencies)),
    "minWakeLatency": Key("min-wake-latency", _checked_by(_latency)),
    "offerMemory": Key("offer-memory", boolean),
    "reservedMemory": Key("reserved-memory", _checked_by(parse_amounts), ";"),
    "hugepagesOnDemand": Key("hugepages-on-demand", _checked_by(parse_growth), ";"),
    "healthPolicy": Key("health-policy", _checked_by(parse_policy), ","),
    "manageRDT": Key("manage-rdt", boolean),
    "rdtOnly": Key("rdt-only", boolean),
    "cacheClaimWays": Key("cache-claim-ways", _count),
    "cacheClaimGroups": Key("cache-claim-groups", _count),
    "sharedBandwidth": Key("shared-bandwidth", _checked_by(_ceiling)),
    "mountResctrl": Key("mount-resctrl", boolean),
    "resctrlMountOptions": Key("resctrl-mount-options", _checked_by(MountOptions.parse), ","),
    "hwdrc": Key("hwdrc", boolean),
    "rdtGroupFallback": Key("rdt-group-fallback", boolean),
    "rdtGroupNamespaces": Key("rdt-group-namespaces", _checked_by(parse_namespaces), ";"),
    "sysfsOverlay": Key("sysfs-overlay", _path),
    "hostnameOverride": Key("hostname-override", _node_name),
    "kubeconfig": Key("kubeconfig", _path),
    "claimMetrics": Key("claim-metrics", boolean),
    "startupTaint": Key("startup-taint", _taint_key),
    "retire": Key("retire", boolean),
}
# What a file may not hold, with the flag to use. Most must agree with the pod's ports and mounts.
FLAG_ONLY = {
    "bindAddress": "bind-address",
    "exposePCIeRoots": "expose-pcie-roots",
    "kubeletRootDir": "kubelet-root-dir",
    "hostRoot": "host-root",
    "resctrlDir": "resctrl-dir",
    "quietRoot": "quiet-root",
    "logLevel": "v",
    "v": "v",
}


def from_flags(flags: Mapping[str, Value | list[str] | None]) -> dict[str, Value]:
    """The settings among these flags, which are named without dashes. None is a flag that was not given."""
    settings = {}
    for name, key in KEYS.items():
        if (value := flags.get(key.flag)) is not None:
            try:
                settings[name] = key.parse(
                    key.separator.join(value) if isinstance(value, list) else str(value)
                )
            except InputError as error:
                raise InputError(f"--{key.flag}: {error}") from error
    return settings


def text_of(settings: Settings, name: str) -> str:
    return str(settings.get(name, ""))


def cpu_config(settings: Settings, expose_pcie_roots: bool = False) -> CpuConfig:
    default = CpuConfig()
    if single_numa_node := bool(settings.get("singleNUMANode")):
        default = CpuConfig(group_by=GroupBy.MACHINE)
        for key, needed in (("cpuDeviceMode", default.mode), ("groupBy", default.group_by)):
            if settings.get(key, needed) != needed:
                raise ConflictError(
                    "singleNUMANode",
                    f"has the agent choose the NUMA node, which {key}: {settings[key]} leaves to the "
                    "scheduler; drop one of them",
                )
    return CpuConfig(
        mode=DeviceMode(text_of(settings, "cpuDeviceMode") or default.mode),
        group_by=GroupBy(text_of(settings, "groupBy") or default.group_by),
        reserved=CpuSet.parse(text_of(settings, "reservedCPUs")),
        shared=CpuSet.parse(text_of(settings, "sharedCPUs")) if "sharedCPUs" in settings else None,
        allocator=Allocator(text_of(settings, "allocator") or default.allocator),
        expose_pcie_roots=expose_pcie_roots,
        node_allocatable=bool(settings.get("publishNodeAllocatableResourceMapping")),
        whole_cores_only=bool(settings.get("fullPhysicalCPUsOnly")),
        separate_core_types=bool(settings.get("separateCoreTypes")),
        separate_isolated=bool(settings.get("separateIsolatedCPUs")),
        quiet=bool(settings.get("quietCPUs")),
        single_numa_node=single_numa_node,
    )


def memory_config(settings: Settings, *, offered_by_default: bool = True) -> MemoryConfig:
    return MemoryConfig(
        offered=bool(settings.get("offerMemory", offered_by_default)),
        reserved=parse_amounts(text_of(settings, "reservedMemory")),
        on_demand=parse_growth(text_of(settings, "hugepagesOnDemand")),
        node_allocatable=bool(settings.get("publishNodeAllocatableResourceMapping")),
        single_numa_node=bool(settings.get("singleNUMANode")),
    )


# Each of these turns `manageRDT` on.
_NEED_RDT = ("rdtOnly", "cacheClaimWays", "sharedBandwidth", "mountResctrl", "hwdrc")


class ConflictError(InputError):
    """Settings that are valid one by one, but not together."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key} (--{KEYS[key].flag}) {problem}")
        self.key = key


def rdt_config(settings: Settings) -> RdtConfig:
    budget = Budget(int(settings.get("cacheClaimWays", 0)), int(settings.get("cacheClaimGroups", 0)))
    needing = [key for key in _NEED_RDT if settings.get(key) not in (None, False, "", "0")]
    if budget.ways and not budget.groups:
        raise ConflictError(
            "cacheClaimWays", "needs cacheClaimGroups; set it to the claims that one L3 may have"
        )
    if budget.groups and not budget.ways:
        raise ConflictError(
            "cacheClaimGroups", "needs cacheClaimWays; set it to the ways that claims may take"
        )
    if budget.ways and settings.get("rdtOnly"):
        raise ConflictError(
            "rdtOnly", "serves no CPU claims, which cache claims need; drop it or cacheClaimWays"
        )
    if needing and settings.get("manageRDT") is False:
        raise ConflictError(needing[0], "needs manageRDT, which is false; drop one of them")
    if settings.get("resctrlMountOptions") and not settings.get("mountResctrl"):
        raise ConflictError("resctrlMountOptions", "needs mountResctrl; set that, or mount resctrl yourself")
    return RdtConfig(
        managed=bool(needing or settings.get("manageRDT")),
        only=bool(settings.get("rdtOnly")),
        budget=budget,
        shared_bandwidth=_ceiling(text_of(settings, "sharedBandwidth")),
        mount=bool(settings.get("mountResctrl")),
        mount_options=text_of(settings, "resctrlMountOptions"),
        hwdrc=bool(settings.get("hwdrc")),
        group_fallback=bool(settings.get("rdtGroupFallback", True)),
        namespaces=parse_namespaces(text_of(settings, "rdtGroupNamespaces")),
    )


def quiet_config(settings: Settings) -> QuietConfig:
    enabled = bool(settings.get("quietCPUs"))
    for key in ("quietExempt", "allowedGovernors", "allowedFrequencies", "minWakeLatency"):
        if settings.get(key) and not enabled:
            raise ConflictError(key, "needs quietCPUs; set that to true, or drop this")
    if enabled and settings.get("rdtOnly"):
        raise ConflictError("rdtOnly", "serves no CPU claims, which quiet CPUs need; drop it or quietCPUs")
    return QuietConfig(
        enabled=enabled,
        exempt=parse_exempt(text_of(settings, "quietExempt")),
        governors=parse_governors(text_of(settings, "allowedGovernors")),
        frequencies=parse_frequencies(text_of(settings, "allowedFrequencies")),
        min_wake_latency=_latency(text_of(settings, "minWakeLatency")),
    )


def with_choices(config: AgentConfig, choices: Choices) -> AgentConfig:
    """All that settings decide, but for the node's name and the way to the API server."""
    settings = choices.settings
    rdt = replace(rdt_config(settings), directory=config.rdt.directory)
    quiet = replace(quiet_config(settings), root=config.quiet.root)
    if (rdt.managed or quiet.enabled) and config.sysfs_only:
        feature = "RDT and cache claims" if rdt.managed else "quiet CPUs"
        raise InputError(
            f"dra-driver-cpu's install has neither the mounts nor the rights for {feature}; "
            "install Pinfold's chart, or drop those settings"
        )
    return replace(
        config,
        choices=choices,
        cpu=cpu_config(settings, choices.expose_pcie_roots),
        # dra-driver-cpu's install has neither the classes nor the mounts for memory.
        memory=memory_config(settings, offered_by_default=not config.sysfs_only),
        rdt=rdt,
        quiet=quiet,
        health_policy=parse_policy(text_of(settings, "healthPolicy")),
        sysfs_overlay=choices.overlay,
        claim_metrics=bool(settings.get("claimMetrics")),
        startup_taint=text_of(settings, "startupTaint") or None,
        retire=bool(settings.get("retire")),
    )
