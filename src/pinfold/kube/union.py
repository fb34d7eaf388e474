"""A local copy of the objects that meet any of several field selectors. The API server has no "or"."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import structlog

from pinfold.kube.client import ApiError, Client, Object
from pinfold.kube.informer import Informer, key_of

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
        await self._combine()  # The last attempt may have failed in it.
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
            if (kept := self._keep(item)) != part.objects.get(key_of(item)):
                part.objects[key_of(item)] = kept
                self._stirred.set()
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
        objects = _joined(views)
        if not all(view.items() <= objects.items() for view in (self.objects, *views)):
            objects = _joined(await self._catch_up())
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
            caught_up.append(objects := await self._read_at(part.params, newest) if view is None else view)
            if part.version < newest:
                part.objects, part.version = dict(objects), newest
        return caught_up


def _joined(views: Sequence[dict[str, Object]]) -> dict[str, Object]:
    return {key: item for view in views for key, item in view.items()}
