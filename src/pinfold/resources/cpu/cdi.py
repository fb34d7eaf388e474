"""CDI spec files: one for each claim, and the single file of dra-driver-cpu 0.1."""

from pathlib import Path
from typing import Annotated, Any

import msgspec

from pinfold.host.files import Files, exists, read_record
from pinfold.host.ledger import CDI_VERSION
from pinfold.model.errors import InputError
from pinfold.model.seal import seal_mount
from pinfold.resources.cpu.rules.delivery import CDI_KIND, cdi_devices, grant_from_cdi
from pinfold.resources.cpu.rules.grant import CpuGrant
from pinfold.resources.cpu.rules.state import CpuState

MAX_DEVICES = 1024
_PREFIX = "dra.k8s.io-cpu_claim-"


class _Edits(msgspec.Struct):
    env: list[str] = []
    mounts: list[Any] = []


class _Device(msgspec.Struct, rename="camel"):
    name: str
    container_edits: _Edits = msgspec.field(default_factory=_Edits)


class _Spec(msgspec.Struct, rename="camel"):
    cdi_version: str
    kind: str
    devices: Annotated[list[_Device], msgspec.Meta(max_length=MAX_DEVICES)] | None = None


class CdiSpecs:
    def __init__(self, directory: Path, files: Files) -> None:
        self._files = files
        self._directory = directory
        self.combined = directory / "dra.cpu.json"
        self._decoded: tuple[bytes, dict[str, list[str]]] | None = None

    def path(self, uid: str) -> Path:
        return Path(self._name(uid))

    def claim_uids(self) -> list[str]:
        return sorted(path.stem.removeprefix(_PREFIX) for path in self._directory.glob(f"{_PREFIX}*.json"))

    def combined_claim_uids(self) -> list[str]:
        devices = self._combined_devices() if exists(self.combined) else {}
        return [name.removeprefix("claim-") for name in devices if name.startswith("claim-")]

    def write(self, grant: CpuGrant) -> None:
        uid = grant.claim.uid
        # No token, no seal: nothing could open it.
        seals = [] if grant.tokenless else [seal_mount(CpuState.NAME)]
        devices = [_Device(name, _Edits(env, seals)) for name, env in cdi_devices(grant).items()]
        # First, since a runtime drops a device that two files define.
        self.drop_from_combined(uid)
        if devices:
            self._files.replace(self._name(uid), msgspec.json.encode(_Spec(CDI_VERSION, CDI_KIND, devices)))
        else:
            self._files.remove(self.path(uid))

    def read(self, uid: str) -> CpuGrant:
        if self.path(uid).exists():
            return grant_from_cdi(uid, _devices(read_record(self.path(uid))))
        return grant_from_cdi(uid, {f"claim-{uid}": self._combined_devices().get(f"claim-{uid}", [])})

    def remove(self, uid: str) -> None:
        self.drop_from_combined(uid)
        self._files.remove(self.path(uid))

    def drop_from_combined(self, uid: str) -> None:
        try:
            if uid not in self.combined_claim_uids():
                return
            spec: dict[str, Any] = msgspec.json.decode(read_record(self.combined))
        except (ValueError, msgspec.DecodeError, RecursionError):
            return  # It is not as dra-driver-cpu wrote it, and must not hold up other claims.
        spec["devices"] = [device for device in spec["devices"] if device["name"] != f"claim-{uid}"]
        if spec["devices"]:
            self._files.replace(self.combined, msgspec.json.encode(spec))
        else:
            self._files.remove(self.combined)

    def _name(self, uid: str) -> str:
        return f"{self._directory}/{_PREFIX}{uid}.json"

    def _combined_devices(self) -> dict[str, list[str]]:
        """Recovery asks once for each claim in the file, so the same content is decoded only once."""
        content = read_record(self.combined)
        if self._decoded is None or self._decoded[0] != content:
            self._decoded = content, _devices(content)
        return self._decoded[1]


def _devices(content: bytes) -> dict[str, list[str]]:
    try:
        spec = msgspec.json.decode(content, type=_Spec)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(str(error)) from None
    return {device.name: device.container_edits.env for device in spec.devices or ()}
