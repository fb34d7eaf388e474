"""`pinfold slices`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from pinfold.cli.flags import (
    DEFAULT_CACHE_FLAGS,
    DEFAULT_CPU_FLAGS,
    DEFAULT_MEMORY_FLAGS,
    CacheFlags,
    CpuFlags,
    HostnameOverride,
    MemoryFlags,
    node_name,
)
from pinfold.cli.local.cache_preview import cache_preview
from pinfold.cli.local.source import THIS_HOST, Source
from pinfold.cli.output import Output, counted, print_document, print_facts, print_table, warn
from pinfold.config.keys import is_label_key, is_label_value, memory_config, text_of
from pinfold.model.device import CPU_DRIVER, MEMORY_DRIVER, CpuOffer, Device
from pinfold.model.errors import InputError
from pinfold.resources.cpu.rules.offer import offer
from pinfold.resources.memory.rules.offer import check_config, supplies
from pinfold.resources.memory.rules.wide import published_memory
from pinfold.slices.features import (
    API_VERSION,
    KIND,
    OLDEST_VERSION,
    ServerFeatures,
    features_off,
    parse_version,
)
from pinfold.slices.layout import slice_specs
from pinfold.slices.plan import slice_name
from pinfold.slices.stoppers import real_devices

_Gate = Literal[
    "DRAConsumableCapacity",
    "DRADeviceBindingConditions",
    "DRADeviceTaints",
    "DRAListTypeAttributes",
    "DRANodeAllocatableResources",
    "DRAPartitionableDevices",
]
_ON_UNLESS_TOLD: set[_Gate] = {
    "DRAConsumableCapacity",
    "DRADeviceBindingConditions",
    "DRADeviceTaints",
    "DRAPartitionableDevices",
}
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
    memory: MemoryFlags = DEFAULT_MEMORY_FLAGS,
    cache: CacheFlags = DEFAULT_CACHE_FLAGS,
    hostname_override: HostnameOverride = None,
    kubernetes_version: Annotated[str, Parameter(metavar="VERSION", help="The cluster's version.")] = "1.36",
    without_gate: Annotated[
        tuple[_Gate, ...],
        Parameter(metavar="GATE", show_default=False, help="A feature gate that is off in the cluster."),
    ] = (),
    with_gate: Annotated[
        tuple[_Gate, ...],
        Parameter(
            metavar="GATE", show_default=False, help="An alpha feature gate that is on in the cluster."
        ),
    ] = (),
    patch: Annotated[
        tuple[str, ...],
        Parameter(
            metavar="FILE", show_default=False, help="ResourceSlicePatches to apply, and their classes."
        ),
    ] = (),
    node_label: Annotated[
        tuple[str, ...],
        Parameter(metavar="KEY=VALUE", show_default=False, help="A label of the node, for patches' filters."),
    ] = (),
    output: Output = "text",
) -> None:
    if both := {*with_gate} & {*without_gate}:
        raise InputError(f"--with-gate and --without-gate both name {min(both)}; keep one")
    features = _features(_version(kubernetes_version), {*_ON_UNLESS_TOLD, *with_gate} - {*without_gate})
    chosen = cpu.choose(hostname_override=hostname_override, **asdict(memory), **asdict(cache))
    node = _node_name(text_of(chosen.settings, "hostnameOverride"), source)
    machine = source.read(chosen.overlay)
    offered = offer(machine, chosen.cpu)
    devices: dict[str, Sequence[Device]] = {CPU_DRIVER: offered.devices}
    if (wanted := memory_config(chosen.settings)).offered and (
        nodes := source.read_memory(machine, chosen.overlay)
    ):
        check_config(nodes, wanted)
        devices[MEMORY_DRIVER] = published_memory(machine, supplies(nodes, wanted), wanted)
    devices |= cache_preview(source, machine, offered.devices, chosen.settings)
    labels, unpatched = _labels(node, node_label), devices
    if patch:
        from pinfold.cli.local.patch_files import patched_devices
        from pinfold.patches.rules.match import Place

        place = Place("", node, node, labels)
        offered, devices = patched_devices(patch, machine, offered, devices, place, features.version)
    specs = {driver: slice_specs(driver, node, own, features) for driver, own in devices.items()}
    for sentence in features_off([device for own in devices.values() for device in own], features):
        warn(sentence)
    if not offered.devices:
        warn("no devices, since every online CPU is reserved or always shared")
    if output == "text":
        _print_text(node, specs[CPU_DRIVER], offered)
        for driver, own in specs.items():
            if driver != CPU_DRIVER:
                _print_capacities(driver, node, own)
        if patch:
            _print_changes(unpatched, devices)
        return
    items = [
        {
            "apiVersion": API_VERSION,
            "kind": KIND,
            "metadata": {"name": slice_name(index, driver, node)},
            "spec": spec,
        }
        for driver, own in specs.items()
        for index, spec in enumerate(own)
    ]
    print_document({"apiVersion": "v1", "kind": "List", "items": items}, output)


def _features(version: tuple[int, int], gates: set[_Gate]) -> ServerFeatures:
    mapped = "DRANodeAllocatableResources" in gates
    return ServerFeatures(
        version=version,
        consumable_capacity="DRAConsumableCapacity" in gates,
        partitionable_devices="DRAPartitionableDevices" in gates,
        device_taints="DRADeviceTaints" in gates,
        binding_conditions="DRADeviceBindingConditions" in gates,
        list_attributes="DRAListTypeAttributes" in gates and version >= (1, 36),
        node_allocatable_mappings=mapped and version == (1, 36),
        node_allocatable_resources=mapped and version >= (1, 37),
    )


def _version(text: str) -> tuple[int, int]:
    version = parse_version(text)
    if version is None or version < OLDEST_VERSION:
        oldest = ".".join(map(str, OLDEST_VERSION))
        raise InputError(
            f"--kubernetes-version {text[:40]!r} is not supported; write {oldest} or a later one"
        )
    return version


def _labels(node: str, given: Sequence[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for text in (one for flag in given for one in flag.split(",")):  # As in the kubelet's --node-labels.
        key, equals, value = text.partition("=")
        if not (equals and is_label_key(key) and is_label_value(value)):
            raise InputError(f"--node-label {text[:80]!r} is not a label; write KEY=VALUE")
        if labels.setdefault(key, value) != value:
            raise InputError(f"--node-label gives {key} two values; keep one")
    return {"kubernetes.io/hostname": node} | labels


def _print_changes(before: Mapping[str, Sequence[Device]], after: Mapping[str, Sequence[Device]]) -> None:
    from pinfold.patches.rules.edit import changes

    rows = [row for driver in after for row in changes(before[driver], after[driver])]
    if rows:
        print()
        print_table(("PATCHED DEVICE", "CHANGES"), rows)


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
        for published in real_devices(spec):
            device = by_name[published["name"]]
            claims = "many" if published.get("allowMultipleAllocations") else "one"
            attributes = (device.attributes.get(name) for name in _COLUMNS.values())
            rows.append((index, device.name, len(device.cpus), claims, *attributes, device.cpus))
    print(f"{CPU_DRIVER} on {node}: {counted(len(rows), 'device')} in {counted(len(specs), 'slice')}\n")
    if rows:
        print_table(("SLICE", "DEVICE", "SIZE", "CLAIMS", *_COLUMNS, "CPUS"), rows)
        print()
    print_facts(
        {"Always shared": offered.shared, "Reserved": offered.reserved, "Vacated": offered.carving.vacated}
    )


def _print_capacities(driver: str, node: str, specs: Sequence[dict[str, Any]]) -> None:
    rows = [
        (index, device["name"], ", ".join(f"{name} {c['value']}" for name, c in device["capacity"].items()))
        for index, spec in enumerate(specs)
        for device in real_devices(spec)
    ]
    print(f"\n{driver} on {node}: {counted(len(rows), 'device')} in {counted(len(specs), 'slice')}\n")
    if rows:
        print_table(("SLICE", "DEVICE", "CAPACITY"), rows)
