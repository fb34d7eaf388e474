"""What `pinfold map` and `pinfold doctor` read of a node. All of it runs in a thread, on request."""

import contextlib
import os
from collections.abc import Mapping

import msgspec

from pinfold.config.programs import AgentConfig
from pinfold.config.rdt import RESCTRL_DIRECTORY
from pinfold.core.state import NodeState, Phase
from pinfold.host.cgroupfs import CGROUP_DIRECTORY, is_unified, read
from pinfold.host.layers import cpuset_layers
from pinfold.host.snapshot import resctrl_ways, snapshot
from pinfold.model.container import Container
from pinfold.model.errors import problem_of
from pinfold.model.layout import CDI_DIRECTORY
from pinfold.model.report import ID_LENGTH, ContainerReport, NodeReport, QuietReport
from pinfold.resources.cpu.rules.state import Confinement, CpuState, cpu_hold, lendable
from pinfold.resources.quiet.rules.answers import not_offered
from pinfold.resources.quiet.rules.state import QuietState


def report(config: AgentConfig, state: NodeState, problems: Mapping[str, str]) -> bytes:
    ways = resctrl_ways(config.rdt.directory or config.host_path(RESCTRL_DIRECTORY))
    cpus = CpuState.of(state)
    offer = cpus.offer
    failing = {check: problem_of(text) for check, text in problems.items()}
    found = NodeReport(
        state.machine.cpus,
        reserved=str(offer.reserved),
        shared=str(offer.shared),
        isolated=str(offer.isolated),
        offline=str(state.machine.offline | state.unplugged | offer.carving.vacated),
        devices={device.name: str(device.cpus) for device in offer.devices},
        grants={uid: str(grant.cpus) for uid, grant in cpus.grants.items()},
        containers=() if config.rdt.only else _containers(config, state),
        problems={check: problem.cause for check, problem in failing.items()},
        remedies={check: problem.remedy for check, problem in failing.items() if problem.remedy},
        rdt_only=config.rdt.only,
        cdi_writable=os.access(config.host_path(CDI_DIRECTORY), os.W_OK),
        wants_resctrl=config.rdt.managed,
        has_resctrl=ways is not None,
        ways=ways or 0,
        quiet=_quiet(state) if QuietState.NAME in state.states else None,
        lent=str(lendable(state)),
    )
    return msgspec.json.encode(found)


def _quiet(state: NodeState) -> QuietReport | None:
    quiet, tuned, refusal = QuietState.of(state), CpuState.of(state).tuned, not_offered(state)
    if not (quiet.is_enabled or quiet.problem or tuned):
        return None
    return QuietReport(
        (refusal.cause, refusal.remedy) if refusal else (),
        quiet.problem,
        {uid: verdict.shortfall for uid, verdict in tuned.items()},
        {uid: verdict.disturbances for uid, verdict in tuned.items()},
    )


def _containers(config: AgentConfig, state: NodeState) -> tuple[ContainerReport, ...]:
    root = config.host_path(CGROUP_DIRECTORY)
    top, effective = (root, "cpus.effective") if is_unified(root) else (root / "cpuset", "effective_cpus")

    def real(container: Container) -> str | None:
        # The effective set shows a parent that narrows it too.
        for name in (effective, "cpus"):
            with contextlib.suppress(OSError, ValueError):
                layers = cpuset_layers(str(top), container.cpuset_cgroup, whole_pod=container.is_sandboxed)
                return read(f"{layers.own}/cpuset.{name}")
        return None

    confinement = Confinement(state)
    return tuple(
        ContainerReport(
            tracked.container.id[:ID_LENGTH],
            tracked.container.sandbox.uid,
            tuple(cpu_hold(tracked).held),
            str(confinement.wanted(tracked)),
            real(tracked.container),
        )
        for tracked in state.containers.values()
        if tracked.phase is Phase.RUNNING and not cpu_hold(tracked).provisional
    )


def sysfs(config: AgentConfig) -> bytes:
    return msgspec.json.encode({"files": snapshot(config.host_root), "overlay": dict(config.sysfs_overlay)})
