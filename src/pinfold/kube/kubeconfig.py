"""Reading a kubeconfig file down to its current cluster and user."""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from pinfold.model.errors import InputError


class Cluster(Struct, rename="kebab"):
    server: str
    certificate_authority: str | None = None
    certificate_authority_data: str | None = None
    insecure_skip_tls_verify: bool = False
    tls_server_name: str | None = None
    proxy_url: str | None = None


class Variable(Struct):
    name: str
    value: str


class Exec(Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] | None = None
    env: list[Variable] | None = None
    install_hint: str | None = None
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always", ""] | None = None


class User(Struct, rename="kebab"):
    token: str | None = None
    token_file: str | None = field(default=None, name="tokenFile")
    client_certificate: str | None = None
    client_certificate_data: str | None = None
    client_key: str | None = None
    client_key_data: str | None = None
    exec: Exec | None = None


# Passing over one of these would make requests as someone other than the file says.
_UNSUPPORTED = ("auth-provider", "username", "password", "as", "as-uid", "as-groups")


_FILE_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


def read_kubeconfig(path: Path) -> tuple[Cluster, User]:
    return _choose(_load(path), None)


def read_kubeconfigs(paths: Sequence[Path], context: str | None) -> tuple[Cluster, User]:
    """Merged as kubectl does it: the first file to give a name, or the current context, wins."""
    merged: dict[str, Any] = {"contexts": [], "clusters": [], "users": []}
    for path in paths:
        document = _load(path)
        merged["current-context"] = merged.get("current-context") or document.get("current-context")
        for kind in ("context", "cluster", "user"):
            entries = document.get(f"{kind}s")
            for entry in entries if isinstance(entries, list) else ():
                if isinstance(entry, dict) and isinstance(entry.get(kind), dict):
                    _anchor(entry[kind], path.absolute().parent)
                merged[f"{kind}s"].append(entry)
    return _choose(merged, context)


def context_namespace(paths: Sequence[Path], context: str | None) -> str:
    documents = [_load(path) for path in paths]
    name = context or next(filter(None, (document.get("current-context") for document in documents)), None)
    lists = [found for document in documents if isinstance(found := document.get("contexts"), list)]
    merged = {"contexts": [entry for entries in lists for entry in entries]}
    return str(_find(merged, "context", name).get("namespace") or "default")


def _anchor(fields: dict[str, Any], directory: Path) -> None:
    """A relative path starts at the file that holds it."""
    for name in _FILE_FIELDS:
        if fields.get(name) and isinstance(fields[name], str):
            fields[name] = str(directory / fields[name])
    plugin = fields.get("exec")
    if isinstance(plugin, dict) and isinstance(plugin.get("command"), str) and "/" in plugin["command"]:
        plugin["command"] = str(directory / plugin["command"])


def _load(path: Path) -> dict[str, Any]:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read it ({error.strerror}); name another with --kubeconfig") from error
    document = _from_json(content) or _from_yaml(content)
    return document if isinstance(document, dict) else {}


def _from_json(content: bytes) -> object:
    """None leaves it to the YAML parser, which also has the word on a key that is repeated."""

    def unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
        if len(fields := dict(pairs)) < len(pairs):
            raise ValueError("a key is repeated")
        return fields

    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(content, object_pairs_hook=unique)
    return None


def _from_yaml(content: bytes) -> object:
    # It takes 1.6 MiB, and an agent in a pod has no kubeconfig.
    from ruamel.yaml import YAML
    from ruamel.yaml.error import MarkedYAMLError, YAMLError

    try:
        return YAML(typ="safe", pure=True).load(content)
    except (YAMLError, ValueError) as error:
        # The parser's own message quotes the line, which may hold a secret.
        mark = error.problem_mark if isinstance(error, MarkedYAMLError) else None
        raise InputError("it is not valid YAML" + (f"; see line {mark.line + 1}" if mark else "")) from None


def _choose(document: dict[str, Any], name: str | None) -> tuple[Cluster, User]:
    if not (name := name or document.get("current-context")):
        raise InputError("it has no current-context; set one with `kubectl config use-context`")
    context = _find(document, "context", name)
    cluster = _find(document, "cluster", context.get("cluster"))
    user = _find(document, "user", context["user"]) if context.get("user") else {}
    for key in _UNSUPPORTED:
        if user.get(key):
            raise InputError(f"`{key}` is not supported; use a token, a client certificate or an exec plugin")
    try:
        return msgspec.convert(cluster, Cluster), msgspec.convert(user, User)
    except msgspec.ValidationError as error:
        raise InputError(f"correct its current cluster or user: {error}") from error


def _find(document: dict[str, Any], kind: str, name: object) -> dict[str, Any]:
    entries = document.get(f"{kind}s")
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(entry, dict) and entry.get("name") == name:
            found = entry.get(kind) or {}
            if isinstance(found, dict):
                return found
    raise InputError(f"it has no {kind} named {name!r}; add one or choose another context")
