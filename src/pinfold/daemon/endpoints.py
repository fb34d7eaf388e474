"""Health checks, metrics and pages of JSON over HTTP."""

import asyncio
import errno
from collections.abc import Awaitable, Callable, Collection, Mapping
from types import MappingProxyType

import msgspec
import structlog

from pinfold.http.server import Reply, serving
from pinfold.model.errors import InputError, PinfoldError
from pinfold.model.report import TOKEN_HEADER

log = structlog.get_logger()

Check = Callable[[], str | None]  # Gives the problem, if there is one.
Reader = Callable[[str], Awaitable[bytes]]  # Gives a page for a caller's token, or raises RefusedError.

_JSON = "application/json"
_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


class RefusedError(PinfoldError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Page:
    """JSON that is slow to make, and so is made at most once in `lifetime` seconds."""

    def __init__(self, prepare: Callable[[], Callable[[], bytes]], lifetime: float) -> None:
        """`prepare` runs on the event loop, and what it gives in a thread."""
        self._prepare, self._lifetime = prepare, lifetime
        self._made: asyncio.Future[bytes] | None = None

    async def body(self) -> bytes:
        if self._made is None:
            loop = asyncio.get_running_loop()
            self._made = loop.run_in_executor(None, self._prepare())
            self._made.add_done_callback(lambda _: loop.call_later(self._lifetime, self._forget))
        return await asyncio.shield(self._made)

    def _forget(self) -> None:
        self._made = None


class HealthServer:
    def __init__(
        self,
        vital: Collection[str],
        scrape: Callable[[Mapping[str, str | None]], bytes],
        failed_loops: Mapping[str, str] = MappingProxyType({}),
    ) -> None:
        """`/healthz` asks the `vital` checks, and `/readyz` all. `scrape` is told each check's problem."""
        self._failed_loops = failed_loops
        self._vital = vital
        self._metrics = scrape
        self.is_listening = asyncio.Event()
        self.checks: dict[str, Check] = {}
        self.pages: Mapping[str, Reader] = {}  # By path, under /node.

    def add_check(self, name: str, check: Check) -> None:
        """Checks of one name give the first of their problems."""
        earlier = self.checks.get(name)
        self.checks[name] = (lambda: earlier() or check()) if earlier else check

    def problems(self) -> dict[str, str | None]:
        """Of each check, and of each loop that has failed lately."""
        loops = {f"loop {name}": problem for name, problem in self._failed_loops.items()}
        return {name: check() for name, check in self.checks.items()} | loops

    def is_ready(self) -> bool:
        """Whether every check passes. A failed loop that none of them notices does not count."""
        return self.first_problem() is None

    def first_problem(self, besides: Collection[str] = ()) -> str | None:
        asked = ((name, check()) for name, check in self.checks.items() if name not in besides)
        return next((f"{name}: {problem}" for name, problem in asked if problem), None)

    async def run(self, host: str, port: int) -> None:
        """A port in use is waited for: the process that we replace holds it until it has gone."""
        warned = False
        while True:
            try:
                async with serving(self._answer, host, port):
                    self.is_listening.set()
                    await asyncio.Event().wait()
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    cause = f"cannot listen on {host}:{port}: {error}"
                    raise InputError(f"{cause}; change --bind-address") from error
            if not warned:
                cause = f"port {port} is in use, so health checks go unanswered"
                log.warning(f"{cause}; if that lasts, change --bind-address")
                warned = True
            await asyncio.sleep(0.2)

    async def _answer(self, path: str, headers: Mapping[str, str]) -> Reply:
        match path:
            case "/livez":
                return Reply(200, b"ok\n")
            case "/healthz":
                return _report({name: check() for name, check in self.checks.items() if name in self._vital})
            case "/readyz":
                return _report(self.problems())
            case "/metrics":
                return Reply(200, self._metrics(self.problems()), _TEXT_FORMAT)
        if (read := self.pages.get(path)) is not None:
            try:
                return Reply(200, await read(headers.get(TOKEN_HEADER.lower(), "")), _JSON)
            except RefusedError as error:
                return Reply(error.status, msgspec.json.encode({"message": str(error)}), _JSON)
        # An agent that is still starting has no pages, and its checks say why.
        is_starting = path.startswith("/node") and not (self.pages or self.is_ready())
        return _report(self.problems()) if is_starting else Reply(404)


def _report(problems: Mapping[str, str | None]) -> Reply:
    text = "".join(f"{name}: {problem or 'ok'}\n" for name, problem in problems.items())
    return Reply(503 if any(problems.values()) else 200, text.encode(errors="replace"))
