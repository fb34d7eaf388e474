"""One driver's two sockets, and keeping it registered with the kubelet."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path

import structlog

from pinfold.daemon.clock import SYSTEM_CLOCK, Clock
from pinfold.daemon.signal import Signal
from pinfold.daemon.watches import NO_WATCHES, Watch, Watches
from pinfold.kubelet import api_pb2 as api
from pinfold.kubelet.server import Methods, SocketServer, unary
from pinfold.kubelet.service import SERVICES, DraService, Driver
from pinfold.model.errors import InputError, Problem, StopError
from pinfold.model.sources import Source

MAX_SOCKET_PATH = 107
CHECK_INTERVAL = 1.0
_CALM_CHECK_INTERVAL = 30.0  # No event tells that a directory above the sockets' was renamed.
# How long to stay unregistered before asking again. Asking while the kubelet is at it starts it over.
RETRY_AFTER_SILENCE = 30.0
RETRY_AFTER_REFUSAL = 5.0

log = structlog.get_logger()


class KubeletPlugin:
    """`kubelet_root` is as the kubelet names it, `local_kubelet_root` as this process finds it."""

    def __init__(
        self,
        driver_name: str,
        driver: Driver,
        *,
        kubelet_root: Path,
        local_kubelet_root: Path,
        grpc_server: Callable[[Path, Methods], SocketServer] = SocketServer,
        clock: Clock = SYSTEM_CLOCK,
        watches: Watches = NO_WATCHES,
    ) -> None:
        dra_socket = _dra_socket(driver_name)
        registration_socket = Path("plugins_registry", f"{driver_name}-reg.sock")
        self._name = driver_name
        self._clock = clock
        self._watches = watches
        self.changed = Signal()  # The kubelet has left, registered the driver, or refused to.
        self._endpoint = kubelet_root / dra_socket
        self._paths = [
            root / path
            for root in (kubelet_root, local_kubelet_root)
            for path in (registration_socket, dra_socket)
        ]
        self._dra = grpc_server(local_kubelet_root / dra_socket, DraService(driver, clock).methods())
        self._registration = grpc_server(
            local_kubelet_root / registration_socket,
            {
                "/pluginregistration.Registration/GetInfo": unary(self._get_info, api.Empty, api.PluginInfo),
                "/pluginregistration.Registration/NotifyRegistrationStatus": unary(
                    self._notify, api.RegistrationStatus, api.Empty
                ),
            },
        )
        self._dra.on_last_leave = self.changed.send
        self._socket_problem: str | None = "the kubelet plugin is not serving"
        self.has_listened = asyncio.Event()
        self._confirmed = False
        self._ever_confirmed = False
        self._refusal: str | None = None

    @property
    def registered(self) -> bool:
        return self.problem is None

    @property
    def problem(self) -> str | None:
        if self._socket_problem:
            return self._socket_problem
        if self._refusal:
            return f"the kubelet refused to register {self._name}: {self._refusal}"
        if not self._ever_confirmed:
            return Problem(
                f"the kubelet has not registered {self._name} yet",
                "if this lasts, check that it runs and watches the directory mounted at "
                f"{self._registration.path.parent}",
            )
        # Health stream or not, a kubelet stays connected to each driver that it has registered.
        if not self._dra.has_client:
            return Problem(f"the kubelet went away or cannot reach {self._endpoint}", "check that it runs")
        if not self._confirmed:
            return f"the kubelet has not registered {self._name} again yet"
        return None

    async def run(self) -> None:
        """Serve until cancelled."""
        for path in self._paths:
            _check_length(path)
        try:
            try:
                if await self._dra.resume() and await self._registration.resume():
                    self._confirmed = self._ever_confirmed = True  # To the agent that handed them over.
                else:
                    await self._dra.listen()  # The kubelet dials it as soon as it sees the other.
                    await self._ask_for_registration()
            except OSError as error:
                raise InputError(self._cannot_listen(error)) from error
            self._socket_problem = None
            self.has_listened.set()
            with self._watches.watch(f"{self._name} sockets", wakes=True) as watch:
                self.changed.connect(watch.stirred)
                await self._supervise(watch)
        finally:
            self._socket_problem = "the kubelet plugin has stopped"
            self._registration.close()
            self._dra.close()

    async def _supervise(self, watch: Watch) -> None:
        waiting_since = self._clock.monotonic()
        while True:
            if not self.registered:
                watch.stirred.set()
            was_calm = watch.is_calm
            await watch.pause(CHECK_INTERVAL, _CALM_CHECK_INTERVAL)
            now = self._clock.monotonic()
            if self.registered or was_calm:
                waiting_since = now
            if self.registered:
                await watch.renew(Source(str(one.path.parent)) for one in (self._dra, self._registration))
            overdue = now - waiting_since >= (RETRY_AFTER_REFUSAL if self._refusal else RETRY_AFTER_SILENCE)
            if overdue:
                log.warning("not registered with the kubelet", driver=self._name, reason=self.problem)
                waiting_since = now
            try:
                await self._repair(ask_again=overdue)
                self._socket_problem = None
            except OSError as error:
                self._socket_problem = self._cannot_listen(error)

    async def _repair(self, *, ask_again: bool) -> None:
        for server in (self._dra, self._registration):
            # Two drivers would fail every container's creation, and the other will not give way.
            if server.has_rival():
                raise StopError(
                    f"another process serves {server.path}; run only one {self._name} driver on a node"
                )
        if not self._dra.owns_file():
            log.warning("recreating a deleted socket", path=str(self._dra.path))
            await self._dra.listen()
        if ask_again or not self._registration.owns_file():
            await self._ask_for_registration()

    async def _ask_for_registration(self) -> None:
        """The kubelet drops a driver whose socket goes, and registers one whose socket appears."""
        self._confirmed = False
        await self._registration.listen()

    async def _get_info(self, _: api.Empty) -> api.PluginInfo:
        return api.PluginInfo(
            type="DRAPlugin", name=self._name, endpoint=str(self._endpoint), supported_versions=SERVICES
        )

    async def _notify(self, status: api.RegistrationStatus) -> api.Empty:
        self._confirmed = status.plugin_registered
        if status.plugin_registered:
            self._ever_confirmed, self._refusal = True, None
            log.info("registered with the kubelet", driver=self._name)
        else:
            self._refusal = status.error or "it gave no reason"
            log.error("the kubelet refused the registration", driver=self._name, reason=self._refusal)
        self.changed.send()
        return api.Empty()

    def _cannot_listen(self, error: OSError) -> str:
        return Problem(
            f"cannot create the kubelet sockets of {self._name}: {error}",
            "run as root, with the kubelet's plugins and plugins_registry directories mounted writable",
        )


def is_driver_running(driver_name: str, local_kubelet_root: Path, is_served: Callable[[Path], bool]) -> bool:
    """Whether some process serves this driver name. dra-driver-cpu takes no lock that would tell."""
    return is_served(local_kubelet_root / _dra_socket(driver_name))


def _dra_socket(driver_name: str) -> Path:
    return Path("plugins", driver_name, "dra.sock")


def _check_length(path: Path) -> None:
    if (length := len(os.fsencode(path))) > MAX_SOCKET_PATH:
        raise InputError(
            f"the socket path {path} takes {length} bytes and Linux allows {MAX_SOCKET_PATH}; "
            "use a shorter kubelet root directory or host root"
        )
