"""Decodes the API server's answers. A claim's opaque parameters are any JSON that Go reads.

That is more than msgspec reads, and one such claim must not make a list of all claims unreadable.
"""

import re
from typing import Any

import msgspec

MAX_DEPTH = 100
MAX_LINE = 16 << 20  # Well above the largest object that the API server stores.

# A string may be cut short: a pattern that could fail would be tried again at each later quote.
_TOKEN = r'(?s)"(?:[^"\\]++|\\.?)*+"?|[\[\]{}]'
_ESCAPE = r"(?is)\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|.)"
_decode = msgspec.json.Decoder(dict[str, Any]).decode


def decode_answer(body: bytes) -> dict[str, Any]:
    """Raises ValueError or msgspec.DecodeError."""
    try:
        return _decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        text = re.sub(_ESCAPE, _unless_half_a_pair, _shallow(body.decode(errors="replace")))
        return _decode(text)


def _unless_half_a_pair(escape: re.Match[str]) -> str:
    return "\ufffd" if escape[1] else escape[0]


def _shallow(text: str) -> str:
    """With null for each list or object below MAX_DEPTH."""
    kept, start, depth = [], 0, 0
    for token in re.finditer(_TOKEN, text):
        if token[0] in ("[", "{"):
            depth += 1
            if depth == MAX_DEPTH + 1:
                kept += [text[start : token.start()], "null"]
                start = len(text)
        elif token[0] in ("]", "}"):
            if depth == MAX_DEPTH + 1:
                start = token.end()
            depth -= 1
            if not depth:
                break
    return "".join([*kept, text[start:]])


class LineSplitter:
    """For a watch, whose chunks end anywhere."""

    def __init__(self) -> None:
        self._unfinished = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        """The lines that `chunk` completes, blank ones left out."""
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0] = bytes(self._unfinished) + lines[0]
            self._unfinished.clear()
        self._unfinished += rest
        if len(self._unfinished) > MAX_LINE:
            raise ValueError(f"a line is longer than {MAX_LINE} bytes")
        return [line for line in lines if line.strip()]
