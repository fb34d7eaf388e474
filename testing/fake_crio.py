"""CRI-O with crun and systemd, where it differs from containerd. Its cgroups are plain files.

Written from the source of CRI-O 1.36 (`server/nri-api.go`, `server/container_*.go`, `internal/nri`) and crun.
"""

import asyncio
import contextlib
import copy
import itertools
import json
import shutil
from collections.abc import AsyncIterator, Iterable
from dataclasses import replace
from pathlib import Path

from pinfold.model.container import Container, Runtime, Sandbox, Update
from pinfold.model.cpuset import CpuSet
from testing.agent_rig import AgentRig
from testing.fake_runtime import FakeRuntime, HookError

CRIO = Runtime("cri-o", "1.36.3")
_QOS_SLICE = "kubepods.slice/kubepods-besteffort.slice"


class CriError(Exception):
    """The kubelet's call has failed."""


class FakeCrio:
    def __init__(self, rig: AgentRig, online: CpuSet) -> None:
        self.failing: set[str] = set()  # Containers for which `crun update` fails.
        self.logged: list[str] = []
        self.store: dict[str, Container] = {}  # Their specs, with the updates since CRI-O started.
        self._on_disk: dict[str, Container] = {}  # As they were created.
        self._rig, self._online = rig, online
        self._plugins: list[FakeRuntime] = []
        self._lock = asyncio.Lock()
        self._pids = itertools.count(1000)

    def pod(self, name: str, *, handler: str = "") -> Sandbox:
        """One with a handler is sandboxed. Only those have a pause container."""
        pid = next(self._pids) if handler else 0
        parent = f"kubepods-besteffort-pod{name}.slice"
        pod = Sandbox(f"sandbox{name}", f"uid-{name}", "default", name, parent, handler=handler, pid=pid)
        _make(self._pod_cgroup(pod), "")
        return pod

    async def admit(self) -> None:
        async with self.admitting():
            pass

    @contextlib.asynccontextmanager
    async def admitting(self) -> AsyncIterator[None]:
        """In the block a plugin has its list, but gets no hook yet. containerd leaves no such gap."""
        plugin = copy.copy(self._rig.runtime)  # It shares the socket, and gets a connection of its own.
        await plugin.register()
        async with self._lock:
            reply = await plugin.synchronize(list(self.store.values()))
            self._update(reply.updates, reply.must_succeed)
        yield
        self._plugins = sorted([*self._plugins, plugin], key=lambda one: one.plugin)

    def restart(self) -> None:
        """Updates were kept in memory alone, so the specs no longer agree with the cgroups."""
        self._rig.runtime.disconnect()
        self._plugins = []
        self.store = {id_: self._on_disk[id_] for id_ in self.store}

    async def ask(self, pod: Sandbox, id_: str, cdi_ids: Iterable[str] = ()) -> Container:
        """The first half of a creation: CDI, then the plugins. The container is in no list yet."""
        cdi_ids = list(cdi_ids)
        path, env = f"{pod.cgroup_parent}:crio:{id_}", self._rig.cdi_env(cdi_ids)
        spec = Container(id_, "app", pod, path, env=env, seals=self._unmountable(cdi_ids))
        async with self._lock:
            updates, must_succeed = [], []
            for plugin in self._subscribed("CreateContainer"):
                try:
                    reply = await plugin.create(spec)
                except HookError as error:
                    raise CriError(str(error)) from None  # No plugin hears that it has failed.
                except ConnectionError:
                    self._plugins.remove(plugin)
                    continue
                if adjustment := reply.adjustment:
                    assert not (adjustment.cpus and spec.resources.cpus), "two plugins set the cpuset"
                    spec = replace(_with_cpus(spec, adjustment.cpus), seals=spec.seals - adjustment.opens)
                updates += reply.updates
                must_succeed += reply.must_succeed
            self._update(updates, must_succeed)
        return spec

    async def finish(self, spec: Container) -> Container:
        """The second half. Unlike containerd, it makes the process, its cgroup and its mounts now."""
        if spec.seals:
            raise CriError(f"container create failed: cannot mount the seals {sorted(spec.seals)}")
        spec = replace(spec, pid=spec.sandbox.pid or next(self._pids))
        for directory in self._levels(spec):
            _make(directory, spec.resources.cpus)
        self.store[spec.id] = self._on_disk[spec.id] = spec
        await self._notify("PostCreateContainer", spec)
        return spec

    async def start(self, container: Container) -> CpuSet:
        """Gives the CPUs of its first instruction. No plugin can refuse it any more."""
        await self._notify("StartContainer", self.store[container.id])
        first = self.cpus(container)
        await self._notify("PostStartContainer", self.store[container.id])
        return first

    async def run(self, pod: Sandbox, id_: str, cdi_ids: Iterable[str] = ()) -> tuple[Container, CpuSet]:
        container = await self.finish(await self.ask(pod, id_, cdi_ids))
        return container, await self.start(container)

    async def exit(self, container: Container) -> None:
        spec = self.store.pop(container.id)
        for scope in self._levels(spec)[:1]:
            shutil.rmtree(scope)
        async with self._lock:
            for plugin in self._subscribed("StopContainer"):
                with contextlib.suppress(ConnectionError):
                    reply = await plugin.stop(spec)
                    self._update(reply.updates, reply.must_succeed)

    async def stop_pod(self, pod: Sandbox) -> None:
        """Here CRI-O is the stricter: a plugin's error fails the call."""
        for plugin in self._subscribed("StopPodSandbox"):
            await plugin.notify("StopPodSandbox", pod)
        shutil.rmtree(self._pod_cgroup(pod))

    def cpus(self, container: Container) -> CpuSet:
        """As cgroup v2 has it: a list that is empty, or has nothing of its parent's, gives the parent's."""
        cpus = self._online
        for directory in (self._pod_cgroup(container.sandbox), *self._levels(container)):
            cpus = cpus & CpuSet.parse((directory / "cpuset.cpus").read_text().strip()) or cpus
        return cpus

    def _update(self, updates: Iterable[Update], must_succeed: list[str]) -> None:
        """Only the given fields, and at once. One for an unknown container counts as done."""
        for update in updates:
            if update.container_id in self.failing:
                if update.container_id in must_succeed:
                    raise CriError("NRI update of containers failed")
            elif spec := self.store.get(update.container_id):
                self.store[spec.id] = _with_cpus(spec, update.cpus)
                for directory in self._levels(spec) if update.cpus else ():
                    (directory / "cpuset.cpus").write_text(str(update.cpus))

    async def _notify(self, method: str, container: Container) -> None:
        async with self._lock:
            for plugin in self._subscribed(method):
                try:
                    await plugin.notify(method, container)
                except HookError as error:
                    self.logged.append(str(error))
                    break
                except ConnectionError:
                    self._plugins.remove(plugin)

    def _subscribed(self, method: str) -> list[FakeRuntime]:
        return [plugin for plugin in self._plugins if method in plugin.subscribed]

    def _unmountable(self, cdi_ids: list[str]) -> frozenset[str]:
        """The resources whose CDI devices mount a source that is not there."""
        specs = [json.loads(path.read_bytes()) for path in (self._rig.root / "var/run/cdi").glob("*.json")]
        return frozenset(
            mount["containerPath"].removeprefix("/.pinfold-")
            for spec in specs
            for device in spec["devices"]
            if f"{spec['kind']}={device['name']}" in cdi_ids
            for mount in device["containerEdits"].get("mounts", ())
            if mount["containerPath"].startswith("/.pinfold-") and not Path(mount["hostPath"]).exists()
        )

    def _pod_cgroup(self, pod: Sandbox) -> Path:
        return self._rig.root / "sys/fs/cgroup" / _QOS_SLICE / pod.cgroup_parent

    def _levels(self, container: Container) -> list[Path]:
        scope = self._pod_cgroup(container.sandbox) / f"crio-{container.id}.scope"
        return [] if container.sandbox.pid else [scope, scope / "container"]


def _make(directory: Path, cpus: CpuSet | str) -> None:
    directory.mkdir(parents=True)
    (directory / "cpuset.cpus").write_text(str(cpus))
    (directory / "cpuset.cpus.effective").symlink_to("cpuset.cpus")


def _with_cpus(spec: Container, cpus: CpuSet) -> Container:
    return replace(spec, resources=replace(spec.resources, cpus=cpus or spec.resources.cpus))
