"""The only file here that knows Python names of the product or of its doubles.

When those move, change this file and no other. Each `open_*` gives what today's reader made of a file,
under the key names of the release.
"""

from contextlib import asynccontextmanager
from dataclasses import asdict
from unittest.mock import patch

from pinfold.admission.rules.quota import Quota
from pinfold.agent.users import UsersRecord
from pinfold.host.files import Files
from pinfold.host.grant_files import GrantFiles
from pinfold.host.records import read_boot_id
from pinfold.model.claim import ClaimRef
from pinfold.model.container import Container, CpuResources, Sandbox
from pinfold.model.cpuset import CpuSet
from pinfold.model.device import Version
from pinfold.model.machine import Cpu, Machine
from pinfold.model.memory import MemoryNode
from pinfold.patches.rules.parse import parse_patch
from pinfold.patches.rules.report import read_report
from pinfold.resources.cpu.carving import CarvingFile
from pinfold.resources.cpu.records import CpuRecords
from pinfold.resources.cpu.shape_records import remembered
from pinfold.resources.memory.hugepages import HugepagePools
from pinfold.resources.memory.reader import MemoryReader
from pinfold.resources.memory.records import MemoryFormat
from pinfold.resources.rdt.loans import LoanFile
from pinfold.resources.rdt.records import CacheFormat
from pinfold.resources.rdt.resctrl.files import Identity
from pinfold.resources.rdt.resctrl.record import GroupRecord
from pinfold.runtime_setup.hostroot import HostRoot
from pinfold.runtime_setup.journal import Journal
from testing import stub_api
from testing.agent_rig import NODE_NAME, agent_rig, write_host
from testing.agent_rig import _free_port as free_port
from testing.fake_kubelet import FakeKubelet
from testing.fake_runtime import HookError, container_fields, pod_fields
from testing.memory import memory_files
from testing.resctrl_machines import hardware
from testing.resctrl_mount import mounted_double
from testing.runtime_host import RuntimeHost, real_containerd
from testing.stub_api import write_kubeconfig
from testing.waiting import until

# What the other files use as it is.
__all__ = [
    "NODE_NAME",
    "HookError",
    "RuntimeHost",
    "agent_rig",
    "free_port",
    "mounted_double",
    "real_containerd",
    "until",
    "write_host",
    "write_kubeconfig",
]

CDI = "var/run/cdi"
LEDGER = f"{CDI}/.pinfold"


# The doubles.


def machine_of(cpus):
    """Each CPU is a dict of `id`, `core`, `l3`, `numa`, `socket` and `raw_core_id`."""
    return Machine(tuple(Cpu(**cpu) for cpu in cpus), smt_enabled=True)


def resctrl_machine(name):
    return hardware(name).machine


def memory_sysfs(hugepages_by_node, total):
    return memory_files([MemoryNode(node, total, pools) for node, pools in hugepages_by_node.items()])


def container_of(described, cpus=""):
    pod = described["pod"]
    sandbox = Sandbox(pod["sandboxId"], pod["uid"], pod["namespace"], pod["name"], pod["cgroupParent"])
    resources = CpuResources(CpuSet.parse(cpus), described["quota"])
    path = f"{sandbox.cgroup_parent}/{described['id']}"
    return Container(described["id"], described["name"], sandbox, path, resources, described["env"])


async def create(rig, container):
    """What the agent sets in a new container, read off the wire."""
    request = {1: pod_fields(container.sandbox), 2: container_fields(container, state=0)}
    resources = (await rig.runtime.call("CreateContainer", request))[0].child(1, 6, 2)
    return {
        "cpus": resources.child(2).text(6),
        "mems": resources.child(2).text(7),
        "memory": resources.child(1, 1).integer(1),
    }


async def admit(rig, containers):
    """The CPUs that the agent gives running containers as it connects, by id, where it changes them."""
    updates = (await rig.runtime.admit(containers)).updates
    before = {container.id: container.resources.cpus for container in containers}
    return {
        one.container_id: str(one.cpus)
        for one in updates
        if one.cpus and one.cpus != before[one.container_id]
    }


@asynccontextmanager
async def _kubelet(rig, driver):
    async with FakeKubelet(rig.root / "var/lib/kubelet", driver) as kubelet:
        await kubelet.register()
        yield kubelet


def _ref(claim):
    return ClaimRef(*(claim["metadata"][key] for key in ("namespace", "name", "uid")))


async def prepare(rig, driver, claim):
    async with _kubelet(rig, driver) as kubelet:
        [answer] = (await kubelet.prepare(_ref(claim))).values()
    assert answer.error == ""
    keys = ("request", "pool", "device", "share_id")
    return [{key: getattr(one, key) for key in keys} | {"cdi_ids": [*one.cdi_ids]} for one in answer.devices]


async def unprepare(rig, driver, claim):
    async with _kubelet(rig, driver) as kubelet:
        assert [*(await kubelet.unprepare(_ref(claim))).values()] == [""]


def answer_as_1_36(api):
    """That release drops the spelling of the node allocatable mapping that 1.37 brought."""
    create_object = api._create

    def dropping(collection, body, **options):
        for device in body["spec"]["devices"] if collection == stub_api.SLICES else ():
            device.pop("nodeAllocatableResources", None)
        return create_object(collection, body, **options)

    api._create = dropping


@asynccontextmanager
async def api_serving(*kinds):
    with patch.object(stub_api, "_COLLECTIONS", (*stub_api._COLLECTIONS, *kinds)):
        async with stub_api.StubApi(NODE_NAME) as api:
            yield api


