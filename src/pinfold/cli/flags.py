"""Flags that the agent and the offline commands have in common."""

import socket
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from pinfold.cli.files import load_config, load_overlay
from pinfold.config.keys import Settings, Value, cpu_config, from_flags, is_subdomain, text_of
from pinfold.config.programs import CpuConfig
from pinfold.model.cpuset import CpuSet
from pinfold.model.errors import InputError

HostRoot = Annotated[
    str, Parameter(env_var="HOST_ROOT", metavar="DIR", help="The directory that stands for the host's /.")
]
HostnameOverride = Annotated[
    str | None, Parameter(metavar="NAME", help="The node's name. Default: the host name, lower-cased.")
]


@dataclass(frozen=True, slots=True)
class Chosen:
    """The defaults, then the config file, then the flags."""

    settings: Settings
    cpu: CpuConfig
    overlay: Mapping[str, str]


@Parameter(name="*", group="CPU options")
@dataclass(frozen=True, kw_only=True)
class CpuFlags:
    """None is a flag that was not given, which leaves the choice to the file."""

    config: Annotated[
        str, Parameter(metavar="FILE", show_default=False, help="Settings in YAML. Flags override them.")
    ] = ""
    cpu_device_mode: Annotated[
        Literal["grouped", "individual", "partitioned"] | None,
        Parameter(
            metavar="MODE",
            help="A device is a group of CPUs, one CPU, or any core, L3, NUMA node or socket. "
            "Default: grouped.",
        ),
    ] = None
    group_by: Annotated[
        Literal["numanode", "socket", "uncorecache", "machine"] | None,
        Parameter(
            alias="--cpu-device-group-by",
            metavar="LEVEL",
            help="What a grouped device is. Default: numanode.",
        ),
    ] = None
    reserved_cpus: Annotated[
        str | None, Parameter(metavar="LIST", help="CPUs kept for the host, such as 0-1,8.")
    ] = None
    shared_cpus: Annotated[
        str | None,
        Parameter(
            metavar="LIST",
            help="CPUs kept for containers without a claim. "
            "Default: the lowest core, or none if CPUs are reserved.",
        ),
    ] = None
    full_physical_cpus_only: Annotated[
        bool | None, Parameter(help="Offer only whole cores, and round each request up to them.")
    ] = None
    separate_core_types: Annotated[
        bool | None, Parameter(help="Give performance and efficiency cores devices of their own.")
    ] = None
    separate_isolated_cpus: Annotated[
        bool | None, Parameter(help="Keep the CPUs of isolcpus for claims that ask for them.")
    ] = None
    single_numa_node: Annotated[
        bool | None, Parameter(help="Keep each claim on one NUMA node, that of its pod's plugin devices.")
    ] = None
    quiet_cpus: Annotated[
        bool | None, Parameter(help="Offer CPUs that the host leaves too. It needs a reserved CPU.")
    ] = None
    allocator: Annotated[
        Literal["cpumanager", "external"] | None,
        Parameter(metavar="WHO", help="With external, each claim names its CPUs. Default: cpumanager."),
    ] = None
    expose_pcie_roots: Annotated[bool, Parameter(help="Publish the PCIe roots near each device.")] = False
    publish_node_allocatable_resource_mapping: Annotated[
        bool | None, Parameter(help="Count claims against the node's allocatable resources.")
    ] = None
    sysfs_overlay: Annotated[
        str | None, Parameter(metavar="FILE", help="YAML that replaces the content of files under /sys.")
    ] = None

    def choose(self, **more: Value | list[str] | None) -> Chosen:
        """`more` holds the command's own flags that the file can set too."""
        flags = {name.replace("_", "-"): value for name, value in {**asdict(self), **more}.items()}
        settings = {**load_config(self.config), **from_flags(flags)}
        overlay = load_overlay(text_of(settings, "sysfsOverlay"))
        return Chosen(settings, cpu_config(settings, self.expose_pcie_roots), overlay)


