"""A program's life."""

import asyncio
import signal
from collections.abc import Coroutine

import structlog

from pinfold.daemon.logs import configure_logs

log = structlog.get_logger()


def run_until_signalled(program: Coroutine[None, None, None], verbosity: int) -> None:
    """SIGTERM and SIGINT cancel it."""
    configure_logs(verbosity)
    asyncio.run(_until_signalled(program))


async def _until_signalled(program: Coroutine[None, None, None]) -> None:
    serving = asyncio.create_task(program)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
    try:
        await serving
    except asyncio.CancelledError:
        log.info("stopped")
