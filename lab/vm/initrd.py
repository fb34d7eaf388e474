"""The guest's first file system. It loads the drivers, mounts the disks and sets up the network."""

import stat
from collections.abc import Sequence
from pathlib import Path

from lab.vm.system import PAYLOAD

# The kernel passes the lab_ words of its command line on as variables.
_INIT = f"""\
#!/busybox sh
set -e
/busybox mkdir -p /dev /bin /new
/busybox --install -s /bin
export PATH=/bin:/usr/sbin:/usr/bin
mount -t devtmpfs devtmpfs /dev
for module in /*.ko; do insmod "$module"; done
mount -t ext4 -o noatime,noinit_itable /dev/vda /new
mount -t ext4 -o ro /dev/vdb /new{PAYLOAD}
hostname "$lab_name"
echo "127.0.0.1 localhost $lab_name" > /new/etc/hosts
echo "$lab_name" | md5sum | cut -c -32 > /new/etc/machine-id
ip link set lo up
ip link set eth0 up
ip address add "$lab_address/24" dev eth0
ip route add default via "$lab_gateway"
mount --move /dev /new/dev
if [ "$lab_driver" = systemd ]; then
    exec switch_root /new /usr/lib/systemd/systemd --unit=lab.service
fi
exec switch_root /new /bin/sh /etc/plain-init
"""


def write_initrd(busybox: Path, modules: Sequence[Path], initrd: Path) -> None:
    files = {"init": _INIT.encode(), "busybox": busybox.read_bytes()}
    files |= {module.name: module.read_bytes() for module in modules}
    files["TRAILER!!!"] = b""
    initrd.write_bytes(b"".join(_member(number, *file) for number, file in enumerate(files.items(), 1)))


def _member(inode: int, name: str, data: bytes) -> bytes:
    """An executable file in cpio's "newc" format."""
    # inode, mode, uid, gid, links, mtime, size, two device numbers in halves, size of the name, checksum
    fields = (inode, stat.S_IFREG | 0o755, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0)
    header = "070701" + "".join(f"{field:08x}" for field in fields) + f"{name}\0"
    return b"".join(part + bytes(-len(part) % 4) for part in (header.encode(), data))
