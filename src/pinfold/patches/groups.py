"""Other drivers' slices, in the groups that are patched together, with the patches that may reach each."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from pinfold.kube.client import PAGE_SIZE, Client, Object
from pinfold.kube.informer import Informer
from pinfold.kube.paths import SLICES
from pinfold.model.device import OWN_DRIVERS
from pinfold.model.errors import InputError
from pinfold.patches.driver_list import NOT_OURS, config_maps, drivers_in
from pinfold.patches.rules.foreign import GroupId, group_of
from pinfold.patches.rules.parse import parse_patch
from pinfold.patches.rules.patch import Patch
from pinfold.patches.rules.rewrite import Group, group_from
from pinfold.patches.slice_writes import blocks_apply
from pinfold.patches.view import View

Listener = Callable[[GroupId], None]


class Groups:
    def __init__(
        self, client: Client, namespace: str, config_map: str, *, published: Listener, revised: Listener
    ) -> None:
        """`published` is told of a change to a group's slices, and `revised` of one to its patches."""
        self.is_ready = asyncio.Event()
        self._published, self._revised = published, revised
        self._view = View(client, Informer(client, SLICES, NOT_OURS, page_size=PAGE_SIZE, keep=_digest))
        self._list = Informer(
            client, config_maps(namespace), {"fieldSelector": f"metadata.name={config_map}"}
        )
        self._list_key = f"{namespace}/{config_map}"
        self._informers = [self._list, *self._view.informers]
        self._patches: dict[str, Patch] = {}  # Those that set values.
        self._classes: dict[str, Object] = {}
        self._keys: dict[str, GroupId] = {}  # By slice.
        self._members: defaultdict[GroupId, set[str]] = defaultdict(set)

    @property
    def problem(self) -> str | None:
        return next((one.problem for one in self._informers if one.problem), None)

    @property
    def drivers(self) -> frozenset[str]:
        return drivers_in(self._list.objects.get(self._list_key, {}))

    @property
    def has_rules(self) -> bool:
        return self._view.rules_path is not None

    async def run(self) -> None:
        view = self._view
        async with asyncio.TaskGroup() as tasks:
            for informer in self._informers:
                tasks.create_task(informer.run())
            for informer in self._informers:
                await informer.synced.wait()
            view.patches.listen(self._patch_changed)
            view.classes.listen(self._class_changed)
            view.nodes.listen(self._node_changed)
            self._list.listen(self.revise_all)
            view.slices.listen(self._slice_changed)
            self.is_ready.set()
            await view.follow_rules_api(self.revise_all)

    def slices(self, key: GroupId) -> dict[str, Object]:
        """By name, each with its `spec`, its `version`, and whether it `blocks_apply`."""
        return {name: self._view.slices.objects[name] for name in self._members.get(key, ())}

    def group(self, key: GroupId, instead: Mapping[str, Object] | None = None) -> Group:
        """`instead` has specs that are not stored yet, by name. A driver must be listed to get patches."""
        specs = {name: item["spec"] for name, item in self.slices(key).items()} | dict(instead or {})
        patches = self._patches.values() if key.driver in self.drivers else ()
        reaching = [one for one in patches if _may_reach(one, key)]
        return group_from(specs, reaching, self._classes, self._view.labels)

    def revise_all(self, _: str = "") -> None:
        self._revise(self._members)

    def _revise(self, keys: Iterable[GroupId]) -> None:
        for key in keys:
            self._revised(key)

    def _slice_changed(self, name: str) -> None:
        if before := self._keys.pop(name, None):
            self._members[before].discard(name)
            if not self._members[before]:
                del self._members[before]
            self._published(before)
        item = self._view.slices.objects.get(name)
        if item and item["spec"]["driver"] not in OWN_DRIVERS:
            key = self._keys[name] = group_of(item["spec"])
            self._members[key].add(name)
            self._published(key)

    def _patch_changed(self, name: str) -> None:
        before = self._patches.pop(name, None)
        with contextlib.suppress(InputError):  # Its status says why.
            if (item := self._view.patches.objects.get(name)) and (patch := parse_patch(item)).has_values:
                self._patches[name] = patch
        if before != (now := self._patches.get(name)):
            self._keep_classes()
            self._revise(
                key for key in self._members for one in (before, now) if one and _may_reach(one, key)
            )

    def _class_changed(self, name: str) -> None:
        self._keep_classes()
        if name in self._classes:
            self.revise_all()

    def _keep_classes(self) -> None:
        """A class that is being applied again must not take its patches' values away."""
        known = self._classes | self._view.classes.objects
        named = {one.filter.device_class for one in self._patches.values()}
        self._classes = {name: known[name] for name in named & known.keys()}

    def _node_changed(self, name: str) -> None:
        if any(one.filter.node_labels for one in self._patches.values()):
            self._revise(key for key in self._members if key.node_name in ("", name))


def _digest(item: Object) -> Object:
    metadata = item["metadata"]
    return {
        "spec": item["spec"],
        "version": metadata["resourceVersion"],
        "blocks_apply": blocks_apply(metadata),
    }


def _may_reach(patch: Patch, key: GroupId) -> bool:
    """A slice without a node may name one for each device."""
    chosen = patch.filter
    return chosen.driver in ("", key.driver) and (
        not key.node_name or chosen.node_name in ("", key.node_name)
    )
