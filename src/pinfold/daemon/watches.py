"""Lets a loop leave out its readings of the host for as long as the kernel reports no change.

A loop renews its watch, and then reads. While the watch is calm, another reading would find the same. In any
doubt it is not calm, and the loop goes at its own pace.
"""

import asyncio
import contextlib
import math
import os
import socket
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import structlog

from pinfold.daemon import uevents
from pinfold.daemon.clock import SYSTEM_CLOCK, Clock
from pinfold.daemon.inotify import ENTRIES, ITSELF, OVERFLOW, WRITES, Event, Inotify
from pinfold.daemon.signal import wait_or_timeout
from pinfold.model.sources import HOTPLUG, Source, UnwatchableError

log = structlog.get_logger()

SWEEP_SECONDS = 600.0  # No calm lasts longer, in case of a change that has no event.
_RETRY_SECONDS = 60.0
_HOTPLUG_SECONDS = 5.0  # Older kernels update the cpusets only after the event.
_MOST_WATCHES = 2000  # All of root's processes share the kernel's limit, which can be as low as 8,192.
_SOURCES_IN_A_ROW = 16  # Hooks must not wait for all of them.


class _Interest(NamedTuple):
    files: tuple[bytes, ...]
    entries: bool

    def covers(self, event: Event) -> bool:
        if not event.name:
            return True
        return event.name.startswith(self.files) or (self.entries and bool(event.mask & ENTRIES))


class _Queue:
    """One inotify instance for many watches, since a user has few."""

    def __init__(self, *, wakes: bool) -> None:
        self.wakes = wakes
        self.watches: list[Watch] = []
        self._inotify: Inotify | None = None

    def add(self, path: str, mask: int) -> int:
        if self._inotify is None:
            self._inotify = Inotify()
            if self.wakes:
                asyncio.get_running_loop().add_reader(self._inotify.descriptor, self.deliver)
        return self._inotify.add(path, mask)

    def remove_unused(self, numbers: Iterable[int]) -> None:
        """The kernel would keep the watch of a cgroup that has been removed."""
        for number in numbers:
            if self._inotify and not any(number in watch.interests for watch in self.watches):
                self._inotify.remove(number)

    def deliver(self) -> None:
        for event in set(self._inotify.events()) if self._inotify else ():
            for watch in self.watches:
                interest = watch.interests.get(event.watch)
                if event.mask & OVERFLOW or (interest and interest.covers(event)):
                    watch.stirred.set()

    def close(self) -> None:
        if self._inotify:
            if self.wakes:
                asyncio.get_running_loop().remove_reader(self._inotify.descriptor)
            self._inotify.close()
            self._inotify = None


class _Hotplug:
    def __init__(self, clock: Clock) -> None:
        self.watches: set[Watch] = set()
        self._clock = clock
        self._socket: socket.socket | None = None
        self._settled_at = -math.inf

    def add(self, watch: "Watch") -> None:
        if self._socket is None:
            self._socket = uevents.listen()
            asyncio.get_running_loop().add_reader(self._socket, self._deliver, self._socket)
        self.watches.add(watch)
        if self._clock.monotonic() < self._settled_at:
            watch.stirred.set()

    def close(self) -> None:
        if self._socket:
            asyncio.get_running_loop().remove_reader(self._socket)
            self._socket.close()
            self._socket = None

    def _deliver(self, listener: socket.socket) -> None:
        if uevents.is_hotplug(listener):
            self._settled_at = self._clock.monotonic() + _HOTPLUG_SECONDS
            for watch in self.watches:
                watch.stirred.set()


