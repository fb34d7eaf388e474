"""Where claims land for their plugin devices, on plain values."""

import asyncio
import copy
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from pinfold.admission.rules.pin_request import PinRequest
from pinfold.admission.rules.shapes import write_claims
from pinfold.alignment.aligner import Aim, Aligner
from pinfold.alignment.rules.aim import aimed, awaiting_rest, part_of
from pinfold.alignment.rules.devices import devices_for
from pinfold.alignment.rules.verdict import judge
from pinfold.config.keys import ConflictError, cpu_config
from pinfold.config.programs import AgentConfig, GroupBy
from pinfold.core.claims import book, erase
from pinfold.daemon.store import Store
from pinfold.diagnose.rules.usage import resource_of
from pinfold.kubelet.pod_resources import list_containers
from pinfold.model.alignment import NUMA_ATTRIBUTE, ListedContainer, PluginDevice
from pinfold.model.books import KubeletBooks
from pinfold.model.claim import ClaimRef, OpaqueConfig
from pinfold.model.device import MEMORY_HOME, Carving
from pinfold.model.errors import ClaimError, HeldError, PinfoldError
from pinfold.patches.rules.carve import carve
from pinfold.patches.rules.local import LocalRule, local_matches
from pinfold.resources.cpu.rules.moving import reasons
from pinfold.resources.cpu.rules.state import CpuState
from pinfold.resources.memory.rules.state import MemoryState
from pinfold.resources.parameters import claim_problems, guarded
from testing import catalogs
from testing.fake_pod_resources import FakePodResources
from testing.machines import regular_machine
from testing.memory import GIB, config, memory_node, offer_of, pages, result
from testing.values import CPU_RULES, EIGHT_CPUS, MEMORY_RULES, claim, cpus, node_state, share

WIDE = "cpudevmachine"
# NUMA node 0 has CPUs 0-3 and 8-11, in two L3s. Siblings are 8 apart, and 0 and 8 stay shared.
SIXTEEN = regular_machine(sockets=2, l3s=2, cores=2)
ON_0, ON_1 = SIXTEEN.numa_nodes.values()


def nics(*places):
    return [PluginDevice("example.com/nic", str(n), cpus(place)) for n, place in enumerate(places)]


def settings(section="cpuConfig", requests=(), **values):
    return OpaqueConfig({"apiVersion": "v1alpha1", section: values}, requests)


def cpu_claim(name, amount, **values):
    return claim(name, share(amount, WIDE), configs=(settings(**values),))


def wide_node(machine=SIXTEEN):
    return node_state(machine=machine, group_by=GroupBy.MACHINE)


def prepare(node, wanted, devices=(), rules=CPU_RULES, *, is_single=False):
    """The node, the grant and the verdict."""
    part = part_of(node, rules, wanted, is_single=is_single)
    aim = Aim(aimed(node, part, devices, is_single=is_single), part, devices)
    grant = rules.allocate(node, aim.claim, "secret")
    aim.require_met(node, grant)
    return book(node, rules, grant).node, grant, judge(node, part, grant, devices)


def holding(node, named):
    return prepare(node, cpu_claim(f"on-{named}", len(cpus(named)), cpuset=named))[0]


@pytest.mark.parametrize("placement", ["packed", "spread-cores", "spread-l3"])
@pytest.mark.parametrize(("number", "there"), [("0", ON_0), ("1", ON_1)])
def test_each_placement_lands_beside_the_device(placement, number, there):
    _, grant, verdict = prepare(wide_node(), cpu_claim("a", 3, placement=placement), nics(number))
    assert (grant.cpus <= there, verdict.is_aligned) == (True, True)


def test_a_claim_that_opts_out_is_placed_as_ever_and_not_judged():
    _, usual, _ = prepare(wide_node(), cpu_claim("a", 2))
    far = "1" if usual.cpus <= ON_0 else "0"
    _, grant, verdict = prepare(wide_node(), cpu_claim("a", 2, alignment="none"), nics(far))
    assert (grant.cpus, verdict) == (usual.cpus, None)


@pytest.mark.parametrize(
    ("held", "values"),
    [
        ("1-3,9-10", {}),
        ("1-3", {"wholeCores": True}),
        ("1,9", {"placement": "spread-l3"}),
        ("1-2,9-10", {"placement": "spread-cores"}),
        ("1", {"placement": "spread-numa"}),
    ],
)
def test_a_preference_yields_to_what_the_claim_asks_for_and_a_requirement_is_refused(held, values):
    node = holding(wide_node(), held)
    _, grant, verdict = prepare(node, cpu_claim("a", 2, **values), nics("0"))
    assert (grant.cpus, verdict.is_aligned) == (prepare(node, cpu_claim("a", 2, **values))[1].cpus, False)
    with pytest.raises(HeldError, match=f"on-{held}"):
        prepare(node, cpu_claim("a", 2, alignment="required", **values), nics("0"))


