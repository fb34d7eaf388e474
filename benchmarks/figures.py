"""What a benchmark gives: figures, each beside its target."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path


class WrongAnswerError(Exception):
    """A fast reply counts only if it is right."""


@dataclass(frozen=True)
class Figure:
    measure: str
    value: float
    unit: str
    limit: float | None = None  # The most that meets the target. None where there is no target.
    peer: float | None = None  # The same measure of the other driver.

    @property
    def is_missed(self) -> bool:
        return self.limit is not None and self.value > self.limit


def percentile(values: Iterable[float], percent: int) -> float:
    ordered = sorted(values)
    return ordered[math.ceil(len(ordered) * percent / 100) - 1]


def stolen_seconds() -> float:
    return int(Path("/proc/stat").read_text().split()[8]) / os.sysconf("SC_CLK_TCK")
