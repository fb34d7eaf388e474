"""Device metadata files and the CDI specs that mount them, where dra-driver-cpu keeps them."""

import contextlib
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path

import msgspec

from pinfold.host.files import Files, exists
from pinfold.host.grant_files import CLAIM_UID
from pinfold.host.ledger import CDI_VERSION
from pinfold.model.claim import ClaimRef
from pinfold.model.errors import ClaimError
from pinfold.model.granted import Granted
from pinfold.slices.metadata import MetadataFile, cdi_kind, metadata_files

_NAME = re.compile(r"[a-z0-9][-a-z0-9.]*")
_MAX_FILE_NAME = 255
_FILE = "metadata.json"
_ALL_FILES = f"*/*/{_FILE}"


class _Owner(msgspec.Struct):
    uid: str = ""
    generation: int = 0


class _Head(msgspec.Struct):
    metadata: _Owner


class MetadataFiles:
    """`kubelet_root` is as the host names it, `local_kubelet_root` as this process finds it."""

    def __init__(
        self, driver: str, cdi_directory: Path, kubelet_root: Path, local_kubelet_root: Path, files: Files
    ) -> None:
        self._files = files
        self._driver = driver
        self._prefix = f"{driver}_metadata_"
        self._cdi_directory = cdi_directory
        folder = f"plugins/{driver}/dra-device-metadata"
        self._host_root = kubelet_root / folder
        self._root = local_kubelet_root / folder

    def write(self, granted: Granted) -> None:
        claim = granted.claim
        for file in metadata_files(granted):
            if (folder := _claim_folder(claim)) is None or not _NAME.fullmatch(file.request):
                raise ClaimError(f"claim {claim} or its request has a name that Kubernetes does not allow")
            relative = f"{folder}/{file.request}/{_FILE}"
            if not (granted.adopted and exists(f"{self._root}/{relative}")):
                _update(f"{self._root}/{relative}", file, claim.uid, self._files)
            mount = {
                "hostPath": f"{self._host_root}/{relative}",
                "containerPath": file.container_path,
                "options": ["ro", "bind"],
            }
            device = {"name": f"{claim.uid}_{file.request}", "containerEdits": {"mounts": [mount]}}
            spec = {"cdiVersion": CDI_VERSION, "kind": cdi_kind(self._driver), "devices": [device]}
            self._files.replace(self._spec(claim.uid, file.request), msgspec.json.encode(spec))

    def remove(self, claim: ClaimRef) -> None:
        if not CLAIM_UID.fullmatch(claim.uid):  # Nothing was ever stored under any other.
            return
        self._remove_specs(lambda uid: uid == claim.uid)
        # A grant without a name leaves only the files' content to go by.
        folder = _claim_folder(claim)
        for path in list((self._root / folder).glob(f"*/{_FILE}") if folder else self._root.glob(_ALL_FILES)):
            content = _read(path)
            # A newer claim of the same name may have the folder by now.
            if f'"{claim.uid}"'.encode() in content or (claim.name and not content):
                _remove(path, self._files)

    def keep_only(self, uids: Collection[str]) -> None:
        """The files outlive a reboot, and grants do not."""
        self._remove_specs(lambda uid: uid not in uids)
        for path in list(self._root.glob(_ALL_FILES)):
            if (uid := _owner(_read(path)).uid) and uid not in uids:
                _remove(path, self._files)

    def _remove_specs(self, is_due: Callable[[str], bool]) -> None:
        """By their claim's UID. A glob for each claim would be compiled, and kept in a cache."""
        for name in os.listdir(self._cdi_directory) if exists(f"{self._cdi_directory}/") else ():  # noqa: PTH208
            is_spec = name.startswith(self._prefix) and name.endswith(".json")
            if is_spec and is_due(name.removeprefix(self._prefix).partition("_")[0]):
                self._files.remove(f"{self._cdi_directory}/{name}")

    def _spec(self, uid: str, request: str) -> str:
        return f"{self._cdi_directory}/{self._prefix}{uid}_{request}.json"


def _claim_folder(claim: ClaimRef) -> str | None:
    if not (_NAME.fullmatch(claim.namespace) and _NAME.fullmatch(claim.name)):
        return None
    folder = f"{claim.namespace}_{claim.name}"
    return folder if len(folder) <= _MAX_FILE_NAME else claim.uid


def _update(path: str, file: MetadataFile, uid: str, files: Files) -> None:
    """In place: a container's bind mount holds on to the inode, and would miss a rename."""

    def content(generation: int) -> bytes:
        return b"".join(msgspec.json.encode(document) + b"\n" for document in file.documents(generation))

    generation = 0
    if not exists(path):
        files.make_directory(path.removesuffix(f"/{_FILE}"))
    else:
        before = _read(Path(path))
        generation = owner.generation if (owner := _owner(before)).uid == uid else 0
        if before == content(generation):
            return
    files.overwrite(path, content(generation + 1), 0o644)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


def _owner(content: bytes) -> _Owner:
    try:
        return msgspec.json.decode(content.partition(b"\n")[0], type=_Head).metadata
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return _Owner()


def _remove(path: Path, files: Files) -> None:
    files.remove(path)
    with contextlib.suppress(OSError):
        files.remove_directory(path.parent)
        files.remove_directory(path.parent.parent)
