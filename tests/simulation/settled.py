"""The promises that hold once the faults have ended, and the agent has had time."""

import json

from testing.memory import GIB, HUGE
from tests.simulation.admin import PRIORITY, is_under
from tests.simulation.api_server import CLAIMS, PATCHES, SLICES
from tests.simulation.hardware import PAGES, parse_cpus, spell_cpus
from tests.simulation.scheduler import CACHE, CPU, CPU_CAPACITY, MEMORY, Stock, attribute, published, quantity


def unsettled(world):
    """The first promise that is not kept yet, with the reason; or None."""
    of_node = _agent, _pods, _leaks, _moves, _cgroups
    for find in (*of_node, _cpu_offer, _accounts, _memory_offer, _patches, _statuses):
        if found := next(find(world), None):
            return found
    return None


def _agent(world):
    health = world.agent.health
    if not world.agent.is_alive or health is None or world.runtime.link is None:
        yield 3, "no agent is connected"
    for name, check in health.checks.items():
        if (problem := check()) and not (world.admin.is_cel_broken and "CEL" in problem):
            yield 3, f"the agent is not ready: {name}: {problem}"
    for driver in (CPU, MEMORY, *([CACHE] if world.resctrl else ())):
        if published(world.api, driver) is None:
            yield 3, f"the slices of {driver} are incomplete"
    if world.resctrl and not world.claims and not Stock(world.api, CACHE).devices:
        yield 3, "no cache is offered"
    if not world.api.is_followed(PATCHES):
        yield 3, "the agent does not follow the patches"


def _pods(world):
    for pod in world.pods:
        if not pod.is_at_rest:
            yield 2, f"{pod.name} is neither running nor gone"
    for claim in world.oracle.owed():
        if claim.user and not claim.is_shared and not world.oracle.is_user_recorded(claim):
            yield 3, f"no record says that {claim.user.name} has {claim.name}"


def _leaks(world):
    owed = {claim.uid for claim in world.oracle.owed()}
    for driver, uid in world.oracle.records:
        if uid not in owed:
            yield 2, f"{driver} still holds {uid}, which is gone"
    for name in world.oracle.specs:
        if not any(f"{uid}." in name or f"{uid}_" in name for uid in owed):
            yield 3, f"the CDI spec {name} is left over"


def _moves(world):
    notes = (item["metadata"].get("annotations") or {} for item in world.api.items(SLICES).values())
    reports = (json.loads(note.get("pinfold.dev/patches", "{}")) for note in notes)
    evicted = {order.get("claim") for report in reports for order in report.get("orders", ())}
    drained = world.admin.offline_cpus("NoExecute")
    for claim in world.oracle.owed():
        if claim.other_place:
            yield 3, f"{claim.name} still holds {spell_cpus(claim.other_place)} for a move"
        is_grouped = all(pick.device.get("allowMultipleAllocations") for pick in claim.picks)
        if claim.is_relocatable and is_grouped and claim.cpus & drained and claim.uid not in evicted:
            yield 4, f"{claim.name} is neither moved off a drained CPU nor evicted"


def _borrowed(world, container):
    """What a BestEffort container has beside the pool."""
    lenders = [claim for claim in world.oracle.owed() if claim.lends and claim.cpus]
    directory, cpus = world.runtime.pod_directory(container.pod), world.runtime.cpuset(container)
    priority = world.disk.text(f"{directory}/cpu.idle"), world.disk.text(f"{directory}/cpu.weight")
    if priority != (("1", "0") if lenders else ("0", "1")):
        yield 3, f"{container.pod.name} has cpu.idle and cpu.weight {priority}, with {len(lenders)} lenders"
    lent = frozenset().union(*(claim.cpus for claim in lenders)) - world.cpus.unplugged
    drained = world.admin.offline_cpus("NoExecute")
    if not lent - _with_siblings(world, drained) - world.cpus.unseen <= cpus:
        yield 2, f"{container.id} runs on {spell_cpus(cpus)}, and {spell_cpus(lent)} are lent"
    if cpus & lent:
        world.story.fire("CPUs borrowed", container.id)
    return lent - drained


def _cgroups(world):
    claimed = frozenset().union(*(claim.cpus for claim in world.oracle.owed()))
    usable = world.cpus.all - claimed - world.cpus.unplugged - world.admin.offline_cpus("NoExecute")
    pool = usable - world.setup.reserved or usable
    doubtful = world.cpus.unseen | _with_siblings(world, world.admin.offline_cpus("NoExecute"))
    for container in world.runtime.containers.values():
        claim, cpus = container.claim, world.runtime.cpuset(container)
        if container.pod.is_best_effort:
            cpus -= yield from _borrowed(world, container)
        own = claim.cpus - world.cpus.unplugged if claim else None
        if own and not (len(claim.pods) > 1 and not claim.is_shared and not cpus & own):
            if cpus != own:
                yield 2, f"{container.id} runs on {spell_cpus(cpus)}, not {spell_cpus(own)}"
        elif not cpus or not pool - doubtful <= cpus <= (usable if doubtful else pool):
            yield 1, f"{container.id} runs on {spell_cpus(cpus)}, and the shared pool is {spell_cpus(pool)}"
        if claim:
            yield from _memory_and_cache(world, container, claim)
        elif world.disk.text(f"{container.directory}/cpu.max").startswith("max"):
            yield 4, f"{container.id} has lost its CPU quota"