@Parameter(name="*", group="Quiet CPU options")
@dataclass(frozen=True, kw_only=True)
class QuietFlags:
    quiet_exempt: Annotated[
        list[str] | None,
        Parameter(metavar="CGROUPS", help="Services that pin themselves, such as ovs-vswitchd.service."),
    ] = None
    allowed_governors: Annotated[
        list[str] | None, Parameter(metavar="NAMES", help="The governors that claims may set.")
    ] = None
    allowed_frequencies: Annotated[
        str | None, Parameter(metavar="RANGE", help="What claims may set, such as 1GHz-3GHz.")
    ] = None
    min_wake_latency: Annotated[
        str | None,
        Parameter(metavar="TIME", help="The lowest maxWakeLatency of a claim, such as 0us."),
    ] = None


@Parameter(name="*", group="Memory options")
@dataclass(frozen=True, kw_only=True)
class MemoryFlags:
    offer_memory: Annotated[
        bool | None, Parameter(help="Serve memory and hugepages, as dra.memory. Default: true.")
    ] = None
    reserved_memory: Annotated[
        list[str] | None,
        Parameter(
            metavar="AMOUNTS", help="Not offered, such as 1Gi or 0:memory=2Gi,hugepages-2Mi=64Mi;1:1Gi."
        ),
    ] = None
    hugepages_on_demand: Annotated[
        list[str] | None,
        Parameter(
            metavar="AMOUNTS", help="How far each NUMA node's pool may grow, such as hugepages-2Mi=4Gi."
        ),
    ] = None


@Parameter(name="*", group="Cache options")
@dataclass(frozen=True, kw_only=True)
class CacheFlags:
    cache_claim_ways: Annotated[
        str | None, Parameter(metavar="N", help="Ways of each L3 that claims may take. Default: 0.")
    ] = None
    cache_claim_groups: Annotated[
        str | None, Parameter(metavar="N", help="resctrl groups for claims: so many on each L3. Default: 0.")
    ] = None


@Parameter(name="*", group="RDT options")
@dataclass(frozen=True, kw_only=True)
class RdtFlags:
    manage_rdt: Annotated[
        bool | None, Parameter(help="Label the node, apply rc.conf, and follow the pod label rcgroup.")
    ] = None
    rdt_only: Annotated[
        bool | None, Parameter(help="Do only that, and leave CPUs and memory to the kubelet.")
    ] = None
    shared_bandwidth: Annotated[
        str | None,
        Parameter(metavar="CEILING", help="Memory bandwidth of all that is in no group, such as 50% or 20G."),
    ] = None
    mount_resctrl: Annotated[bool | None, Parameter(help="Mount resctrl where it is not mounted.")] = None
    resctrl_mount_options: Annotated[
        str | None, Parameter(metavar="LIST", help="For that mount: cdp, cdpl2, mba_MBps, debug.")
    ] = None
    hwdrc: Annotated[
        bool | None, Parameter(help="Allow the MSR writes of HWDRC, which taint the kernel.")
    ] = None
    rdt_group_fallback: Annotated[
        bool | None, Parameter(help="A node group without a ConfigMap gets the default one. Default: true.")
    ] = None
    rdt_group_namespaces: Annotated[
        str | None, Parameter(metavar="RULES", help="Who may use each group, such as gold=db,web;batch=*.")
    ] = None


DEFAULT_CACHE_FLAGS = CacheFlags()
DEFAULT_QUIET_FLAGS = QuietFlags()
DEFAULT_RDT_FLAGS = RdtFlags()
DEFAULT_CPU_FLAGS = CpuFlags()
DEFAULT_MEMORY_FLAGS = MemoryFlags()


def cpu_list(flag: str, text: str) -> CpuSet:
    try:
        return CpuSet.parse(text)
    except InputError as error:
        raise InputError(f"{flag}: {error}") from error


def host_root_path(text: str) -> Path:
    """Templates pass an empty value for a setting that is not set."""
    return Path(text or "/").absolute()


def node_name(override: str) -> str:
    """The kubelet derives its node's name the same way."""
    name = (override.strip() or socket.gethostname()).lower()
    if not is_subdomain(name):
        raise InputError(
            f"{name[:80]!r} is not a node name; set --hostname-override to the name in `kubectl get nodes`"
        )
    return name
