"""What all records in the ledger have in common."""

from pathlib import Path
from typing import Annotated, TypeVar

import msgspec

from pinfold.model.cpuset import MAX_CPU_ID
from pinfold.model.errors import InputError
from pinfold.model.layout import BOOT_ID

VERSION = 1
MAX_SHARES = 256  # Kubernetes allocates a claim at most 32 devices.

# A number in a record can become a shift or a count.
Small = Annotated[int, msgspec.Meta(ge=0, le=MAX_CPU_ID)]
Large = Annotated[int, msgspec.Meta(ge=0, le=(1 << 63) - 1)]
FEW = msgspec.Meta(max_length=MAX_SHARES)

_Whole = TypeVar("_Whole", bound="Header")


class Header(msgspec.Struct, rename="camel"):
    version: int
    boot_id: str


def read_boot_id() -> str:
    return Path(BOOT_ID).read_text().strip()


def decode_current(content: bytes, boot_id: str, kind: type[_Whole]) -> _Whole | None:
    """The record, or None if it ended with an earlier boot. Raises InputError."""
    try:
        header = msgspec.json.decode(content, type=Header)
        if header.boot_id != boot_id:
            return None
        if header.version != VERSION:
            raise InputError(f"it has format version {header.version}, and this release reads {VERSION}")
        return msgspec.json.decode(content, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(str(error)) from None
