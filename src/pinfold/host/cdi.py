"""CDI spec files, one for each claim."""

from pathlib import Path

import msgspec

from pinfold.cpu.delivery import CDI_KIND, cdi_devices, grant_from_cdi_env
from pinfold.host.files import remove_file, replace_file
from pinfold.model.errors import InputError
from pinfold.model.grant import Grant

CDI_DIRECTORY = "/var/run/cdi"
_PREFIX = "dra.k8s.io-cpu_claim-"
# The oldest version that has all that we use, so that every runtime reads it.
_CDI_VERSION = "0.5.0"


class _Edits(msgspec.Struct):
    env: list[str] = []


class _Device(msgspec.Struct, rename="camel"):
    name: str
    container_edits: _Edits


class _Spec(msgspec.Struct, rename="camel"):
    cdi_version: str
    kind: str
    devices: list[_Device]


class CdiSpecs:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def path(self, uid: str) -> Path:
        return self._directory / f"{_PREFIX}{uid}.json"

    def claim_uids(self) -> list[str]:
        return sorted(path.stem.removeprefix(_PREFIX) for path in self._directory.glob(f"{_PREFIX}*.json"))

    def write(self, grant: Grant) -> None:
        devices = [_Device(name, _Edits(env)) for name, env in cdi_devices(grant).items()]
        if devices:
            replace_file(
                self.path(grant.claim.uid), msgspec.json.encode(_Spec(_CDI_VERSION, CDI_KIND, devices))
            )
        else:
            self.remove(grant.claim.uid)

    def read(self, uid: str) -> Grant:
        try:
            spec = msgspec.json.decode(self.path(uid).read_bytes(), type=_Spec)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(str(error)) from None
        settings = (entry.partition("=") for device in spec.devices for entry in device.container_edits.env)
        return grant_from_cdi_env(uid, {name: value for name, _, value in settings})

    def remove(self, uid: str) -> None:
        remove_file(self.path(uid))
