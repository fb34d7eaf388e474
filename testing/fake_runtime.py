"""The runtime's end of NRI. It shares no protocol code with the plugin, and keeps no containers."""

import asyncio
import itertools
import struct
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pinfold.model.container import (
    PLACEHOLDER_LABEL,
    Adjustment,
    Container,
    CpuResources,
    Runtime,
    Sandbox,
    Update,
)
from pinfold.model.cpuset import CpuSet
from pinfold.model.seal import SEALED
from testing.wire import Fields, encode

EVENTS = {
    "RunPodSandbox": 1,
    "StopPodSandbox": 2,
    "RemovePodSandbox": 3,
    "CreateContainer": 4,
    "PostCreateContainer": 5,
    "StartContainer": 6,
    "PostStartContainer": 7,
    "UpdateContainer": 8,
    "PostUpdateContainer": 9,
    "StopContainer": 10,
    "RemoveContainer": 11,
}
OLD_CONTAINERD = Runtime("containerd", "1.7.24~ds1")
NEW_CONTAINERD = Runtime("containerd", "v2.4.0", "v0.12.1")
CREATED, RUNNING, STOPPED = 1, 3, 4
_PLUGIN_CHANNEL, _RUNTIME_CHANNEL = 1, 2
_READ_BUFFER = 4096


