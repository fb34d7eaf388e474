"""The writes that turn the slices on the server into the wanted ones."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Any, Literal

from pinfold.model.device import REPORT_ANNOTATION
from pinfold.model.errors import InputError
from pinfold.model.quantity import parse_quantity
from pinfold.slices.accounts import ACCOUNTS
from pinfold.slices.features import API_VERSION, KIND

Json = dict[str, Any]
Dates = dict[tuple[str, str, str, str], str]  # By device, key, value and effect.

_MAX_NAME = 253


@dataclass(frozen=True, slots=True)
class Write:
    """For an update or a delete, `body.metadata` has the `uid` and `resourceVersion` to insist on."""

    verb: Literal["create", "update", "delete"]
    body: Json


def slice_name(index: int, driver: str, node_name: str) -> str:
    """The scheduler tries slices in name order. A fixed name also makes a second create fail."""
    name = f"{index:05x}-{driver}-{node_name}"
    if len(name) <= _MAX_NAME:
        return name
    digest = hashlib.sha256(node_name.encode()).hexdigest()[:16]
    return f"{name[: _MAX_NAME - len(digest) - 1].rstrip('.-')}-{digest}"


def plan_writes(
    existing: Sequence[Json],
    specs: Sequence[Json],
    node_name: str,
    node_uid: str,
    report: str = "",
    accounts: str = "",
) -> list[Write]:
    """Carry the writes out in order, and plan again after any failure. `specs` comes from `slice_specs`."""
    driver, pool_name = specs[0]["driver"], specs[0]["pool"]["name"]
    ours = {
        item["metadata"]["name"]: item
        for item in existing
        if item["spec"].get("driver") == driver and item["spec"].get("nodeName") == node_name
    }
    # A pool's name cannot change, so slices of another pool can only go.
    pool = {name: item for name, item in ours.items() if item["spec"]["pool"]["name"] == pool_name}
    # Held back by a finalizer: the scheduler still sees these, and their names are still taken.
    leaving = {name for name, item in ours.items() if item["metadata"].get("deletionTimestamp")}

    names = _choose_names(set(pool) - leaving, leaving, len(specs), driver, node_name)
    wanted = dict(zip(names, specs, strict=True))
    generation = _generation(pool, wanted)
    owner = {"apiVersion": "v1", "kind": "Node", "name": node_name, "uid": node_uid, "controller": True}

    kept = wanted.keys() & pool.keys()
    deletes = [Write("delete", ours[name]) for name in sorted(ours.keys() - kept - leaving)]
    updates, creates = [], []
    for name, spec in wanted.items():
        stored = pool[name]["metadata"] if name in kept else {"name": name}
        metadata = stored
        for key, text in ((REPORT_ANNOTATION, report), (ACCOUNTS, accounts)):
            metadata = _annotated(metadata, key, text if name == names[0] else "")
        if name not in kept:
            creates.append(Write("create", _body(metadata, owner, spec, generation)))
        elif metadata != stored or not _is_current(pool[name], spec, generation, node_uid):
            updates.append(Write("update", _body(metadata, owner, spec, generation)))
    return deletes + updates + creates


def _annotated(metadata: Json, key: str, text: str) -> Json:
    annotations = dict(metadata.get("annotations") or {})
    if annotations.pop(key, "") == text:
        return metadata
    return {**metadata, "annotations": annotations | ({key: text} if text else {})}


def _choose_names(reusable: set[str], blocked: set[str], size: int, driver: str, node_name: str) -> list[str]:
    """Reuses slices whatever their names, such as dra-driver-cpu's, so the pool never disappears."""
    usual = {slice_name(index, driver, node_name) for index in range(size)}
    kept = sorted(reusable, key=lambda name: (name not in usual, name))[:size]
    taken = blocked.union(kept)
    unused = (name for index in count() if (name := slice_name(index, driver, node_name)) not in taken)
    return sorted([*kept, *islice(unused, size - len(kept))])


def _generation(pool: Mapping[str, Json], wanted: Mapping[str, Json]) -> int:
    """The highest on the server, or one more if the scheduler could otherwise see a mix of old and new."""
    if not pool:
        return 1
    highest = max(_generation_of(item) for item in pool.values())
    newest = {name: item["spec"] for name, item in pool.items() if _generation_of(item) == highest}
    wrong = [name for name, spec in newest.items() if name not in wanted or not _same(spec, wanted[name])]
    if not wrong:  # Complete, or on the way there: starting over after each interruption might never end.
        return highest
    complete = newest.keys() == wanted.keys() and all(
        spec["pool"].get("resourceSliceCount") == len(wanted) for spec in newest.values()
    )
    return highest if complete and len(wrong) == 1 else highest + 1


def _generation_of(item: Json) -> int:
    return int(item["spec"]["pool"].get("generation", 0))


def _is_current(item: Json, spec: Json, generation: int, node_uid: str) -> bool:
    owned = any(owner.get("uid") == node_uid for owner in item["metadata"].get("ownerReferences") or ())
    return owned and _generation_of(item) == generation and _same(item["spec"], spec)


def _body(metadata: Json, owner: Json, spec: Json, generation: int) -> Json:
    return {
        "apiVersion": API_VERSION,
        "kind": KIND,
        "metadata": {**metadata, "ownerReferences": [owner]},
        "spec": _at_generation(spec, generation),
    }


def _at_generation(spec: Json, generation: int) -> Json:
    return {**spec, "pool": {**spec["pool"], "generation": generation}}


def _same(stored: Json, wanted: Json) -> bool:
    """Equal but for the generation and the server's respelling."""
    stored, wanted = _at_generation(stored, 0), _at_generation(wanted, 0)
    return stored == wanted or _canonical(stored) == _canonical(wanted)


def _canonical(value: object, quantities: bool = False) -> object:
    """The server omits what is empty, dates taints, and rewrites quantities such as those of `capacity`."""
    if isinstance(value, dict):
        return {
            key: _canonical(item, quantities or key in ("capacity", "counters") or key.endswith("Multiplier"))
            for key, item in value.items()
            if item not in (None, [], {}) and key != "timeAdded"
        }
    if isinstance(value, list):
        return [_canonical(item, quantities) for item in value]
    if quantities and isinstance(value, str):
        try:
            return parse_quantity(value)
        except InputError:
            return value  # Not ours, so it differs and gets replaced.
    return value


def dates_in(specs: Iterable[Mapping[str, Any]]) -> Dates:
    return {key: taint["timeAdded"] for key, taint in _taints(specs) if taint.get("timeAdded")}


def add_dates(specs: Iterable[Mapping[str, Any]], known: Dates, now: str) -> None:
    """The server dates an undated taint anew, which restarts `tolerationSeconds`."""
    for key, taint in _taints(specs):
        taint["timeAdded"] = known.get(key, now)


def _taints(specs: Iterable[Mapping[str, Any]]) -> Iterator[tuple[tuple[str, str, str, str], dict[str, Any]]]:
    for spec in specs:
        for device in spec.get("devices") or ():
            for taint in device.get("taints") or ():
                yield (device["name"], taint["key"], taint.get("value", ""), taint["effect"]), taint
