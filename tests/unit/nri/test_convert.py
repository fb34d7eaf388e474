from pinfold.model.container import MemoryResources, Update
from pinfold.model.cpuset import CpuSet
from pinfold.nri import api_pb2 as api
from pinfold.nri.convert import write_updates

POOL, OWN = CpuSet.parse("0-3"), CpuSet.parse("4-5")


def test_no_update_gets_a_setting_of_the_one_before_it():
    updates = [
        Update("a", POOL),
        Update("b", POOL),
        Update("steered", POOL, memory=MemoryResources(CpuSet.parse("1"))),
        Update("c", POOL),
        Update("lifted", POOL, lift_quota=True),
        Update("pinned", OWN, lift_quota=True),
    ]
    reply = api.Updates()
    write_updates(reply.update, updates)
    cpus = {one.container_id: one.linux.resources.cpu for one in reply.update}
    assert {name: (cpu.cpus, cpu.mems, cpu.quota.value) for name, cpu in cpus.items()} == {
        "a": ("0-3", "", 0),
        "b": ("0-3", "", 0),
        "steered": ("0-3", "1", 0),
        "c": ("0-3", "", 0),
        "lifted": ("0-3", "", -1),
        "pinned": ("4-5", "", -1),
    }