class HookError(Exception):
    """The plugin answered with an error status."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass
class Reply:
    updates: list[Update] = field(default_factory=list)
    adjustment: Adjustment | None = None
    must_succeed: list[str] = field(default_factory=list)  # Ids of updates without `ignore_failure`.
    seconds: float = 0.0  # From sending the request to the last byte of the reply.


def make_container(
    name: str, *, cpus: str = "", quota: int = 0, env: dict | None = None, request: int = 0
) -> Container:
    """A container with the id `name`, in a pod of its own. `request` is in millicores."""
    pod = Sandbox(
        f"sandbox-{name}",
        f"uid-{name}",
        "default",
        f"pod-{name}",
        f"/kubepods/pod-{name}",
        cpu_request=request,
    )
    resources = CpuResources(CpuSet.parse(cpus), quota, request=request)
    return Container(name, "app", pod, f"{pod.cgroup_parent}/{name}", resources, env or {})


def pod_fields(pod: Sandbox) -> dict:
    labels = [{1: "rcgroup", 2: pod.rc_group}] if pod.rc_group else []
    labels += [{1: PLACEHOLDER_LABEL, 2: "cpu"}] if pod.is_labelled else []
    linux = {2: {2: {1: {1: cpu_shares(pod.cpu_request)}}}, 3: pod.cgroup_parent}
    return {
        1: pod.id,
        2: pod.name,
        3: pod.uid,
        4: pod.namespace,
        5: labels,
        7: pod.handler,
        8: linux,
        9: pod.pid,
    }


def cpu_shares(millicores: int) -> int:
    return min(max(millicores * 1024 // 1000, 2), 262144)


def resource_fields(resources: CpuResources) -> dict:
    quota = {1: resources.quota} if resources.quota else None
    return {
        2: {1: {1: cpu_shares(resources.request)}, 2: quota, 3: {1: resources.period}, 6: str(resources.cpus)}
    }


def container_fields(container: Container, state: int = RUNNING) -> dict:
    pod = container.sandbox
    labels = {"uid": pod.uid, "namespace": pod.namespace, "name": pod.name}
    return {
        1: container.id,
        2: pod.id,
        3: container.name,
        4: state,
        5: [{1: f"io.kubernetes.pod.{key}", 2: value} for key, value in labels.items()],
        8: [f"{name}={value}" for name, value in container.env.items()],
        9: [{1: f"/.pinfold-{name}", 2: "bind", 3: SEALED} for name in container.seals],
        11: {3: resource_fields(container.resources), 5: container.cgroups_path},
        12: container.pid,
    }


class FakeRuntime:
    """Listens inside `async with`. Call `admit` once for each connection of the plugin.

    Whatever would make a real runtime fail a request or hang up raises AssertionError.
    """

    def __init__(self, socket_path: Path, runtime: Runtime = OLD_CONTAINERD) -> None:
        self.socket_path = socket_path
        self.runtime = runtime
        self.own_methods = bool(runtime.nri_version)  # Otherwise notifications go as StateChange.
        self.nanoseconds_allowed = 20 * 10**9  # For each request. Tests share their CPUs.
        self.plugin = ("", "")  # Its index and name.
        self.subscribed: set[str] = set()
        self.unsolicited: asyncio.Queue[Reply] = asyncio.Queue()
        self.update_response: dict | None = {}  # The ttrpc response to UpdateContainers. None: silence.
        self._arrivals: asyncio.Queue[_Link] = asyncio.Queue()
        self._links: list[_Link] = []

    async def __aenter__(self) -> Self:
        self.socket_path.parent.mkdir(parents=True, exist_ok=True)
        self._server = await asyncio.start_unix_server(self._accept, self.socket_path)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        self.socket_path.unlink(missing_ok=True)
        self.disconnect()
        await asyncio.gather(*(link.reading for link in self._links))

    @property
    def connections(self) -> int:
        return sum(not link.reading.done() for link in self._links)

    def disconnect(self) -> None:
        for link in self._links:
            link.writer.transport.abort()

    def answer_update(self) -> None:
        """End the silence after the last UpdateContainers."""
        self.update_response = {}
        self._link.respond(self._link.last_request, {})

    async def admit(
        self, containers: Sequence[Container] = (), *, parts: int = 1, configure_first: bool = False
    ) -> Reply:
        await self.register(configure_first=configure_first)
        return await self.synchronize(containers, parts=parts)

    async def register(self, *, configure_first: bool = False, refusal: str | None = None) -> None:
        async with asyncio.timeout(30):
            self._link = await self._arrivals.get()
            stream_id, request = await self._link.registration
        self.plugin = request.text(2), request.text(1)
        if configure_first:
            await self._configure()
        self._link.respond(stream_id, {1: {1: 2, 2: refusal}} if refusal else {})
        if not configure_first and not refusal:
            await self._configure()

    async def synchronize(self, containers: Sequence[Container], *, parts: int = 1) -> Reply:
        """Pods go in reverse order, so that some come after their containers."""
        pods = list(dict.fromkeys(container.sandbox for container in containers))[::-1]
        total = 0.0
        for part in range(parts):
            more = part < parts - 1
            request = {
                1: [pod_fields(pod) for pod in pods[part::parts]],
                2: [container_fields(container) for container in containers[part::parts]],
                3: more,
            }
            answer, seconds = await self.call("Synchronize", request)
            total += seconds
            assert bool(answer.integer(2)) == more
            assert not (more and answer.has(1)), "updates before the last part"
        return _reply(answer.children(1), total)

    async def create(self, container: Container) -> Reply:
        answer, seconds = await self.call("CreateContainer", _hook_fields(container, state=0))
        reply = _reply(answer.children(2), seconds)
        assert all(update.container_id != container.id for update in reply.updates), "update during creation"
        env = {variable.text(1): variable.text(2) for variable in answer.child(1).children(4)}
        # NRI 0.6 drops the removal of a mount, so only another one in its place counts.
        opens = frozenset(mount.text(1).removeprefix("/.pinfold-") for mount in answer.child(1).children(3))
        if answer.has(1):
            reply.adjustment = Adjustment(*_read_cpu(answer.child(1, 6, 2, 2)), env, opens=opens)
        return reply

    async def update(self, container: Container, requested: CpuResources) -> Reply:
        request = _hook_fields(container) | {3: resource_fields(requested)}
        answer, seconds = await self.call("UpdateContainer", request)
        return _reply(answer.children(1), seconds)

    async def stop(self, container: Container) -> Reply:
        answer, seconds = await self.call("StopContainer", _hook_fields(container))
        return _reply(answer.children(1), seconds)

    async def notify(self, method: str, subject: Container | Sandbox) -> Reply:
        """Send a hook that has no answer, such as StartContainer or StopPodSandbox."""
        request = _hook_fields(subject) if isinstance(subject, Container) else {1: pod_fields(subject)}
        if not self.own_methods:
            method, request = "StateChange", {1: EVENTS[method], 2: request[1], 3: request.get(2)}
        return Reply(seconds=(await self.call(method, request))[1])

    async def call(
        self, method: str, request: dict | bytes, *, service: str = "nri.pkg.api.v1alpha1.Plugin"
    ) -> tuple[Fields, float]:
        """Send anything, by field number. Gives the reply and the seconds that it took."""
        fields = {1: service, 2: method, 3: request, 4: self.nanoseconds_allowed}
        response, seconds = await self._link.call(encode(fields))
        if code := response.child(1).integer(1):
            raise HookError(code, response.child(1).text(2))
        return response.child(2), seconds

    async def _configure(self) -> None:
        runtime = self.runtime
        answer, _ = await self.call(
            "Configure", {2: runtime.name, 3: runtime.version, 6: runtime.nri_version}
        )
        mask = answer.integer(2) or 0x7FF
        assert mask <= 0x7FF, "an event that old runtimes do not know"
        self.subscribed = {name for name, event in EVENTS.items() if mask >> event - 1 & 1}

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._links.append(link := _Link(self, reader, writer))
        self._arrivals.put_nowait(link)


class _Link:
    def __init__(self, runtime: FakeRuntime, reader: asyncio.StreamReader, writer: asyncio.StreamWriter):
        self.writer = writer
        self.registration = asyncio.get_running_loop().create_future()
        self.reading = asyncio.create_task(self._read(reader))
        self._runtime = runtime
        self._stream_ids = itertools.count(1, 2)
        self.last_request = -1
        self._calls: dict[int, asyncio.Future] = {}

    async def call(self, request: bytes) -> tuple[Fields, float]:
        stream_id = next(self._stream_ids)
        answer = self._calls[stream_id] = asyncio.get_running_loop().create_future()
        sent = time.perf_counter()
        self._send(_PLUGIN_CHANNEL, stream_id, 1, request)
        await asyncio.wait([answer, self.reading], timeout=10, return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            if not self.reading.done():
                raise TimeoutError("the plugin did not answer")
            raise self.reading.exception() or ConnectionError("the plugin hung up")
        body, received = answer.result()
        return Fields(body), received - sent

    def respond(self, stream_id: int, response: dict) -> None:
        self._send(_RUNTIME_CHANNEL, stream_id, 2, encode(response))

    def _send(self, channel: int, stream_id: int, kind: int, body: bytes) -> None:
        message = struct.pack(">IIBB", len(body), stream_id, kind, 0) + body
        cuts = [0, *range(_READ_BUFFER, len(message), 4 << 20), len(message)]
        frames = (message[start:end] for start, end in itertools.pairwise(cuts))
        self.writer.write(b"".join(struct.pack(">II", channel, len(frame)) + frame for frame in frames))

    async def _read(self, reader: asyncio.StreamReader) -> None:
        async def frame() -> tuple[int, bytes]:
            channel, length = struct.unpack(">II", await reader.readexactly(8))
            return channel, await reader.readexactly(length)

        try:
            while True:
                channel, data = await frame()
                assert len(data) <= _READ_BUFFER, "the first frame overflows the runtime's buffer"
                length, stream_id, kind, _ = struct.unpack_from(">IIBB", data)
                body = data[10:]
                if len(body) < length:
                    same_channel, rest = await frame()
                    assert same_channel == channel
                    body += rest
                assert len(body) == length <= 4 << 20, "a message takes one or two frames of its own"
                assert (channel, kind) in ((_PLUGIN_CHANNEL, 2), (_RUNTIME_CHANNEL, 1))
                if kind == 2:
                    self._calls.pop(stream_id).set_result((body, time.perf_counter()))
                else:
                    self._serve(stream_id, Fields(body))
        except (asyncio.IncompleteReadError, ConnectionError):
            return
        finally:
            self.writer.close()

    def _serve(self, stream_id: int, request: Fields) -> None:
        assert stream_id % 2 == 1
        assert stream_id > self.last_request
        assert request.text(1) == "nri.pkg.api.v1alpha1.Runtime"
        self.last_request = stream_id
        if request.text(2) == "RegisterPlugin":
            self.registration.set_result((stream_id, request.child(3)))
            return
        assert request.text(2) == "UpdateContainers"
        self._runtime.unsolicited.put_nowait(_reply(request.child(3).children(1), 0.0))
        if self._runtime.update_response is not None:
            self.respond(stream_id, self._runtime.update_response)


def _hook_fields(container: Container, state: int = RUNNING) -> dict:
    return {1: pod_fields(container.sandbox), 2: container_fields(container, state)}


def _reply(updates: list[Fields], seconds: float) -> Reply:
    ids = [update.text(1) for update in updates]
    assert len(set(ids)) == len(ids), "a container is updated twice"
    return Reply(
        updates=[Update(update.text(1), *_read_cpu(update.child(2, 1, 2))) for update in updates],
        must_succeed=[update.text(1) for update in updates if not update.integer(3)],
        seconds=seconds,
    )


def _read_cpu(cpu: Fields) -> tuple[CpuSet, bool]:
    assert cpu.text(6) or cpu.has(2), "a change that sets nothing"
    assert not cpu.has(2) or cpu.child(2).integer(1) == -1
    return CpuSet.parse(cpu.text(6)), cpu.has(2)
