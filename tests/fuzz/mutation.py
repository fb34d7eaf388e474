"""Damages an input, in the ways that have broken parsers."""

import re
from random import Random

_WORDS = (
    *(
        "",
        "0",
        "-1",
        "1.5",
        "010",
        "0x10",
        "65535",
        "65536",
        "4294967296",
        "99999999999",
        "9" * 19,
        "9" * 5000,
    ),
    *("0-99999999999", "0-65535", "1e99", "1e999", "1e999999999", "1e-999999999", "nan", "\u0663", "\xb2"),
    *("null", "true", "~", "[]", "{}", "[[]]", '{"a":{}}'),
    *("0001-01-01T00:00:00", "9999-12-31T23:59:59-23:59", "../..", "/", r"\ud800", r"\u0000", r"\U99999999"),
)
_SIGNS = (
    *"\0\t\n\r \"#%&'*,-./:;<=>?[\\]{|}\x85\xa0\u2028\ufeff",
    *("&a ", "*a", "<<: ", "? ", "- ", "!!binary ", "\n---\n", "%YAML 1.9\n", "//"),
)
_BYTES = (b"\xff", b"\xff\xfe", b"\xed\xa0\x80", b"\xff\xff\xff\xff", b"\0\0\0\0", b"\x01\0\0\x01")
_INSERTS = (*(one.encode() for one in (*_WORDS, *_SIGNS)), *_BYTES)
_VALUE = re.compile(rb'"[^"]{0,200}"|[\w.+]{1,200}|\[[^\[\]]{0,200}\]')
_SEARCHED = 8192


def mutated(data: bytes, random: Random, growth: int) -> bytes:
    """`growth` is the most bytes that one repetition may add."""
    for _ in range(random.choice((1, 1, 1, 2, 4))):
        start = random.randint(0, len(data))
        end = min(start + random.choice((0, 1, 1, 2, 8, 64)), len(data))
        kind = random.choice(("value", "value", "value", "insert", "byte", "cut", "repeat", "nest", "splice"))
        # Replacing a whole value keeps the syntax, and so gets past it.
        if kind in ("value", "repeat", "nest") and (values := list(_VALUE.finditer(data, 0, _SEARCHED))):
            start, end = random.choice(values).span()
        data = data[:start] + _replacement(kind, data, start, end, random, growth) + data[end:]
    return data if random.randrange(30) else data[: random.randint(0, len(data))]


def _replacement(kind: str, data: bytes, start: int, end: int, random: Random, growth: int) -> bytes:
    if kind == "value":
        word = random.choice(_WORDS).encode()
        return b'"%s"' % word if data[start:end].startswith(b'"') and random.randrange(3) else word
    if kind == "nest":
        depth = int(min(growth, 5000) ** random.random())
        return b"[" * depth + data[start:end] + b"]" * depth
    if kind == "insert":
        return random.choice(_INSERTS)
    if kind == "byte":
        return random.randbytes(end - start)
    if kind == "splice":
        other = random.randint(0, len(data))
        return data[other : other + random.randint(1, 80)]
    if kind == "repeat":
        piece = (
            random.choice((data[start:end] + b",", data[start : end + 1], random.choice(_INSERTS))) or b" "
        )
        return piece * (int(growth ** random.random()) // len(piece) + 1)
    return b""
