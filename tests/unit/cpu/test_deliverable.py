"""Changing the flags under live claims books no CPU twice, and offers nothing that cannot be prepared."""

from collections import Counter

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pinfold.cpu.deliverable import deliverable
from pinfold.model.claim import AllocationResult
from pinfold.model.config import DeviceMode, GroupBy
from pinfold.model.cpuset import CpuSet
from pinfold.node import events
from pinfold.node.step import step
from tests.support.machines import machines
from tests.support.values import NODE, claim, node_state, share


def flags(machine):
    return st.fixed_dictionaries(
        {
            "mode": st.sampled_from([DeviceMode.GROUPED, DeviceMode.INDIVIDUAL]),
            "group_by": st.sampled_from(GroupBy),
            "reserved": st.sets(st.sampled_from(list(machine.online)), max_size=2).map(CpuSet.of),
        }
    )


def room(state, sharing):
    """What the scheduler takes for free, from the published devices and the claims that it has allocated."""
    grants = state.ledger.grants.values()
    charged = Counter()
    for part in (part for grant in grants for part in grant.shares):
        charged[part.device] += len(part.cpus)
    for device in deliverable(state.offer, grants, shareable=sharing):
        if device.shareable and sharing:
            if (left := device.capacity["dra.cpu/cpu"] - charged[device.name]) > 0:
                yield device.name, left
        elif device.name not in charged:
            yield device.name, None


@settings(derandomize=True, max_examples=150, deadline=None, suppress_health_check=list(HealthCheck))
@given(machines(), st.booleans(), st.data())
def test_whatever_is_published_can_be_prepared(machine, sharing, data):
    grants = []
    for generation in range(3):
        state = node_state(grants, machine, **data.draw(flags(machine)))
        for number in range(data.draw(st.integers(0, 6))):
            if choices := list(room(state, sharing)):
                device, left = data.draw(st.sampled_from(choices))
                result = (
                    share(data.draw(st.integers(1, left)), device)
                    if left
                    else AllocationResult("cpu", NODE, device)
                )
                state, _ = step(state, events.Prepare(claim(f"c{generation}-{number}", result), "secret"))
        grants = list(state.ledger.grants.values())
        assert sum(len(grant.cpus) for grant in grants) == len(state.ledger.claimed)
        assert state.pool
        assert not state.pool & state.ledger.claimed
        if generation == 0:
            assert deliverable(state.offer, grants, shareable=sharing) == state.offer.devices
