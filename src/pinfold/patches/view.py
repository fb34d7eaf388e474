"""The cluster's patches, slices and taint rules, as the controller's duties need them."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from pinfold.kube.client import PAGE_SIZE, Client, Object
from pinfold.kube.informer import Informer
from pinfold.model.device import OWN_DRIVERS
from pinfold.patches.rules.eviction import native_order
from pinfold.patches.rules.foreign import RULE_LABEL
from pinfold.patches.rules.originals import own_devices
from pinfold.patches.rules.patch import DEFINITION, NO_EXECUTE, PATCHES
from pinfold.patches.rules.report import Order, Report, read_report
from pinfold.slices.pool_accounts import slice_accounts

_GROUP = "/apis/resource.k8s.io"
# Each release serves DeviceTaintRules under another version, if at all.
_RULE_VERSIONS = ("v1", "v1beta2", "v1alpha3")


@dataclass(frozen=True, slots=True)
class OwnSlice:
    driver: str
    pool: str
    node_name: str
    report: Report
    native: tuple[Order, ...]  # Its NoExecute taints.


class View:
    def __init__(self, client: Client, slices: Informer | None = None) -> None:
        informer = partial(Informer, client, page_size=PAGE_SIZE)
        self.patches = informer(PATCHES, optional=True, definition=DEFINITION)
        self.slices = slices or informer(f"{_GROUP}/v1/resourceslices", keep=_digest)
        self.classes = informer(f"{_GROUP}/v1/deviceclasses")
        self.nodes = informer("/api/v1/nodes", keep=_node_digest)
        paths = [f"{_GROUP}/{version}/devicetaintrules" for version in _RULE_VERSIONS]
        ours = {"labelSelector": RULE_LABEL}
        self.rules = {path: informer(path, ours, optional=True, keep=_without_status) for path in paths}
        self.informers = [self.patches, self.slices, self.classes, self.nodes, *self.rules.values()]
        self.labels: dict[str, dict[str, str]] = {}  # By node.
        self.nodes.listen(self._keep_labels)

    def _keep_labels(self, name: str) -> None:
        if node := self.nodes.objects.get(name):
            self.labels[name] = node["metadata"]["labels"]
        else:
            self.labels.pop(name, None)

    @property
    def problem(self) -> str | None:
        return next((one.problem for one in self.informers if one.problem), None)

    @property
    def rules_path(self) -> str | None:
        return next((path for path, one in self.rules.items() if not one.absence), None)

    async def follow_rules_api(self, changed: Callable[[], None]) -> None:
        """Tells whenever `rules_path` changes. It is for one follower."""

        async def follow(event: asyncio.Event) -> None:
            path = self.rules_path
            while True:
                await event.wait()
                event.clear()
                if path != (path := self.rules_path):
                    changed()

        await asyncio.gather(*(follow(one.changed) for one in self.rules.values()))

    def served_rules(self) -> dict[str, Object]:
        path = self.rules_path
        return self.rules[path].objects if path else {}

    def own_slice(self, key: str) -> OwnSlice | None:
        own: OwnSlice | None = self.slices.objects.get(key, {}).get("own")
        return own

    def foreign_specs(self) -> Iterator[Object]:
        return (item["spec"] for item in self.slices.objects.values() if "spec" in item)

    async def synced(self) -> None:
        await asyncio.gather(*(one.synced.wait() for one in self.informers))


def _digest(item: Object) -> Object:
    """Of our own slices, which are most of a cluster's, only a few bytes are kept."""
    spec = item["spec"]
    if spec["driver"] not in OWN_DRIVERS:
        # As its driver gave it, so that what a patch writes there is no news.
        return {"spec": spec | {"devices": own_devices(spec.get("devices") or ())}}
    node_name = spec.get("nodeName", "")
    native = tuple(
        native_order(device["name"], taint)
        for device in spec.get("devices") or ()
        for taint in device.get("taints") or ()
        if taint["effect"] == NO_EXECUTE
    )
    if spec["pool"]["name"] != node_name:  # A kubelet may name any pool, and speaks only for its own node.
        return {"own": OwnSlice(spec["driver"], spec["pool"]["name"], node_name, Report(), ())}
    own = OwnSlice(spec["driver"], node_name, node_name, read_report(item), native)
    return {"own": own, "accounts": slice_accounts(item)}


def _node_digest(item: Object) -> Object:
    """Patches select by the labels, and placeholders need the rest."""
    return {
        "metadata": {"labels": item["metadata"].get("labels") or {}},
        "allocatable": item.get("status", {}).get("allocatable", {}),
        "unschedulable": item.get("spec", {}).get("unschedulable", False),
    }


def _without_status(item: Object) -> Object:
    names = ("name", "uid", "ownerReferences")
    return {"metadata": {name: item["metadata"].get(name) for name in names}, "spec": item["spec"]}
