"""Today's programs, started on what the release left, go on where it stopped."""

import asyncio
import json
import os
from pathlib import Path

import pytest

from tests.release import adapter, fixtures
from tests.release.adapter import LEDGER, NODE_NAME, HookError, until
from tests.release.changes import unexplained
from tests.release.program import pinfold_beside
from tests.release.scenes import cache, cluster, node, objects, runtime
from tests.release.scenes.node import CGROUPS, CLAIMS, MIB
from tests.release.scenes.objects import PATCHES, SLICES

LEFT = fixtures.load("node")
CONTAINERS = {one["id"]: one for one in LEFT["running"]}
POOL_CPUS = "0-1,5-7,11-12"


async def settles(differences):
    """Wait until there are none. A failure shows those that stay."""
    for _ in range(150):
        if not differences():
            return
        await asyncio.sleep(0.2)
    pytest.fail("\n".join(differences()))


def restarted(described, **changes):
    return adapter.container_of(described | {"id": f"{described['id']}-again"} | changes)


def published(rig):
    return objects.devices_in(rig.api.items(SLICES))


def reports(slices):
    annotations = {one["spec"]["driver"]: one["metadata"].get("annotations", {}) for one in slices}
    return {driver: json.loads(one.get("pinfold.dev/patches", "{}")) for driver, one in annotations.items()}


def metadata_files(root):
    """Their documents, less the count of their rewrites."""
    files = fixtures.files_in(root, "var/lib/kubelet/plugins")
    documents = {
        path: [*map(json.loads, text.splitlines())] for path, text in files.items() if "-metadata/" in path
    }
    for document in (one for each in documents.values() for one in each):
        del document["metadata"]["generation"]
    return documents


def files_of_claims(root):
    return [path for path, text in fixtures.files_in(root, *node.STORED).items() if "uid-" in path + text]


async def prepared_again(rig, claim):
    return {driver: await adapter.prepare(rig, driver, claim) for driver in objects.drivers_of(claim)}


async def release(rig, claims):
    for claim in claims:
        rig.api.remove(objects.claim_path(claim))
        for driver in objects.drivers_of(claim):
            await adapter.unprepare(rig, driver, claim)


async def test_containers_keep_their_grants_and_get_them_again():
    async with node.restored() as (rig, moved):
        assert moved == {}
        for name, claim in CLAIMS.items():
            assert await prepared_again(rig, claim) == LEFT["prepared"][name]

        charged = 14 * MIB if "memory_hugetlb_accounting" in Path("/proc/self/mounts").read_text() else 0  # noqa: ASYNC240
        assert {name: await adapter.create(rig, restarted(one)) for name, one in CONTAINERS.items()} == {
            "legacy-app": {"cpus": "14-15", "mems": "", "memory": 0},
            "db-main": {"cpus": "8-9", "mems": "1-2", "memory": 1536 * MIB + charged},
            "db-helper": {"cpus": "0-1,5-7,10-12", "mems": "", "memory": 0},
            "left-app": {"cpus": "2-3", "mems": "0", "memory": 256 * MIB},
            "right-app": {"cpus": "2-3", "mems": "0", "memory": 256 * MIB},
            "watch-app": {"cpus": POOL_CPUS, "mems": "", "memory": 0},
            "web-app": {"cpus": POOL_CPUS, "mems": "", "memory": 0},
        }
        with pytest.raises(HookError, match="shop/batch"):
            await adapter.create(rig, restarted(LEFT["ended"], id="other-app", pod=node.pod("other")))
        assert (await adapter.create(rig, restarted(LEFT["ended"])))["cpus"] == "4"
        assert "LedgerDamaged" not in rig.log()


