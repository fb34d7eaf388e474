"""Reads the ResourceSlicePatches of a YAML or JSON file, with the line of each fault."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from pinfold.patches.parse import PatchError, Path, parse_patch
from pinfold.patches.patch import API_VERSION, KIND, Patch
from pinfold.settings.document import Fields, Items, Node, Scalar
from pinfold.settings.problems import FileError, Problem

_INTEGERS = (("devices", "priority"), ("metadata", "generation"))
_BOOLEANS = (("devices", "confirmEvictAll"), ("spec", "dryRun"))
# As kubectl reads them.
_TRUTHS = dict.fromkeys(("true", "yes", "on", "y"), True) | dict.fromkeys(("false", "no", "off", "n"), False)
_TOP_LEVEL = ("apiVersion", "kind", "metadata", "spec", "status")


@dataclass(frozen=True, slots=True)
class Found:
    name: str
    node: Fields
    patch: Patch | None = None
    problems: tuple[Problem, ...] = ()

    def line_of(self, path: Path) -> int:
        """Of the deepest part of the path that is there."""
        node: Node = self.node
        line = node.line
        for part in path:
            if isinstance(node, Items) and isinstance(part, int) and part < len(node.items):
                node = node.items[part]
                line = node.line
            elif isinstance(node, Fields) and part in node.names:
                key, node = next(p for p in node.pairs if isinstance(p[0], Scalar) and p[0].text == part)
                line = key.line
        return line


def patches_in(roots: Sequence[Node]) -> list[Found]:
    """Other objects are passed over."""
    return [_read(node) for node in _objects(roots) if _is_meant_as_patch(node)]


def classes_in(roots: Sequence[Node]) -> dict[str, object]:
    """The DeviceClasses, by name, with only their selectors. Raises FileError."""
    classes: dict[str, object] = {}
    for node in _objects(roots):
        if node.text("kind") == "DeviceClass":
            name, selectors = _below(node, "metadata", "name"), _below(node, "spec", "selectors")
            items = selectors.items if isinstance(selectors, Items) else ()
            texts = [one for item in items if isinstance(one := _below(item, "cel", "expression"), Scalar)]
            if not isinstance(name, Scalar) or len(texts) < len(items):
                raise FileError(
                    Problem(node.line, "this DeviceClass lacks its name or an expression; add it")
                )
            classes[name.text] = {"spec": {"selectors": [{"cel": {"expression": one.text}} for one in texts]}}
    return classes


def _below(node: Node | None, *names: str) -> Node | None:
    for name in names:
        node = node.get(name) if isinstance(node, Fields) else None
    return node


def _objects(roots: Sequence[Node]) -> Iterator[Fields]:
    for root in roots:
        if isinstance(root, Fields):
            items = root.get("items")
            yield from _objects(items.items) if isinstance(items, Items) else (root,)


def _is_meant_as_patch(node: Fields) -> bool:
    kind = node.text("kind").strip().lower()
    return (
        node.text("apiVersion").strip().startswith("pinfold.dev/")
        or kind == "resourcesliceoverride"
        or SequenceMatcher(None, kind[:40], KIND.lower()).ratio() > 0.9
    )


def _read(node: Fields) -> Found:
    metadata = node.get("metadata")
    found = Found(metadata.text("name") if isinstance(metadata, Fields) else "", node)
    try:
        item = _plain(node, ())
        assert isinstance(item, dict)
        for key, wanted in (("apiVersion", API_VERSION), ("kind", KIND)):
            if item.get(key) != wanted:
                raise PatchError((key,), f"write `{key}: {wanted}`")
        for key in item.keys() - set(_TOP_LEVEL):
            raise PatchError((key,), "unknown field; check its spelling and indentation")
        return Found(found.name, node, parse_patch(item))
    except PatchError as error:
        return Found(found.name, node, problems=(Problem(found.line_of(error.path), str(error)),))
    except FileError as error:
        return Found(found.name, node, problems=error.problems)


def _plain(node: Node, path: Path) -> object:
    """Scalars are text, except where the schema has a number or a boolean."""
    if isinstance(node, Items):
        return [_plain(item, (*path, index)) for index, item in enumerate(node.items)]
    if isinstance(node, Scalar):
        return _scalar(node, path)
    fields: dict[str, object] = {}
    for key, value in node.pairs:
        if not isinstance(key, Scalar) or key.null:
            raise FileError(Problem(key.line, 'kubectl takes only text as a key; quote it, as in "null": {}'))
        if key.text in fields:
            raise FileError(Problem(key.line, f"{key.text[:80]!r} is set twice; keep one"))
        fields[key.text] = _plain(value, (*path, key.text))
    return fields


def _scalar(node: Scalar, path: Path) -> object:
    if node.null:
        return None
    if "\ufffd" in node.text and path[:1] == ("spec",):
        raise FileError(Problem(node.line, "this line is not UTF-8; save the file as UTF-8"))
    typed = path[-1] if path[-3:-2] == ("attributes",) else None
    if (typed == "int" or path[-2:] in _INTEGERS) and re.fullmatch(r"[-+]?(0|[1-9][0-9]{0,30})", node.text):
        return int(node.text)
    if typed == "bool" or path[-2:] in _BOOLEANS:
        return _TRUTHS.get(node.text.lower(), node.text)
    return node.text
