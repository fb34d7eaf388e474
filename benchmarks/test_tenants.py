"""How the comparison with the static policies judges."""

import pytest

from benchmarks.tenants.guarantees import Comparison, Outcome, given_up

YES, NO = Outcome(True, "on 2-3"), Outcome(False, "a | b")
GUIDE = """\
### What you give up

- A pod
  preempts.

### The whole table

| It is pinned |
"""


@pytest.mark.parametrize(
    ("guarantee", "static", "pinfold", "row_end", "is_unnamed"),
    [
        ("It is pinned", YES, YES, "Yes: on 2-3 | same |", False),
        ("It is pinned", NO, NO, r"No: a \| b | same |", False),
        ("It is pinned", NO, YES, "| better |", False),
        ("It is pinned", YES, NO, "| WORSE |", True),
        ("A pod preempts", YES, NO, "| worse |", False),
        ("It is pinned", YES, None, "| NOT MEASURED |  |", False),
    ],
)
def test_a_loss_counts_unless_its_own_section_names_it(guarantee, static, pinfold, row_end, is_unnamed):
    comparison = Comparison({guarantee: static}, {guarantee: pinfold} if pinfold else {}, given_up(GUIDE))
    assert comparison.table().endswith(row_end)
    assert comparison.unnamed() == [guarantee] * is_unnamed


def test_a_guide_without_that_section_names_nothing():
    assert given_up("## Other\n\nA pod preempts.\n") == ""