def test_a_preference_takes_no_isolated_cpus():
    node = wide_node(replace(SIXTEEN, isolated=ON_1))
    assert prepare(node, cpu_claim("a", 2), nics("1"))[1].cpus <= ON_0
    assert prepare(node, cpu_claim("a", 2, alignment="required"), nics("1"))[1].cpus <= ON_1


def test_of_two_requests_that_do_not_both_fit_the_smaller_yields_unless_it_insists():
    wanted = claim("a", share(2, WIDE, "small"), share(5, WIDE, "large"))
    small, large = prepare(wide_node(), wanted, nics("0"))[1].shares
    assert (large.cpus <= ON_0, small.cpus <= ON_0) == (True, False)
    firm = replace(wanted, configs=(settings(requests=("small",), alignment="required"),))
    small, large = prepare(wide_node(), firm, nics("0"))[1].shares
    assert (large.cpus <= ON_0, small.cpus <= ON_0) == (False, True)


def test_devices_on_two_numa_nodes_want_cpus_on_both():
    apart = nics("0", "1")
    assert not prepare(wide_node(), cpu_claim("a", 2), apart)[2].is_aligned
    assert prepare(wide_node(), cpu_claim("a", 2, placement="spread-numa", alignment="required"), apart)
    with pytest.raises(ClaimError, match="must lie beside"):
        prepare(wide_node(), cpu_claim("a", 2, alignment="required"), apart)
    with pytest.raises(ClaimError, match="none is near all of them"):
        prepare(wide_node(), cpu_claim("a", 2, placement="spread-numa"), apart, is_single=True)
    assert prepare(wide_node(), cpu_claim("a", 2), nics("0-1", "1"))[1].cpus <= ON_1


def test_single_numa_node_takes_the_emptiest_that_fits_and_refuses_what_none_holds():
    node, first, _ = prepare(wide_node(), cpu_claim("a", 4), is_single=True)
    assert first.cpus <= ON_1
    assert prepare(node, cpu_claim("b", 2), is_single=True)[1].cpus <= ON_0
    with pytest.raises(ClaimError, match="must lie on one NUMA node"):
        prepare(node, cpu_claim("b", 9), is_single=True)
    assert len(prepare(node, cpu_claim("b", 9, alignment="preferred"), is_single=True)[1].cpus) == 9


def test_a_drained_claim_moves_within_its_numa_node_or_not_at_all():
    node, grant, _ = prepare(wide_node(), cpu_claim("a", 2, relocatable=True), nics("1"))
    (move,) = reasons.escapes(node, grant.cpus)
    assert move.cpus[0] <= ON_1 - grant.cpus
    assert reasons.escapes(holding(node, str(ON_1 - grant.cpus)), grant.cpus) == []


def test_room_is_made_beside_the_device_although_the_other_numa_node_has_some():
    node = wide_node()
    for cpu in "123":
        node, grant, _ = prepare(node, cpu_claim(f"half-{cpu}", 1, relocatable=True), nics("0"))
        moved = replace(grant, shares=(replace(grant.shares[0], cpus=cpus(cpu)),))
        node = book(node, CPU_RULES, moved).node
    wanted = cpu_claim("a", 2, wholeCores=True)
    assert reasons.room_for(node, wanted) == []
    part = part_of(node, CPU_RULES, wanted, is_single=False)
    (move,) = reasons.room_for(node, aimed(node, part, nics("0"), is_single=False))
    assert move.cpus[0] <= ON_0


def test_a_claim_goes_with_the_devices_of_its_own_containers():
    def listed(claims, *places, namespace="default"):
        return ListedContainer(namespace, frozenset(claims), tuple(nics(*places)))

    def found(name, *containers, is_one_pod=True):
        devices = devices_for(ClaimRef("default", name, "uid"), containers, is_one_pod=is_one_pod)
        return [str(device.numa_nodes) for device in devices]

    app, side, other = listed(["app"], "1"), listed(["side"]), listed(["other"], "0")
    assert found("app", app, side, other) == ["1"]
    assert found("side", app, side) == []
    assert found("of-an-init-container", app, side) == ["1"]
    assert found("of-an-init-container", app, other) == []
    assert found("app", listed(["app"], "0", namespace="elsewhere"), is_one_pod=False) == []


