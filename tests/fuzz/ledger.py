"""Targets: the files that an agent finds when it starts. Each goes through the real recovery."""

import json
import tempfile
from functools import partial
from pathlib import Path

from hypothesis import strategies as st

from pinfold.agent.users import UsersRecord
from pinfold.config.rdt import Ceiling
from pinfold.host.cgroupfs import cpuset_root, exists
from pinfold.host.files import Files
from pinfold.host.grant_files import GrantFiles
from pinfold.model.claim import AllocationResult, ClaimRef
from pinfold.model.cpuset import CpuSet
from pinfold.model.device import Carving
from pinfold.model.layout import LEDGER_FOLDER
from pinfold.model.machine import Cpu, Machine
from pinfold.model.memory import Pool, resource_name
from pinfold.resources.cpu.carving import CarvingFile
from pinfold.resources.cpu.records import CpuRecords, decode_record, encode_record
from pinfold.resources.cpu.rules.delivery import CDI_KIND, cdi_devices
from pinfold.resources.cpu.rules.grant import CpuGrant, Share
from pinfold.resources.cpu.shape_records import remembered
from pinfold.resources.memory.records import MemoryFormat
from pinfold.resources.memory.rules.grant import MemoryGrant, MemoryShare
from pinfold.resources.rdt.records import CacheFormat
from pinfold.resources.rdt.rules.grant import CacheGrant, Hold
from tests.fuzz.target import ReportedError, Target
from tests.fuzz.values import CPU_LISTS

BOOT, CLAIM = "boot", ClaimRef("team", "db", "u")
CPU_RECORD, CPU_SPEC = f"{LEDGER_FOLDER}/dra.cpu_u.json", "dra.k8s.io-cpu_claim-u.json"
_ONE_CPU = Machine((Cpu(0, 0, 0, 0, 0),))


def _few(items):
    return st.lists(items, min_size=1, max_size=3).map(tuple)


_NUMBERS = st.integers(0, 20)
_NAMES = st.text(max_size=6)
_CPU_SHARES = st.builds(
    Share, CPU_LISTS.map(CpuSet.parse), st.just("token"), _NAMES, shared_pool=st.booleans()
)
_CPU_GRANTS = st.builds(CpuGrant, st.just(CLAIM), _few(_CPU_SHARES), adopted=st.booleans())
_MEMORY_SHARES = st.builds(
    lambda name, node, page, pages, path: MemoryShare(
        name, "d", None, Pool(node, page), pages << 21, "t", False, path
    ),
    _NAMES,
    _NUMBERS,
    st.sampled_from([0, 2 << 20]),
    _NUMBERS,
    st.sampled_from(["", "/dev/hugepages"]),
)
_MEMORY_GRANTS = st.builds(MemoryGrant, st.just(CLAIM), _NAMES, _few(_MEMORY_SHARES))
_HOLDS = st.builds(
    Hold, _NUMBERS, _NUMBERS, _NUMBERS, st.just(("c",)), st.sampled_from([None, Ceiling(30, True)])
)
_CACHE_GRANTS = st.builds(
    CacheGrant, st.just(CLAIM), st.just((AllocationResult("r", "n", "d"),)), _few(_HOLDS)
)


def _spec(grant):
    devices = [{"name": name, "containerEdits": {"env": env}} for name, env in cdi_devices(grant).items()]
    return json.dumps(
        {"cdiVersion": "0.5.0", "kind": CDI_KIND, "devices": devices, "annotations": {"a": 1}}
    ).encode()


def _with_file(name, use, data):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, LEDGER_FOLDER).mkdir()
        Path(directory, name).write_bytes(data)
        return use(Path(directory))


def _recover_cpus(directory):
    files = CpuRecords(directory, BOOT, Files())
    recovery = files.recover()
    files.erase(CLAIM)
    if recovery.problems:
        raise ReportedError
    return recovery.grants


