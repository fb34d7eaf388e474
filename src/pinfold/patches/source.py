"""The patches that may reach this node, and what else their filters need to know."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field

import structlog

from pinfold.daemon.signal import wait_or_timeout
from pinfold.kube.client import ApiError, Client, Object
from pinfold.kube.informer import Informer, only_labels
from pinfold.kube.paths import CLASSES
from pinfold.kube.union import UnionInformer
from pinfold.patches.rules.parse import PatchError, parse_patch
from pinfold.patches.rules.patch import DEFINITION, PATCHES, Patch, field_selectors
from pinfold.slices.features import OLDEST_VERSION, parse_server_version

log = structlog.get_logger()

_RETRY_SECONDS = 2.0


@dataclass(frozen=True, slots=True)
class Snapshot:
    patches: tuple[Patch, ...] = ()
    # None: not known for now.
    labels: Mapping[str, str] | None = field(default_factory=dict)
    classes: Mapping[str, Object] | None = field(default_factory=dict)
    version: tuple[int, int] = OLDEST_VERSION


class PatchSource:
    """The node and the classes are watched only once a patch needs them."""

    def __init__(
        self, client: Client, node_name: str, changed: asyncio.Event, *, may_be_forbidden: bool = False
    ) -> None:
        self.snapshot: Snapshot | None = (
            None  # None until the patches are known. A failure leaves it as it is.
        )
        self._client = client
        self._node_name = node_name
        self._changed = changed
        self._patches = UnionInformer(
            client,
            PATCHES,
            field_selectors(node_name),
            optional=True,
            definition=DEFINITION,
            may_be_forbidden=may_be_forbidden,
            keep=_without_status,
        )
        own = {"fieldSelector": f"metadata.name={node_name}"}
        self._node = Informer(client, "/api/v1/nodes", own, keep=only_labels)
        self._classes = Informer(client, CLASSES)
        self._started: list[Informer] = []
        self._wake = asyncio.Event()
        for informer in (self._patches, self._node, self._classes):
            informer.changed = self._wake
        self._labels: Mapping[str, str] | None = None  # They outlast a Node that is being recreated.
        self._parsed: dict[str, Patch] = {}
        self._patches.listen(self._parse)
        self._version, self._version_at_epoch = OLDEST_VERSION, 0

    @property
    def problem(self) -> str | None:
        return next((informer.problem for informer in self._started if informer.problem), None)

    async def run(self) -> None:
        self._started.clear()
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._wake.clear()
                for informer in self._needed():
                    if informer not in self._started:
                        self._started.append(informer)
                        tasks.create_task(informer.run())
                knows_version = await self._learn_version()
                # A node or classes that cannot be listed hold up only the patches that need them.
                is_settled = all(one.synced.is_set() or one.has_failed for one in self._needed())
                if knows_version and is_settled and self._patches.synced.is_set():
                    self._take_snapshot()
                await wait_or_timeout(self._wake, None if knows_version else _RETRY_SECONDS)

    def _needed(self) -> list[Informer]:
        filters = [patch.filter for patch in self._parsed.values()]
        return [
            self._patches,
            *([self._node] if any(one.node_labels for one in filters) else ()),
            *([self._classes] if any(one.device_class for one in filters) else ()),
        ]

    async def _learn_version(self) -> bool:
        """It decides how many taints a device takes."""
        if self._parsed and self._version_at_epoch != (epoch := self._patches.epoch):
            try:
                self._version = parse_server_version(await self._client.get("/version"))
            except ApiError as error:
                log.debug("cannot read the server's version", error=str(error))
                await asyncio.sleep(error.retry_after)
                return False
            self._version_at_epoch = epoch
        return True

    def _parse(self, name: str) -> None:
        self._parsed.pop(name, None)
        if (item := self._patches.objects.get(name)) is not None:
            try:
                self._parsed[name] = parse_patch(item)
            except PatchError as error:  # The controller comes to the same end, and writes the status.
                log.warning("a ResourceSlicePatch is refused", patch=name, reason=str(error))

    def _take_snapshot(self) -> None:
        if node := self._node.objects.get(self._node_name):
            self._labels = node["metadata"]["labels"]
        snapshot = Snapshot(
            tuple(self._parsed[name] for name in sorted(self._parsed)),
            self._labels,
            dict(self._classes.objects) if self._classes.synced.is_set() else None,
            self._version,
        )
        if snapshot != self.snapshot:
            self.snapshot = snapshot
            self._changed.set()


def _without_status(item: Object) -> Object:
    names = ("name", "uid", "generation", "creationTimestamp")
    return {"metadata": {name: item["metadata"].get(name) for name in names}, "spec": item.get("spec")}
