"""`pinfold agent`."""

import ipaddress
import os
import re
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from pinfold.cli.flags import (
    DEFAULT_CPU_FLAGS,
    CpuFlags,
    HostnameOverride,
    HostRoot,
    host_root_path,
    node_name,
)
from pinfold.model.config import AgentConfig
from pinfold.model.errors import InputError
from pinfold.settings.keys import boolean, text_of

_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<host>[-A-Za-z0-9_.]*)):(?P<port>[0-9]{1,5})")
_MAX_PORT = 65535


def agent(
    *,
    cpu: CpuFlags = DEFAULT_CPU_FLAGS,
    hostname_override: HostnameOverride = None,
    kubeconfig: Annotated[
        str | None, Parameter(metavar="FILE", help="Default: the pod's service account.")
    ] = None,
    bind_address: Annotated[
        str,
        Parameter(metavar="ADDRESS", help="Where to serve health checks and metrics, such as [::1]:8080."),
    ] = ":8080",
    kubelet_root_dir: Annotated[
        str, Parameter(metavar="DIR", help="The kubelet's --root-dir, as the host names it.")
    ] = "/var/lib/kubelet",
    host_root: HostRoot = "/",
    verbosity: Annotated[int, Parameter(name="--v", metavar="LEVEL", help="How much to log, from 0.")] = 2,
    startup_taint: Annotated[
        str | None, Parameter(metavar="KEY", help="A taint to remove from the node once the agent is ready.")
    ] = None,
    retire: Annotated[
        bool | None,
        Parameter(help="Offer nothing and give all CPUs back, before uninstalling. Or set PINFOLD_RETIRE."),
    ] = None,
    sysfs_only: Annotated[bool, Parameter(show=False)] = False,
) -> None:
    if not Path(kubelet_root_dir).is_absolute():
        raise InputError(
            f"--kubelet-root-dir {kubelet_root_dir!r} is not absolute; write a path such as /var/lib/kubelet"
        )
    if verbosity < 0:
        raise InputError(f"--v {verbosity} is negative; write 0 or more")
    bind_host, bind_port = _parse_bind_address(bind_address)
    chosen = cpu.choose(
        hostname_override=hostname_override,
        kubeconfig=kubeconfig,
        startup_taint=startup_taint,
        retire=_retire_in_environment() if retire is None else retire,
    )
    kubeconfig = text_of(chosen.settings, "kubeconfig")
    config = AgentConfig(
        node_name=node_name(text_of(chosen.settings, "hostnameOverride")),
        cpu=chosen.cpu,
        host_root=host_root_path(host_root),
        kubelet_root=Path(kubelet_root_dir),
        kubeconfig=Path(kubeconfig) if kubeconfig else None,
        bind_host=bind_host,
        bind_port=bind_port,
        verbosity=verbosity,
        sysfs_overlay=chosen.overlay,
        startup_taint=text_of(chosen.settings, "startupTaint") or None,
        retire=bool(chosen.settings.get("retire")),
        sysfs_only=sysfs_only,
    )
    # Its libraries take half a second to load, which --help and a bad flag need not wait for.
    from pinfold.agent.main import run

    run(config)


def _retire_in_environment() -> bool | None:
    text = os.environ.get("PINFOLD_RETIRE")
    try:
        return boolean(text) if text else None
    except InputError as error:
        raise InputError(f"PINFOLD_RETIRE: {error}") from error


def _parse_bind_address(text: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(text)
    if match is None or int(match["port"]) > _MAX_PORT or (match["ipv6"] and not _is_ipv6(match["ipv6"])):
        raise InputError(
            f"--bind-address {text[:80]!r} is not an address; write :8080, 127.0.0.1:8080 or [::1]:8080"
        )
    return match["ipv6"] or match["host"], int(match["port"])


def _is_ipv6(text: str) -> bool:
    try:
        ipaddress.IPv6Address(text)
    except ValueError:
        return False
    return True
