"""What a grouped device can deliver as whole cores or as a spread, which its capacity does not tell."""

from collections.abc import Iterator
from dataclasses import replace

from pinfold.core.state import NodeState
from pinfold.model import guards
from pinfold.model.cpuset import CpuSet
from pinfold.model.device import CpuOffer, Device
from pinfold.resources.cpu.rules.deliverable import deliverable, stand_in
from pinfold.resources.cpu.rules.moving.plan import MovePlan
from pinfold.resources.cpu.rules.moving.reasons import empty_plan
from pinfold.resources.cpu.rules.moving.room import most_whole_cpus
from pinfold.resources.cpu.rules.placement.free_cores import FreeCores
from pinfold.resources.cpu.rules.placement.layout import L3, NUMA, Layout, layout_of
from pinfold.resources.cpu.rules.state import CpuState
from pinfold.slices.features import ServerFeatures


def offered_now(node: NodeState, offer: CpuOffer, features: ServerFeatures) -> tuple[Device, ...]:
    """`offer` is the node's, or a part of it."""
    state = CpuState.of(node)
    shareable = features.consumable_capacity
    devices = deliverable(offer, state.grants.values(), shareable=shareable, taken=state.granted)
    if not shareable or offer.external_allocator:  # Then the node chooses no CPUs.
        return devices
    taken, plan = state.granted | stand_in(state.offer, state.granted), empty_plan(node)
    return tuple(_limited(plan, device, taken) if device.shareable else device for device in devices)


def _limited(plan: MovePlan, device: Device, taken: CpuSet) -> Device:
    free = (device.cpus - taken).mask
    found = dict(_limits(layout_of(plan.machine), device, free))
    if plan.shares and (whole := found.get(guards.WHOLE_CORES)) is not None and whole < free.bit_count():
        found[guards.WHOLE_CORES] = max(whole, most_whole_cpus(plan, device.cpus))
    limits = {name: most for name, most in found.items() if most < free.bit_count()}
    return replace(device, attributes={**device.attributes, **limits}) if limits else device


def _limits(layout: Layout, device: Device, free: int) -> Iterator[tuple[str, int]]:
    """Each is what `place_within` would refuse to exceed."""
    if not device.cores:  # Otherwise the capacity counts whole cores, and no thread is given alone.
        yield guards.WHOLE_CORES, FreeCores(layout, free).whole_cpus.bit_count()
        cores = {core for piece, core in layout.pieces if piece & device.cpus.mask}
        if (left := sum(bool(core & free) for core in cores)) < len(cores):
            yield guards.SPREAD_CORES, left
    for name, level in ((guards.SPREAD_L3, L3), (guards.SPREAD_NUMA, NUMA)):
        if layout.spread_over(level, free) <= 1 < layout.spread_over(level, device.cpus.mask):
            yield name, device.step
