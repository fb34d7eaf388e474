"""A local copy of a collection, kept current by list and watch."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextlib import aclosing

import structlog

from pinfold.daemon.backoff import Backoff
from pinfold.kube.client import ApiError, Client, Object, UnreadableError

# A quiet watch and a dead connection look alike, so after this long the watch is opened anew.
IDLE_TIMEOUT = 150.0
FIRST_PAUSE = 0.2
LONGEST_PAUSE = 10.0
_LONGEST_WATCH_SECONDS = 600
_EARLY_SECONDS = 1.0  # A watch that ends so long before its time was cut short.
_STEADY_AFTER = 30.0  # An attempt that lasted this long clears the back-off.
_DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"

log = structlog.get_logger()


class Informer:
    def __init__(
        self,
        client: Client,
        path: str,
        params: Mapping[str, str] | None = None,
        *,
        page_size: int | None = None,
        optional: bool = False,
        definition: str | None = None,
        may_be_forbidden: bool = False,
        keep: Callable[[Object], Object] | None = None,
    ) -> None:
        """Give `page_size` for a collection that grows with the cluster.

        An `optional` one counts as empty while the server answers 404. With `definition`, the name of its
        CustomResourceDefinition, that must be gone too.
        One that `may_be_forbidden` also counts as empty after a 403, unless it has ever been listed.
        `keep` gives the part of an object that matters; a change to the rest is told to nobody.
        """
        self.absence: str | None = None  # Why an optional collection counts as empty.
        self.objects: dict[str, Object] = {}  # By name, or by namespace/name.
        self.synced = asyncio.Event()  # Set after the first list.
        self.changed = asyncio.Event()  # Set on each change or list. The consumer clears it.
        self.epoch = 0  # Grows when the server may be another: at a list, and after a watch was cut short.
        self.resumed = asyncio.Event()  # Set when it grows, but for the first list. The consumer clears it.
        self.problem: str | None = f"{path} has not been listed yet"
        self.has_failed = False  # Whether any attempt has, so that nobody need wait for the first list.
        self._optional = optional
        self._definition = definition
        self._may_be_forbidden = may_be_forbidden
        self._keep = keep or _trimmed
        self._client = client
        self._path = path
        self._params = dict(params or {})
        self._version: str | None = None  # None: list first.
        self._is_cut_off = False
        self._is_unreached = False  # The server was away, to us or to a load balancer.
        self._stuck_at: str | None = (
            None  # The version after which a watch last brought an error or nonsense.
        )
        self._paging = {"limit": str(page_size)} if page_size else {}
        self._listeners: list[Callable[[str], None]] = []

    def listen(self, listener: Callable[[str], None]) -> None:
        """Have the key of each object told to `listener`: now, and whenever it comes, changes or goes.

        A listener that is given again is told all keys again, and later changes once.
        """
        for key in self.objects:
            listener(key)
        if listener not in self._listeners:
            self._listeners.append(listener)

    def _tell(self, keys: Iterable[str]) -> None:
        self.changed.set()
        for key in keys:
            for listener in self._listeners:
                listener(key)

    async def run(self) -> None:
        """Follow the server until cancelled. While it is away, `objects` keeps the last known state."""
        try:
            await self._follow()
        finally:  # Should it be run again, anything may have happened meanwhile.
            self.problem = f"{self._path} is not being watched"
            self._is_cut_off = self._is_unreached = True

    async def _follow(self) -> None:
        backoff, clock = Backoff(FIRST_PAUSE, LONGEST_PAUSE), self._client.clock
        while True:
            started, asked = clock.monotonic(), 0.0
            try:
                if self._version is None or (self._is_unreached and await self._is_server_behind()):
                    await self._list()
                await self._watch()
            except Exception as error:
                if await self._is_absent(error):
                    self._note_absence(error)
                else:
                    self._note_failure(error)
                asked = error.retry_after if isinstance(error, ApiError) else 0
            if clock.monotonic() - started >= _STEADY_AFTER:
                backoff.reset()
            await asyncio.sleep(asked + backoff.next() * self._jitter())

    def _jitter(self) -> float:
        return 0.5 + self._client.random() / 2

    def _note_failure(self, error: Exception) -> None:
        # A version that has expired is routine. One from the future follows a restore of etcd.
        if isinstance(error, ApiError) and (
            error.status == 410 or "Too large resource version" in str(error)
        ):
            self._version = None
            return
        if isinstance(error, UnreadableError) or not isinstance(error, ApiError):
            # The same version would bring the same event for ever, and only a list gets past it.
            if self._version == self._stuck_at:
                self._version = None
            self._stuck_at = self._version
        elif error.status != 429:
            self._is_cut_off = True
            self._is_unreached |= error.status in (0, 502)
        if not self.has_failed:
            self.has_failed = True
            if not self.synced.is_set():
                self.changed.set()
        if not isinstance(error, ApiError):
            self.problem = f"watching {self._path} failed: {error!r}"
            log.error("a watch failed", path=self._path, exc_info=error)
        else:
            if self.problem != str(error):
                log.warning("a watch failed", path=self._path, reason=str(error))
            self.problem = str(error)

    async def _is_absent(self, error: Exception) -> bool:
        status = error.status if isinstance(error, ApiError) else 0
        if status == 403:
            return self._may_be_forbidden
        if not (self._optional and status == 404):
            return False
        if self._definition is None or self.absence:
            return True
        # While a definition is being applied its objects can exist and not be served.
        try:
            await self._client.get(f"{_DEFINITIONS}/{self._definition}")
        except ApiError as answer:
            return answer.status == 404
        return False

    def _note_absence(self, error: Exception) -> None:
        self.problem = self._version = None
        if self.absence:
            return
        log.info("doing without a collection", path=self._path, reason=str(error))
        self.absence = str(error)
        keys = list(self.objects)
        self.objects.clear()
        self.synced.set()
        self._tell(keys)

    async def _is_server_behind(self) -> bool:
        """After a restore of etcd, a watch from our version would be accepted and stay silent."""
        listing = await self._client.get(self._path, self._params | {"limit": "1"})
        theirs, ours = listing["metadata"]["resourceVersion"], self._version or ""
        self._is_unreached = False
        return bool(theirs.isdecimal() and ours.isdecimal() and int(theirs) < int(ours))

    async def _list(self) -> None:
        self._adopt(*await self._read(self._params))

    async def _read(self, chosen: dict[str, str]) -> tuple[dict[str, Object], str]:
        """The objects, and the version at which they are so."""
        objects: dict[str, Object] = {}
        params = chosen | self._paging
        while True:
            listing = await self._client.get(self._path, params)
            objects.update((key_of(item), self._keep(item)) for item in listing.get("items") or ())
            if not (rest := listing["metadata"].get("continue")):
                return objects, listing["metadata"]["resourceVersion"]
            params["continue"] = rest

    def _adopt(self, objects: dict[str, Object], version: str) -> None:
        self._version = version
        keys = self.objects.keys() | objects.keys()
        self.objects.clear()
        self.objects.update(objects)
        self._begin_epoch()
        self._is_cut_off, self._is_unreached, self._stuck_at = False, False, None
        self._may_be_forbidden = False
        self.problem = self.absence = None
        self.synced.set()
        self._tell(keys)

    async def _watch(self) -> None:
        await self._stream(self._params, self._version or "", self._apply)

    async def _stream(
        self, chosen: dict[str, str], version: str, apply: Callable[[str, Object], None]
    ) -> bool:
        """One watch. False if it was cut short."""
        clock, seconds = self._client.clock, round(_LONGEST_WATCH_SECONDS * self._jitter())
        started = heard = clock.monotonic()
        params = chosen | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": str(seconds),
        }
        stream = self._client.stream(self._path, params, idle_timeout=IDLE_TIMEOUT, opened=self._note_opening)
        async with aclosing(stream) as events:
            async for event in events:
                if event["type"] == "ERROR":
                    raise self._error_of(event["object"])
                apply(event["type"], event["object"])
                heard = clock.monotonic()
        # A server that shuts down ends its watches with no error, and another may take the next at once.
        if clock.monotonic() < min(started + seconds, heard + IDLE_TIMEOUT) - _EARLY_SECONDS:
            self._is_cut_off = True
            return False
        return True

    def _begin_epoch(self) -> None:
        if self.epoch:
            self.resumed.set()
        self.epoch += 1

    def _note_opening(self) -> None:
        if self._is_cut_off:
            self._begin_epoch()
        if self.problem:
            self.changed.set()
        self.problem, self._is_cut_off = None, False

    def _error_of(self, status: Object) -> ApiError:
        code, wait = status.get("code", 0), (status.get("details") or {}).get("retryAfterSeconds", 0)
        failure = ApiError if code in (410, 429) else UnreadableError
        return failure(code, f"watching {self._path}: {status.get('message', status)}", wait)

    def _apply(self, kind: str, item: Object) -> None:
        if kind in ("ADDED", "MODIFIED"):
            if (kept := self._keep(item)) != self.objects.get(key_of(item)):
                self.objects[key_of(item)] = kept
                self._tell([key_of(item)])
        elif kind == "DELETED":
            self.objects.pop(key_of(item), None)
            self._tell([key_of(item)])
        self._version = item["metadata"]["resourceVersion"]


def only_labels(item: Object) -> Object:
    return {"metadata": {"labels": item["metadata"].get("labels") or {}}}


def _trimmed(item: Object) -> Object:
    """Half of a typical object, and an update without them leaves them as they are."""
    item["metadata"].pop("managedFields", None)
    return item


def key_of(item: Object) -> str:
    metadata = item["metadata"]
    name: str = metadata["name"]
    return f"{metadata['namespace']}/{name}" if metadata.get("namespace") else name
