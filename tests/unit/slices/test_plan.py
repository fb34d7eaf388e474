import re
from copy import deepcopy
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinfold.model.cpuset import NO_CPUS
from pinfold.model.device import Device
from pinfold.slices.features import ServerFeatures
from pinfold.slices.layout import slice_specs
from pinfold.slices.plan import Write, plan_writes, slice_name

Json = dict[str, Any]
FIRST, SECOND, THIRD = (f"0000{n}-dra.cpu-n1" for n in range(3))


def specs(*sizes: int) -> list[Json]:
    """One slice for each size."""
    devices = [Device(f"d{n}", NO_CPUS, {"a": 0}, {"cpu": size}, True) for n, size in enumerate(sizes)]
    return slice_specs("dra.cpu", "n1", devices, ServerFeatures(version=(1, 34)))


class Server:
    """Stores slices with the API server's checks on names, versions and immutable fields."""

    def __init__(self, *sizes: int) -> None:
        self.slices: dict[str, Json] = {}
        self._version = 0
        if sizes:
            self.sync(specs(*sizes))

    def plan(self, wanted: list[Json], uid: str = "uid") -> list[Write]:
        return plan_writes(list(self.slices.values()), wanted, "n1", uid)

    def apply(self, write: Write) -> None:
        body = deepcopy(write.body)
        old = self.slices.pop(body["metadata"]["name"], None)
        assert (old is None) == (write.verb == "create")
        if old:
            assert body["metadata"]["resourceVersion"] == old["metadata"]["resourceVersion"]
            assert body["spec"]["pool"]["name"] == old["spec"]["pool"]["name"]
        if write.verb != "delete":
            self._version += 1
            body["metadata"]["resourceVersion"] = str(self._version)
            if not body["spec"]["devices"]:
                del body["spec"]["devices"]
            self.slices[body["metadata"]["name"]] = body

    def add(self, name: str, spec: Json, /, **pool: object) -> None:
        spec = {**spec, "pool": {**spec["pool"], **pool}}
        self.apply(Write("create", {"metadata": {"name": name}, "spec": spec}))

    def sync(self, wanted: list[Json], uid: str = "uid") -> list[tuple[str, str, int]]:
        writes = self.plan(wanted, uid)
        for write in writes:
            self.apply(write)
        assert self.plan(wanted, uid) == []
        return [(w.verb, w.body["metadata"]["name"], w.body["spec"]["pool"]["generation"]) for w in writes]

    def visible(self) -> list[Json] | None:
        """The devices in the scheduler's order, or None while the pool is incomplete."""
        pool = [
            item["spec"] for _, item in sorted(self.slices.items()) if item["spec"]["pool"]["name"] == "n1"
        ]
        highest = max((spec["pool"]["generation"] for spec in pool), default=0)
        newest = [spec for spec in pool if spec["pool"]["generation"] == highest]
        if {spec["pool"]["resourceSliceCount"] for spec in newest} != {len(newest)}:
            return None
        return devices_of(newest)


def devices_of(wanted: list[Json]) -> list[Json]:
    return [device for spec in wanted for device in spec.get("devices", [])]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ((), (4, 4), [("create", FIRST, 1), ("create", SECOND, 1)]),
        ((), (), [("create", FIRST, 1)]),
        ((4, 4), (4, 4), []),
        ((4, 4), (4, 2), [("update", SECOND, 1)]),
        ((4, 4), (2, 2), [("update", FIRST, 2), ("update", SECOND, 2)]),
        ((4,), (4, 4), [("update", FIRST, 2), ("create", SECOND, 2)]),
        ((4, 4), (4,), [("delete", SECOND, 1), ("update", FIRST, 2)]),
    ],
)
def test_generations(before: tuple[int, ...], after: tuple[int, ...], expected: list[object]) -> None:
    assert Server(*before).sync(specs(*after)) == expected


def test_slices_come_back_after_the_kubelet_deletes_them() -> None:
    server = Server(4, 4)
    del server.slices[FIRST]
    assert server.sync(specs(4, 4)) == [("create", FIRST, 1)]
    server.slices.clear()
    assert server.sync(specs(4, 4)) == [("create", FIRST, 1), ("create", SECOND, 1)]


