"""What a selftest reports."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

Check = Literal["cpus", "quiet", "memory", "hugepages-2Mi", "hugepages-1Gi", "cache", "bandwidth"]
CLEANUP = "cleanup"
PASSED, FAILED, NOT_MEASURED, SKIPPED = "passed", "failed", "not measured", "skipped"
_BROKEN, _UNPROVED = 2, 3  # 1 is every command's status for an error.


@dataclass(frozen=True, slots=True)
class Verdict:
    result: str
    message: str
    figures: dict[str, int] = field(default_factory=dict)
    offered: bool = True  # False: the node has nothing of this kind, so there is nothing to prove.


def not_offered(message: str) -> Verdict:
    return Verdict(SKIPPED, message, offered=False)


def exit_status(verdicts: Sequence[tuple[str, Verdict]]) -> int:
    """0 only if something was claimed, and all that the node offers was measured to hold."""
    if any(verdict.result == FAILED for _, verdict in verdicts):
        return _BROKEN
    results = {verdict.result for check, verdict in verdicts if verdict.offered and check != CLEANUP}
    return 0 if results == {PASSED} else _UNPROVED
