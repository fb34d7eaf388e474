"""Reads YAML or JSON into nodes that keep their lines.

Scalars stay text, for the reader that knows the key to interpret: YAML itself would make 8 of `010`.
"""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from pinfold.settings.problems import FileError, Problem

MAX_BYTES = 1 << 20  # All that a ConfigMap holds.
# These count an alias as what it stands for.
MAX_NODES = 100_000
MAX_CHARACTERS = MAX_BYTES
MAX_DEPTH = 64
_NULLS = {"", "~", "null", "Null", "NULL"}
# UTF-32's little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


@dataclass(frozen=True, slots=True)
class Scalar:
    line: int
    text: str
    null: bool = False
    literal: bool = False  # A `|` block: its lines are those of the file, from the next one on.


@dataclass(frozen=True, slots=True)
class Items:
    line: int
    items: tuple["Node", ...]


@dataclass(frozen=True, slots=True)
class Fields:
    line: int
    pairs: tuple[tuple["Node", "Node"], ...]

    @property
    def names(self) -> list[str]:
        return [key.text for key, _ in self.pairs if isinstance(key, Scalar)]

    def get(self, name: str) -> "Node | None":
        return next(
            (value for key, value in self.pairs if isinstance(key, Scalar) and key.text == name), None
        )

    def text(self, name: str) -> str:
        value = self.get(name)
        return value.text if isinstance(value, Scalar) else ""


Node = Scalar | Items | Fields


@dataclass(slots=True)
class Spent:
    nodes: int = 0
    characters: int = 0


class _Size(NamedTuple):
    nodes: int
    characters: int
    depth: int


