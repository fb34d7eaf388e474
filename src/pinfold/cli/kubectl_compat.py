"""kubectl's spellings that add nothing to a command, and so stay out of its help."""

from typing import Annotated

from cyclopts import Parameter

from pinfold.model.errors import InputError

NODE_KINDS = ("no", "node", "nodes")
EXPLAINED_KINDS = {
    **dict.fromkeys(("po", "pod", "pods"), "pod"),
    **dict.fromkeys(("claim", "claims", "resourceclaim", "resourceclaims"), "claim"),
    **dict.fromkeys(("resourceclaim.resource.k8s.io", "resourceclaims.resource.k8s.io"), "claim"),
    "": "",
}

AfterKind = Annotated[str, Parameter(show=False)]  # The NAME of `KIND NAME`.
# kubectl ignores these for what has no namespace, and aliases rely on that.
IdleNamespace = Annotated[str | None, Parameter(name=["--namespace", "-n"], show=False)]
IdleAllNamespaces = Annotated[bool, Parameter(name=["--all-namespaces", "-A"], show=False)]


def node_name(first: str, second: str = "") -> str:
    """From NAME, node/NAME or `node NAME`."""
    text = f"{first}/{second}" if second else first
    kind, slash, name = text.rpartition("/")
    if slash and not (name and kind.lower() in NODE_KINDS):
        raise InputError(f"{text} does not name one node; write NAME or node/NAME")
    return name
