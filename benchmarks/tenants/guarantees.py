"""Outcomes side by side, and whether the migration guide names each loss."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

HEADING = "What you give up"


class Outcome(NamedTuple):
    holds: bool
    seen: str


def given_up(guide: str) -> str:
    """That section alone, since the guide may quote the whole table elsewhere."""
    found = re.search(rf"^#+ {HEADING}\n(.*?)(?=^#|\Z)", guide, re.MULTILINE | re.DOTALL)
    return " ".join(found[1].split()) if found else ""


@dataclass(frozen=True)
class Comparison:
    static: Mapping[str, Outcome]  # By guarantee.
    pinfold: Mapping[str, Outcome]
    named: str

    def unnamed(self) -> list[str]:
        return [one for one in self.static if self._verdict(one) == "WORSE"]

    def table(self) -> str:
        rows = map(self._row, {**self.static, **self.pinfold})
        return "\n".join(["| Guarantee | Static policies | Pinfold | |", "|---|---|---|---|", *rows])

    def _row(self, guarantee: str) -> str:
        cells = (_cell(outcomes.get(guarantee)) for outcomes in (self.static, self.pinfold))
        return f"| {' | '.join((guarantee, *cells, self._verdict(guarantee)))} |"

    def _verdict(self, guarantee: str) -> str:
        before, after = self.static.get(guarantee), self.pinfold.get(guarantee)
        if before is None or after is None:
            return ""
        if before.holds == after.holds:
            return "same"
        if after.holds:
            return "better"
        return "worse" if guarantee in self.named else "WORSE"


def _cell(outcome: Outcome | None) -> str:
    if outcome is None:
        return "NOT MEASURED"
    seen = " ".join(outcome.seen.split()).replace("|", r"\|")
    return f"{'Yes' if outcome.holds else 'No'}: {seen}"
