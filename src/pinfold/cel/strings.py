"""The string functions of Kubernetes' CEL. Positions count code points."""

import string
from typing import Any

from pinfold.cel import regex
from pinfold.cel.failures import EvaluationError
from pinfold.cel.values import Overload, meter, no_overload

_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_UPPER = str.maketrans(string.ascii_lowercase, string.ascii_uppercase)
_ESCAPES = {ord(raw): f"\\{letter}" for raw, letter in zip('\a\b\f\n\r\t\v\\"', 'abfnrtv\\"', strict=True)}
# Unicode's White_Space. Python's own strip() also takes four control characters.
_SPACES = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))


def _position(index: int, last: int) -> int:
    if not 0 <= index <= last:
        raise EvaluationError(f"index out of range: {index}")
    return index


def _index_of(text: str, part: str, start: int = 0) -> int:
    return text.find(part, _position(start, start)) if part else start


def _last_index_of(text: str, part: str, start: int) -> int:
    if not part:
        return start
    return text.rfind(part, 0, start + len(part)) if _position(start, start) < len(text) else -1


def _substring(text: str, start: int, end: int) -> str:
    return text[_position(start, end) : _position(end, len(text))]


def _replace(text: str, old: str, new: str, most: int = -1) -> str:
    # In advance, since the result can be the square of its inputs.
    meter.charge((text.count(old) if most < 0 else min(most, text.count(old))) * len(new) // 10)
    return text.replace(old, new, most)


def _split(text: str, separator: str, most: int = -1) -> list[str]:
    if most == 0:
        return []
    if separator:
        return text.split(separator, most - 1 if most > 0 else -1)
    return [*text[: most - 1], text[most - 1 :]] if 0 < most < len(text) else list(text)


def _join(parts: list[Any], separator: str = "") -> str:
    for part in parts:
        if type(part) is not str:
            raise no_overload("join", part)
        meter.charge(1 + (len(part) + len(separator)) // 10)
    return separator.join(parts)


def _find_all(text: str, pattern: str, most: int = -1) -> list[str]:
    return list(regex.find_all(text, pattern)[: most if most >= 0 else None])


OVERLOADS: list[Overload] = [
    ("contains", (str, str), str.__contains__),
    ("startsWith", (str, str), str.startswith),
    ("endsWith", (str, str), str.endswith),
    ("charAt", (str, int), lambda text, index: text[_position(index, len(text)) : index + 1]),
    ("indexOf", (str, str), _index_of),
    ("indexOf", (str, str, int), _index_of),
    ("lastIndexOf", (str, str), str.rfind),
    ("lastIndexOf", (str, str, int), _last_index_of),
    ("lowerAscii", (str,), lambda text: text.translate(_LOWER)),
    ("upperAscii", (str,), lambda text: text.translate(_UPPER)),
    ("replace", (str, str, str), _replace),
    ("replace", (str, str, str, int), _replace),
    ("split", (str, str), _split),
    ("split", (str, str, int), _split),
    ("substring", (str, int), lambda text, start: _substring(text, start, len(text))),
    ("substring", (str, int, int), _substring),
    ("trim", (str,), lambda text: text.strip(_SPACES)),
    ("join", (list,), _join),
    ("join", (list, str), _join),
    ("strings.quote", (str,), lambda text: f'"{text.translate(_ESCAPES)}"'),
    ("matches", (str, str), regex.matches),
    ("find", (str, str), lambda text, pattern: "".join(_find_all(text, pattern, 1))),
    ("findAll", (str, str), _find_all),
    ("findAll", (str, str, int), _find_all),
]
