"""Flags that the agent and the offline commands have in common."""

import re
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from pinfold.model.config import CpuConfig, DeviceMode, GroupBy
from pinfold.model.cpuset import CpuSet
from pinfold.model.errors import InputError

_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_NODE_NAME = re.compile(rf"{_LABEL}(?:\.{_LABEL})*")
_MAX_NODE_NAME = 253

HostRoot = Annotated[
    str, Parameter(env_var="HOST_ROOT", metavar="DIR", help="The directory that stands for the host's /.")
]
HostnameOverride = Annotated[
    str,
    Parameter(
        metavar="NAME", show_default=False, help="The node's name. Default: the host name, lower-cased."
    ),
]


@Parameter(name="*", group="CPU options")
@dataclass(frozen=True, kw_only=True)
class CpuFlags:
    cpu_device_mode: Annotated[
        Literal["grouped", "individual"],
        Parameter(metavar="MODE", help="A device is a group of CPUs, or one."),
    ] = "grouped"
    group_by: Annotated[
        Literal["numanode", "socket", "uncorecache", "machine"],
        Parameter(alias="--cpu-device-group-by", metavar="LEVEL", help="What a grouped device is."),
    ] = "numanode"
    reserved_cpus: Annotated[
        str, Parameter(metavar="LIST", show_default=False, help="CPUs kept for the host, such as 0-1,8.")
    ] = ""
    shared_cpus: Annotated[
        str | None,
        Parameter(
            metavar="LIST",
            help="CPUs kept for containers without a claim. "
            "Default: the lowest core, or none if CPUs are reserved.",
        ),
    ] = None

    def config(self) -> CpuConfig:
        return CpuConfig(
            mode=DeviceMode(self.cpu_device_mode),
            group_by=GroupBy(self.group_by),
            reserved=cpu_list("--reserved-cpus", self.reserved_cpus),
            shared=None if self.shared_cpus is None else cpu_list("--shared-cpus", self.shared_cpus),
        )


DEFAULT_CPU_FLAGS = CpuFlags()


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
    if len(name) > _MAX_NODE_NAME or not _NODE_NAME.fullmatch(name):
        raise InputError(
            f"{name[:80]!r} is not a node name; set --hostname-override to the name in `kubectl get nodes`"
        )
    return name
