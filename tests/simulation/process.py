"""One life of the agent, and the gate that each of its writes passes."""

import asyncio
import contextvars
from dataclasses import dataclass

CURRENT = contextvars.ContextVar("process", default=None)  # None in the code of the world.
MOMENTS = ("before", "torn", "after")


class GoneError(Exception):
    """The peer died or hung up before it answered."""


@dataclass(frozen=True)
class Crash:
    write: int  # Counted from 0, over the whole run.
    moment: str  # A write that cannot be torn takes that for "after".


class Process:
    """Once it is dead its tasks unwind, but nothing that they do reaches the world."""

    def __init__(self, world):
        self.world = world
        self.is_alive = True
        self.health = None  # Its HealthServer.
        self.at_death = []
        self._tasks = {}

    def spawn(self, coroutine):
        context = contextvars.copy_context()
        context.run(CURRENT.set, self)
        task = asyncio.get_running_loop().create_task(coroutine, context=context)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    async def call(self, coroutine, patience=None):
        """A request from outside. It is cancelled when the caller's patience ends."""
        task = self.spawn(coroutine)
        await asyncio.wait([task], timeout=patience)
        if not task.done() or task.cancelled() or not self.is_alive:
            task.cancel()
            # grpclib cancels for its own deadline, and again when the client resets the stream.
            asyncio.get_running_loop().call_later(0.0001, task.cancel)
            raise GoneError
        return task.result()

    def kill(self):
        if self.is_alive:
            self.is_alive = False
            for task in list(self._tasks):
                task.cancel()
            for action in self.at_death:
                action()

    def require_alive(self):
        if not self.is_alive:
            raise asyncio.CancelledError

    def write(self, kind, what, whole, torn=None):
        """Do `whole`, unless this is the write to crash at."""
        self.require_alive()
        world, story = self.world, self.world.story
        is_fatal = world.crash is not None and world.crash.write == len(world.writes)
        world.writes.append((kind, what, torn is not None))
        if not is_fatal:
            story.note("agent", f"{kind}: {what}")
            return whole()
        moment = "after" if world.crash.moment == "torn" and not torn else world.crash.moment
        story.fired[f"crash {moment}"] += 1
        story.fire(f"crash at {kind}", f"({moment}) {what}")
        try:
            if moment != "before":
                (torn if moment == "torn" else whole)()
        finally:
            self.kill()
            raise asyncio.CancelledError
