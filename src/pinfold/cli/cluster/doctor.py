"""`pinfold doctor`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from pinfold.cli.connect import CURRENT_CLUSTER, Connection
from pinfold.cli.kubectl_compat import IdleAllNamespaces, IdleNamespace, node_name
from pinfold.cli.names import nodes
from pinfold.cli.output import WideOutput, as_document, few, print_document, print_wrapped, warn
from pinfold.diagnose.rules.checks import ERROR, OK, UNKNOWN, WARNING, Finding, findings, has_errors
from pinfold.model.errors import InputError

_LEVELS = (OK, UNKNOWN, WARNING, ERROR)


def doctor(
    node: Annotated[str, Parameter(help="Only this node.", show_default=False, completer=nodes)] = "",
    /,
    *,
    bundle: Annotated[
        Path | None, Parameter(metavar="DIR", help="Save a node's snapshot in this new directory.")
    ] = None,
    host_root: Annotated[
        Path | None, Parameter(metavar="DIR", help="Check a bundle, or a host's /, and no cluster.")
    ] = None,
    output: WideOutput = "text",
    namespace: IdleNamespace = None,
    all_namespaces: IdleAllNamespaces = False,
    cluster: Connection = CURRENT_CLUSTER,
) -> int:
    from pinfold.diagnose import bundles

    if host_root and node:
        raise InputError("--host-root looks at no cluster; leave out the node's name")
    if bundle:
        bundles.require_unused(bundle)
    if host_root:
        found = bundles.check_root(host_root)
        replay = bundle and bundles.copy_root(host_root, bundle)
    else:
        from pinfold.diagnose.evidence import gather

        evidence, copy = cluster.run(
            lambda client: gather(client, node_name(node), with_sysfs=bundle is not None)
        )
        found = findings(evidence)
        replay = bundle and bundles.save(bundle, copy, evidence)
    if replay:
        warn(f"saved the bundle; replay it with `{replay}`")
    if output == "json" or output == "yaml":
        print_document({"healthy": not has_errors(found), "items": as_document(found)}, output)
    else:
        _print(found, wide=output == "wide")
    return int(has_errors(found))


def _print(found: Sequence[Finding], *, wide: bool) -> None:
    """The worst comes last, where the eye is. Nodes with the same finding share a line."""
    alike: dict[tuple[str, str, str, str], list[Finding]] = {}
    for one in sorted(found, key=lambda one: _LEVELS.index(one.level)):
        message = one.message if wide or one.level != OK else ""
        alike.setdefault((one.level, one.check, message, one.remedy), []).append(one)
    for (level, check, _, remedy), group in alike.items():
        places = list(dict.fromkeys(one.where for one in group))
        detail = f": {group[0].message}" if len({one.message for one in group}) == 1 else ""
        print_wrapped(f"{level:<7} {check:<9} {few(places, len(places) if wide else 3)}{detail}", hang=18)
        if remedy:
            print_wrapped(f"To do: {remedy}", 18)
    counts = Counter(one.level for one in found)
    print(f"\nErrors: {counts[ERROR]}. Warnings: {counts[WARNING]}. Not checked: {counts[UNKNOWN]}.")
