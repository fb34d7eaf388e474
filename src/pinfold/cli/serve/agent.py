"""`pinfold agent`."""

import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from pinfold.cli.flags import (
    DEFAULT_CACHE_FLAGS,
    DEFAULT_CPU_FLAGS,
    DEFAULT_MEMORY_FLAGS,
    DEFAULT_QUIET_FLAGS,
    DEFAULT_RDT_FLAGS,
    CacheFlags,
    CpuFlags,
    HostnameOverride,
    HostRoot,
    MemoryFlags,
    QuietFlags,
    RdtFlags,
    host_root_path,
    node_name,
)
from pinfold.cli.serve.flags import BindAddress, Kubeconfig, Verbosity, check_verbosity, parse_bind_address
from pinfold.config.keys import boolean, text_of, with_choices
from pinfold.config.programs import AgentConfig, Choices
from pinfold.config.quiet import QuietConfig
from pinfold.config.rdt import RdtConfig
from pinfold.model.errors import InputError

_MOST_DIGITS = 18


def agent(
    *,
    cpu: CpuFlags = DEFAULT_CPU_FLAGS,
    quiet: QuietFlags = DEFAULT_QUIET_FLAGS,
    quiet_root: Annotated[
        str | None,
        Parameter(
            metavar="DIR",
            group="Quiet CPU options",
            help="Where the agent finds the host's /run and its writable /proc and /sys.",
        ),
    ] = None,
    memory: MemoryFlags = DEFAULT_MEMORY_FLAGS,
    cache: CacheFlags = DEFAULT_CACHE_FLAGS,
    rdt: RdtFlags = DEFAULT_RDT_FLAGS,
    resctrl_dir: Annotated[
        str | None,
        Parameter(metavar="DIR", group="RDT options", help="Where the agent finds the host's resctrl."),
    ] = None,
    health_policy: Annotated[
        str | None,
        Parameter(
            metavar="RULES", help="The taint for each fault, such as unplugged=NoExecute,thermal=None."
        ),
    ] = None,
    hostname_override: HostnameOverride = None,
    kubeconfig: Kubeconfig = None,
    bind_address: BindAddress = ":8080",
    claim_metrics: Annotated[
        bool | None, Parameter(help="Show each claim's name, CPUs and memory in the metrics.")
    ] = None,
    kubelet_root_dir: Annotated[
        str, Parameter(metavar="DIR", help="The kubelet's --root-dir, as the host names it.")
    ] = "/var/lib/kubelet",
    host_root: HostRoot = "/",
    verbosity: Verbosity = 2,
    startup_taint: Annotated[
        str | None, Parameter(metavar="KEY", help="A taint to remove from the node once the agent is ready.")
    ] = None,
    retire: Annotated[
        bool | None,
        Parameter(help="Offer nothing and give all CPUs back, before uninstalling. Or set PINFOLD_RETIRE."),
    ] = None,
    rollout_generation: Annotated[
        str | None,
        Parameter(metavar="N", help="Take the node over from an agent whose N is not higher, with no gap."),
    ] = None,
    started_file: Annotated[
        str | None, Parameter(metavar="FILE", help="Made once the agent has the node, for a startup probe.")
    ] = None,
    sysfs_only: Annotated[bool, Parameter(show=False)] = False,
) -> AgentConfig:
    if not Path(kubelet_root_dir).is_absolute():
        raise InputError(
            f"--kubelet-root-dir {kubelet_root_dir!r} is not absolute; write a path such as /var/lib/kubelet"
        )
    check_verbosity(verbosity)
    bind_host, bind_port = parse_bind_address(bind_address)

    def unconfigured(node: str, kubeconfig: str | None) -> AgentConfig:
        return AgentConfig(
            node_name=node_name(node),
            rdt=RdtConfig(directory=Path(resctrl_dir) if resctrl_dir else None),
            quiet=QuietConfig(root=Path(quiet_root) if quiet_root else None),
            host_root=host_root_path(host_root),
            kubelet_root=Path(kubelet_root_dir),
            kubeconfig=Path(kubeconfig) if kubeconfig else None,
            bind_host=bind_host,
            bind_port=bind_port,
            verbosity=verbosity,
            sysfs_only=sysfs_only,
            generation=generation,
            started_file=Path(started_file) if started_file else None,
        )

    generation = _generation(rollout_generation)
    try:
        retire = _retire_in_environment() if retire is None else retire
        chosen = cpu.choose(
            **asdict(quiet),
            **asdict(memory),
            **asdict(cache),
            **asdict(rdt),
            health_policy=health_policy,
            hostname_override=hostname_override,
            kubeconfig=kubeconfig,
            claim_metrics=claim_metrics,
            startup_taint=startup_taint,
            retire=retire,
        )
        settings = chosen.settings
        config = unconfigured(text_of(settings, "hostnameOverride"), text_of(settings, "kubeconfig"))
        config = with_choices(config, Choices(settings, cpu.expose_pcie_roots, chosen.overlay))
    except InputError as error:
        if generation is None:
            raise
        config = replace(
            unconfigured(hostname_override or "", kubeconfig), refusal=str(error), retire=bool(retire)
        )
    return config  # `cli/main.py` serves with it.


def _retire_in_environment() -> bool | None:
    text = os.environ.get("PINFOLD_RETIRE")
    try:
        return boolean(text) if text else None
    except InputError as error:
        raise InputError(f"PINFOLD_RETIRE: {error}") from error


def _generation(text: str | None) -> int | None:
    """A pod's label that is not set gives empty text."""
    if text and not (text.isascii() and text.isdecimal() and len(text) <= _MOST_DIGITS):
        raise InputError(f"--rollout-generation {text[:80]!r} is not a number; write one such as 3")
    return None if text is None else int(text or 0)
