"""The standby's answers. The runtime asks it last, and shows it what the agent has set."""

import contextlib
from collections.abc import Callable
from pathlib import Path, PurePath

from pinfold.host.cgroupfs import cgroup_directory, is_unified, read
from pinfold.host.files import Files
from pinfold.host.layers import cpuset_layers
from pinfold.model.cpuset import CpuSet
from pinfold.model.errors import ContainerRefusedError
from pinfold.model.sandboxed import is_sandboxed
from pinfold.nri import api_pb2 as api
from pinfold.nri import seals
from pinfold.nri.errors import NriError
from pinfold.nri.events import Event, event_mask
from pinfold.standby.log import log
from pinfold.standby.rules.confine import Holdings

_PROOF_PREFIX = b"PINFOLD_GRANT_"
_REFUSAL = (
    "Pinfold's agent is not serving this node, and a container with a claim does not start without it; "
    "the kubelet will try again. If this lasts, see the agent's pod"
)


class StandbyHooks:
    """For one connection."""

    def __init__(self, holdings: Callable[[], Holdings | None], cpuset_root: str) -> None:
        self.is_synchronized = False
        self._holdings = holdings
        self._cpuset_root = cpuset_root
        # From the parts of Synchronize so far. A container can come before its pod.
        self._unset: list[tuple[str, str, set[str], str, int]] = []  # Id, cgroup, tokens, pod's id, pid.
        self._pods: dict[str, tuple[str, int, str]] = {}  # Handler, pid and cgroup, by id.

    def answer(self, method: str, payload: bytes) -> bytes:
        """Raises ContainerRefusedError, or NriError to hang up."""
        match method:
            case "Configure":
                events = event_mask(Event.CreateContainer, Event.StartContainer)
                return api.ConfigureResponse(events=events).SerializeToString()
            case "Synchronize":
                return self._synchronize(api.SynchronizeRequest.FromString(payload)).SerializeToString()
            case "CreateContainer":
                return self._create(api.HookRequest.FromString(payload)).SerializeToString()
            case "StartContainer":
                request = api.HookRequest.FromString(payload)
                self._start(request.pod, request.container)
            case "StateChange":
                if (change := api.StateChangeRequest.FromString(payload)).event == Event.StartContainer:
                    self._start(change.pod, change.container)
        return b""

    def _synchronize(self, request: api.SynchronizeRequest) -> api.SynchronizeResponse:
        """Takes in the containers that were created with no plugin at all."""
        if request.more and not (request.pods or request.containers):
            # It would send such parts until its deadline, and create no container meanwhile.
            raise NriError("the node's containers are too large for the runtime to report")
        self._pods |= {
            pod.id: (pod.runtime_handler, pod.pid, pod.linux.cgroup_parent) for pod in request.pods
        }
        self._unset += [
            (one.id, one.linux.cgroups_path, _tokens(one), one.pod_sandbox_id, one.pid)
            for one in request.containers
            if one.state != api.CONTAINER_STOPPED and not one.linux.resources.cpu.cpus
        ]
        reply = api.SynchronizeResponse(more=request.more)
        if request.more:
            return reply
        if holdings := self._holdings():
            for container_id, cgroup, tokens, pod_id, pid in self._unset:
                if holdings.is_claimant(tokens):
                    continue
                handler, pod_pid, pod_cgroup = self._pods.get(pod_id, ("", 0, ""))
                if is_sandboxed(handler, pod_pid, pid):  # The runtime's update would not move it.
                    try:
                        self._move(container_id, pod_cgroup, tokens, holdings, whole_pod=True)
                    except OSError as error:
                        log("error", "cannot move a sandbox", container=container_id, error=str(error))
                elif cpus := self._for(cgroup, holdings).shared_cpus():
                    update = reply.update.add(container_id=container_id, ignore_failure=True)
                    update.linux.resources.cpu.cpus = str(cpus)
        self._unset, self._pods, self.is_synchronized = [], {}, True
        log("info", "in step with the runtime", corrected=len(reply.update))
        return reply

    def _create(self, request: api.HookRequest) -> api.CreateContainerResponse:
        container, reply = request.container, api.CreateContainerResponse()
        who = {"pod": f"{request.pod.namespace}/{request.pod.name}", "container": container.name}
        holdings = None if container.linux.resources.cpu.cpus else self._holdings()
        # The CDI specs of an earlier release have no seal.
        if seals.read_seals(container) or (holdings and holdings.is_claimant(_tokens(container))):
            log("warning", "refused a claimant, since no agent answered", **who)
            raise ContainerRefusedError(_REFUSAL)
        if holdings and (cpus := self._for(container.linux.cgroups_path, holdings).shared_cpus()):
            reply.adjust.linux.resources.cpu.cpus = str(cpus)
            log("warning", "confined a container, since no agent answered", cpus=str(cpus), **who)
        return reply

    def _start(self, pod: api.PodSandbox, container: api.Container) -> None:
        """A claim may have come since its creation, and the agent may have died before it moved it."""
        if holdings := self._holdings():
            whole_pod = is_sandboxed(pod.runtime_handler, pod.pid, container.pid)
            cgroup = pod.linux.cgroup_parent if whole_pod else container.linux.cgroups_path
            self._move(container.id, cgroup, _tokens(container), holdings, whole_pod=whole_pod)

    def _move(self, id_: str, cgroup: str, tokens: set[str], holdings: Holdings, *, whole_pod: bool) -> None:
        """Off the CPUs of others' claims. Raises OSError."""
        if not any(holdings.shares.values()):
            return
        try:
            layers = cpuset_layers(self._cpuset_root, cgroup, whole_pod=whole_pod)
            cpus = CpuSet.parse(read(f"{layers.own}/cpuset.cpus")) or holdings.usable
        except FileNotFoundError:
            return
        holdings = self._for(cgroup, holdings)
        if (left := holdings.without_others(cpus, tokens)) != cpus:
            layers.write_cpus(left, _write_cpus, unified=is_unified(Path(self._cpuset_root)))
            log("warning", "moved a container off claimed CPUs", container=id_, cpus=str(left))

    def _for(self, cgroup: str, holdings: Holdings) -> Holdings:
        """Within the CPUs of the nearest cgroup above that has a cpuset."""
        for above in PurePath(cgroup_directory(cgroup) or "").parents:
            for name in ("cpuset.cpus.effective", "cpuset.effective_cpus"):
                with contextlib.suppress(OSError):
                    if allowed := CpuSet.parse(read(f"{self._cpuset_root}/{above}/{name}")):
                        return holdings.within(allowed)
        return holdings


def _write_cpus(directory: str, cpus: CpuSet) -> None:
    Files().write_value(f"{directory}/cpuset.cpus", str(cpus))


def _tokens(container: api.Container) -> set[str]:
    proofs = (entry for entry in container.env if entry.startswith(_PROOF_PREFIX))
    return {entry.partition(b"=")[2].partition(b"/")[0].decode(errors="replace") for entry in proofs}
