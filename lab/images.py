"""The container images that every node has, built from a static busybox."""

import hashlib
import io
import json
import tarfile
from collections.abc import Mapping
from pathlib import Path

from lab.programs.catalog import architecture, busybox_applets

BUSYBOX = "localhost/busybox:lab"
PAUSE = "localhost/pause:lab"

_SETTINGS = {
    BUSYBOX: {"Cmd": ["sh"]},
    PAUSE: {"Entrypoint": ["sleep", "2147483647"]},
}


def write_archive(busybox: Path, archive: Path, arch: str | None = None) -> None:
    write_images(_layer(busybox), _SETTINGS, archive, arch)


def write_images(
    layer: bytes, images: Mapping[str, Mapping[str, object]], archive: Path, arch: str | None = None
) -> None:
    """In the format of `docker save`. `images` has the settings of each, by name."""
    with tarfile.open(archive, "w") as tar:
        _add(tar, "layer.tar", layer)
        manifest = []
        for number, (name, settings) in enumerate(images.items()):
            config = {
                "architecture": arch or architecture(),
                "os": "linux",
                "config": {"Env": ["PATH=/bin"], **settings},
                "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
            }
            _add(tar, f"{number}.json", json.dumps(config).encode())
            manifest.append({"Config": f"{number}.json", "RepoTags": [name], "Layers": ["layer.tar"]})
        _add(tar, "manifest.json", json.dumps(manifest).encode())


def _layer(busybox: Path) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, mode in (("bin", 0o755), ("etc", 0o755), ("tmp", 0o1777)):
            folder = tarfile.TarInfo(name)
            folder.type, folder.mode = tarfile.DIRTYPE, mode
            tar.addfile(folder)
        _add(tar, "bin/busybox", busybox.read_bytes(), mode=0o755)
        _add(tar, "etc/passwd", b"root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n")
        _add(tar, "etc/group", b"root:x:0:\nnogroup:x:65534:\n")
        for applet in sorted(set(busybox_applets()) - {"busybox"}):
            link = tarfile.TarInfo(f"bin/{applet}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            tar.addfile(link)
    return buffer.getvalue()


def _add(tar: tarfile.TarFile, name: str, data: bytes, mode: int = 0o644) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mode = len(data), mode
    tar.addfile(member, io.BytesIO(data))
