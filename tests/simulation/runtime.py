"""The container runtime, after containerd: its record of each container, the cgroups, and NRI."""

import asyncio
import os
import shutil
from dataclasses import dataclass, field
from functools import partial

from pinfold.nri import api_pb2 as api
from pinfold.nri.errors import NriError, StatusError
from testing.fake_runtime import cpu_shares
from tests.simulation.hardware import CGROUPS, parse_cpus, spell_cpus
from tests.simulation.process import CURRENT, GoneError

_HOOK_DEADLINE = 2.0
_NOTIFICATIONS = {"StopPodSandbox": 2, "PostCreateContainer": 5, "StartContainer": 6, "PostStartContainer": 7}
_NOTIFICATIONS["RemoveContainer"] = 11


@dataclass(eq=False)
class Container:
    id: str
    name: str
    pod: object
    claim: object  # The one that it names, or None.
    env: list
    quota: int
    directory: str
    cpus: str = ""  # In the runtime's record, which every update writes to the cgroup again.
    mems: str = ""
    told: str = ""  # What the agent last asked for, whether or not the runtime did it.
    is_running: bool = False
    was_pinned: bool = False
    upset_at: float = -10.0  # When it last got past the agent, through no fault of the agent's.
    has_lost_update: bool = False
    hugetlb: dict = field(default_factory=dict)

    def message(self):
        message = api.Container(id=self.id, name=self.name, pod_sandbox_id=self.pod.name)
        message.state = api.CONTAINER_RUNNING if self.is_running else api.CONTAINER_CREATED
        message.env.extend(entry.encode() for entry in self.env)
        message.linux.cgroups_path = f"{_cgroup_of(self.pod)}/{self.id}"
        cpu = message.linux.resources.cpu
        cpu.cpus, cpu.mems, cpu.quota.value = self.cpus, self.mems, self.quota
        cpu.shares.value = cpu_shares(self.pod.request if self.name == "app" else 0)
        for size, limit in self.hugetlb.items():
            message.linux.resources.hugepage_limits.add(page_size=size, limit=limit)
        return message


def _cgroup_of(pod):
    return f"/kubepods/besteffort/pod{pod.uid}" if pod.is_best_effort else f"/kubepods/{pod.name}"


def _pod_message(pod):
    message = api.PodSandbox(id=pod.name, name=pod.name, uid=pod.uid, namespace="default")
    message.linux.cgroup_parent = _cgroup_of(pod)
    message.linux.pod_resources.cpu.shares.value = cpu_shares(pod.request)
    return message


async def connect(_, handle):
    process = CURRENT.get()
    process.require_alive()
    if not process.world.runtime.is_up:
        raise NriError("no runtime serves an NRI socket")
    return Link(handle)


class Link:
    """Stands in for the plugin's ttrpc connection."""

    def __init__(self, handle):
        self.process = CURRENT.get()
        self.handle = handle
        self.closed = asyncio.Event()
        self._runtime = self.process.world.runtime
        self.process.at_death.append(self.close)

    async def serve(self, _):
        await self.closed.wait()
        self.process.require_alive()
        raise NriError("the runtime closed the NRI connection")

    def close(self):
        self.closed.set()
        self._runtime.forget(self)

    async def call(self, method, payload, timeout):
        self.process.require_alive()
        if method == "RegisterPlugin":
            self.process.world.spawn(self._runtime.admit(self))
        else:
            updates = self._runtime.hear(api.Updates.FromString(payload).update)
            await asyncio.wait([self.process.world.spawn(self._runtime.take_unsolicited(self, updates))])
        if self.closed.is_set():
            raise NriError(f"the NRI connection gave no answer to {method}")
        return b""


