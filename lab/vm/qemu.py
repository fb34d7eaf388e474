"""What QEMU needs of the host, and its command line."""

import hashlib
import os
import platform
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from lab.control_plane import GATEWAY
from lab.errors import LabError, UnfitHostError
from lab.isolation.enclosure import Enclosure
from lab.programs.cache import cached
from lab.progress import say
from lab.vm.cpuid_patch import patched_kernel
from lab.vm.disks import find_mke2fs
from lab.vm.machine import TWO_SOCKETS, Topology
from lab.vm.rdt import Rdt

ACCELERATOR_VARIABLE = "PINFOLD_LAB_ACCELERATOR"
# The program, and its package.
_QEMU = {
    "amd64": ("qemu-system-x86_64", "qemu-system-x86"),
    "arm64": ("qemu-system-aarch64", "qemu-system-arm"),
}
# With a thread for each CPU, QEMU 7.2 can run stale code after the kernel patches itself, and that panics.
_ACCELERATORS = {"kvm": "kvm", "tcg": "tcg,thread=single"}
# The oldest model with SMT and an L3. Newer ones add vector instructions, which are slow to emulate.
_CPU = "Nehalem,vendor=GenuineIntel,+rdrand,+pdpe1gb"
# The core of Graviton2 and Ampere Altra. Later ones add pointer authentication, which is slow to emulate.
_ARM = ("-machine", "virt,gic-version=3", "-accel", "tcg,thread=multi", "-cpu", "neoverse-n1")
_BOARD_WORDS = {"amd64": "console=ttyS0 reboot=acpi", "arm64": "console=ttyAMA0"}
_KERNEL_WORDS = (
    "quiet "
    # A panic is final, so that it does not pass for a quick reboot.
    "panic=0 "
    # A starved virtual CPU looks like a broken clock or a lockup.
    "tsc=reliable no_timer_check nowatchdog rcupdate.rcu_cpu_stall_suppress=1 "
    # At fixed addresses, code that was translated once is found again.
    "nokaslr norandmaps "
    "mitigations=off audit=0 apparmor=0 init_on_alloc=0 randomize_kstack_offset=0 cryptomgr.notests "
    "selinux=0 numa_balancing=disable systemd.show_status=false"
)
_PROBE_SECONDS = 10


def check_tools(arch: str) -> None:
    if platform.machine() != "x86_64":
        raise UnfitHostError(f"A virtual node needs an x86-64 host, and this is {platform.machine()}.")
    program, package = _QEMU[arch]
    tools = {package: shutil.which(program), "e2fsprogs": find_mke2fs()}
    if missing := " ".join(package for package, found in tools.items() if not found):
        raise UnfitHostError(
            f"A virtual node needs {program} and mke2fs. "
            f"On Debian, Ubuntu or Fedora, install the packages: {missing}"
        )


def command(
    accelerator: str,
    topology: Topology,
    kernel: Path,
    initrd: Path,
    words: str,
    arch: str = "amd64",
    rdt: Rdt | None = None,
) -> list[str]:
    """A machine with no devices but its console, which is stdout."""
    nodes, program = topology.numa_nodes, _QEMU[arch][0]
    words = f"{_BOARD_WORDS[arch]} {_KERNEL_WORDS} {words}"
    cpu = _CPU
    if rdt:
        cpu, kernel = f"{cpu},{rdt.cpu_settings}", patched_kernel(kernel, rdt.answers)
    argv = [
        shutil.which(program) or program,
        *("-nodefaults", "-no-user-config", "-display", "none", "-serial", "stdio"),
        *(_ARM if arch == "arm64" else ("-machine", "pc", "-accel", _ACCELERATORS[accelerator], "-cpu", cpu)),
        "-smp",
        f"{topology.cpus},sockets={topology.sockets},cores={topology.cores},threads={topology.threads}",
        *("-m", f"{topology.node_mebibytes * len(nodes)}M"),
        *("-kernel", str(kernel), "-initrd", str(initrd), "-append", words),
    ]
    for number, cpus in enumerate(nodes):
        members = f",cpus={cpus[0]}-{cpus[-1]}" if cpus else ""
        argv += ["-object", f"memory-backend-ram,id=memory{number},size={topology.node_mebibytes}M"]
        argv += ["-numa", f"node,nodeid={number},memdev=memory{number}{members}"]
    return argv


def disks(images: Mapping[Path, str]) -> list[str]:
    """Raw images with their settings. The guest names them vda, vdb and so on."""
    argv = []
    for image, setting in images.items():
        file = str(image).replace(",", ",,")
        argv += ["-drive", f"file={file},format=raw,if=virtio,cache=unsafe,{setting}"]
    return argv


def network(address: str, ports: Sequence[int]) -> list[str]:
    """The guest finds QEMU's loopback address at GATEWAY, and QEMU listens on these ports of `address`."""
    forwards = "".join(f",hostfwd=tcp:{address}:{port}-{address}:{port}" for port in ports)
    return [
        *("-netdev", f"user,id=lab,ipv6=off,net={GATEWAY}/24,host={GATEWAY}{forwards}"),
        *("-device", "virtio-net-pci,netdev=lab,romfile="),
    ]


def choose_accelerator(enclosure: Enclosure, kernel: Path, initrd: Path, arch: str) -> str:
    """KVM if a guest really boots with it. Some nested hosts have the device, and their guests hang."""
    if arch != "amd64":
        return "tcg"
    if chosen := os.environ.get(ACCELERATOR_VARIABLE):
        if chosen not in _ACCELERATORS:
            raise LabError(f"{ACCELERATOR_VARIABLE} is {chosen!r}. Choose one of {', '.join(_ACCELERATORS)}.")
        return chosen
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return "tcg"
    argv = command("kvm", TWO_SOCKETS, kernel, initrd, "rdinit=/busybox -- poweroff -f")

    def probe(folder: Path) -> None:
        say("Trying KVM")
        try:
            enclosure.run(argv, timeout=_PROBE_SECONDS)
        except LabError as error:
            (folder / "failure").write_text(f"{error}\n")

    host = (platform.node(), platform.release(), Path(argv[0]).stat().st_mtime)
    verdict = cached(f"kvm-{hashlib.sha256(repr(host).encode()).hexdigest()[:12]}", probe)
    return "tcg" if (verdict / "failure").exists() else "kvm"
