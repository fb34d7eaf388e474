"""Kubernetes quantities, compared by value."""

import re
from fractions import Fraction

from pinfold.model.errors import InputError

MAX_QUANTITY_LENGTH = 86  # The longest that the pattern takes.
_LIMIT = " of at most 40 digits on each side of the point, and 2 in the exponent"
_QUANTITY = re.compile(
    r"([+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40}))(?:[eE]([+-]?[0-9]{1,2})|([KMGTPE]i|[numkMGTPE]))?"
)
_DECIMAL_EXPONENTS = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY_EXPONENTS = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}


def parse_quantity(text: str) -> Fraction:
    """The exact value of a quantity such as `4`, `500m` or `1Gi`."""
    if len(text) <= 40 and text.isascii() and text.isdecimal():  # The usual kind, at a tenth of the cost.
        return Fraction(int(text))
    match = _QUANTITY.fullmatch(text) if len(text) <= MAX_QUANTITY_LENGTH else None
    if match is None:
        limit = (
            _LIMIT
            if len(text) > MAX_QUANTITY_LENGTH or re.search("[0-9]{41}|[eE][+-]?[0-9]{3}", text)
            else ""
        )
        raise InputError(f"{text[:80]!r} is not a quantity{limit}; write a number, such as 4, 500m or 1Gi")
    number, exponent, suffix = Fraction(match[1]), match[2], match[3]
    if suffix in _BINARY_EXPONENTS:
        return number * (1 << _BINARY_EXPONENTS[suffix])
    return number * Fraction(10) ** (_DECIMAL_EXPONENTS[suffix] if suffix else int(exponent or 0))


def format_bytes(size: int) -> str:
    """In the largest binary unit that divides it, such as `1536Mi`."""
    for suffix, exponent in reversed(_BINARY_EXPONENTS.items()):
        if size and not size % (1 << exponent):
            return f"{size >> exponent}{suffix}"
    return str(size)
