"""The guest's kernel and root disk: Debian's systemd and conda-forge's Python, unpacked and cached."""

import compileall
import hashlib
import lzma
import py_compile
import re
import shutil
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from lab.errors import LabError
from lab.programs import debian
from lab.programs.cache import cached
from lab.programs.catalog import busybox_applets
from lab.progress import say
from lab.vm.disks import write_ext4

PYTHON = "/opt/python/bin/python3"
PAYLOAD = PurePosixPath("/opt/lab")

_SUITE = "trixie"
# By cgroup version. Debian 13's kernel has v1's cpuset and memory controllers compiled out.
_KERNEL_SUITES = {1: "bookworm", 2: _SUITE}
_KERNEL = "linux-image-cloud-{}"
_MODULES = ("virtio_pci", "virtio_blk", "virtio_net", "ext4", "overlay", "veth")
_PACKAGES = ("systemd", "mount", "libseccomp2", "busybox-static", "irqbalance")
# The host's version, so that its bytecode and extension modules fit.
_PYTHON_VERSION = "{}.{}".format(*sys.version_info)
_UNUSED = (
    "usr/share",
    # Generators slow the boot, and with systemd-run the kubelet makes a unit for every mount.
    "usr/lib/systemd/system-generators",
    "usr/bin/systemd-run",
    "opt/python/include",
    "opt/python/share",
    f"opt/python/lib/python{_PYTHON_VERSION}/lib2to3",
)
_SERVER = f"{PYTHON} -S {PAYLOAD}/guest.py"
_FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
    "etc/group": "root:x:0:\nnogroup:x:65534:\n",
    "etc/os-release": 'ID=debian\nPRETTY_NAME="Pinfold lab"\n',
    "etc/resolv.conf": "",
    f"opt/python/lib/python{_PYTHON_VERSION}/site-packages/lab.pth": f"{PAYLOAD}/python\n",
    "etc/systemd/system/lab.service": f"""\
[Unit]
DefaultDependencies=no

[Service]
ExecStart={_SERVER}
StandardOutput=tty
TasksMax=infinity
LimitNOFILE=65536
""",
    # Process 1 without systemd. A waiting shell reaps orphans.
    "etc/plain-init": f"""\
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /dev/pts /dev/shm
mount -t devpts devpts /dev/pts
mount -t tmpfs tmpfs /dev/shm
mount --make-rshared /
ulimit -n 65536
{_SERVER}
exit
""",
}
_FOLDERS = ("dev", "proc", "sys", "run", "root", "tmp", "var/lib", "var/log", "var/tmp", "opt/lab")
_LINKS = {"bin": "usr/bin", "sbin": "usr/sbin", "lib": "usr/lib", "lib64": "usr/lib64", "var/run": "../run"}
_SPARE_MEBIBYTES = 4096


@dataclass(frozen=True)
class System:
    kernel: Path
    modules: list[Path]  # in the order of loading
    root: Path


def guest_system(cgroup_version: int = 2, arch: str = "amd64") -> System:
    """Made on first use."""
    suite = _KERNEL_SUITES[cgroup_version]
    kernel = cached(
        f"kernel-{_digest(suite, _KERNEL.format(arch), _MODULES)}", partial(_unpack_kernel, suite, arch)
    )
    recipe = (_SUITE, _PACKAGES, _UNUSED, _FILES, _FOLDERS, _LINKS, _SPARE_MEBIBYTES)
    disk = cached(f"guest-{arch}-{_digest(*recipe)}", partial(_fill, arch))
    return System(kernel / "vmlinuz", sorted(kernel.glob("*.ko")), disk / "root.img")


def _digest(*recipe: object) -> str:
    return hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]


