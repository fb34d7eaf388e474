"""Cuts CPUs out of grouped devices, since a taint or an attribute can only be on a whole device."""

import re
from collections.abc import Mapping
from dataclasses import replace

from pinfold.model.alignment import ANY_NUMA_NODE, NUMA_ATTRIBUTE, anywhere
from pinfold.model.cpuset import CpuSet
from pinfold.model.device import CPU_CAPACITY, L3_LIST, NUMA_LIST, AttributeValue, Carving, CpuOffer, Device
from pinfold.model.machine import Machine
from pinfold.slices.attributes import attributes_of


def carve(machine: Machine, offer: CpuOffer, carving: Carving) -> CpuOffer:
    devices = tuple(one for device in offer.devices for one in split(machine, device, carving))
    return replace(offer, devices=devices, carving=carving)


def split(machine: Machine, device: Device, carving: Carving) -> list[Device]:
    """What is left comes first, and keeps the device's name and attributes.

    It can grow back between a claim's allocation and its prepare, so it must promise no more than the whole.
    """
    if not device.shareable or not device.cpus & carving.cpus:
        return [device]
    singles = [unit for unit in units(device) if unit & carving.singles]
    rest = device.cpus - CpuSet.union(singles)
    pieces = []
    for group in carving.groups:
        cpus = CpuSet.union(unit for unit in units(device) if unit <= group & rest)
        if cpus and cpus | CpuSet.union(singles) != device.cpus:
            pieces.append(piece(machine, device, f"{device.name}-from{cpus.lowest:03d}", cpus))
            rest -= cpus
    for cpus in singles:
        single = piece(machine, device, f"{device.name}-cpu{cpus.lowest:03d}", cpus)
        pieces.append(replace(single, shareable=False))
    return [_narrowed(device, rest, device.attributes), *pieces] if rest else pieces


def parent_name(name: str) -> str:
    """Of the device that this one was cut from, or its own."""
    return re.sub(r"-(cpu|from)[0-9]+$", "", name)


def units(device: Device) -> tuple[CpuSet, ...]:
    """The smallest parts that a claim can get."""
    return device.cores or tuple(CpuSet.of([cpu]) for cpu in device.cpus)


def piece(machine: Machine, device: Device, name: str, cpus: CpuSet) -> Device:
    kept = {name: value for name, value in device.attributes.items() if name not in (NUMA_LIST, L3_LIST)}
    own = attributes_of(machine, cpus)
    if kept.get(NUMA_ATTRIBUTE) == ANY_NUMA_NODE:  # Or it would no longer match the node's memory.
        own |= anywhere(machine)
    return replace(_narrowed(device, cpus, kept | own), name=name)


def _narrowed(device: Device, cpus: CpuSet, described: Mapping[str, AttributeValue]) -> Device:
    attributes = {**described, "dra.cpu/numCPUs": len(cpus)}
    if "dra.cpu/cpuIDs" in attributes:
        attributes["dra.cpu/cpuIDs"] = str(cpus)
    mapped = device.node_allocatable
    return replace(
        device,
        cpus=cpus,
        attributes=attributes,
        capacity={CPU_CAPACITY: len(cpus)},
        node_allocatable=mapped and replace(mapped, whole=len(cpus)),
        cores=tuple(core for core in device.cores if core <= cpus),
    )
