"""A node in a virtual machine."""

import os
import shutil
import socket
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePath

from lab.errors import CommandError, LabError
from lab.node import Node
from lab.service import Service
from lab.vm.channel import Channel, RefusedError
from lab.vm.machine import Machine
from lab.vm.payload import BIN
from lab.vm.units import Units
from lab.waiting import HopelessError

_BOOT_ID = "/proc/sys/kernel/random/boot_id"
_PARCEL_DEVICE = "/dev/vdc"
_BOOT_SECONDS = 180


class VirtualNode(Node):
    kind = "vm"

    def __init__(
        self,
        name: str,
        address: str,
        machine: Machine,
        qemu: Service,
        channel: Channel,
        parcel: Path,
        log_file: Callable[[str], Path],
    ) -> None:
        # Statistics of containers are dear under emulation.
        flags = ["--housekeeping-interval=60s"]
        super().__init__(name, address, [str(BIN / "pinfold")], BIN, machine.cgroup_driver, flags)
        self.topology = machine.topology
        self.boot_id = ""
        self._qemu = qemu
        self._channel = channel
        self._parcel = parcel
        self._parcel_lock = threading.Lock()
        self._log_file = log_file
        self._units = Units(self, channel) if machine.cgroup_driver == "systemd" else None

    def run(
        self, argv: Sequence[str], check: bool = True, stdin: str | None = None, timeout: float = 120
    ) -> str:
        argv = list(map(os.fspath, argv))
        done = self._channel.call("run", timeout + 30, argv=argv, stdin=stdin or "", timeout=timeout)
        if done["code"] is None:
            raise LabError(f"{' '.join(argv)} did not end within {timeout:g} s")
        if check and done["code"] != 0:
            raise CommandError(argv, done["code"], done["out"] + done["err"])
        return str(done["out"])

    def spawn(self, name: str, argv: Sequence[str], env: Mapping[str, str] | None = None) -> Service:
        argv = list(map(os.fspath, argv))
        try:
            return self._channel.spawn(name, self._log_file(name), argv=argv, env=dict(env or {}))
        except RefusedError as error:
            raise CommandError(argv, 127, f"Cannot run {argv[0]}: {error}") from None

    def connect(self, port: int, host: str = "127.0.0.1") -> socket.socket:
        return self._channel.connect(port, host)

    # These two start no process, which takes long under emulation. They fail as on a native node.
    def read(self, path: str | PurePath) -> str:
        try:
            return str(self._channel.call("read", path=str(path))["text"])
        except RefusedError as error:
            raise CommandError(["read", str(path)], 1, str(error)) from None

    def write(self, path: str | PurePath, text: str) -> None:
        try:
            self._channel.call("write", path=str(path), text=text)
        except RefusedError as error:
            raise CommandError(["write", str(path)], 1, str(error)) from None

    def import_image(self, archive: Path) -> None:
        # The archive becomes the content of a disk, so the guest neither receives nor stores a copy.
        with self._parcel_lock:
            with archive.open("rb") as source, self._parcel.open("r+b") as disk:
                room = self._parcel.stat().st_size
                if archive.stat().st_size > room:
                    raise LabError(
                        f"{archive} is larger than the {room >> 30} GiB that a virtual node takes."
                    )
                disk.truncate(0)
                disk.truncate(room)
                shutil.copyfileobj(source, disk)
            # The guest drops its cache of a disk whenever the last reader closes it.
            self._import_from(_PARCEL_DEVICE)

    def set_cpu_online(self, cpu: int, online: bool) -> None:
        self.write(f"/sys/devices/system/cpu/cpu{cpu}/online", str(int(online)))

    def set_hugepages(self, numa_node: int, count: int) -> None:
        """Size one NUMA node's pool of 2 MiB pages."""
        path = f"/sys/devices/system/node/node{numa_node}/hugepages/hugepages-2048kB/nr_hugepages"
        self.write(path, str(count))
        if (got := int(self.read(path))) != count:
            raise LabError(f"NUMA node {numa_node} of {self.name} has {got} hugepages, not {count}.")

    def reboot(self) -> None:
        """Reset the machine once its disk is written. No program is told, and /run is lost.

        On return containerd and the kubelet run again. Whatever was spawned has ended.
        """
        # Frozen, as a write after a mere sync could leave the disk inconsistent.
        script = "fsfreeze --freeze / && echo b > /proc/sysrq-trigger"
        self.spawn("reboot", ["sh", "-c", script])
        self._channel.hang_up()
        self.wait_booted()
        self.start("containerd")
        self.start("kubelet")

    def wait_booted(self) -> None:
        def is_new() -> bool:
            if "Kernel panic" in self._qemu.log():
                raise HopelessError(f"The kernel of {self.name} panicked")
            # QEMU takes a connection even while nothing listens in the guest.
            boot_id = self._channel.call("read", 1, path=_BOOT_ID)["text"].strip()
            if boot_id == self.boot_id:
                return False
            self.boot_id = boot_id
            return True

        self._qemu.wait_ready(is_new, _BOOT_SECONDS)
        # QEMU knows no routes: it asks by ARP for the pod that it has an answer for.
        self.write("/proc/sys/net/ipv4/conf/eth0/proxy_arp", "1")
        self.write("/proc/sys/net/ipv4/neigh/eth0/proxy_delay", "0")

    def close(self) -> None:
        self._channel.hang_up()
        self._qemu.kill()

    def _spawn_daemon(self, name: str, argv: Sequence[str]) -> Service:
        return self._units.start(name, argv) if self._units else self.spawn(name, argv)

    def _containerd_ready(self) -> bool:
        # `systemctl start` has waited for containerd's own word, which comes after CRI's.
        return self._units is not None or super()._containerd_ready()
