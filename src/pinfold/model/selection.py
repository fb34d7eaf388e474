"""What a CEL device selector is asked about, and what it answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Subject:
    driver: str
    # The device as JSON in a ResourceSlice.
    device: Mapping[str, Any]


@dataclass(frozen=True)
class Verdict:
    # Why the expression is of no use at all: it does not compile, is not boolean, or is too costly.
    refusal: str | None = None
    # One for each subject, unless refused. A string is the error on that device, so test with `is True`.
    matches: tuple[bool | str, ...] = ()
