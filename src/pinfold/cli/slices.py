"""`pinfold slices`."""

import sys
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from pinfold.cli.flags import DEFAULT_CPU_FLAGS, CpuFlags, HostnameOverride, node_name
from pinfold.cli.output import Output, counted, print_document, print_facts, print_table
from pinfold.cli.source import THIS_HOST, Source
from pinfold.cpu.offer import offer
from pinfold.model.device import CPU_DRIVER, CpuOffer
from pinfold.model.errors import InputError
from pinfold.slices.features import API_VERSION, KIND, OLDEST_VERSION, ServerFeatures, parse_version
from pinfold.slices.layout import slice_specs
from pinfold.slices.plan import slice_name

_COLUMNS = {
    "SOCKET": "dra.cpu/socketID",
    "NUMA": "dra.cpu/numaNodeID",
    "L3": "dra.cpu/cacheL3ID",
    "TYPE": "dra.cpu/coreType",
}


def slices(
    *,
    source: Source = THIS_HOST,
    cpu: CpuFlags = DEFAULT_CPU_FLAGS,
    hostname_override: HostnameOverride = "",
    kubernetes_version: Annotated[str, Parameter(metavar="VERSION", help="The cluster's version.")] = "1.36",
    without_gate: Annotated[
        tuple[Literal["DRAConsumableCapacity"], ...],
        Parameter(metavar="GATE", show_default=False, help="A feature gate that is off in the cluster."),
    ] = (),
    output: Output = "text",
) -> None:
    features = ServerFeatures(
        version=_version(kubernetes_version), consumable_capacity="DRAConsumableCapacity" not in without_gate
    )
    config = cpu.config()
    node = _node_name(hostname_override, source)
    offered = offer(source.read(), config)
    specs = slice_specs(CPU_DRIVER, node, offered.devices, features)
    if not offered.devices:
        print("pinfold: no devices, since every online CPU is reserved or always shared", file=sys.stderr)
    if output == "text":
        _print_text(node, specs, offered)
        return
    items = [
        {
            "apiVersion": API_VERSION,
            "kind": KIND,
            "metadata": {"name": slice_name(index, CPU_DRIVER, node)},
            "spec": spec,
        }
        for index, spec in enumerate(specs)
    ]
    print_document({"apiVersion": "v1", "kind": "List", "items": items}, output)


def _version(text: str) -> tuple[int, int]:
    version = parse_version(text)
    if version is None or version < OLDEST_VERSION:
        oldest = ".".join(map(str, OLDEST_VERSION))
        raise InputError(
            f"--kubernetes-version {text[:40]!r} is not supported; write {oldest} or a later one"
        )
    return version


def _node_name(override: str, source: Source) -> str:
    if override:
        return node_name(override)
    try:
        return source.machine or node_name("")
    except InputError:
        return "node"  # A laptop's name need not suit Kubernetes.


def _print_text(node: str, specs: Sequence[dict[str, Any]], offered: CpuOffer) -> None:
    by_name = {device.name: device for device in offered.devices}
    rows = []
    for index, spec in enumerate(specs):
        for published in spec["devices"]:
            device = by_name[published["name"]]
            claims = "many" if published.get("allowMultipleAllocations") else "one"
            attributes = (device.attributes.get(name) for name in _COLUMNS.values())
            rows.append((index, device.name, len(device.cpus), claims, *attributes, device.cpus))
    print(f"{CPU_DRIVER} on {node}: {counted(len(rows), 'device')} in {counted(len(specs), 'slice')}\n")
    if rows:
        print_table(("SLICE", "DEVICE", "SIZE", "CLAIMS", *_COLUMNS, "CPUS"), rows)
        print()
    print_facts({"Always shared": offered.shared, "Reserved": offered.reserved})
