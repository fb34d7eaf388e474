"""Today's readers give every field of what the release stored."""

import json

import pytest

from tests.release import adapter, fixtures
from tests.release.adapter import LEDGER
from tests.release.scenes import cache, cluster, node, runtime
from tests.release.scenes.node import GIB, MIB
from tests.release.scenes.objects import PATCHES

NODES = ("node", *cache.MACHINES)
OBJECTS = fixtures.load("cluster")["objects"]


@pytest.fixture
def restored(tmp_path):
    def restore(name):
        fixtures.restore_files(name, tmp_path)
        return tmp_path

    return restore


def stored(name, pattern):
    """The records, less the header that says whether they still hold."""
    records = [
        json.loads(path.read_text()) for path in sorted((fixtures.FOLDER / name / LEDGER).glob(pattern))
    ]
    assert records
    return [{k: v for k, v in one.items() if k not in ("version", "bootId")} for one in records]


def fields(value, path=""):
    if isinstance(value, dict):
        return [found for key, inner in value.items() for found in fields(inner, f"{path}.{key}")]
    if isinstance(value, list) and all(isinstance(one, dict) for one in value):
        return [found for inner in value for found in fields(inner, path)]
    return [(path, value)]


@pytest.mark.parametrize(
    ("driver", "read", "names"),
    [
        ("dra.cpu", adapter.open_cpu_records, NODES),
        ("dra.memory", adapter.open_memory_records, ["node"]),
        ("dra.cache", adapter.open_cache_records, cache.MACHINES),
    ],
    ids=["cpu", "memory", "cache"],
)
def test_ledger_records(tmp_path, driver, read, names):
    seen = []
    for name in names:
        fixtures.restore_files(name, tmp_path / name)
        records = stored(name, f"{driver}_*.json")
        assert read(tmp_path / name) == records
        seen += fields(records)
    # A reader that left a field at its default would otherwise pass.
    assert {path for path, _ in seen} == {path for path, value in seen if value}


@pytest.mark.parametrize("name", NODES)
def test_records_give_the_same_cdi_specs_again(restored, name):
    root = restored(name)
    specs = {path: json.loads(path.read_text()) for path in (root / adapter.CDI).glob("dra.k8s.io-*.json")}
    assert len(specs) >= 4
    for path in specs:
        path.unlink()
    for read in (adapter.open_cpu_records, adapter.open_memory_records, adapter.open_cache_records):
        read(root)
    assert {path: unsealed(json.loads(path.read_text())) for path in specs} == specs


def unsealed(spec):
    """Without the seal, which each device of CPUs or memory has now."""
    resource = spec["kind"].partition("/")[2]
    for edits in (device["containerEdits"] for device in spec["devices"] if resource != "cache"):
        assert edits["mounts"].pop(0)["containerPath"] == f"/.pinfold-{resource}"
        if not edits["mounts"]:
            del edits["mounts"]
    return spec


def test_a_cdi_spec_stands_in_for_its_record(restored):
    root = restored("node")
    [record] = stored("node", "dra.cpu_uid-db.json")
    (root / LEDGER / "dra.cpu_uid-db.json").unlink()
    [grant] = [one for one in adapter.open_cpu_records(root) if one["uid"] == "uid-db"]
    kept = [
        [[share[key] for key in ("cpus", "token", "sharedPool")] for share in one["shares"]]
        for one in (grant, record)
    ]
    assert kept[0] == kept[1]


def test_users(restored):
    [record] = stored("node", "users")
    assert record["users"]["uid-batch"] == node.pod("batch")
    assert adapter.open_users(restored("node")) == record["users"]


def test_the_machine(restored):
    [record] = stored("node", "machine")
    assert record["cpus"][15] == [15, 14, 23, 1, 31, "e-core", 47]
    assert adapter.open_machine(restored("node"), adapter.machine_of(node.CPUS[:8])) == record


def test_the_carving(restored):
    [record] = stored("node", "carving")
    assert (
        adapter.open_carving(restored("node"))
        == record
        == {"singles": "9,13", "groups": ["6-7"], "vacated": "9,13"}
    )


