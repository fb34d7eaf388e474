"""What a device says of whole cores and spreads is what placement then does."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pinfold.config.programs import GroupBy
from pinfold.model import guards
from pinfold.model.claim import ClaimRef, OpaqueConfig
from pinfold.model.errors import ClaimError
from pinfold.patches.rules.edit import within_limit
from pinfold.resources.cpu.rules.grant import CpuGrant, Share
from pinfold.slices.features import ServerFeatures
from testing.machines import regular_machine, subsets
from testing.values import CPU_RULES, claim, cpus, node_state, share

MACHINE = regular_machine(nodes=2, l3s=2, cores=2)
DEVICE = "cpudevmachine"
WAYS = {
    guards.WHOLE_CORES: {"wholeCores": True},
    guards.SPREAD_CORES: {"placement": "spread-cores"},
    guards.SPREAD_L3: {"placement": "spread-l3"},
    guards.SPREAD_NUMA: {"placement": "spread-numa"},
}


def holding(held):
    grant = CpuGrant(ClaimRef("default", "other", "other"), (Share(held, "token", device=DEVICE),))
    return node_state([grant], MACHINE, group_by=GroupBy.MACHINE)


IDLE = node_state((), MACHINE, group_by=GroupBy.MACHINE)
OFFERED = CPU_RULES.devices(IDLE)[0].cpus


@pytest.mark.parametrize("limit", WAYS)
@given(free=subsets(OFFERED) | subsets(cpus("4-5,12-13")), amount=st.sampled_from([2, 4, 6, 8]))
def test_a_share_is_granted_exactly_when_it_is_within_the_limit(limit, free, amount):
    node = holding(OFFERED - free)
    (device,) = CPU_RULES.deliverable(node, ServerFeatures())
    configs = (OpaqueConfig({"apiVersion": "v1alpha1", "cpuConfig": WAYS[limit]}),)
    try:
        granted = len(CPU_RULES.allocate(node, claim("a", share(amount, DEVICE), configs=configs), "s").cpus)
    except ClaimError:
        granted = 0
    assert bool(granted) == (amount <= device.attributes.get(limit, len(free)))


def test_an_idle_and_a_full_device_have_no_limits():
    for node in (IDLE, holding(OFFERED)):
        assert CPU_RULES.deliverable(node, ServerFeatures()) == CPU_RULES.devices(node)


def test_limits_give_way_on_a_device_that_patches_have_filled():
    (device,) = CPU_RULES.deliverable(holding(OFFERED - cpus("4-5")), ServerFeatures())
    own = device.attributes.keys() - set(guards.LIMITS)
    added = {f"example.com/a{number}": True for number in range(30 - len(own))}
    kept = within_limit(replace(device, attributes={**device.attributes, **added})).attributes
    assert kept.keys() == {*own, *added, guards.WHOLE_CORES}
