"""Finds the config files, overlays and `rc.conf`s in whatever `pinfold check` is given, and reads them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal
from unicodedata import normalize

from pinfold.config.config_file import API_VERSION, nearest_key, read_config
from pinfold.config.document import Fields, Items, Node, Scalar, documents
from pinfold.config.keys import KEYS, ConflictError, cpu_config, quiet_config, rdt_config
from pinfold.config.manifest import config_map_problems
from pinfold.config.overlay_file import read_overlay
from pinfold.config.problems import FileError, Finding, Problem
from pinfold.model.cpuset import NO_CPUS
from pinfold.resources.rdt.rules.rc_survey import in_rc_config_map, in_rc_file, is_rc_config_map, is_rc_file

# Other programs' files have the rest too.
_TELLING_KEYS = KEYS.keys() - {
    "kubeconfig",
    "hostnameOverride",
    "allocator",
    "groupBy",
    "retire",
    "reservedMemory",
}
_TELLING_LINE = re.compile(rf"""(?m)^["']?(/sys/|({"|".join(sorted(_TELLING_KEYS))})\b)""")
_OUR_NAME = re.compile(r"pinfold|dracpu|dra-driver-cpu")
_MISTYPED = 0.85


def survey(data: bytes, file_name: str = "") -> list[Finding]:
    try:
        roots = documents(data)
    except FileError as error:
        return [Finding("unreadable", problems=error.problems)]
    objects = [root for root in roots if isinstance(root, Fields) and _is_object(root)]
    bare = [root for root in roots if not (isinstance(root, Fields) and _is_object(root))]
    if not objects and is_rc_file(bare, file_name):
        return [in_rc_file(data)]
    findings = [_read(bare)] if bare or not objects else []
    return findings + [finding for one in objects for finding in _in_object(one)]


def _is_object(root: Fields) -> bool:
    return not {"kind", "metadata"}.isdisjoint(root.names) and KEYS.keys().isdisjoint(root.names)


def _read(roots: Sequence[Node]) -> Finding:
    names = roots[0].names if roots and isinstance(roots[0], Fields) else []
    is_overlay = 2 * sum("/" in name for name in names) > len(names)
    kind: Literal["config", "sysfsOverlay"] = "sysfsOverlay" if is_overlay else "config"
    try:
        if is_overlay:
            return Finding(kind, values=read_overlay(roots))
        settings = read_config(roots)
    except FileError as error:
        return Finding(kind, problems=error.problems)
    config = cpu_config(settings)
    if both := config.reserved & (config.shared or NO_CPUS):
        shared = roots[0].get("sharedCPUs") if isinstance(roots[0], Fields) else None
        cause = f"reservedCPUs and sharedCPUs both name {both}; list each CPU in only one"
        return Finding(kind, problems=(Problem(shared.line if shared else None, cause),))
    try:
        rdt_config(settings)
        quiet_config(settings)
    except ConflictError as error:
        node = roots[0].get(error.key) if isinstance(roots[0], Fields) else None
        return Finding(kind, problems=(Problem(node.line if node else None, str(error)),))
    return Finding(kind, values=settings)


def _in_object(root: Fields) -> Iterator[Finding]:
    items = root.get("items")
    objects = items.items if root.text("kind").endswith("List") and isinstance(items, Items) else (root,)
    for one in objects:
        if not isinstance(one, Fields):
            continue
        metadata = one.get("metadata")
        name = metadata.text("name") if isinstance(metadata, Fields) else ""
        kind = one.text("kind") or root.text("kind").removesuffix("List")
        source = f"{kind} {name}".strip()
        data = one.get("data")
        if not kind or (
            kind != "ConfigMap" and re.sub(r"\W", "", normalize("NFKC", kind)).lower() == "configmap"
        ):
            cause = f"kind {kind[:80]!r} names no Kubernetes object; write one such as `kind: ConfigMap`"
            yield Finding("unreadable", source, problems=(Problem((one.get("kind") or one).line, cause),))
            continue
        if kind == "ConfigMap" and is_rc_config_map(one):
            yield replace(in_rc_config_map(one), source=source)
            continue
        pairs = data.pairs if kind == "ConfigMap" and isinstance(data, Fields) else ()
        found = [
            replace(finding, source=f"{source}, {key.text}")
            for key, value in pairs
            if isinstance(key, Scalar) and (finding := _in_entry(name, key.text, value))
        ]
        if found and (problems := config_map_problems(one, "config.yaml")):
            found = [Finding("unreadable", source, problems=problems)]
        yield from found or [Finding("other", source)]


def _in_entry(owner: str, name: str, value: Node) -> Finding | None:
    """None for an entry of a ConfigMap that is some other program's."""
    ours = bool(_OUR_NAME.search(owner)) and name.endswith((".yaml", ".yml", ".json"))
    if not isinstance(value, Scalar):
        return Finding("unreadable") if ours else None  # The ConfigMap's own check says why.
    try:
        roots = documents(value.text.encode(errors="replace"))
    except FileError as error:
        if not ours and not _TELLING_LINE.search(value.text):
            return None
        finding = Finding("unreadable", problems=error.problems)
    else:
        first = roots[0] if roots else None
        if isinstance(first, Fields) and _is_object(first):
            return None
        if not ours and not (isinstance(first, Fields) and _looks_ours(first)):
            return None
        finding = _read(roots)
    problems = (
        Problem(value.line + ((problem.line or 0) if value.literal else 0), problem.cause)
        for problem in finding.problems
    )
    return replace(finding, problems=tuple(problems))


def _looks_ours(root: Fields) -> bool:
    if root.text("apiVersion") == API_VERSION or any(name.startswith("/sys/") for name in root.names):
        return True
    nearest = [nearest_key(name) for name in root.names[: 2 * len(KEYS)]]
    alike = [key for likeness, key in nearest if likeness >= _MISTYPED]
    return bool(alike) and (len(alike) == len(nearest) or not _TELLING_KEYS.isdisjoint(alike))
