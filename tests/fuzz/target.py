"""What the fuzzer needs to know of a parser. Every input is bytes, so any can be saved and replayed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hypothesis import strategies as st


class ReportedError(Exception):
    """Stands for the refusal of a parser that reports problems without raising."""


@dataclass(frozen=True)
class Target:
    name: str
    inputs: st.SearchStrategy[bytes]  # Well-formed, or nearly. The runner mutates them.
    read: Callable[[bytes], Any]
    refusal: type[Exception] | tuple[type[Exception], ...]  # Any other exception is a crash.
    verify: Callable[[Any], object]  # Of what was read. It may raise nothing at all.
    seconds: float = 3  # Of CPU time, for one input.

    def accepts(self, data: bytes) -> bool:
        try:
            value = self.read(data)
        except self.refusal:
            return False
        self.verify(value)
        return True
