"""`pinfold topology`."""

from pinfold.cli.drawing import print_picture
from pinfold.cli.flags import DEFAULT_CPU_FLAGS, CpuFlags
from pinfold.cli.local.source import THIS_HOST, Source
from pinfold.cli.output import PictureOutput, print_columns, print_document, print_facts
from pinfold.diagnose.rules.picture import Occupancy, states_of, summary
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.device import CpuOffer
from pinfold.model.machine import Cpu, Machine
from pinfold.resources.cpu.rules.offer import offer


def topology(
    *, source: Source = THIS_HOST, cpu: CpuFlags = DEFAULT_CPU_FLAGS, output: PictureOutput = "text"
) -> None:
    chosen = cpu.choose()
    machine = source.read(chosen.overlay)
    offered = offer(machine, chosen.cpu)
    memory = source.read_memory(machine, chosen.overlay)
    barred_nodes = CpuSet.of(node.id for node in memory if not node.for_pods)
    if output == "json" or output == "yaml":
        print_document(_document(machine, offered, barred_nodes), output)
        return
    if output != "svg":
        _print_text(machine, offered, barred_nodes)
    kept = {"reserved": offered.reserved, "shared": offered.shared, "isolated": machine.isolated}
    states = states_of(machine, offered.offered, NO_CPUS, offline=machine.offline, **kept)
    print_picture(Occupancy(source.machine or "", machine, states), output, titled=output == "svg")


def _document(machine: Machine, offered: CpuOffer, barred_nodes: CpuSet) -> dict[str, object]:
    return {
        "cpus": [
            {"id": c.id, "core": c.core, "l3": c.l3, "numa": c.numa, "socket": c.socket, "type": c.type.value}
            for c in machine.cpus
        ],
        "fastestFirst": _tiers(machine),
        "caches": {level: [str(cpus) for cpus in groups] for level, groups in machine.caches.items()},
        "numaDistances": {
            str(node): {str(other): distance for other, distance in row.items()}
            for node, row in machine.distances.items()
        },
        "memoryHomes": {str(node): home for node, home in machine.memory_homes.items()},
        "smtEnabled": machine.smt_enabled,
        "offline": str(machine.offline),
        "barred": str(machine.barred),
        "isolated": str(machine.isolated),
        "nohzFull": str(machine.nohz_full),
        "nodeless": str(machine.nodeless),
        "cpulessNumaNodes": list(machine.cpuless_numa_nodes),
        "barredNumaNodes": list(barred_nodes),
        "pcieRoots": {root: str(cpus) for root, cpus in machine.pcie_roots.items()},
        "reserved": str(offered.reserved),
        "shared": str(offered.shared),
        "offered": str(offered.offered),
    }


def _tiers(machine: Machine) -> list[str]:
    tiers = sorted({cpu.tier for cpu in machine.cpus})
    return [str(CpuSet.of(cpu.id for cpu in machine.cpus if cpu.tier == tier)) for tier in tiers]


def _speeds(machine: Machine) -> str:
    """Nothing where the core types tell it all."""
    tiers = _tiers(machine)
    return "; ".join(tiers) if len(tiers) > len({cpu.type for cpu in machine.cpus}) else ""


def _print_text(machine: Machine, offered: CpuOffer, barred_nodes: CpuSet) -> None:
    print(summary(machine), end="\n\n")
    cells: dict[tuple[int, int, int | None, str], list[Cpu]] = {}
    for cpu in sorted(machine.cpus, key=lambda cpu: (cpu.socket, cpu.numa)):
        cells.setdefault((cpu.socket, cpu.numa, cpu.l3, cpu.type.value), []).append(cpu)
    print_columns(
        ("SOCKET", "NUMA", "L3", "TYPE", "CORES", "CPUS"),
        (
            (
                *("-" if one is None else one for one in cell),
                len({cpu.core for cpu in cpus}),
                CpuSet.of(cpu.id for cpu in cpus),
            )
            for cell, cpus in cells.items()
        ),
    )
    print()
    print_facts(
        {
            "Offered to claims": offered.offered or "none",
            "Always shared": offered.shared,
            "Reserved": offered.reserved,
            "Fastest first": _speeds(machine),
            "Offline": machine.offline,
            "Outside the pods' cpuset": machine.barred,
            "Isolated": machine.isolated,
            "Tickless (nohz_full)": machine.nohz_full,
            "In no NUMA node, shown with the nearest": machine.nodeless,
            "NUMA nodes without CPUs": CpuSet.of(machine.cpuless_numa_nodes),
            "NUMA nodes that use another's memory": ", ".join(
                f"{node} (of {home})" for node, home in sorted(machine.memory_homes.items())
            ),
            "NUMA nodes whose memory pods may not use": barred_nodes,
        }
    )
    print()
