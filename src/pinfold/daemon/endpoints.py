"""Health checks, metrics and pages of JSON over HTTP."""

import asyncio
import errno
from collections.abc import Awaitable, Callable, Collection, Mapping
from types import MappingProxyType

import structlog
from aiohttp import web

from pinfold.model.errors import InputError, PinfoldError
from pinfold.model.report import TOKEN_HEADER

log = structlog.get_logger()

Check = Callable[[], str | None]  # Gives the problem, if there is one.
Reader = Callable[[str], Awaitable[bytes]]  # Gives a page for a caller's token, or raises RefusedError.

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
        app = web.Application()
        app.router.add_get("/livez", self._livez)
        app.router.add_get("/healthz", self._healthz)
        app.router.add_get("/readyz", self._readyz)
        app.router.add_get("/metrics", self._scrape)
        app.router.add_get("/node{rest:.*}", self._page)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await _listen(runner, host, port)
            self.is_listening.set()
            await asyncio.Event().wait()
        finally:
            await runner.cleanup()

    async def _scrape(self, _: web.Request) -> web.Response:
        return web.Response(body=self._metrics(self.problems()), headers={"Content-Type": _TEXT_FORMAT})

    async def _page(self, request: web.Request) -> web.Response:
        if (read := self.pages.get(request.path)) is not None:
            token = request.headers.get(TOKEN_HEADER, "")
            try:
                return web.Response(body=await read(token), content_type="application/json")
            except RefusedError as error:
                return web.json_response({"message": str(error)}, status=error.status)
        # An agent that is still starting has no pages, and its checks say why.
        return web.Response(status=404) if self.pages or self.is_ready() else _report(self.problems())

    async def _livez(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _healthz(self, _: web.Request) -> web.Response:
        return _report({name: check() for name, check in self.checks.items() if name in self._vital})

    async def _readyz(self, _: web.Request) -> web.Response:
        return _report(self.problems())


def _report(problems: Mapping[str, str | None]) -> web.Response:
    text = "".join(f"{name}: {problem or 'ok'}\n" for name, problem in problems.items())
    return web.Response(status=503 if any(problems.values()) else 200, text=text)


async def _listen(runner: web.AppRunner, host: str, port: int) -> None:
    """A port in use is waited for: the process that we replace holds it until it has gone."""
    warned = False
    while True:
        site = web.TCPSite(runner, host or None, port)
        try:
            await site.start()
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise InputError(f"cannot listen on {host}:{port}: {error}; change --bind-address") from error
            await site.stop()
        else:
            return
        if not warned:
            log.warning(
                f"port {port} is in use, so health checks go unanswered; if that lasts, change --bind-address"
            )
            warned = True
        await asyncio.sleep(0.2)