# Today's readers.


def _names(grant):
    return {**asdict(grant.claim), "podClaimName": grant.pod_claim_name}


def _users(grant):
    return {"podUids": [*grant.pod_uids], "shared": grant.shared}


def _share(one):
    return {"request": one.request, "device": one.device, "shareId": one.share_id}


def open_cpu_records(root):
    recovery = CpuRecords(root / CDI, read_boot_id(), Files()).recover()
    assert recovery.problems == []
    return [
        {
            **_names(grant),
            **_users(grant),
            "adopted": grant.adopted,
            "shares": [
                _share(s)
                | {"pool": s.pool, "cpus": str(s.cpus), "token": s.token, "sharedPool": s.shared_pool}
                for s in grant.shares
            ],
        }
        for grant in recovery.grants
    ]


def open_memory_records(root):
    grants, problems = GrantFiles(root / CDI, read_boot_id(), MemoryFormat(), Files()).recover()
    assert problems == []
    return [
        {
            **_names(grant),
            **_users(grant),
            "pool": grant.node_name,
            "additive": grant.additive,
            "shares": [
                _share(s)
                | {"numaNode": s.pool.node, "pageSize": s.pool.page_size, "size": s.size, "token": s.token}
                | {"onDemand": s.on_demand, "mountPath": s.mount_path, "movableOnly": s.movable_only}
                for s in grant.shares
            ],
        }
        for grant in grants
    ]


def open_cache_records(root):
    grants, problems = GrantFiles(root / CDI, read_boot_id(), CacheFormat(), Files()).recover()
    assert problems == []
    return [
        {
            **_names(grant),
            "results": [_share(r) | {"pool": r.pool, "adminAccess": r.admin_access} for r in grant.results],
            "holds": [
                {"l3": h.l3, "slot": h.slot, "ways": h.ways, "cpuClaims": [*h.cpu_claims]}
                | {"ceiling": h.ceiling and [h.ceiling.amount, h.ceiling.percent]}
                for h in grant.holds
            ],
        }
        for grant in grants
    ]


def open_users(root):
    return {
        uid: {"sandboxId": pod.id, "uid": pod.uid, "namespace": pod.namespace, "name": pod.name}
        | {"cgroupParent": pod.cgroup_parent}
        for uid, pod in UsersRecord(root / LEDGER, read_boot_id(), Files()).read().items()
    }


def open_machine(root, found):
    """`found` is what sysfs shows now."""
    machine = remembered(root / LEDGER, read_boot_id(), found)
    cpus = [[c.id, c.core, c.l3, c.numa, c.socket, c.type.value, c.raw_core_id] for c in machine.cpus]
    return {"smtEnabled": machine.smt_enabled, "cpus": cpus}


def open_carving(root):
    carving = CarvingFile(root / LEDGER, Files()).read()
    return {
        "singles": str(carving.singles),
        "groups": [*map(str, carving.groups)],
        "vacated": str(carving.vacated),
    }


def open_hugepages(root, machine):
    """The pages that count as Pinfold's, by NUMA node and page size."""
    pools = HugepagePools(root, MemoryReader(root, machine), root / LEDGER, read_boot_id(), Files())
    assert pools.recover() is None
    return {(pool.node, pool.page_size): pages for pool, pages in pools.grown().items()}


def open_loans(root):
    file = LoanFile(root / LEDGER, read_boot_id(), Files())
    assert file.recover() is None
    return [[[*entry], [loan.original, [*loan.ours]]] for entry, loan in file.loans.items()]


def made_group(root, name, inode, marked):
    return GroupRecord(root / LEDGER, read_boot_id(), Files()).made(name, Identity(inode, marked))


def open_highest_bandwidths(root):
    return GroupRecord(root / LEDGER, read_boot_id(), Files()).highest_bandwidths()


def open_attempt(root):
    attempt = asdict(Journal(HostRoot(root)).attempt())
    return attempt | {"edits": [*attempt["edits"]]}


def open_required_plugin(root):
    return Journal(HostRoot(root)).added()


def open_report(resource_slice):
    report = read_report(resource_slice)
    entry_keys = ("generation", "devices", "refusal", "error", "cpus")
    order_keys = ("device", "key", "value", "claim", "request", "cpus", "message", "since")
    return {
        "patches": {
            uid: {key: getattr(one, key) for key in entry_keys} | {"claims": [*one.claims]}
            for uid, one in report.patches.items()
        },
        "orders": [{key: getattr(one, key) for key in order_keys} for one in report.orders],
    }


def open_patch(item):
    read = parse_patch(item)
    chosen = read.filter
    return {
        "dryRun": read.dry_run,
        "priority": read.priority,
        "filter": {
            "deviceClassName": chosen.device_class,
            "driver": chosen.driver,
            "pool": chosen.pool,
            "device": chosen.device,
            "nodeName": chosen.node_name,
            "nodeSelector": dict(chosen.node_labels),
            "selectors": [*chosen.selectors],
            "cpus": str(chosen.cpus),
        },
        "attributes": {
            name: {"version": value.text} if isinstance(value, Version) else value
            for name, value in read.attributes.items()
        },
        "capacity": dict(read.capacity),
        "taints": sorted((taint.key, taint.value, taint.effect) for taint in read.taints),
    }


def open_quota(item):
    return {"hard": dict(Quota.of(item).hard)}
