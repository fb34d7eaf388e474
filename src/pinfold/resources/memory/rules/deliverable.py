"""What can be delivered of the supply now, beside the host and the pods without a claim."""

from collections import Counter
from dataclasses import replace

from pinfold.config.memory import amount_for
from pinfold.core.state import NodeState
from pinfold.model.memory import ORDINARY
from pinfold.resources.memory.rules.account import kubelet_reservation, page_books, unsold_pages
from pinfold.resources.memory.rules.offer import Supply
from pinfold.resources.memory.rules.state import MemoryState


def deliverable_supplies(node: NodeState) -> dict[str, Supply]:
    """By device. The scheduler takes the claims off these amounts itself."""
    state = MemoryState.of(node)
    held: Counter[str] = Counter()
    for share in (share for grant in state.grants.values() for share in grant.shares):
        held[share.supply] += share.size
    reserved, pools, unsold = kubelet_reservation(node), page_books(state).pools, unsold_pages(node)
    found = {}
    for name, supply in state.supplies.items():
        number, page_size = supply.pool
        if supply.on_demand:
            size = min(supply.size, state.ceilings.get(supply.pool, supply.size))
            size -= state.stranded.get(supply.pool, 0) * supply.step
        elif page_size:
            size = max(pools[supply.pool] - state.drawn.get(supply.pool, 0), held[name])
        else:
            needed = state.needed.get(number, 0) - amount_for(state.config.reserved, supply.node, ORDINARY)
            size = max(supply.size - max(reserved.get(number, 0), needed), held[name])
        size = min(max(size, 0), supply.size) // supply.step * supply.step
        found[name] = replace(supply, size=size, is_allocatable=supply.on_demand or page_size not in unsold)
    return found
