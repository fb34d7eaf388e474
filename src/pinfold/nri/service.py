"""NRI's Plugin service for one connection: each request becomes a call of a hook."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

import structlog
from google.protobuf.message import DecodeError

from pinfold.model.container import Adjustment, Container, CpuResources, Runtime, Sandbox, Update
from pinfold.model.errors import ContainerRefusedError, Problem
from pinfold.nri import api_pb2 as api
from pinfold.nri import convert
from pinfold.nri.errors import LIGHTEN, Code, StatusError
from pinfold.nri.events import Event, event_mask
from pinfold.nri.room import Room
from pinfold.nri.versions import splits_synchronize

_ANSWERED = (Event.CreateContainer, Event.UpdateContainer, Event.StopContainer)
_REFUSABLE = ("RunPodSandbox", "CreateContainer", "StartContainer")
_NOTIFICATIONS = {event.value: event.name for event in Event if event not in _ANSWERED}
CONFIGURED = api.ConfigureResponse(events=event_mask(*Event)).SerializeToString()
# Of one container's variables with our prefixes, which anyone can set. Hundreds of claims fit.
_MOST_ENV_BYTES = 64 << 10


log = structlog.get_logger()


class Hooks(Protocol):
    """What a plugin does at each step of a container's life.

    Answer from memory: after 2 s the runtime drops the plugin and goes on without it.
    """

    def configure(self, runtime: Runtime) -> None: ...

    def synchronize(self, containers: Sequence[Container]) -> Sequence[Update]:
        """Called once per connection, with every container that has not stopped."""

    def create_container(self, container: Container) -> tuple[Adjustment, Sequence[Update]]:
        """Raise ContainerRefusedError to fail the creation."""

    def container_created(self, container: Container) -> None:
        """From now on the runtime knows the container, and no longer drops updates that name it."""

    async def start_container(self, container: Container) -> None:
        """The container's program waits for this to return. It must bound its own time.

        ContainerRefusedError fails the start on containerd. CRI-O only logs it.
        """

    def container_started(self, container: Container) -> None: ...

    def update_container(self, container: Container, requested: CpuResources) -> Sequence[Update]:
        """An update that names `container` is laid over `requested`."""

    def stop_container(self, container_id: str) -> Sequence[Update]: ...

    def remove_container(self, container_id: str) -> None: ...

    def run_sandbox(self, sandbox: Sandbox) -> None: ...

    def stop_sandbox(self, sandbox: Sandbox) -> None:
        """Called when the sandbox stops, and again when it is removed."""


class PluginService:
    def __init__(
        self, hooks: Hooks, env_prefixes: tuple[str, ...], observe: Callable[[str, float], None] | None
    ) -> None:
        self.is_configured = False
        self.synchronized = asyncio.Event()
        self.synchronize_failure: str | None = None
        self._hooks = hooks
        self._env_prefixes = tuple(prefix.encode() for prefix in env_prefixes)
        self._observe = observe
        self._room = Room(is_split=True)
        # The parts of a split Synchronize so far.
        self._sandboxes: dict[str, Sandbox] = {}
        self._containers: dict[str, Container] = {}
        self._methods: dict[str, Callable[[bytes], Awaitable[bytes]]] = {
            "Configure": self._configure,
            "Synchronize": self._synchronize,
            "CreateContainer": self._create_container,
            "UpdateContainer": self._update_container,
            "StopContainer": self._stop_container,
            **{method: partial(self._notify, method) for method in _NOTIFICATIONS.values()},
        }

    async def handle(self, method: str, payload: bytes) -> bytes:
        started = time.perf_counter()
        if method == "StateChange":
            change = api.StateChangeRequest.FromString(payload)
            if change.event not in _NOTIFICATIONS:
                return b""
            method = _NOTIFICATIONS[change.event]
            payload = api.HookRequest(pod=change.pod, container=change.container).SerializeToString()
        if method == "Shutdown":
            return b""
        if method not in self._methods:
            raise StatusError(Code.UNIMPLEMENTED, f"unknown method {method}")
        try:
            return await self._methods[method](payload)
        except (DecodeError, StatusError):
            raise
        except Exception as error:
            return self._reply_after_failure(method, error)
        finally:
            self._report(method, time.perf_counter() - started)

    def _reply_after_failure(self, method: str, error: Exception) -> bytes:
        if method in _REFUSABLE and isinstance(error, ContainerRefusedError):
            raise StatusError(Code.UNKNOWN, str(error))
        log.error("an NRI hook failed", method=method, exc_info=error)
        message = f"Pinfold failed in {method}: {error!r}; its agent's log has the details"
        if method == "Synchronize":
            self.synchronize_failure = message
        if method in ("Synchronize", "CreateContainer"):
            # Success here would let a container run on CPUs that are not its own.
            raise StatusError(Code.UNKNOWN, message)
        # An empty reply to Configure would subscribe to every event.
        return CONFIGURED if method == "Configure" else b""

    def _report(self, method: str, seconds: float) -> None:
        if self._observe is not None:
            try:
                self._observe(method, seconds)
            except Exception:
                log.exception("cannot record the time of an NRI request", method=method)

    def _container(self, request: api.HookRequest) -> Container:
        sandbox = convert.read_sandbox(request.pod) if request.pod.id else None
        return self._read(request.container, request.container.ByteSize(), sandbox)

    def _read(self, container: api.Container, size: int, sandbox: Sandbox | None) -> Container:
        if size > _MOST_ENV_BYTES:
            _trim_env(container, self._env_prefixes)
        return convert.read_container(container, sandbox, self._env_prefixes)

    async def _configure(self, payload: bytes) -> bytes:
        request = api.ConfigureRequest.FromString(payload)
        runtime = Runtime(request.runtime_name, request.runtime_version, request.nri_version)
        self.is_configured = True
        self._room = Room(is_split=splits_synchronize(runtime))
        self._hooks.configure(runtime)
        return CONFIGURED

    async def _synchronize(self, payload: bytes) -> bytes:
        request = api.SynchronizeRequest.FromString(payload)
        if request.more and not (request.pods or request.containers):
            # It would send such parts until its deadline, and create no container meanwhile.
            cause = "the node's containers are so large that the runtime's split leaves out their pods"
            self.synchronize_failure = Problem(cause, LIGHTEN)
            raise StatusError(Code.UNKNOWN, cause)
        for pod in request.pods:
            self._room.note(pod.id, pod.id, pod.ByteSize())
            self._sandboxes[pod.id] = convert.read_sandbox(pod)
        for each in request.containers:
            if each.state != api.CONTAINER_STOPPED:
                self._room.note(each.pod_sandbox_id, each.id, size := each.ByteSize())
                container = self._read(each, size, self._sandboxes.get(each.pod_sandbox_id))
                is_unstarted = each.state == api.CONTAINER_CREATED
                self._containers[each.id] = (
                    replace(container, is_unstarted=True) if is_unstarted else container
                )
        reply = api.SynchronizeResponse(more=request.more)
        if not request.more:
            updates = self._hooks.synchronize(self._take_containers())
            convert.write_updates(reply.update, convert.merge_updates(updates).values())
            self.synchronized.set()
        return reply.SerializeToString()

    def _take_containers(self) -> list[Container]:
        containers = []
        for container in self._containers.values():
            # A pod may come in a later part than its containers.
            sandbox = self._sandboxes.get(container.sandbox.id)
            if sandbox is None:
                log.warning("the runtime listed a container without its pod", container=container.id)
            elif sandbox is not container.sandbox:
                container = replace(container, sandbox=sandbox)
            containers.append(container)
        self._sandboxes, self._containers = {}, {}
        return containers

    async def _create_container(self, payload: bytes) -> bytes:
        request = api.HookRequest.FromString(payload)
        pod_id, size = request.container.pod_sandbox_id, request.container.ByteSize()
        self._room.check(pod_id, size)
        container = self._container(request)
        adjustment, updates = self._hooks.create_container(container)
        self._room.note(pod_id, container.id, size)
        others = convert.merge_updates(updates)
        others.pop(container.id, None)  # An update that names it would fail the creation.
        reply = api.CreateContainerResponse()
        convert.write_adjustment(reply.adjust, adjustment)
        convert.write_updates(reply.update, others.values())
        return reply.SerializeToString()

    async def _update_container(self, payload: bytes) -> bytes:
        request = api.HookRequest.FromString(payload)
        container = convert.with_requested_limit(self._container(request), request.linux_resources)
        requested = convert.read_resources(request.linux_resources, container.id)
        others = convert.merge_updates(self._hooks.update_container(container, requested))
        own = others.pop(container.id, None)
        reply = api.Updates()
        convert.write_updates(reply.update, others.values())
        # Naming the resized container costs it its swap limit, so do it only for a reason. The update
        # then stands in for the kubelet's request: an ignored failure would lose the resize in silence.
        if own is not None and (own.memory.limit or _alters_resize(own, container.resources, requested)):
            convert.write_updates(reply.update, [own], ignore_failure=False)
        return reply.SerializeToString()

    async def _stop_container(self, payload: bytes) -> bytes:
        container = api.HookRequest.FromString(payload).container
        self._room.forget(container.pod_sandbox_id, container.id)
        updates = self._hooks.stop_container(container.id)
        reply = api.Updates()
        convert.write_updates(reply.update, convert.merge_updates(updates).values())
        return reply.SerializeToString()

    async def _notify(self, method: str, payload: bytes) -> bytes:
        request = api.HookRequest.FromString(payload)
        match method:
            case "RunPodSandbox":
                self._room.check(request.pod.id, size := request.pod.ByteSize())
                self._room.note(request.pod.id, request.pod.id, size)
                self._hooks.run_sandbox(convert.read_sandbox(request.pod))
            case "PostCreateContainer":
                self._hooks.container_created(self._container(request))
            case "StartContainer":
                await self._hooks.start_container(self._container(request))
            case "PostStartContainer":
                self._hooks.container_started(self._container(request))
            case "RemoveContainer":
                self._room.forget(request.container.pod_sandbox_id, request.container.id)
                self._hooks.remove_container(request.container.id)
            case "StopPodSandbox" | "RemovePodSandbox":
                if method == "RemovePodSandbox":  # A stopped one is still listed.
                    self._room.forget_pod(request.pod.id)
                self._hooks.stop_sandbox(convert.read_sandbox(request.pod))
        return b""


def _trim_env(container: api.Container, prefixes: tuple[bytes, ...]) -> None:
    """Keeps our last variables, since those of claims come after the pod's own."""
    kept, left = [], _MOST_ENV_BYTES
    for entry in reversed(container.env):
        if entry.startswith(prefixes) and len(entry) <= left:
            kept.append(entry)
            left -= len(entry)
    container.env[:] = kept[::-1]


def _alters_resize(update: Update, current: CpuResources, requested: CpuResources) -> bool:
    cpus, quota = requested.cpus or current.cpus, requested.quota or current.quota
    return (bool(update.cpus) and update.cpus != cpus) or (update.lift_quota and quota > 0)
