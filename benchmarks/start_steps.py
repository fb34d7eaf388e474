"""Where the time of a pod's start goes, by containerd's log."""

import itertools
import re
from datetime import datetime

from benchmarks.figures import WrongAnswerError

STEPS = ("admission", "scheduler and kubelet", "sandbox", "creation", "start")
# The calls that end the second, third and fourth step.
_CALLS = ("RunPodSandbox for", "CreateContainer within", "StartContainer for")
_LINE = re.compile(rf'^time="(\S+)" level=info msg="({"|".join(_CALLS)}) ', re.MULTILINE)

Steps = dict[str, float]  # The seconds of each.


def steps(log: str, began: float, admitted: float, output: float) -> Steps:
    """Of the only pod that started between these Unix times."""
    calls: dict[str, float] = {}
    for stamp, call in _LINE.findall(log):
        if began < (moment := datetime.fromisoformat(stamp).timestamp()) < output:
            calls.setdefault(call, moment)
    if missing := [call for call in _CALLS if call not in calls]:
        raise WrongAnswerError(f"containerd's log has no line with {missing[0]!r} for a pod that started")
    ends = itertools.pairwise([began, admitted, *(calls[call] for call in _CALLS), output])
    return {step: end - start for step, (start, end) in zip(STEPS, ends, strict=True)}