async def test_a_device_has_all_its_numa_nodes_and_one_without_any_is_left_out(tmp_path):
    async with FakePodResources(tmp_path, {"pod": {"main": ["a"]}, "other": {"main": []}}) as kubelet:
        places = {"both": [0, 1], "silent": [], "unknown": [-1], "absurd": [1 << 40]}
        kubelet.devices["pod", "main"] = [("example.com/nic", *one) for one in places.items()]
        assert await list_containers(tmp_path, ("default", "pod")) == [
            ListedContainer(
                "default", frozenset("a"), (PluginDevice("example.com/nic", "both", cpus("0-1")),)
            )
        ]


@pytest.mark.parametrize("reply", [None, b"", b"HTTP/1.1 400 Bad Request\r\n\r\n", bytes(64)])
async def test_a_socket_that_is_missing_or_broken_gives_an_error_of_ours(tmp_path, reply):
    def answer(_, writer):
        writer.write(reply)
        writer.close()

    (tmp_path / "pod-resources").mkdir()
    name = "other.sock" if reply is None else "kubelet.sock"
    async with await asyncio.start_unix_server(answer, tmp_path / "pod-resources" / name):
        with pytest.raises(PinfoldError, match="the kubelet does not answer"):
            await list_containers(tmp_path, ("default", "pod"))


def single_memory_node():
    return memory_node(chosen=replace(config(), single_numa_node=True))


def test_memory_and_hugepages_of_a_wide_device_are_booked_on_the_devices_numa_node():
    wanted = claim("a", result("4Gi", "memory-machine"), pages("1Gi", "hugepages-2m-machine"))
    node, grant, verdict = prepare(single_memory_node(), wanted, nics("1"), MEMORY_RULES, is_single=True)
    assert [(one.device, one.pool.node) for one in grant.shares] == [(r.device, 1) for r in wanted.results]
    assert verdict.is_aligned
    assert MEMORY_RULES.renew(node, grant, wanted, "") == grant
    assert offer_of(node) == offer_of(single_memory_node())

    more = claim("b", result("4Gi", "memory-machine"))
    with pytest.raises(HeldError, match=r"needs 4Gi of memory on NUMA node 1, which has 2560Mi.*default/a"):
        prepare(node, more, nics("1"), MEMORY_RULES, is_single=True)
    easy = replace(more, configs=(settings("memoryConfig", alignment="preferred"),))
    _, grant, verdict = prepare(node, easy, nics("1"), MEMORY_RULES, is_single=True)
    assert (grant.shares[0].pool.node, verdict.is_aligned) == (0, False)
    with pytest.raises(ClaimError, match="ask for less"):
        prepare(node, claim("c", result("8Gi", "memory-machine")), (), MEMORY_RULES, is_single=True)


def test_cpus_without_memory_of_their_own_are_paired_with_that_of_their_home():
    machine = replace(regular_machine(sockets=2, nodes=2, cores=2), memory_homes={2: 0, 3: 1})
    node = node_state(machine=machine, group_by=GroupBy.MACHINE, single_numa_node=True)
    node = node.having(MemoryState.of(single_memory_node()))
    devices = (*CPU_RULES.devices(node), *MEMORY_RULES.devices(node))
    assert {one.attributes[MEMORY_HOME] for one in devices} == {-1}
    wanted = claim("a", result("1Gi", "memory-machine"))
    _, grant, verdict = prepare(node, wanted, nics("3"), MEMORY_RULES, is_single=True)
    assert (grant.shares[0].pool.node, verdict.is_aligned) == (1, True)

    # The memory comes first, and the CPUs follow it to the one NUMA node beside it that has any left.
    memory_rules = copy.copy(MEMORY_RULES)
    memory_rules.driver = "dra.memory"
    node = replace(book(node, MEMORY_RULES, grant).node, rules=(memory_rules,))
    node = holding(node, str(machine.numa_nodes[1]))
    both = replace(cpu_claim("a", 2), of_other_drivers={"dra.memory": wanted})
    assert prepare(node, both, is_single=True)[1].cpus <= machine.numa_nodes[3]


def test_no_memory_is_offered_twice_when_the_setting_changes_under_a_claim():
    def switched(node, is_single):
        state = MemoryState.of(node)
        return node.having(replace(state, config=replace(state.config, single_numa_node=is_single)))

    usual, single = memory_node(), single_memory_node()
    assert offer_of(single) == {"memory-machine": 13 * GIB, "hugepages-2m-machine": 2 * GIB}
    held = prepare(usual, claim("a", result("1Gi")), (), MEMORY_RULES)[0]
    assert offer_of(switched(held, True))["memory-machine"] == 12 * GIB
    wide = claim("a", result("1Gi", "memory-machine"))
    held = prepare(single, wide, nics("1"), MEMORY_RULES, is_single=True)[0]
    assert offer_of(switched(held, False)) == offer_of(usual) | {"memory-numa001": 5.5 * GIB}