@pytest.mark.parametrize(
    ("name", "pool", "ours"),
    [("node", 520, 3), ("resizing", 513, 3), ("resizing", 518, 6), ("resizing", 530, 8)],
)
def test_hugepages(restored, name, pool, ours):
    """The second record was written on the way from 3 pages to 8, in a pool that had 512."""
    root = restored(name)
    fixtures.write_files(root, node.host_files() | {node.POOL: str(pool)})
    assert adapter.open_hugepages(root, adapter.machine_of(node.CPUS)) == {(1, 2 * MIB): ours}


@pytest.mark.parametrize("name", cache.MACHINES)
def test_resctrl_records(restored, name):
    root = restored(name)
    [loans], [groups] = stored(name, "resctrl-loans.json"), stored(name, "resctrl-groups.json")
    assert (len(loans["loans"]), [*groups["groups"]]) == (4, ["pinfold-claim-0", "pinfold-claim-1"])
    assert adapter.open_loans(root) == loans["loans"]
    assert adapter.open_highest_bandwidths(root) == groups["highestBandwidths"] != {}
    for group, identity in groups["groups"].items():
        assert adapter.made_group(root, group, **identity)
        assert not adapter.made_group(root, group, identity["inode"] + 10, identity["marked"])


def journal(name, file):
    return json.loads((fixtures.FOLDER / name / runtime.JOURNAL / file).read_text())


def test_the_runtime_journal(tmp_path):
    attempts = {name: journal(name, "attempt.json") for name in ("runtime-failed", "runtime-killed")}
    for name, attempt in attempts.items():
        fixtures.restore_files(name, tmp_path / name)
        assert adapter.open_attempt(tmp_path / name) == attempt
    assert all(any(attempt[key] for attempt in attempts.values()) for key in attempts["runtime-failed"])

    fixtures.restore_files("runtime-required", tmp_path)
    added = {"required_plugins": ["theirs"], "tolerate_missing_plugins_annotation": None}
    assert (
        adapter.open_required_plugin(tmp_path) == journal("runtime-required", "required-plugin.json") == added
    )


def test_the_agents_report():
    [item] = [one for one in cluster.of_the_agent().values() if one["spec"]["driver"] == "dra.cpu"]
    written = json.loads(item["metadata"]["annotations"]["pinfold.dev/patches"])
    read = adapter.open_report(item)
    assert fixtures.losses(written, read) == []
    assert {key for entry in written["patches"].values() for key in entry} == read["patches"][
        "uid-gold"
    ].keys()
    assert written["orders"] == read["orders"] != []


def test_a_patch():
    assert adapter.open_patch(OBJECTS[f"{PATCHES}/everything"]) == {
        "dryRun": True,
        "priority": -7,
        "filter": {
            "deviceClassName": "dra.cpu",
            "driver": "dra.cpu",
            "pool": "n",
            "device": "cpudevnuma000",
            "nodeName": "n",
            "nodeSelector": {"example.com/rack": "r7"},
            "selectors": ['device.driver != ""', "true"],
            "cpus": "2-7",
        },
        "attributes": {
            "example.com/text": "a b",
            "example.com/number": -(1 << 40),
            "example.com/flag": True,
            "example.com/firmware": {"version": "1.2.3-rc.1"},
            "dra.net/numaNode": None,
        },
        "capacity": {},
        "taints": [
            ("example.com/reserved", "batch", "NoExecute"),
            ("kubernetes.io/offline", "trial", "NoSchedule"),
        ],
    }
    assert adapter.open_patch(OBJECTS[f"{PATCHES}/greedy"])["capacity"] == {"dra.cpu/cpu": 99}


def test_a_quota():
    """Its status is never read back: the claims are counted anew."""
    assert adapter.open_quota(OBJECTS[f"{cluster.QUOTAS}/team"]) == {
        "hard": {"cpu": 10, "memory": 32 * GIB, "hugepages-2Mi": GIB, "cache-ways": 4},
    }
