"""A record for each claim of one driver, and the CDI spec that derives from it.

CPUs have their own, since they also take over dra-driver-cpu's files.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import msgspec

from pinfold.host.files import Files, read_record
from pinfold.host.ledger import CDI_VERSION
from pinfold.model.claim import ClaimRef
from pinfold.model.errors import ClaimError, InputError
from pinfold.model.layout import LEDGER_FOLDER

CLAIM_UID = re.compile(r"[0-9A-Za-z-]{1,128}")


class _OfClaim(Protocol):
    @property
    def claim(self) -> ClaimRef: ...


Held = TypeVar("Held", bound=_OfClaim)


class GrantFormat(Protocol[Held]):
    driver: str
    cdi_kind: str  # Its vendor is the driver, or dra.k8s.io.

    def encode(self, grant: Held, boot_id: str) -> bytes: ...

    def decode(self, content: bytes, boot_id: str) -> Held | None:
        """None for a record of an earlier boot. Raises InputError."""

    def cdi_edits(self, grant: Held) -> Mapping[str, Mapping[str, Any]]:
        """The `containerEdits` of each CDI device, by its name."""


class GrantFiles(Generic[Held]):
    def __init__(
        self, cdi_directory: Path, boot_id: str, grant_format: GrantFormat[Held], files: Files
    ) -> None:
        self._files = files
        self._cdi_directory = cdi_directory
        self._directory = cdi_directory / LEDGER_FOLDER
        self._boot_id = boot_id
        self._format = grant_format

    def store(self, grant: Held) -> None:
        if not CLAIM_UID.fullmatch(uid := grant.claim.uid):
            raise ClaimError(f"{uid[:80]!r} is not a claim UID; recreate the claim")
        self._files.make_directory(self._directory, 0o700)
        self._files.replace(self._record(uid), self._format.encode(grant, self._boot_id))
        self._write_spec(grant)

    def erase(self, claim: ClaimRef) -> None:
        if CLAIM_UID.fullmatch(claim.uid):  # Nothing was ever stored under any other.
            self._files.remove(self._spec(claim.uid))
            self._files.remove(self._record(claim.uid))

    def recover(self) -> tuple[list[Held], list[str]]:
        """Every grant of this boot, each with its CDI spec in place; and what is wrong with the others."""
        grants, problems = [], []
        for path in sorted(self._directory.glob(f"{self._format.driver}_*.json")):
            uid = path.stem.removeprefix(f"{self._format.driver}_")
            try:
                if (grant := self._format.decode(read_record(path), self._boot_id)) is None:
                    self.erase(ClaimRef("", "", uid))
                    continue
                if grant.claim.uid != uid:
                    raise InputError(f"it describes claim {grant.claim.uid}")
                grants.append(grant)
                self._write_spec(grant)
            except (InputError, OSError) as error:
                problems.append(f"cannot restore {path} ({error}); recreate the pod of claim {uid}")
        return grants, problems

    def _write_spec(self, grant: Held) -> None:
        edits = self._format.cdi_edits(grant)
        if not edits:
            self._files.remove(self._spec(grant.claim.uid))
            return
        devices = [{"name": name, "containerEdits": edit} for name, edit in edits.items()]
        spec = {"cdiVersion": CDI_VERSION, "kind": self._format.cdi_kind, "devices": devices}
        self._files.replace(self._spec(grant.claim.uid), msgspec.json.encode(spec))

    def _record(self, uid: str) -> str:
        return f"{self._directory}/{self._format.driver}_{uid}.json"

    def _spec(self, uid: str) -> str:
        return f"{self._cdi_directory}/{self._format.cdi_kind.replace('/', '-')}_claim-{uid}.json"
