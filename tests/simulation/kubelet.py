"""The kubelet's side of registration, prepare and unprepare."""

import asyncio
import json

from pinfold.kubelet import api_pb2 as api
from tests.simulation.api_server import NODE, SLICES, merged
from tests.simulation.hardware import spell_cpus
from tests.simulation.process import CURRENT, GoneError

_SERVICE = "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin"
_REGISTRATION = "/pluginregistration.Registration"
_PATIENCE = 45.0


class _Stream:
    """As much of grpclib's as a unary handler uses."""

    def __init__(self, request):
        self._request, self._reply = request, None

    async def answer(self, handler):
        await handler.func(self)
        return self._reply

    async def recv_message(self):
        return self._request

    async def send_message(self, reply):
        self._reply = reply


class Socket:
    """Stands in for the agent's gRPC server."""

    def __init__(self, path, methods):
        self.path, self.methods = path, methods
        self.process = CURRENT.get()
        self.has_client = False

    def owns_file(self):
        return True

    def has_rival(self):
        return False

    async def resume(self):
        return False

    async def listen(self):
        self.process.require_alive()
        self.process.world.kubelet.notice(self)

    def close(self):
        self.has_client = False

    async def call(self, method, request, patience=_PATIENCE):
        if not self.process.is_alive:
            raise GoneError
        return await self.process.call(_Stream(request).answer(self.methods[method]), patience)


class Kubelet:
    def __init__(self, world):
        self._world, self._story = world, world.story
        self._sockets = {}  # By the end of their path.
        self.reserve(world.setup.kubelet_reserves)

    def reserve(self, cpus):
        self.reserved = cpus
        api, count = self._world.api, len(self._world.setup.machine.online)
        status = {"capacity": {"cpu": str(count)}, "allocatable": {"cpu": str(count - len(cpus))}}
        status["daemonEndpoints"] = {"kubeletEndpoint": {"Port": 10250}}
        api.put("/api/v1/nodes", merged(api.items("/api/v1/nodes")[NODE], {"status": status}))

    async def configz(self, _):
        await asyncio.sleep(self._story.latency())
        return json.dumps({"kubeletconfig": {"reservedSystemCPUs": spell_cpus(self.reserved)}}).encode()

    def notice(self, socket):
        self._sockets[socket.path.parts[-2:]] = socket
        if socket.path.parent.name == "plugins_registry":
            self._world.spawn(self._register(socket))

    def restart(self):
        """It deletes the slices, and forgets which claims are prepared."""
        for name in list(self._world.api.items(SLICES)):
            self._world.api.remove(SLICES, name)
        for socket in list(self._sockets.values()):
            socket.has_client = False
            self.notice(socket)

    async def _register(self, socket):
        await asyncio.sleep(self._story.latency())
        try:
            info = await socket.call(f"{_REGISTRATION}/GetInfo", api.Empty())
            status = api.RegistrationStatus(plugin_registered=True)
            await socket.call(f"{_REGISTRATION}/NotifyRegistrationStatus", status)
        except GoneError:
            return
        self._sockets[info.name, "dra.sock"].has_client = True

    async def prepare(self, claim, driver):
        """True if it is prepared, False if it is refused, None without an answer."""
        if self._story.strikes("repeated prepare", 0.25, claim.name):
            self._world.spawn(self._prepare(claim, driver, self._story.random.random() ** 3 * 3))
        return await self._prepare(claim, driver)

    async def unprepare(self, claim, driver):
        if self._story.strikes("repeated unprepare", 0.25, claim.name):
            self._world.spawn(self._unprepare(claim, driver))
        if self._story.strikes("prepare overtaken by unprepare", 0.2, claim.name):
            self._world.spawn(self._prepare(claim, driver, self._story.latency()))
        return await self._unprepare(claim, driver)

    async def _prepare(self, claim, driver, delay=0.0):
        await asyncio.sleep(delay + self._story.latency())
        attempt = self._world.oracle.before_prepare(claim, driver)
        if (answer := await self._call("NodePrepareResources", claim, driver)) is None:
            return None
        self._world.oracle.judge_prepare(attempt, answer)
        return not answer.error

    async def _unprepare(self, claim, driver):
        await asyncio.sleep(self._story.latency())
        began = self._story.now
        if (answer := await self._call("NodeUnprepareResources", claim, driver)) is None:
            return None
        if answer.error and self._world.disk.failed_at < began:
            self._story.fail(3, f"{driver} cannot unprepare {claim.name}: {answer.error}")
        return not answer.error

    async def _call(self, method, claim, driver):
        story, socket = self._story, self._sockets.get((driver, "dra.sock"))
        if socket is None or not socket.has_client:
            return None
        story.note("kubelet", f"{method} {driver} {claim.name}")
        request = api.ClaimsRequest(claims=[api.Claim(namespace="default", name=claim.name, uid=claim.uid)])
        is_hasty = "cancelled call" in story.enabled and story.random.random() < 0.25
        try:
            patience = story.random.random() * 0.06 if is_hasty else _PATIENCE
            answer = (await socket.call(f"{_SERVICE}/{method}", request, patience)).claims[claim.uid]
        except GoneError:
            if socket.process.is_alive and is_hasty:
                story.fire("cancelled call", f"{method} {driver} {claim.name}")
            elif socket.process.is_alive:
                story.fail(2, f"{method} of {claim.name} got no answer in {_PATIENCE:g} s")
            return None
        story.note("kubelet", f"{method} {driver} {claim.name}: {answer.error or 'done'}")
        return answer