def _verify_cpus(grants):
    for grant in grants:
        assert decode_record(encode_record(grant, BOOT), BOOT) == grant


def _of_driver(name, form, grants, use):
    def recover(directory):
        found, problems = GrantFiles(directory, BOOT, form, Files()).recover()
        if problems:
            raise ReportedError
        return found

    def verify(found):
        for grant in found:
            assert form.decode(form.encode(grant, BOOT), BOOT) == grant
            use(grant)

    read = partial(_with_file, f"{LEDGER_FOLDER}/{form.driver}_u.json", recover)
    return Target(name, grants.map(lambda grant: form.encode(grant, BOOT)), read, ReportedError, verify)


def _use_memory(grant):
    """As a hook would."""
    for share in grant.shares:
        assert CpuSet.of([share.pool.node]) and resource_name(share.pool.page_size)  # noqa: PT018
        assert share.size >= 0


def _use_cache(grant):
    for hold in grant.holds:
        assert ((1 << hold.ways) - 1).bit_count() == hold.ways


def _recall_machine(directory):
    (directory / CPU_RECORD).touch()
    if (machine := remembered(directory / LEDGER_FOLDER, BOOT, _ONE_CPU)) is _ONE_CPU:
        raise ReportedError
    return machine


def _verify_machine(machine):
    assert machine.online - _ONE_CPU.online
    assert not machine.online & machine.offline


def _recall_carving(directory):
    file = CarvingFile(directory, Files())
    if (carving := file.read()) == Carving():
        raise ReportedError
    file.write(carving)
    return carving, file.read()


def _recall_users(directory):
    record = UsersRecord(directory, BOOT, Files())
    if not (users := record.read()):
        raise ReportedError
    for pod in users.values():
        exists(cpuset_root(directory), pod.cgroup_parent)
    record.write(users)
    return users, record.read()


def _verify_unchanged(found):
    assert found[0] == found[1]


_MACHINES = _few(st.integers(1, 500)).map(
    lambda ids: (
        {"version": 1, "bootId": BOOT, "smtEnabled": True}
        | {"cpus": [[cpu, cpu, 0, 0, 0, "standard", cpu] for cpu in ids]}
    )
)
_CARVINGS = st.fixed_dictionaries({"singles": CPU_LISTS, "groups": _few(CPU_LISTS), "vacated": CPU_LISTS})
_PODS = st.fixed_dictionaries(
    dict.fromkeys(("sandboxId", "uid", "namespace", "name", "cgroupParent"), _NAMES)
)
_USERS = st.dictionaries(_NAMES, _PODS, min_size=1, max_size=3).map(
    lambda users: {"version": 1, "bootId": BOOT, "users": users}
)


def _of_cpus(name, inputs, file):
    return Target(name, inputs, partial(_with_file, file, _recover_cpus), ReportedError, _verify_cpus)


def _of_node(name, objects, file, recall, verify):
    inputs = objects.map(lambda one: json.dumps(one).encode())
    return Target(name, inputs, partial(_with_file, file, recall), ReportedError, verify)


TARGETS = [
    _of_cpus("cpu-record", _CPU_GRANTS.map(lambda grant: encode_record(grant, BOOT)), CPU_RECORD),
    _of_driver("memory-record", MemoryFormat(), _MEMORY_GRANTS, _use_memory),
    _of_driver("cache-record", CacheFormat(), _CACHE_GRANTS, _use_cache),
    _of_cpus("cdi-spec", _CPU_GRANTS.map(_spec), CPU_SPEC),
    _of_cpus("cdi-combined", _CPU_GRANTS.map(_spec), "dra.cpu.json"),
    _of_node("machine-record", _MACHINES, f"{LEDGER_FOLDER}/machine", _recall_machine, _verify_machine),
    _of_node("carving", _CARVINGS, "carving", _recall_carving, _verify_unchanged),
    _of_node("users-record", _USERS, "users", _recall_users, _verify_unchanged),
]