def _fill(arch: str, folder: Path) -> None:
    # Loading rattler is slow, and a warm cache does not need it.
    from lab.programs import conda

    archive = debian.Archive(debian.find_mirror(), _SUITE, arch)
    packages = archive.with_dependencies(_PACKAGES)
    tree = folder / "tree"
    say(f"Downloading {len(packages)} packages for the virtual node")
    with ThreadPoolExecutor(4) as pool:
        for tar in pool.map(archive.open, packages):
            _unpack(tar, tree)
    prefix = tree / "opt/python"
    prefix.mkdir(parents=True)
    conda.install([f"python={_PYTHON_VERSION}"], prefix, final=Path("/opt/python"), arch=arch)
    say("Making the virtual node's disk")
    _furnish(tree)
    compileall.compile_dir(
        prefix / f"lib/python{_PYTHON_VERSION}",
        quiet=2,
        force=True,
        stripdir=str(tree),
        prependdir="/",
        invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,
    )
    write_ext4(tree, folder / "root.img", _SPARE_MEBIBYTES)
    shutil.rmtree(tree)


def _unpack(tar: tarfile.TarFile, tree: Path) -> None:
    """Unpack without owners or special modes. No maintainer script runs."""
    with tar:
        for member in tar:
            path = tree / member.name
            if not path.parent.resolve().is_relative_to(tree.parent) or path.is_symlink():
                raise LabError(f"Debian's package would write {member.name} through a link")
            if member.isdir():
                path.mkdir(parents=True, exist_ok=True)
            elif member.issym():
                path.symlink_to(member.linkname)
            elif member.islnk():
                path.hardlink_to(tree / member.linkname)
            elif member.isfile():
                path.write_bytes(_content(tar, member))
                path.chmod(member.mode & 0o755)


def _furnish(tree: Path) -> None:
    for path in (tree / name for name in _UNUSED):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    for name in _FOLDERS:
        (tree / name).mkdir(parents=True, exist_ok=True)
    (tree / "tmp").chmod(0o1777)
    for name, target in _LINKS.items():
        (tree / name).symlink_to(target)
    for name, text in _FILES.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(text)
    busybox = tree / "usr/bin/busybox"
    for applet in busybox_applets():
        if not (link := busybox.with_name(applet)).exists() and not link.is_symlink():
            link.symlink_to("busybox")


def _unpack_kernel(suite: str, arch: str, folder: Path) -> None:
    archive = debian.Archive(debian.find_mirror(), suite, arch)
    say(f"Downloading Debian {suite}'s kernel for the virtual node")
    packed: dict[str, bytes] = {}
    built_in: set[str] = set()
    with archive.open(archive.dependencies(_KERNEL.format(arch))[0]) as tar:
        for member in filter(tarfile.TarInfo.isfile, tar):
            name = PurePosixPath(member.name).name
            if name.startswith("vmlinuz"):
                (folder / "vmlinuz").write_bytes(_content(tar, member))
            elif name.endswith((".ko", ".ko.xz")):
                packed[_module_name(name)] = _content(tar, member)
            elif name == "modules.builtin":
                built_in.update(map(_module_name, _content(tar, member).decode().split()))
    ordered: dict[str, bytes] = {}

    def add(name: str) -> None:
        if name in built_in or name in ordered:
            return
        if name not in packed:
            raise LabError(f"Debian's {_KERNEL.format(arch)} has no module {name}")
        code = packed[name] if packed[name].startswith(b"\x7fELF") else lzma.decompress(packed[name])
        for listed in re.findall(rb"\0depends=([\w,-]+)\0", code):
            for needed in listed.decode().split(","):
                add(_module_name(needed))
        ordered[name] = code

    for name in _MODULES:
        add(name)
    for number, (name, code) in enumerate(ordered.items()):
        (folder / f"{number:02}-{name}.ko").write_bytes(code)


def _module_name(path: str) -> str:
    return PurePosixPath(path).name.partition(".")[0].replace("-", "_")


def _content(tar: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    file = tar.extractfile(member)
    assert file is not None
    return file.read()