async def test_slices_reports_statuses_and_metadata_come_out_as_they_were():
    def forget(root, api):
        """Or an agent that wrote nothing would pass. The dates of taints and of eviction orders stay."""
        for one in api.items(SLICES):
            one["spec"]["devices"] = [
                {"name": d["name"], "taints": d.get("taints", [])} for d in one["spec"]["devices"]
            ]
        for claim in CLAIMS.values():
            api.put(objects.claim_path(claim), claim)
        for path in metadata_files(root):
            if "_legacy/" not in path:  # An adopted claim keeps its file as it is.
                (root / path).unlink()

    def grants(claims):
        entries = ((one, entry) for one in claims for entry in one["status"].get("devices", ()))
        return {
            f"{one['metadata']['name']}/{entry['device']}/{entry.get('shareID')}": entry["data"]
            for one, entry in entries
        }

    slices = cluster.of_the_agent().values()
    released = {
        "devices": objects.devices_in(slices),
        "reports": reports(slices),
        "grants": grants(LEFT["objects"][objects.claim_path(one)] for one in CLAIMS.values()),
        "metadata": metadata_files(fixtures.FOLDER / "node"),
    }
    assert [len(part) for part in released.values()] == [11, 2, 11, 11]
    async with node.restored(forget) as (rig, _):

        def now():
            return {
                "devices": published(rig),
                "reports": reports(rig.api.items(SLICES)),
                "grants": grants(rig.api.items(cluster.CLAIMS)),
                "metadata": metadata_files(rig.root),
            }

        await settles(lambda: unexplained("node", released, now()))
        assert published(rig).keys() == released["devices"].keys()


async def test_offline_cpus_stay_out_of_the_pool_while_the_api_server_is_away():
    async with node.restored(lambda _, api: setattr(api, "is_down", True)) as (rig, moved):
        assert moved == {}
        assert (await adapter.create(rig, restarted(CONTAINERS["web-app"])))["cpus"] == POOL_CPUS


async def test_a_cpu_that_was_unplugged_in_the_gap_keeps_its_place():
    def unplug(root, api):
        fixtures.write_files(root, {"sys/devices/system/cpu/present": "0-15"})

    async with node.restored(unplug, [cpu for cpu in node.CPUS if cpu["id"] != 11]) as (rig, _):
        await until(lambda: "dra.cpu/cpudevnuma001-cpu011" in published(rig), 30)
        attributes = published(rig)["dra.cpu/cpudevnuma001-cpu011"]["attributes"]
        ids = [
            attributes[f"dra.cpu/{name}ID"]["int"]
            for name in ("cpu", "core", "cacheL3", "numaNode", "socket")
        ]
        assert ids == [11, 45, 22, 1, 31]


async def test_release_gives_back_files_pages_and_limits():
    def note(root, api):
        for folder, notes in LEFT["notes"].items():
            for name, text in notes.items():
                try:
                    os.setxattr(root / folder, name, text.encode())
                except OSError as error:
                    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no extended attributes: {error}")

    def value(path):
        return (rig.root / path).read_text().strip()

    async with node.restored(note) as (rig, _):
        # A debug container would gain by the lifted quota of its pod, which only the note remembers.
        await adapter.create(rig, restarted(CONTAINERS["left-app"], name="debug", env={}, quota=0))
        await rig.runtime.notify(
            "StartContainer", restarted(CONTAINERS["left-app"], name="debug", env={}, quota=0)
        )
        await until(lambda: value(f"{CGROUPS}/kubepods/pod-left/cpu.max").startswith("200000"), 30)

        for described in (one for name, one in CONTAINERS.items() if name != "web-app"):
            await rig.runtime.stop(container := adapter.container_of(described))
            await rig.runtime.notify("RemoveContainer", container)
        assert len(files_of_claims(rig.root)) > 30
        await release(rig, CLAIMS.values())
        wanted = {
            node.POOL: "512",
            f"{CGROUPS}/kubepods/hugetlb.2MB.max": str(1024 * MIB),
            f"{CGROUPS}/kubepods/pod-web/web-app/cpuset.cpus": "0-8,10-12,14-15",
        }
        await settles(lambda: fixtures.losses(wanted, {path: value(path) for path in wanted}))
        await settles(lambda: files_of_claims(rig.root))
        assert not (rig.root / LEDGER / "hugepages.json").exists()


