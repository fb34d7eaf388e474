"""CPU grants on disk: a record for each claim, and the CDI spec that derives from it.

Nothing is synced. The files must outlive the agent, not the boot.
"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from pinfold.host.files import Files, read_record
from pinfold.host.grant_files import CLAIM_UID
from pinfold.host.records import FEW, VERSION, Header, Large, decode_current
from pinfold.model.claim import ClaimRef
from pinfold.model.cpuset import CpuSet
from pinfold.model.device import CPU_DRIVER
from pinfold.model.errors import ClaimError, InputError
from pinfold.model.layout import LEDGER_FOLDER
from pinfold.model.tuning import NO_TUNING, Tuning
from pinfold.resources.cpu.cdi import CdiSpecs
from pinfold.resources.cpu.rules.grant import CpuGrant, Relocation, Share
from pinfold.resources.cpu.rules.placement.place import Placement

_PREFIX = f"{CPU_DRIVER}_"


class _Tuning(msgspec.Struct, rename="camel", omit_defaults=True):
    quiet: bool = False
    keep_interrupts: bool = False
    max_wake_latency: Large | None = None
    governor: str | None = None
    min_frequency: Large | None = None
    max_frequency: Large | None = None
    pci_addresses: tuple[str, ...] = ()


class _Relocation(msgspec.Struct, rename="camel"):
    placement: Placement
    whole_cores: bool


class _Share(msgspec.Struct, rename="camel"):
    request: str
    pool: str
    device: str
    share_id: str | None
    cpus: str
    token: str
    shared_pool: bool = False
    tuning: _Tuning | msgspec.UnsetType = msgspec.UNSET
    lend_idle: bool | msgspec.UnsetType = msgspec.UNSET
    relocation: _Relocation | msgspec.UnsetType = msgspec.UNSET
    transit: str | msgspec.UnsetType = msgspec.UNSET


class _Record(Header, rename="camel"):
    namespace: str
    name: str
    uid: str
    pod_uids: tuple[str, ...]
    shares: Annotated[tuple[_Share, ...], FEW]
    pod_claim_name: str | None = None
    adopted: bool = False
    shared: bool = False


def encode_record(grant: CpuGrant, boot_id: str) -> bytes:
    claim = grant.claim
    shares = tuple(map(_stored, grant.shares))
    names = claim.namespace, claim.name, claim.uid
    rest = grant.pod_claim_name, grant.adopted, grant.shared
    return msgspec.json.encode(_Record(VERSION, boot_id, *names, grant.pod_uids, shares, *rest))


def _stored(s: Share) -> _Share:
    return _Share(
        *(s.request, s.pool, s.device, s.share_id, str(s.cpus), s.token, s.shared_pool),
        tuning=msgspec.UNSET if s.tuning == NO_TUNING else _Tuning(**asdict(s.tuning)),
        lend_idle=s.lends_idle or msgspec.UNSET,
        relocation=_Relocation(**asdict(s.relocation)) if s.relocation else msgspec.UNSET,
        transit=str(s.transit) or msgspec.UNSET,
    )


def _share(s: _Share) -> Share:
    return Share(
        *(CpuSet.parse(s.cpus), s.token, s.request, s.pool, s.device, s.share_id, s.shared_pool),
        tuning=Tuning(**msgspec.structs.asdict(s.tuning)) if s.tuning else NO_TUNING,
        lends_idle=bool(s.lend_idle),
        relocation=Relocation(**msgspec.structs.asdict(s.relocation)) if s.relocation else None,
        transit=CpuSet.parse(s.transit or ""),
    )


def decode_record(content: bytes, boot_id: str) -> CpuGrant | None:
    if (record := decode_current(content, boot_id, _Record)) is None:
        return None
    shares = tuple(map(_share, record.shares))
    claim = ClaimRef(record.namespace, record.name, record.uid)
    return CpuGrant(claim, shares, record.pod_uids, record.pod_claim_name, record.adopted, record.shared)


class Recovery(NamedTuple):
    grants: list[CpuGrant]
    problems: list[str]


class CpuRecords:
    def __init__(self, cdi_directory: Path, boot_id: str, files: Files) -> None:
        self._files = files
        self.directory = cdi_directory / LEDGER_FOLDER
        self._specs = CdiSpecs(cdi_directory, files)
        self._boot_id = boot_id

    def store(self, grant: CpuGrant) -> None:
        path = self._record(grant.claim.uid)
        self._files.make_directory(self.directory, 0o700)
        self._files.replace(path, encode_record(grant, self._boot_id))
        self._specs.write(grant)

    def erase(self, claim: ClaimRef) -> None:
        if CLAIM_UID.fullmatch(claim.uid):  # Nothing was ever stored under any other.
            self._specs.remove(claim.uid)
            self._files.remove(self._record(claim.uid))

    def recover(self) -> Recovery:
        """Every grant of this boot, each with its CDI spec in place. A bad file harms only its claim."""
        self._files.remove_temporaries(self.directory)
        self._files.remove_temporaries(self.directory.parent)
        recorded = {path.stem.removeprefix(_PREFIX) for path in self.directory.glob(f"{_PREFIX}*.json")}
        recovery = Recovery([], [])
        uids = recorded.union(self._specs.claim_uids())
        try:
            uids.update(self._specs.combined_claim_uids())
        except (InputError, OSError) as error:
            recovery.problems.append(
                f"cannot read {self._specs.combined} ({error}); recreate the pods with older claims"
            )
        for uid in sorted(filter(CLAIM_UID.fullmatch, uids)):
            try:
                self._recover(uid, uid in recorded, recovery)
            except (OSError, ClaimError) as error:
                recovery.problems.append(f"cannot restore the files of claim {uid}: {error}")
        return recovery

    def _recover(self, uid: str, recorded: bool, recovery: Recovery) -> None:
        if recorded:
            try:
                grant = decode_record(read_record(self._record(uid)), self._boot_id)
                if grant is not None and grant.claim.uid != uid:
                    raise InputError(f"it describes claim {grant.claim.uid}")
            except (InputError, OSError) as error:
                recovery.problems.append(
                    f"cannot read {self._record(uid)} ({error}); using the claim's CDI spec"
                )
            else:
                if grant is None:
                    self.erase(ClaimRef("", "", uid))
                else:
                    recovery.grants.append(grant)
                    self._specs.write(grant)
                return
        try:
            recovery.grants.append(self._specs.read(uid))
        except (InputError, OSError) as error:
            recovery.problems.append(
                f"cannot read {self._specs.path(uid)} ({error}); the CPUs of claim {uid} are unknown, "
                "so recreate its pod"
            )
        else:
            if self._specs.path(
                uid
            ).exists():  # Later versions of dra-driver-cpu never pruned the older file.
                self._specs.drop_from_combined(uid)

    def _record(self, uid: str) -> str:
        if not CLAIM_UID.fullmatch(uid):
            raise ClaimError(f"{uid[:80]!r} is not a claim UID; recreate the claim")
        return f"{self.directory}/{_PREFIX}{uid}.json"
