"""Which kind of node a lab gets, and whether this host can run it."""

import os
import subprocess
import sys
from dataclasses import replace

from lab.errors import LabError, UnfitHostError
from lab.isolation.workspace import CHECKOUT, check_host, is_privileged
from lab.options import Options
from lab.versions import options_from_environment
from lab.vm import qemu
from lab.vm.machine import Machine

NODE = "PINFOLD_LAB_NODE"
CGROUP_DRIVER = "PINFOLD_LAB_CGROUP_DRIVER"


def check_virtual_host(arch: str = "amd64") -> None:
    """Raise UnfitHostError unless a lab with virtual nodes can run here."""
    if sys.platform != "linux":
        raise UnfitHostError("The lab's control plane needs Linux. Use a Linux virtual machine.")
    qemu.check_tools(arch)
    if is_privileged():
        return
    trial = "from lab.isolation import syscalls as s; s.become_root(); s.unshare('net')"
    if subprocess.run([sys.executable, "-c", trial], cwd=CHECKOUT, capture_output=True).returncode != 0:
        raise UnfitHostError(
            "Without root the lab needs user namespaces, which this host denies. Run it again with sudo."
        )


def choose_machines(fall_back: bool = False) -> tuple[Machine, ...]:
    """`Options.machines` as the environment asks, or UnfitHostError if this host cannot run that.

    If it names no kind, the node is native, or with `fall_back` virtual where a native one cannot run.
    """
    kind = os.environ.get(NODE, "")
    if kind not in ("", "native", "vm"):
        raise LabError(f"{NODE} is {kind!r}. Choose one of native, vm.")
    if kind == "vm":
        check_virtual_host()
        return (_machine(),)
    try:
        check_host()
    except UnfitHostError as native:
        if kind or not fall_back or sys.platform != "linux":
            raise
        try:
            check_virtual_host()
        except UnfitHostError as virtual:
            raise UnfitHostError(f"{native}\nA virtual node would do instead. {virtual}") from None
        return (_machine(),)
    return ()


def chosen_options(fall_back: bool = False) -> Options:
    """All that the environment asks for. The host is checked before anything is downloaded."""
    machines = choose_machines(fall_back)
    return replace(options_from_environment(), machines=machines)


def _machine() -> Machine:
    match os.environ.get(CGROUP_DRIVER):
        case None | "" | "systemd":
            return Machine(cgroup_driver="systemd")
        case "cgroupfs":
            return Machine(cgroup_driver="cgroupfs")
        case other:
            raise LabError(f"{CGROUP_DRIVER} is {other!r}. Choose one of systemd, cgroupfs.")