def test_wide_devices_match_each_other_also_when_carved_and_go_offline_for_a_memory_error():
    offer = CpuState.of(node_state(group_by=GroupBy.MACHINE, single_numa_node=True)).offer
    pieces = carve(EIGHT_CPUS, offer, Carving(singles=cpus("7"))).devices
    memory = MEMORY_RULES.devices(single_memory_node())
    for name in (NUMA_ATTRIBUTE, "dra.cpu/numaNodeID"):
        assert [one.attributes[name] for one in (*pieces, *memory)] == [-1] * 4
    assert [resource_of("dra.memory", one.name) for one in memory] == ["memory", "hugepages-2Mi"]
    (match,) = local_matches([LocalRule("dra.memory", "NoSchedule", "", numa_node=1)], "dra.memory", memory)
    assert match.devices == {one.name for one in memory}


@pytest.mark.parametrize("other", [{"groupBy": "socket"}, {"cpuDeviceMode": "individual"}])
def test_the_setting_refuses_devices_that_leave_the_agent_no_choice(other):
    assert cpu_config({"singleNUMANode": True}).group_by is GroupBy.MACHINE
    with pytest.raises(ConflictError, match="drop one of them"):
        cpu_config({"singleNUMANode": True, **other})


@pytest.mark.parametrize(("driver", "section"), [("dra.cpu", "cpuConfig"), ("dra.memory", "memoryConfig")])
def test_admission_refuses_a_bad_value_and_guards_a_cpu_request_that_insists(driver, section):
    def devices(value):
        opaque = {"driver": driver, "parameters": settings(section, alignment=value).parameters}
        return {
            "requests": [{"name": "r", "exactly": {"deviceClassName": driver}}],
            "config": [{"opaque": opaque}],
        }

    assert list(claim_problems(devices("require"))) == [
        f"request 'r': {section}.alignment cannot be 'require'; did you mean required?"
    ]
    assert all(list(claim_problems(devices(bad))) for bad in (True, ["required"], {}, ""))
    assert not list(claim_problems(devices("required")))
    assert ("refused_" in str(guarded("default", devices("required")))) == (driver == "dra.cpu")


def test_admission_writes_the_same_claim_for_local_memory_with_the_setting_as_without():
    wanted = PinRequest(4, {"memory": GIB, "hugepages-2Mi": GIB})
    usual, single = catalogs.node(), catalogs.node(group_by=GroupBy.MACHINE, single_numa_node=True)
    written = write_claims(wanted, catalogs.catalog(usual))
    assert written.templates[0][1]["devices"]["constraints"][0]["matchAttribute"] == NUMA_ATTRIBUTE
    assert write_claims(wanted, catalogs.catalog(single)) == written
    assert write_claims(wanted, catalogs.catalog(usual, single)) == written


def test_what_is_awaited_turns_nobody_away_and_is_forgotten_with_its_claim():
    cpu_rules = copy.copy(CPU_RULES)
    cpu_rules.driver = "dra.cpu"
    node = replace(wide_node().having(MemoryState.of(single_memory_node())), rules=(cpu_rules, MEMORY_RULES))

    def memory_first(node, name, amount, devices=()):
        wanted = claim(name, result("64Mi", "memory-machine"))
        wanted = replace(wanted, of_other_drivers={"dra.cpu": cpu_claim(name, amount)})
        after, grant, _ = prepare(node, wanted, devices, MEMORY_RULES, is_single=True)
        return awaiting_rest(after, part_of(node, MEMORY_RULES, wanted, is_single=True), grant), grant

    node, first = memory_first(node, "a", 8, nics("1"))
    assert memory_first(node, "b", 2)[1].shares[0].pool.node == 0
    assert memory_first(node, "b", 7)[1].shares[0].pool.node == 1  # The other has only six CPUs.
    node, second = memory_first(erase(node, MEMORY_RULES, first.claim.uid), "b", 2)
    assert (second.shares[0].pool.node, list(node.awaited)) == (1, [(second.claim.uid, cpu_rules.name)])


@pytest.mark.parametrize(("group_by", "calls"), [(GroupBy.NUMA_NODE, 0), (GroupBy.MACHINE, 1)])
async def test_no_prepare_call_asks_the_kubelet_where_the_scheduler_has_chosen(group_by, calls):
    """Without the aligner's loop, which asks in any case a moment later."""
    node = replace(node_state(group_by=group_by), kubelet=KubeletBooks(has_extended_resources=True))
    sockets = SimpleNamespace(list_containers=AsyncMock(return_value=[]))
    env = SimpleNamespace(client=None, clock=None, sockets=sockets)
    aligner = Aligner(CPU_RULES, AgentConfig("n"), env, Store(node, print))
    await aligner.aim(claim("a", share(1, CPU_RULES.devices(node)[0].name)))
    assert sockets.list_containers.await_count == calls