class Watch:
    """For one loop. Without a queue it is never calm."""

    def __init__(self, name: str, clock: Clock, queue: _Queue | None, hotplug: _Hotplug) -> None:
        self.stirred = asyncio.Event()  # Its owner may set it too.
        self.interests: dict[int, _Interest] = {}  # By the kernel's number.
        self._name, self._clock, self._queue, self._hotplug = name, clock, queue, hotplug
        self._calm_until = self._retry_at = -math.inf
        self._problem: str | None = None

    @property
    def is_calm(self) -> bool:
        """Whether no source has changed since the last renewal began."""
        if self._queue is None:
            return False
        self._queue.deliver()
        return not self.stirred.is_set() and self._clock.monotonic() < self._calm_until

    async def renew(self, sources: Iterable[Source] | None) -> None:
        """Unless it is calm. Each source is watched before the next is asked for. None watches nothing."""
        if sources is None:
            self.release()
        if sources is None or self._queue is None or self.is_calm or self._clock.monotonic() < self._retry_at:
            return
        self.stirred.clear()
        self._calm_until, found = -math.inf, dict[int, _Interest]()
        try:
            for count, source in enumerate(sources, 1):
                self._add(self._queue, source, found)
                if len(found) > _MOST_WATCHES:
                    raise UnwatchableError(f"it would take over {_MOST_WATCHES} inotify watches")
                if count % _SOURCES_IN_A_ROW == 0:
                    await asyncio.sleep(0)
        except (OSError, ValueError, UnwatchableError) as error:
            if str(error) != self._problem:
                log.info("polling, for want of the kernel's events", watch=self._name, reason=str(error))
            self._problem, self._retry_at = str(error), self._clock.monotonic() + _RETRY_SECONDS
            self.release()
            return
        self._keep(found)
        self._calm_until = self._clock.monotonic() + SWEEP_SECONDS
        if self._problem:  # What was in the way may have only just ended, as a partition does by and by.
            self._problem = None
            self.stirred.set()

    async def pause(self, pace: float, longest: float = math.inf) -> None:
        """Until the next look of a loop that must see a change within `pace` seconds."""
        if not self.is_calm:
            await asyncio.sleep(self._clock.until_beat(pace))
            return
        await self.rest(longest)
        if self.stirred.is_set():
            await asyncio.sleep(pace / 2)  # Whoever is at work may finish first.

    async def rest(self, longest: float = math.inf) -> None:
        """While it is calm. Only for a watch that wakes."""
        if self.is_calm:
            now = self._clock.monotonic()
            seconds = self._calm_until - now if longest == math.inf else self._clock.until_beat(longest)
            await wait_or_timeout(self.stirred, seconds)

    def release(self) -> None:
        self._calm_until = -math.inf
        self._hotplug.watches.discard(self)
        self._keep({})

    def _keep(self, interests: dict[int, _Interest]) -> None:
        before, self.interests = self.interests, interests
        if self._queue:
            self._queue.remove_unused(before.keys() - interests.keys())

    def _add(self, queue: _Queue, source: Source, found: dict[int, _Interest]) -> None:
        if source == HOTPLUG:
            self._hotplug.add(self)
            return
        directory, files, entries = source

        def note(number: int, names: tuple[bytes, ...], with_entries: bool) -> None:
            old = found.get(number, _Interest((), False))
            found[number] = self.interests[number] = _Interest(old.files + names, old.entries or with_entries)

        # A cgroup's counters raise events too, many a second. So what wakes us watches single files.
        mask = ITSELF | ENTRIES * entries | WRITES * bool(files and not queue.wakes)
        try:
            note(queue.add(directory, mask), tuple(map(os.fsencode, files)), entries)
            for name in os.listdir(directory) if files and queue.wakes else ():  # noqa: PTH208
                if name.startswith(files):
                    note(queue.add(f"{directory}/{name}", ITSELF | WRITES), (), False)
        except (FileNotFoundError, NotADirectoryError):
            self._add(queue, Source(os.path.dirname(directory) or "."), found)  # noqa: PTH120
            if os.path.lexists(directory):  # It has come meanwhile.
                self.stirred.set()


class Watches:
    """With `listens` it asks the kernel, and must be closed. Otherwise no watch is ever calm."""

    def __init__(self, clock: Clock = SYSTEM_CLOCK, *, listens: bool = False) -> None:
        self._clock = clock
        self._queues = {wakes: _Queue(wakes=wakes) for wakes in (False, True) if listens}
        self._hotplug = _Hotplug(clock)

    @contextlib.contextmanager
    def watch(self, name: str, *, wakes: bool = False) -> Iterator[Watch]:
        """Unless it `wakes`, its events wait in the kernel until its loop asks whether it is calm."""
        queue = self._queues.get(wakes)
        watch = Watch(name, self._clock, queue, self._hotplug)
        watches = queue.watches if queue else []
        watches.append(watch)
        try:
            yield watch
        finally:
            watch.release()
            watches.remove(watch)

    def close(self) -> None:
        self._hotplug.close()
        for queue in self._queues.values():
            queue.close()


NO_WATCHES = Watches()
