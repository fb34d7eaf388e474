"""Completers for the names of nodes, pods and claims. They read the line as far as the cursor."""

import shlex
from contextlib import suppress
from os.path import expanduser, expandvars
from typing import TYPE_CHECKING

from pinfold.cli.connect import Connection
from pinfold.cli.kubectl_compat import EXPLAINED_KINDS, NODE_KINDS

if TYPE_CHECKING:
    from cyclopts.completion import CompletionContext

_NODES = "/api/v1/nodes"
_PODS = "/api/v1{scope}/pods"
_COLLECTIONS = {"": _PODS, "pod": _PODS, "claim": "/apis/resource.k8s.io/v1{scope}/resourceclaims"}


def bare_nodes(line: "CompletionContext") -> list[str]:
    return _names(line, _NODES)


def nodes(line: "CompletionContext") -> list[str]:
    """For NAME, node/NAME and `node NAME`."""
    kind, prefix = _kind(line, "node")
    return [prefix + name for name in bare_nodes(line)] if kind in ("", *NODE_KINDS) else []


def pods_or_claims(line: "CompletionContext") -> list[str]:
    """Pods, unless the line names another kind."""
    kind, prefix = _kind(line, "name")
    if kind not in EXPLAINED_KINDS:
        return []
    return [prefix + name for name in _names(line, _COLLECTIONS[EXPLAINED_KINDS[kind]])]


def _kind(line: "CompletionContext", first: str) -> tuple[str, str]:
    """The kind that was typed, and what of it is part of the word at the cursor."""
    if before := _typed(line, first):
        return before.lower(), ""
    kind, slash, _ = line.incomplete.rpartition("/")
    return kind.lower(), kind + slash


def _names(line: "CompletionContext", collection: str) -> list[str]:
    from pinfold.cli.lookup import quick_names

    cluster = Connection(_typed(line, "--kubeconfig"), _typed(line, "--context"))
    everywhere = line.get("--all-namespaces")
    namespace = "" if everywhere and everywhere.value is True else _typed(line, "--namespace") or None
    return quick_names(cluster, collection, namespace)


def _typed(line: "CompletionContext", argument: str) -> str | None:
    """Shells hand a word over with its quotes, `~` and variables. Nothing in it is ever run."""
    if (given := line.get(argument)) is None or (word := given.raw) is None:
        return None
    is_literal = word.startswith("'")
    with suppress(ValueError):
        [word] = shlex.split(word)
    return word if is_literal else expandvars(expanduser(word))  # noqa: PTH111
