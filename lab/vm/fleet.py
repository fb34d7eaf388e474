"""Boots virtual nodes beside a control plane. QEMU runs in its enclosure, and ends with it."""

import contextlib
import ipaddress
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from lab import images
from lab.control_plane import GATEWAY, ControlPlane
from lab.isolation.enclosure import Enclosure
from lab.node_config import AGENT_PORT
from lab.options import Options
from lab.programs.catalog import Programs
from lab.progress import say
from lab.vm import guest, qemu
from lab.vm.channel import Channel
from lab.vm.crun import install_crun
from lab.vm.initrd import write_initrd
from lab.vm.node import VirtualNode
from lab.vm.payload import write_payload
from lab.vm.system import System

_KUBELET_PORT = 10250
_PARCEL_BYTES = 2 << 30
_CGROUP_V1_WORDS = "systemd.unified_cgroup_hierarchy=0 SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1"


@contextlib.contextmanager
def start_virtual_nodes(
    folder: Path,
    control_plane: ControlPlane,
    systems: Sequence[System],
    programs: Programs,
    options: Options,
    logs: Path,
) -> Iterator[list[VirtualNode]]:
    archive = folder / "images.tar"
    images.write_archive(programs["busybox"], archive, programs.architecture)
    with start_guests(folder, control_plane.enclosure, systems, programs, options, logs) as nodes:
        for number, node in enumerate(nodes):
            node.wait_booted()
            if options.oci_runtime == "crun":
                install_crun(node)
            say(f"Joining {node.name} to the cluster")
            node.boot(control_plane.credentials, options, archive, number)
        yield nodes


@contextlib.contextmanager
def start_guests(
    folder: Path,
    enclosure: Enclosure,
    systems: Sequence[System],
    programs: Programs,
    options: Options,
    logs: Path,
) -> Iterator[list[VirtualNode]]:
    """They are still booting, and belong to no cluster."""
    payload, arch = folder / "payload.img", programs.architecture
    initrds = [folder / f"initrd-{number}" for number in range(len(systems))]
    for system, initrd in zip(systems, initrds, strict=True):
        write_initrd(programs["busybox"], system.modules, initrd)
    write_payload(programs, payload)
    # Only emulation ignores the MSRs of an RDT that is not there.
    has_rdt = any(machine.rdt for machine in options.machines)
    accelerator = (
        "tcg" if has_rdt else qemu.choose_accelerator(enclosure, systems[0].kernel, initrds[0], arch)
    )
    # On loopback this makes every node's address local, for QEMU to listen on.
    enclosure.run(["busybox", "ip", "address", "add", f"{GATEWAY}/24", "dev", "lo"])

    with contextlib.ExitStack() as stack:
        nodes = []
        for number, machine in enumerate(options.machines):
            name, system, initrd = f"lab-vm-{number}", systems[number], initrds[number]
            address = str(ipaddress.ip_address(GATEWAY) + 100 + number)
            prefix = f"{name}-" if number else ""
            parcel = folder / f"{name}-parcel.img"
            with parcel.open("wb") as disk:
                disk.truncate(_PARCEL_BYTES)
            cgroups = _CGROUP_V1_WORDS if machine.cgroup_version == 1 else ""
            words = (
                f"lab_name={name} lab_address={address} lab_gateway={GATEWAY} "
                f"lab_driver={machine.cgroup_driver} {cgroups}"
            )
            argv = [
                *qemu.command(accelerator, machine.topology, system.kernel, initrd, words, arch, machine.rdt),
                *qemu.disks({system.root: "snapshot=on", payload: "readonly=on", parcel: "readonly=on"}),
                *qemu.network(address, (guest.PORT, _KUBELET_PORT, AGENT_PORT)),
            ]
            how = "KVM" if accelerator == "kvm" else "emulation"
            say(f"Booting {name}, with {machine.topology.cpus} CPUs, under {how}")
            # What the guest writes to its root disk stays in the enclosure's memory.
            process = enclosure.spawn(f"{prefix}console", argv, {"TMPDIR": "/var/lib"})
            channel = Channel(partial(enclosure.connect, guest.PORT, host=address))
            node = VirtualNode(name, address, machine, process, channel, parcel, partial(_log, logs, prefix))
            node.architecture = arch
            nodes.append(stack.enter_context(contextlib.closing(node)))
        yield nodes


def _log(folder: Path, prefix: str, name: str) -> Path:
    return folder / f"{prefix}{name}.log"
