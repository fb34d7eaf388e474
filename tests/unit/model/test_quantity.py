from fractions import Fraction

import pytest

from pinfold.model.errors import InputError
from pinfold.model.quantity import parse_quantity


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("4", 4),
        ("+4.", 4),
        ("-8", -8),
        ("4000m", 4),
        ("500m", Fraction(1, 2)),
        (".5", Fraction(1, 2)),
        ("1n", Fraction(1, 10**9)),
        ("1k", 1000),
        ("1e3", 1000),
        ("1E3", 1000),
        ("25e-1", Fraction(5, 2)),
        ("1E", 10**18),
        ("1024Mi", 2**30),
        ("1.5Gi", 3 * 2**29),
        ("1Ei", 2**60),
    ],
)
def test_values_are_exact(text: str, value: Fraction | int) -> None:
    assert parse_quantity(text) == value


@pytest.mark.parametrize("text", ["", "m", "1K", "1 Gi", "1gi", "1e3k", "1/2", "nan", "1e999999999", "4\n"])
def test_anything_else_is_refused(text: str) -> None:
    with pytest.raises(InputError, match="not a quantity"):
        parse_quantity(text)
