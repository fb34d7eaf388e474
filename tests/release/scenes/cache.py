"""Cache claims on the resctrl double, beside another program's group. It needs root and FUSE."""

import asyncio
import re
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

from tests.release import adapter, fixtures
from tests.release.scenes import objects
from tests.release.scenes.node import STORED

# Each machine's second and third L3, their CPU devices, and a ceiling in its unit.
MACHINES = {
    "amd-2s": ({4: "cpudevnuma000-l3-004", 8: "cpudevnuma001-l3-008"}, "2G"),
    "arm-2s": ({2: "cpudevnuma000-l3-002", 3: "cpudevnuma001-l3-003"}, "30%"),
}
FOREIGN = "theirs"
_FLAGS = ("--group-by=uncorecache", "--cache-claim-ways=6", "--cache-claim-groups=2")


def _claims(machine):
    devices, ceiling = MACHINES[machine]

    def pair(l3, ways):
        cache = objects.result(
            "dra.cache", f"ways{l3}", f"cache-l3-{l3:03}", {"ways": str(ways), "slots": "1"}
        )
        return objects.cpus(f"cpu{l3}", devices[l3], 2), cache

    first, second = devices
    return [
        objects.claim("small", ["small"], *pair(first, 1)),
        objects.claim(
            "wide",
            ["wide"],
            *pair(first, 3),
            *pair(second, 2),
            configs=[objects.config("dra.cache", f"ways{first}", cacheConfig={"maxBandwidth": ceiling})],
            annotations={"resource.kubernetes.io/pod-claim-name": "cached"},
        ),
        objects.claim(
            "watch", ["watch"], objects.result("dra.cache", "all", f"cache-l3-{first:03}", adminAccess=True)
        ),
    ]


def _unpadded(schemata):
    """The width of names and values is the file system's, and not what an agent wrote."""
    return re.sub(r"=0+(?=\w)", "=", schemata.replace(" ", ""))


def recorded(machine):
    left = fixtures.load(machine)
    for group in (*left["groups"].values(), *left["unclaimed"].values()):
        group["schemata"] = _unpadded(group["schemata"])
    return left


def groups_in(resctrl):
    """In the order of their making, which gives each its inode again."""
    folders = sorted(
        (file.parent for file in resctrl.glob("*/schemata")), key=lambda path: path.stat().st_ino
    )
    return {
        str(folder.relative_to(resctrl)): {
            "mode": folder.stat().st_mode & 0o7777,
            "schemata": _unpadded((folder / "schemata").read_text()),
            "cpus": (folder / "cpus_list").read_text(),
        }
        for folder in [resctrl, *folders]
    }


@asynccontextmanager
async def _rig(machine, before):
    with (
        tempfile.TemporaryDirectory() as folder,
        adapter.mounted_double(Path(folder, "resctrl"), machine) as double,
    ):
        flags = *_FLAGS, f"--resctrl-dir={double.path}"
        set_up = lambda root, api: before(root, api, double.path)  # noqa: E731
        async with adapter.agent_rig(adapter.resctrl_machine(machine), *flags, before=set_up) as rig:
            yield rig, double.path


async def record():
    for machine in MACHINES:
        await _record(machine)


async def _record(machine):
    claims, unclaimed = {objects.claim_path(one): one for one in _claims(machine)}, {}

    def before(root, api, resctrl):
        objects.put_all(api, claims)
        (resctrl / FOREIGN).mkdir()
        (resctrl / FOREIGN / "schemata").write_text(f"L3:{next(iter(MACHINES[machine][0]))}=ff0f\n")
        unclaimed.update(groups_in(resctrl))

    async with _rig(machine, before) as (rig, resctrl):
        await asyncio.sleep(2)
        prepared = {
            path: {driver: await adapter.prepare(rig, driver, one) for driver in objects.drivers_of(one)}
            for path, one in claims.items()
        }
        await asyncio.sleep(2)
        fixtures.save_files(machine, rig.root, *STORED)
        left = {"claims": claims, "prepared": prepared, "unclaimed": unclaimed, "groups": groups_in(resctrl)}
        fixtures.save(machine, left)


def restored(machine):
    left = recorded(machine)

    def before(root, api, resctrl):
        fixtures.restore_files(machine, root)
        objects.put_all(api, left["claims"])
        for name, group in left["groups"].items():
            if name != ".":
                (resctrl / name).mkdir(group["mode"])
                (resctrl / name / "cpus_list").write_text(group["cpus"])
            (resctrl / name / "schemata").write_text(group["schemata"])

    return _rig(machine, before)