def decode(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        raise FileError(Problem(None, "it is larger than 1 MiB; check that this is the right file"))
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if encoding is None:
        # Without a mark, UTF-16 shows in the zero half of the first character.
        encoding = {0: "utf-16-be", 1: "utf-16-le"}.get(data[:2].find(0), "utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if encoding != "utf-8":
            raise FileError(Problem(None, "it is damaged or not text; save it as UTF-8")) from error
        # A legacy code page does no harm in a comment. Anywhere else `entries` refuses it.
        text = data.decode(errors="replace")
    # Files that were joined have a mark at the start of each part.
    return re.sub(r"(?m)^\ufeff+", "", re.sub(r"\r+\n?", _line_ends, text))


def _line_ends(run: re.Match[str]) -> str:
    return "\n" if run[0].endswith("\n") else "\n" * len(run[0])


def documents(text: str, spent: Spent | None = None) -> list[Node]:
    """Those that are not empty. Files that are read with one `spent` share the limits."""
    builder = _Builder(spent or Spent())
    try:
        for event in YAML(typ="safe", pure=True).parse(_tidied(text)):
            builder.add(event)
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise FileError(Problem(line, "it holds a control character; save it as plain text")) from error
    except MarkedYAMLError as error:
        raise FileError(_syntax_problem(error)) from error
    except FileError:
        raise
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:  # As for `%YAML 1.9`.
        raise FileError(
            Problem(None, "it is not valid YAML or JSON; check its directives and escapes")
        ) from error
    return [node for node in builder.roots if not (isinstance(node, Scalar) and node.null)]


def _tidied(text: str) -> str:
    """Mends, character for character, what editors and web pages leave and the parser refuses.

    That is no-break spaces, tabs other than indentation, and `//` comment lines in JSON.
    """
    lines = []
    is_json: bool | None = None
    for line in text.replace("\xa0", " ").split("\n"):
        content = line.lstrip(" \t")
        indent = line[: len(line) - len(content)]
        if content.startswith("//") and is_json is not False:
            content = f"#{content[1:]}"
        if not content or content.startswith("#"):
            indent = " " * len(indent)
        elif is_json is None:
            is_json = content.startswith("{")
        lines.append(indent + content.replace("\t", " "))
    return "\n".join(lines)


def _syntax_problem(error: MarkedYAMLError) -> Problem:
    mark = error.problem_mark or error.context_mark
    cause = str(error.problem or error.context)[:120]
    if mark and "'`'" in cause:
        return Problem(
            mark.line + 1, "a backtick is not YAML; remove Markdown's ``` lines, or quote the value"
        )
    if error.context_mark and mark and error.context_mark.line != mark.line:
        cause += f", in what starts on line {error.context_mark.line + 1}"
    return Problem(
        mark.line + 1 if mark else None,
        f"not valid YAML or JSON ({cause}); check quotes and colons, and indent with spaces",
    )


class _Builder:
    """Works on the parser's events, so that a bomb is stopped before it is built."""

    def __init__(self, spent: Spent) -> None:
        self.roots: list[Node] = []
        self._open: list[tuple[events.CollectionStartEvent, list[tuple[Node, _Size]]]] = []
        self._anchors: dict[str, tuple[Node, _Size]] = {}
        self._spent = spent

    def add(self, event: events.Event) -> None:
        line = event.start_mark.line + 1
        if isinstance(event, events.ScalarEvent):
            null = not event.style and event.value in _NULLS
            self._spend(size := _Size(1, len(event.value), 0), line)
            self._finish(Scalar(line, event.value, null, event.style == "|"), event.anchor, size)
        elif isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise FileError(
                    Problem(line, f"*{event.anchor[:40]} names no earlier anchor; quote the value")
                )
            node, size = self._anchors[event.anchor]
            self._spend(size, line)
            self._finish(node, None, size)
        elif isinstance(event, events.CollectionStartEvent):
            self._spend(_Size(1, 0, 1), line)
            self._open.append((event, []))
        elif isinstance(event, events.CollectionEndEvent):
            self._close()

    def _close(self) -> None:
        start, inside = self._open.pop()
        first = start.start_mark.line + 1
        children, sizes = [child for child, _ in inside], [size for _, size in inside]
        node: Node
        if isinstance(start, events.MappingStartEvent):
            node = Fields(first, tuple(zip(children[::2], children[1::2], strict=True)))
        else:
            node = Items(first, tuple(children))
        size = _Size(
            1 + sum(one.nodes for one in sizes),
            sum(one.characters for one in sizes),
            1 + max((one.depth for one in sizes), default=0),
        )
        self._finish(node, start.anchor, size)

    def _spend(self, size: _Size, line: int) -> None:
        spent = self._spent
        spent.nodes += size.nodes
        spent.characters += size.characters
        if len(self._open) + size.depth > MAX_DEPTH:
            raise FileError(Problem(line, f"it nests too deeply, beyond {MAX_DEPTH} levels; write it flat"))
        if spent.nodes > MAX_NODES or spent.characters > MAX_CHARACTERS:
            cause = f"it expands to too many values, beyond {MAX_NODES} or {MAX_CHARACTERS} characters"
            raise FileError(Problem(line, f"{cause}; use fewer values and aliases"))

    def _finish(self, node: Node, anchor: str | None, size: _Size) -> None:
        if anchor:
            self._anchors[anchor] = node, size
        if self._open:
            self._open[-1][1].append((node, size))
        else:
            self.roots.append(node)


def entries(
    roots: Sequence[Node], example: str, problems: list[Problem], *, any_text: bool = False
) -> Iterator[tuple[Scalar, Node]]:
    """The keys and values of a file that is one flat mapping. What does not fit goes to `problems`."""
    for root in roots[:1]:
        if not isinstance(root, Fields):
            problems.append(Problem(root.line, f"expected keys and values; write lines such as `{example}`"))
            return
        seen: dict[str, int] = {}
        for key, value in root.pairs:
            if not isinstance(key, Scalar):
                problems.append(Problem(key.line, f"this key is not a name; write lines such as `{example}`"))
            elif key.text in seen:
                cause = f"{key.text[:120]!r} is already set on line {seen[key.text]}; keep one"
                problems.append(Problem(key.line, cause))
            elif not any_text and isinstance(value, Scalar) and "\ufffd" in key.text + value.text:
                problems.append(Problem(key.line, "this line is not UTF-8; save the file as UTF-8"))
            else:
                seen[key.text] = key.line
                yield key, value
    for extra in roots[1:2]:
        problems.append(Problem(extra.line, "a second document starts here; remove the `---` before it"))
