"""What the kubelet's own metrics say of its prepare calls."""

import re
from collections import Counter

from benchmarks.figures import WrongAnswerError

_OPERATIONS = re.compile(
    r'^dra_operations_duration_seconds_count\{is_error="(\w+)",operation_name="PrepareResources"\} (\d+)$',
    re.MULTILINE,
)
_CALLS = re.compile(
    r'^dra_grpc_operations_duration_seconds_count\{.*grpc_status_code="(\w+)".*\} (\d+)$', re.MULTILINE
)


def failures(before: str, after: str) -> int:
    """Between two readings. Before the first, it has prepared a claim and nothing has failed."""
    # Some releases have `is_error` the wrong way round, so the first reading shows which value is success.
    if len(good := _counts(_OPERATIONS, before)) != 1:
        raise WrongAnswerError(
            f"before any upgrade, the kubelet counts these prepares by is_error: {dict(good)}"
        )
    failed = 0
    for pattern, success in ((_OPERATIONS, *good), (_CALLS, "OK")):
        if not (new := _counts(pattern, after) - _counts(pattern, before)):
            raise WrongAnswerError("the kubelet's metrics count no prepare during the upgrades")
        failed += new.total() - new[success]
    return failed


def _counts(pattern: re.Pattern[str], metrics: str) -> Counter[str]:
    return sum((Counter({label: int(count)}) for label, count in pattern.findall(metrics)), Counter())