def _memory_and_cache(world, container, claim):
    text = world.disk.text
    if claim.mems and parse_cpus(text(f"{container.directory}/cpuset.mems")) != claim.mems:
        yield 2, f"{container.id} is not bound to NUMA nodes {spell_cpus(claim.mems)}"
    pod = world.runtime.pod_directory(container.pod)
    for directory in (container.directory, pod) if claim.pages() else ():
        if (limit := text(f"{directory}/hugetlb.2MB.max")) != str(claim.pages() * HUGE):
            yield 2, f"{directory} has a hugepage limit of {limit}, and claims {claim.pages()} pages"
    if claim.pages():
        in_all = sum(one.claim.pages() for one in world.runtime.containers.values() if one.claim) * HUGE
        if (limit := int(text(f"{pod.rpartition('/')[0]}/hugetlb.2MB.max"))) < in_all:
            yield 2, f"all pods together have a hugepage limit of {limit}, and claim {in_all}"
    if CACHE in claim.drivers:
        found, wanted = world.oracle.ways_of(claim)
        if found != wanted:
            yield 2, f"the CPUs of {claim.name} have {found} cache ways, not {wanted}"


def _with_siblings(world, cpus):
    machine = world.setup.machine
    if not world.setup.in_whole_cores:
        return cpus
    return frozenset(one for cpu in cpus for one in machine.cores[machine.by_id[cpu].core])


def withdrawn_cpus(world):
    """To an agent that has never seen a CPU, its core is whole without it."""
    named = world.admin.offline_cpus("NoSchedule", "NoExecute") | world.cpus.unplugged
    return named | _with_siblings(world, named - world.cpus.unseen)


def _cpu_offer(world):
    claimed = frozenset().union(*(claim.cpus for claim in world.oracle.owed()))
    withdrawn = withdrawn_cpus(world)
    free = world.cpus.all - world.setup.never_offered - claimed - withdrawn
    # The scheduler counts a held CPU that is offline twice.
    twice = _with_siblings(world, withdrawn) & claimed
    least = len(free - _with_siblings(world, world.cpus.unseen | withdrawn)) - len(twice)
    picks = Stock(world.api, CPU).take_all(CPU_CAPACITY)
    # The sum below can agree while the slices still follow an earlier patch.
    if stale := withdrawn & {attribute(pick.device, f"{CPU}/cpuID") for pick in picks}:
        yield 2, f"the scheduler can allocate CPUs {spell_cpus(stale)}, which are offline"
    offered = sum(pick.cpus for pick in picks)
    if not least <= offered <= len(free):
        yield 2, f"the scheduler can allocate {offered} CPUs, and {spell_cpus(free) or 'none'} are free"


def _accounts(world):
    """What the scheduler may sell is no more than pods can have, and no less."""
    claims = [claim for claim in world.oracle.owed() if claim.cpus]
    claimed = frozenset().union(*(claim.cpus for claim in claims))
    drained = world.admin.offline_cpus("NoExecute")
    sound = world.cpus.all - world.setup.reserved - world.cpus.unplugged - drained
    allocatable = len(world.cpus.all - world.kubelet.reserved)
    least = max(allocatable - len(sound | claimed), 0)
    most = max(allocatable - len(sound - world.cpus.unseen - _with_siblings(world, drained) | claimed), 0)
    least += sum(len(claim.cpus) for claim in claims if not claim.pods[0].request)
    most += sum(len(claim.cpus) for claim in claims if not claim.pods[-1].request)
    if not least <= (withheld := withheld_cpus(world)) <= most:
        yield 2, f"{withheld:g} CPUs are withheld from the scheduler, not {least} to {most}"


def withheld_cpus(world):
    notes = (item["metadata"].get("annotations") or {} for item in world.api.items(SLICES).values())
    accounts = (one for note in notes for one in json.loads(note.get("pinfold.dev/accounts", "[]")))
    return sum(one["withheld"] for one in accounts if one["resource"] == "cpu") / 1000


def _memory_offer(world):
    devices = Stock(world.api, MEMORY).devices
    for node, pool in world.pools.items():
        if world.on_demand and world.story.fired["hugepage pool resized"]:
            continue  # Nobody can tell whose pages were taken.
        device = devices.get(f"hugepages-2m-numa{node:03d}")
        offered = quantity(device["capacity"]["size"]["value"]) // HUGE if device else 0
        if offered != pool.set_aside:
            yield 2, f"NUMA node {node} offers {offered} hugepages, and has {pool.set_aside}"
        picks = [pick for claim in world.oracle.owed() for pick in claim.picks if pick.waits]
        grown = sum(pick.amounts["size"] for pick in picks if pick.node == node) // HUGE
        if world.on_demand and pool.pages != PAGES + grown:
            yield 3, f"NUMA node {node} has {pool.pages - PAGES} pages on demand, and claims have {grown}"


def _patches(world):
    size = quantity(Stock(world.api, MEMORY).devices["memory-numa000"]["capacity"]["size"]["value"])
    if (size == GIB) != bool(world.admin.patches("capacity")):
        yield 4, f"the capacity of memory-numa000 is {size}, against the patches"
    if world.admin.is_cel_broken:
        return
    preferred = [l3 for l3 in world.setup.machine.l3s if world.admin.patches(f"priority-{l3}")]
    for name, device in Stock(world.api, CPU).devices.items():
        # What is cut out of a device is selected as that device is.
        if world.setup.name != "by machine" and (attribute(device, PRIORITY) is not None) != any(
            is_under(device, l3) for l3 in preferred
        ):
            yield 4, f"the priority of {name} is against the patches"


def _statuses(world):
    for claim in world.oracle.owed():
        entries = world.api.items(CLAIMS)[claim.name]["status"].get("devices", ())
        ready = [entry for entry in entries if any(one["type"] == "Ready" for one in entry["conditions"])]
        if len(ready) != len(claim.picks):
            yield 3, f"the status of {claim.name} does not show its grants"
