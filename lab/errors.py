"""What the lab raises."""

import shlex
from collections.abc import Sequence


class LabError(Exception):
    """A failure whose message is fit to show as it is."""


class UnfitHostError(LabError):
    """This machine or user cannot run a lab. The message has the remedy."""


class CommandError(LabError):
    def __init__(self, argv: Sequence[str], code: int, output: str) -> None:
        super().__init__(f"`{shlex.join(argv)}` ended with status {code}:\n{output.strip()}")
        self.code = code
        self.output = output