async def test_uncordon_finds_the_releases_cordon():
    async with node.restored() as (rig, _):
        [cordon] = [path for path in LEFT["objects"] if path.startswith(f"{PATCHES}/cordon-{NODE_NAME}-")]
        await pinfold_beside("uncordon", *node.CORDON, "--kubeconfig", rig.root / "kubeconfig")
        assert cordon not in rig.api.objects
        await until(lambda: not published(rig)["dra.memory/hugepages-2m-numa000"].get("taints"), 30)


@pytest.mark.parametrize("machine", cache.MACHINES)
async def test_cache_claims_keep_their_ways_and_give_them_back(machine):
    left = cache.recorded(machine)
    async with cache.restored(machine) as (rig, resctrl):
        assert cache.groups_in(resctrl) == left["groups"]
        for path, claim in left["claims"].items():
            assert await prepared_again(rig, claim) == left["prepared"][path]
        assert cache.groups_in(resctrl) == left["groups"]

        await release(rig, left["claims"].values())
        lent = {name: {"schemata": group["schemata"]} for name, group in left["unclaimed"].items()}
        assert fixtures.losses(lent, left["groups"]) != []
        await settles(lambda: fixtures.losses(lent, cache.groups_in(resctrl)) + files_of_claims(rig.root))


async def test_the_controller_keeps_its_rules_books_and_templates():
    released = fixtures.load("cluster")
    left = released["objects"]
    statuses = {path: item["status"] for path, item in left.items() if path.startswith(PATCHES)}
    blank = {path: left[path] | {"status": {}} for path in statuses}
    async with cluster.controller(cluster.of_the_agent() | left | blank) as running:
        api = running.api
        await settles(
            lambda: unexplained("cluster", statuses, {path: api.objects[path]["status"] for path in blank})
        )

        # Of 10 CPUs, one claim holds 3. The 2 in reserve are for a claim that was never stored.
        refused = await running.review("quota", cluster.wanting("large", 8, "1Mi"))
        assert "requested 8, used 3, limited to 10" in refused["status"]["message"]
        assert (await running.review("quota", cluster.wanting("fits", 7, "1Mi")))["allowed"]
        quota = f"{cluster.QUOTAS}/team"
        await until(lambda: api.objects[quota]["status"] == left[quota]["status"] | {"reserved": []}, 30)
        assert (await running.review("pin", cluster.PINNED_POD))["patch"]

        kept = {
            path: item["metadata"]["uid"]
            for path, item in left.items()
            if path.startswith((cluster.RULES, cluster.TEMPLATES))
        }
        now = objects.stored(api, cluster.RULES, cluster.TEMPLATES)
        assert {path: item["metadata"]["uid"] for path, item in now.items()} == kept
        assert len(kept) == 2
        assert unexplained("cluster/metrics", released["metrics"], await running.metrics()) == []


def test_a_change_of_the_runtime_that_failed_is_not_tried_again(tmp_path):
    host = runtime.host_in(tmp_path, 1, None)
    fixtures.restore_files("runtime-failed", tmp_path)
    assert "attempt.json" in runtime.set_up_runtime(host, status=1).stderr
    assert host.restarts == 0


def test_only_the_releases_own_requirement_is_taken_back(tmp_path):
    # A dry run asks containerd for nothing but its version.
    (containerd := tmp_path / "containerd").write_text("#!/bin/sh\necho containerd containerd v2.4.3\n")
    containerd.chmod(0o755)
    host = adapter.RuntimeHost(tmp_path / "host", containerd, None, serving=True)
    fixtures.restore_files("runtime-required", host.root)
    diff = runtime.set_up_runtime(host, "--dry-run", status=0).stdout.splitlines()
    assert [line for line in diff if line.startswith(("+required", "-required"))] == [
        '-required_plugins = ["theirs", "dra.cpu"]',
        '+required_plugins = ["theirs"]',
    ]