class Runtime:
    def __init__(self, world, *, is_new):
        self.containers = {}  # Those that it lists: from their creation to their end.
        self.sandboxes = {}  # Stopped ones too, until they are removed.
        self.is_up = True
        self.link = None  # Once it is synchronized.
        self.changed_at = 0.0  # When `link` last did.
        self._is_new = is_new
        self._world, self._story, self._disk = world, world.story, world.disk
        self._lock = asyncio.Lock()

    def cpuset(self, container):
        return parse_cpus(self._disk.text(f"{container.directory}/cpuset.cpus"))

    def pod_directory(self, pod):
        return f"{self._disk.root}/{CGROUPS}{_cgroup_of(pod)}"

    def is_idle(self, pod):
        return pod.is_best_effort and self._disk.text(f"{self.pod_directory(pod)}/cpu.idle") == "1"

    def forget(self, link):
        if self.link is link:
            self.link, self.changed_at = None, self._story.now

    def disconnect(self):
        if self.link:
            self.link.close()

    async def admit(self, link):
        def synchronized(reply):
            for container in self.containers.values():
                container.told = container.cpus
            self._world.oracle.note_synchronize(link.process)
            return self.hear(api.SynchronizeResponse.FromString(reply).update)

        async with self._lock:
            version = "v2.4.0" if self._is_new else "1.7.24"
            configuration = api.ConfigureRequest(runtime_name="containerd", runtime_version=version)
            try:
                await self._ask(link, "Configure", configuration)
                request = api.SynchronizeRequest(
                    pods=map(_pod_message, self.sandboxes.values()),
                    containers=[container.message() for container in self.containers.values()],
                )
                updates = await self._ask(link, "Synchronize", request, synchronized)
            except GoneError:
                return
            self._story.note("runtime", "synchronized")
            self.link, self.changed_at = link, self._story.now
            self._apply(updates)

    async def take_unsolicited(self, link, updates):
        await asyncio.sleep(self._story.latency() / 8)
        async with self._lock:
            if link is self.link:
                self._apply(updates)

    def hear(self, updates):
        for update in updates:
            if container := self.containers.get(update.container_id):
                container.told = update.linux.resources.cpu.cpus or container.told
        return updates

    def run_sandbox(self, pod):
        self.sandboxes[pod.name] = pod
        self._make_cgroup(self.pod_directory(pod), {"cpu.max": _cpu_max(pod.quota), "hugetlb.2MB.max": 0})
        if pod.is_best_effort:
            directory = self.pod_directory(pod)
            self._disk.put(f"{directory}/cpu.idle", 0)
            self._disk.put(f"{directory}/cpu.weight", 1)
            self._disk.kernel_files[f"{directory}/cpu.idle"] = partial(self._set_idle, directory)

    def _set_idle(self, directory, text):
        """The kernel forgets the weight."""
        if self._disk.text(f"{directory}/cpu.idle") != text.strip():
            self._disk.put(f"{directory}/cpu.weight", 0 if text.strip() == "1" else 100)
        self._disk.put(f"{directory}/cpu.idle", text)

    async def stop_sandbox(self, pod):
        await self._hook("StopPodSandbox", pod)
        shutil.rmtree(self.pod_directory(pod))

    async def start(self, container):
        """Raises StatusError if the agent refuses it."""

        def created(payload):
            reply = api.CreateContainerResponse.FromString(payload)
            self.hear(reply.update)
            self._world.oracle.judge_creation(container, reply.adjust.linux.resources.cpu.cpus)
            return reply

        if reply := await self._hook("CreateContainer", container.pod, container, created):
            self._set(container, reply.adjust.linux.resources)
            container.told = container.cpus
        else:
            self._story.fire("container created in a gap", container.id)
        await self._pause()
        self.containers[container.id] = container
        await self._hook("PostCreateContainer", container.pod, container)
        await self._pause()
        limit = container.hugetlb.get("2MB", "max")
        self._make_cgroup(container.directory, {"cpuset.mems": "", "hugetlb.2MB.max": limit})
        os.symlink("cpuset.cpus", f"{container.directory}/cpuset.cpus.effective")  # noqa: PTH211
        self._disk.put(f"{container.directory}/memory.max", "max")
        os.symlink("cpuset.mems", f"{container.directory}/cpuset.mems.effective")  # noqa: PTH211
        self._write_cgroup(container)
        if await self._hook("StartContainer", container.pod, container) is None:
            container.upset_at = self._story.now
        container.is_running = True
        self._story.note("runtime", f"{container.id} runs on {spell_cpus(self.cpuset(container))}")
        await self._hook("PostStartContainer", container.pod, container)

    async def resize(self, container):
        await self._hook("UpdateContainer", container.pod, container, self._updates)
        if container.has_lost_update:
            container.upset_at = self._story.now
        self._write_cgroup(container)
        self._story.note("runtime", f"{container.id} is resized, on {container.cpus}")

    async def stop(self, container):
        del self.containers[container.id]
        shutil.rmtree(container.directory)
        self._story.note("runtime", f"{container.id} has ended")
        await self._hook("StopContainer", container.pod, container, self._updates)
        self._world.spawn(self._remove(container))

    async def _remove(self, container):
        await asyncio.sleep(self._story.random.random())
        await self._hook("RemoveContainer", container.pod, container)

    async def _pause(self):
        await asyncio.sleep(self._story.latency() + self._story.strikes("slow runtime", 0.15))

    def _updates(self, payload):
        reply = api.Updates.FromString(payload)
        self.hear(reply.update)
        return reply

    async def _hook(self, method, pod, container=None, read=None):
        """Gives the reply, or None if no plugin gave one."""
        request = api.HookRequest(pod=_pod_message(pod), container=container and container.message())
        name, is_notification = method, method in _NOTIFICATIONS
        if is_notification and not self._is_new:
            event = _NOTIFICATIONS[method]
            request = api.StateChangeRequest(event=event, pod=request.pod, container=request.container)
            method = "StateChange"
        async with self._lock:
            if (link := self.link) is None:
                return None
            try:
                reply = await self._ask(link, method, request, read)
                if is_notification and self._story.strikes("repeated hook", 0.1, name):
                    await self._ask(link, method, request)
            except GoneError:
                return None
            if read:
                self._apply(reply.update)
            return reply

    async def _ask(self, link, method, request, read=None):
        """`read` sees the reply as the agent sends it, and so in the order of its unsolicited updates."""

        async def answer():
            payload = await link.handle(method, request.SerializeToString())
            return read(payload) if read else payload

        await asyncio.sleep(self._story.latency() / 8)
        if link.closed.is_set():
            raise GoneError
        try:
            reply = await link.process.call(answer(), _HOOK_DEADLINE)
        except GoneError:
            if link.process.is_alive:
                self._story.fail(1, f"the agent did not answer {method} in time, and was disconnected")
            raise
        except StatusError as error:
            if method != "CreateContainer":
                self._story.fail(4, f"{method} failed: {error}")
                raise GoneError from error
            raise
        await asyncio.sleep(self._story.latency() / 8)
        if link.closed.is_set():
            raise GoneError
        return reply

    def _apply(self, updates):
        for update in updates:
            if (container := self.containers.get(update.container_id)) is None:
                continue
            container.has_lost_update = self._story.strikes("dropped update", 0.2, container.id)
            if not container.has_lost_update:
                self._set(container, update.linux.resources)
                self._story.note("runtime", f"{container.id} is updated to {container.cpus}")
                if container.is_running:
                    self._write_cgroup(container)

    def _set(self, container, resources):
        container.cpus = resources.cpu.cpus or container.cpus
        container.mems = resources.cpu.mems or container.mems
        container.quota = resources.cpu.quota.value or container.quota
        container.hugetlb |= {each.page_size: each.limit for each in resources.hugepage_limits}

    def _make_cgroup(self, directory, files):
        os.mkdir(directory)  # noqa: PTH102
        for name, text in files.items():
            self._disk.put(f"{directory}/{name}", text)

    def _write_cgroup(self, container):
        directory, claim = container.directory, container.claim
        if claim and claim.is_relocatable and parse_cpus(container.cpus) != claim.cpus:
            container.was_pinned, container.upset_at = (
                False,
                self._story.now,
            )  # The record lags behind a move.
        if container.cpus or not container.is_running:  # An update leaves alone what the record lacks.
            self._disk.put(f"{directory}/cpuset.cpus", container.cpus or spell_cpus(self._world.cpus.all))
        self._disk.put(f"{directory}/cpu.max", _cpu_max(container.quota))
        if container.mems:
            self._disk.put(f"{directory}/cpuset.mems", container.mems)


def _cpu_max(quota):
    return f"{quota if quota > 0 else 'max'} 100000"
