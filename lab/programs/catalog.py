"""Which programs make up a cluster, and where they are."""

import hashlib
import platform
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path

from lab.errors import LabError, UnfitHostError
from lab.programs import debian, go
from lab.programs.cache import cache_root, cached

_CONDA = ("kubernetes-server==1.34.3", "kubernetes-client==1.34.3", "runc=1.4", "cni-plugins=1.3")
_DEBIAN_SUITE = "trixie"
_DEBIAN = {
    "containerd": ("containerd", "containerd-shim-runc-v2", "ctr"),
    "etcd-server": ("etcd",),
    "busybox-static": ("busybox",),
}
_DEBIAN_GLIBC = (2, 34)


def architecture() -> str:
    """This machine's architecture, as Debian and OCI both spell it."""
    try:
        return {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
    except KeyError:
        raise UnfitHostError(f"The lab runs on x86-64 and 64-bit Arm, not on {platform.machine()}.") from None


@dataclass(frozen=True)
class Programs:
    """Folders of programs, searched in order like a PATH."""

    folders: tuple[Path, ...]
    architecture: str = field(default_factory=architecture)

    def __getitem__(self, name: str) -> Path:
        for folder in self.folders:
            if (folder / name).is_file():
                return folder / name
        raise LabError(f"No program {name} in {', '.join(map(str, self.folders))}")

    def preferring(self, *folders: Path) -> "Programs":
        """These programs, but for those that `folders` have too."""
        return replace(self, folders=(*(folder.resolve() for folder in folders), *self.folders))


def packaged_programs() -> Programs:
    """Kubernetes 1.34 and containerd 1.7, downloaded on first use."""
    _require_glibc()
    arch = architecture()
    conda_entry = _entry_name("conda", arch, _CONDA)

    def fill_debian(folder: Path) -> None:
        debian.extract(debian.find_mirror(), _DEBIAN_SUITE, arch, _DEBIAN, folder)

    def fill_conda(folder: Path) -> None:
        # Loading rattler is slow, and a warm cache does not need it.
        from lab.programs import conda

        conda.install(_CONDA, folder, final=cache_root() / conda_entry)

    debs = cached(_entry_name("debian", arch, (_DEBIAN_SUITE, _DEBIAN)), fill_debian)
    prefix = cached(conda_entry, fill_conda)
    return Programs((debs, prefix / "bin", prefix / "lib/cni"))


def busybox_applets() -> list[str]:
    """Debian's busybox has the same on every architecture, so the host's speaks for all."""
    argv = [str(packaged_programs()["busybox"]), "--list"]
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout.split()


def built_programs(tool: str) -> Path:
    """The folder with the programs of lab/tools/`tool`, built on first use."""
    module = go.Module(go.TOOLS / tool)
    return cached(_built_entry(module), module.build)


def slice_driver() -> Path:
    """A driver that publishes through Kubernetes' Go helper, built on first use."""
    module = go.Module(go.TOOLS / "kubernetes-1.36", "./slicedriver")
    return cached(_built_entry(module), module.build) / module.name


def is_built(tool: str) -> bool:
    return (cache_root() / _built_entry(go.Module(go.TOOLS / tool))).is_dir()


def _built_entry(module: go.Module) -> str:
    return _entry_name(module.name, architecture(), module.recipe)


def _entry_name(source: str, arch: str, recipe: object) -> str:
    return f"{source}-{arch}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]}"


def _require_glibc() -> None:
    library, version = platform.libc_ver()
    if library != "glibc" or tuple(map(int, version.split(".")[:2])) < _DEBIAN_GLIBC:
        raise UnfitHostError(
            "The lab's containerd needs glibc 2.34 or later. Use Debian 12, Ubuntu 22.04, RHEL 9 or newer."
        )