def test_the_node_owns_its_slices_also_when_it_is_recreated() -> None:
    server = Server(4)
    server.slices[FIRST]["metadata"]["labels"] = {"team": "a"}
    assert server.sync(specs(4), uid="new") == [("update", FIRST, 1)]
    metadata = server.slices[FIRST]["metadata"]
    assert metadata["labels"] == {"team": "a"}
    assert metadata["ownerReferences"] == [
        {"apiVersion": "v1", "kind": "Node", "name": "n1", "uid": "new", "controller": True}
    ]


def test_the_peers_slice_is_updated_in_place() -> None:
    server = Server()
    server.add("n1-dra.cpu-x7k2p", specs(8)[0], generation=7)
    assert server.sync(specs(6)) == [("update", "n1-dra.cpu-x7k2p", 7)]
    assert server.sync(specs(6, 8)) == [("update", "n1-dra.cpu-x7k2p", 8), ("create", FIRST, 8)]
    assert server.visible() == devices_of(specs(6, 8))


@pytest.mark.parametrize(("spelling", "writes"), [("1k", 0), ("1e3", 0), ("1Ki", 1), ("junk", 1)])
def test_quantities_are_compared_by_value(spelling: str, writes: int) -> None:
    server = Server(1000)
    capacity = server.slices[FIRST]["spec"]["devices"][0]["capacity"]["cpu"]
    capacity["value"] = capacity["requestPolicy"]["default"] = spelling
    assert len(server.plan(specs(1000))) == writes


def test_duplicates_and_other_pools_go_but_other_owners_slices_stay() -> None:
    server = Server(4)
    spec = specs(4)[0]
    server.add("copy", spec)
    server.add("other-pool", spec, name="old", generation=9)
    server.add("other-driver", {**spec, "driver": "dra.net"})
    server.add("other-node", {**spec, "nodeName": "n2"})
    assert server.sync(specs(4)) == [("delete", "copy", 1), ("delete", "other-pool", 9), ("update", FIRST, 2)]


def test_a_slice_held_by_a_finalizer_is_outranked() -> None:
    server = Server(4, 4)
    server.slices[FIRST]["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    assert server.sync(specs(4, 4)) == [("update", SECOND, 2), ("create", THIRD, 2)]
    assert server.visible() == devices_of(specs(4, 4))


@pytest.mark.parametrize("stem", ["a" * 252, "a." * 126, "aa" + "a." * 125])
def test_names_fit_and_stay_distinct(stem: str) -> None:
    one, other = (slice_name(0, "dra.cpu", stem + end) for end in "xy")
    assert one != other
    assert len(one) <= 253
    assert all(re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?", label) for label in one.split("."))


some_specs = st.lists(st.integers(1, 2), max_size=3).map(lambda sizes: specs(*sizes))
leftovers = st.dictionaries(
    st.sampled_from([FIRST, SECOND, THIRD, "0-early", "n1-dra.cpu-late"]),
    st.tuples(some_specs, st.sampled_from(["n1", "n1", "old"]), st.integers(1, 3)),
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(leftovers, some_specs)
def test_converges_from_anything_at_one_write_per_plan(
    existing: dict[str, tuple[list[Json], str, int]], wanted: list[Json]
) -> None:
    server = Server()
    for name, (old, pool, generation) in existing.items():
        server.add(name, old[-1], name=pool, generation=generation)
    for _ in range(len(existing) + 2 * len(wanted)):
        for write in server.plan(wanted)[:1]:
            server.apply(write)
    assert server.plan(wanted) == []
    assert len(server.slices) == len(wanted)
    assert server.visible() == devices_of(wanted)


@settings(derandomize=True, deadline=None)
@given(some_specs, some_specs)
def test_the_scheduler_never_sees_a_mix(old: list[Json], new: list[Json]) -> None:
    server = Server()
    server.sync(old)
    for write in server.plan(new):
        server.apply(write)
        assert server.visible() in (None, devices_of(old), devices_of(new))
    assert server.visible() == devices_of(new)
