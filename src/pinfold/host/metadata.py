"""Device metadata files and the CDI specs that mount them, where dra-driver-cpu keeps them."""

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

import msgspec

from pinfold.cpu.delivery import METADATA_KIND
from pinfold.cpu.metadata import metadata_files
from pinfold.host.cdi import CDI_VERSION
from pinfold.host.files import remove_file, replace_file
from pinfold.model.claim import ClaimRef
from pinfold.model.device import CPU_DRIVER, Device
from pinfold.model.errors import ClaimError
from pinfold.model.grant import Grant

_FOLDER = f"plugins/{CPU_DRIVER}/dra-device-metadata"
_NAME = re.compile(r"[a-z0-9][-a-z0-9.]*")
_MAX_FILE_NAME = 255


class MetadataFiles:
    """`kubelet_root` is as the host names it, `local_kubelet_root` as this process finds it."""

    def __init__(
        self, cdi_directory: Path, kubelet_root: Path, local_kubelet_root: Path, devices: Iterable[Device]
    ) -> None:
        self._cdi_directory = cdi_directory
        self._host_root = kubelet_root / _FOLDER
        self._root = local_kubelet_root / _FOLDER
        self._devices = {device.name: device for device in devices}

    def write(self, grant: Grant, *, overwrite: bool = True) -> None:
        claim = grant.claim
        for file in metadata_files(grant, self._devices):
            if (folder := _claim_folder(claim)) is None or not _NAME.fullmatch(file.request):
                raise ClaimError(f"claim {claim} or its request has a name that Kubernetes does not allow")
            relative = Path(folder, file.request, "metadata.json")
            if overwrite or not (self._root / relative).exists():
                content = b"".join(msgspec.json.encode(document) + b"\n" for document in file.documents)
                _write_in_place(self._root / relative, content)
            mount = {
                "hostPath": str(self._host_root / relative),
                "containerPath": file.container_path,
                "options": ["ro", "bind"],
            }
            device = {"name": f"{claim.uid}_{file.request}", "containerEdits": {"mounts": [mount]}}
            spec = {"cdiVersion": CDI_VERSION, "kind": METADATA_KIND, "devices": [device]}
            replace_file(self._spec(claim.uid, file.request), msgspec.json.encode(spec))

    def remove(self, claim: ClaimRef) -> None:
        for spec in self._cdi_directory.glob(self._spec(claim.uid, "*").name):
            remove_file(spec)
        # A grant without a name leaves only the files' content to go by.
        folder = _claim_folder(claim) or "*"
        for path in list(self._root.glob(f"{folder}/*/metadata.json")):
            content = path.read_bytes()
            # A newer claim of the same name may have the folder by now.
            if f'"{claim.uid}"'.encode() in content or (claim.name and not content):
                remove_file(path)
                with contextlib.suppress(OSError):
                    path.parent.rmdir()
                    path.parent.parent.rmdir()

    def _spec(self, uid: str, request: str) -> Path:
        return self._cdi_directory / f"{CPU_DRIVER}_metadata_{uid}_{request}.json"


def _claim_folder(claim: ClaimRef) -> str | None:
    if not (_NAME.fullmatch(claim.namespace) and _NAME.fullmatch(claim.name)):
        return None
    folder = f"{claim.namespace}_{claim.name}"
    return folder if len(folder) <= _MAX_FILE_NAME else claim.uid


def _write_in_place(path: Path, content: bytes) -> None:
    """A container's bind mount holds on to the inode, and would miss a rename."""
    with contextlib.suppress(FileNotFoundError):
        if path.read_bytes() == content:
            return
    path.parent.mkdir(parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o644), "wb") as file:
        os.fchmod(file.fileno(), 0o644)
        file.write(content)
        file.truncate()
