"""A local copy of the objects that meet any of several field selectors. The API server has no "or"."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import structlog

from pinfold.daemon.backoff import Backoff
from pinfold.kube.client import ApiError, Client, Object, UnreadableError
from pinfold.kube.informer import FIRST_PAUSE, LONGEST_PAUSE, Informer, key_of

_PASSING = (0, 429, 500, 502, 503)  # The statuses of a list that may succeed if it is repeated.

log = structlog.get_logger()


@dataclass(slots=True)
class _Part:
    """What one selector gave at one version."""

    params: dict[str, str]
    objects: dict[str, Object]
    version: int


class UnionInformer(Informer):
    """Each selector has a watch, and any of them may lag.

    An edit that takes an object from one to another comes as a deletion here and an addition there, in either
    order. So a new object shows at once, but a change or a deletion only with all parts at one version.
    While the server refuses the selectors, it follows the whole collection.
    """

    def __init__(self, client: Client, path: str, field_selectors: Sequence[str], **options: Any) -> None:
        """The `options` are an Informer's, less `page_size`."""
        super().__init__(client, path, **options)
        self._selectors = [{"fieldSelector": selector} for selector in field_selectors]
        self._parts: list[_Part] = []  # Empty while it follows the whole collection.
        self._stirred = asyncio.Event()
        self._is_refused = False

    async def _list(self) -> None:
        first, *others = self._selectors
        try:
            objects, version = await self._read(first)
            parts = [_Part(first, objects, int(version))]
            parts += [_Part(one, await self._read_at(one, int(version)), int(version)) for one in others]
        except ApiError as error:
            if error.status != 400:
                raise
            listing = await self._read({})
            if not self._is_refused:
                log.warning("watching all objects, until you upgrade their CRD", reason=str(error))
            self._params, self._parts, self._is_refused = {}, [], True
            self._adopt(*listing)
        else:
            self._params, self._parts, self._is_refused = first, parts, False
            self._adopt(_joined([part.objects for part in parts]), version)

    async def _read_at(self, params: dict[str, str], version: int) -> dict[str, Object]:
        objects, _ = await self._read(
            params | {"resourceVersion": str(version), "resourceVersionMatch": "Exact"}
        )
        return objects

    def _note_failure(self, error: Exception) -> None:
        if self._parts and self._version and isinstance(error, ApiError) and error.status == 400:
            self._version = None  # The CRD has been rolled back.
        else:
            super()._note_failure(error)

    async def _watch(self) -> None:
        if not self._parts:
            await super()._watch()
            self._version = None  # An upgrade of the CRD ends its watches, so the selectors get another try.
            return
        self._stirred.set()  # The last attempt may have ended while it combined.
        # No TaskGroup: that loses a cancellation which comes just as one of its tasks fails.
        tasks = [*map(asyncio.create_task, (*map(self._watch_part, self._parts), self._keep_combined()))]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome

    async def _watch_part(self, part: _Part) -> None:
        """Until a watch is cut short."""
        while await self._stream(part.params, str(part.version), partial(self._apply_to, part)):
            pass

    def _apply_to(self, part: _Part, kind: str, item: Object) -> None:
        if (version := int(item["metadata"]["resourceVersion"])) <= part.version:
            return  # A list has overtaken the watch.
        if kind in ("ADDED", "MODIFIED"):
            if (kept := self._keep(item)) != part.objects.get(key := key_of(item)):
                part.objects[key] = kept
                self._stirred.set()
                if key not in self.objects:  # It waits for no list, not even one that is under way.
                    self.objects[key] = kept
                    self._tell([key])
        elif kind == "DELETED":
            part.objects.pop(key_of(item), None)
            self._stirred.set()
        part.version = version
        self._version = str(max(one.version for one in self._parts))

    async def _keep_combined(self) -> None:
        while True:
            await self._stirred.wait()
            await self._combine()

    async def _combine(self) -> None:
        self._stirred.clear()
        views = [part.objects for part in self._parts]
        if _joined(views) == self.objects and all(view.items() <= self.objects.items() for view in views):
            return
        known = set(self.objects)
        objects = _joined(await self._catch_up())
        for key in self.objects.keys() - known:  # These came meanwhile, and have stirred up another round.
            if objects.setdefault(key, self.objects[key]) != self.objects[key]:
                return  # That round will tell which of the two is the later.
        keys = [key for key in self.objects | objects if self.objects.get(key) != objects.get(key)]
        self.objects.clear()
        self.objects.update(objects)
        if keys:
            self._tell(keys)

    async def _catch_up(self) -> list[dict[str, Object]]:
        """Every part as it was at the version of the newest. The watches go on meanwhile."""
        newest = max(part.version for part in self._parts)
        views = [dict(part.objects) if part.version == newest else None for part in self._parts]
        caught_up = []
        for part, view in zip(self._parts, views, strict=True):
            caught_up.append(objects := await self._keep_reading(part, newest) if view is None else view)
            if part.version < newest:
                part.objects, part.version = dict(objects), newest
        return caught_up

    async def _keep_reading(self, part: _Part, version: int) -> dict[str, Object]:
        """To raise would end the watches, and a busy server's new objects would wait too."""
        backoff, has_failed = Backoff(FIRST_PAUSE, LONGEST_PAUSE), False
        while True:
            try:
                objects = await self._read_at(part.params, version)
            except ApiError as error:
                if error.status not in _PASSING or isinstance(error, UnreadableError):
                    raise
                self._note_failure(error)
                has_failed = True
                await asyncio.sleep(error.retry_after + backoff.next() * self._jitter())
            else:
                if has_failed:
                    self._note_opening()
                return objects


def _joined(views: Sequence[dict[str, Object]]) -> dict[str, Object]:
    return {key: item for view in views for key, item in view.items()}
