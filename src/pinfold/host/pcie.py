"""Reads which CPUs are near each PCIe root complex."""

import re

from pinfold.host.sysfs import Sysfs
from pinfold.model.cpuset import CpuSet
from pinfold.model.errors import InputError

_DEVICES = "/sys/devices"
_ROOT = re.compile(r"pci([0-9a-f]{4}:[0-9a-f]{2})")


def pcie_roots(sysfs: Sysfs) -> dict[str, CpuSet]:
    roots = {}
    for name in sysfs.names(_DEVICES):
        if not (match := _ROOT.fullmatch(name)):
            continue
        try:
            near = sysfs.cpu_list(f"{_DEVICES}/{name}/pci_bus/{match[1]}/cpulistaffinity")
        except InputError:
            continue  # Few nodes publish their roots, so an unreadable one must not stop the agent.
        if near:
            roots[name] = near
    return roots
