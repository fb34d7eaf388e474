"""The Environment of one life of the agent: where the doubles join it."""

import asyncio
import contextlib
import logging
import random
import sys
from functools import partial

import structlog

from pinfold.daemon.clock import Clock
from pinfold.daemon.watches import Watches
from pinfold.environment import Environment, Sockets
from pinfold.kube.client import Client
from pinfold.kube.credentials import Credentials
from tests.simulation import admin
from tests.simulation.api_server import SERVER, Session
from tests.simulation.disk import GatedFiles
from tests.simulation.hardware import GatedResctrl
from tests.simulation.kubelet import Socket
from tests.simulation.process import CURRENT
from tests.simulation.runtime import connect

_EPOCH = 1_800_000_000


class VirtualClock(Clock):
    def __init__(self, story):
        self._story = story

    def monotonic(self):
        return self._story.uptime

    def time(self):
        return _EPOCH + self._story.now

    def time_ns(self):
        return int(self._story.now * 1e9)


@contextlib.asynccontextmanager
async def simulated_environment(process):
    world = process.world
    clock, chance = VirtualClock(world.story), random.Random(world.story.random.random())
    transport = partial(Session, world.api)
    async with Client(Credentials(SERVER), transport=transport, clock=clock, random=chance.random) as client:
        yield Environment(
            client=client,
            boot_id="boot",
            configz=world.kubelet.configz,
            clock=clock,
            files=GatedFiles(process),
            watches=Watches(clock),  # It hears no events, so the agent polls, by this clock.
            sockets=Sockets(
                grpc_server=Socket,
                is_served=lambda _: False,
                connect_nri=connect,
                serve_http=_serve_health,
                list_containers=_no_plugin_devices,
            ),
            token=lambda: chance.randbytes(32).hex(),
            random=chance.random,
            evaluate=admin.evaluate,
            resctrl=GatedResctrl,
        )


async def _no_plugin_devices(*_):
    return []


async def _serve_health(server, *_):
    CURRENT.get().health = server
    await asyncio.Event().wait()


def read_agents_log(*, in_full):
    structlog.configure(
        processors=[_read_log],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO if in_full else logging.ERROR),
        cache_logger_on_first_use=True,
    )


def _read_log(_, level, entry):
    error = entry.pop("exc_info", None)
    error = sys.exception() if error is True else error
    process = CURRENT.get()
    story = process.world.story
    if story.echo:
        story.echo(f"{'':9} log      {entry.pop('event')} {entry or ''}")
    if error and process.is_alive:  # It logs a traceback only for a defect of its own.
        story.fail(4, f"the agent has logged {error!r}")
        story.show(error)
    raise structlog.DropEvent
