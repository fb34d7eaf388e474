"""`pinfold topology`."""

from pinfold.cli.flags import DEFAULT_CPU_FLAGS, CpuFlags
from pinfold.cli.output import Output, counted, print_document, print_facts, print_table
from pinfold.cli.source import THIS_HOST, Source
from pinfold.cpu.offer import offer
from pinfold.model.cpuset import CpuSet
from pinfold.model.device import CpuOffer
from pinfold.model.machine import Cpu, Machine


def topology(
    *, source: Source = THIS_HOST, cpu: CpuFlags = DEFAULT_CPU_FLAGS, output: Output = "text"
) -> None:
    chosen = cpu.choose()
    machine = source.read(chosen.overlay)
    offered = offer(machine, chosen.cpu)
    if output == "text":
        _print_text(machine, offered)
    else:
        print_document(_document(machine, offered), output)


def _document(machine: Machine, offered: CpuOffer) -> dict[str, object]:
    return {
        "cpus": [
            {"id": c.id, "core": c.core, "l3": c.l3, "numa": c.numa, "socket": c.socket, "type": c.type.value}
            for c in machine.cpus
        ],
        "smtEnabled": machine.smt_enabled,
        "offline": str(machine.offline),
        "isolated": str(machine.isolated),
        "nohzFull": str(machine.nohz_full),
        "nodeless": str(machine.nodeless),
        "cpulessNumaNodes": list(machine.cpuless_numa_nodes),
        "pcieRoots": {root: str(cpus) for root, cpus in machine.pcie_roots.items()},
        "reserved": str(offered.reserved),
        "shared": str(offered.shared),
        "offered": str(offered.offered),
    }


def _print_text(machine: Machine, offered: CpuOffer) -> None:
    totals = (
        counted(len(machine.sockets), "socket"),
        counted(len(machine.numa_nodes), "NUMA node"),
        counted(len(machine.l3s), "L3 cache"),
        counted(len(machine.cores), "core"),
        counted(len(machine.cpus), "CPU"),
    )
    print(", ".join(totals), end="\n\n")
    cells: dict[tuple[int, int, int | None, str], list[Cpu]] = {}
    for cpu in sorted(machine.cpus, key=lambda cpu: (cpu.socket, cpu.numa)):
        cells.setdefault((cpu.socket, cpu.numa, cpu.l3, cpu.type.value), []).append(cpu)
    print_table(
        ("SOCKET", "NUMA", "L3", "TYPE", "CORES", "CPUS"),
        (
            (*cell, len({cpu.core for cpu in cpus}), CpuSet.of(cpu.id for cpu in cpus))
            for cell, cpus in cells.items()
        ),
    )
    print()
    print_facts(
        {
            "Offered to claims": offered.offered or "none",
            "Always shared": offered.shared,
            "Reserved": offered.reserved,
            "Offline": machine.offline,
            "Isolated": machine.isolated,
            "Tickless (nohz_full)": machine.nohz_full,
            "In no NUMA node, shown with the nearest": machine.nodeless,
            "NUMA nodes without CPUs": CpuSet.of(machine.cpuless_numa_nodes),
        }
    )
