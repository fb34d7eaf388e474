"""`pinfold top`."""

from typing import Annotated

from cyclopts import Parameter

from pinfold.cli.connect import CURRENT_CLUSTER, AllNamespaces, Connection, Namespace
from pinfold.cli.kubectl_compat import AfterKind, node_name
from pinfold.cli.names import nodes
from pinfold.cli.output import WideOutput
from pinfold.model.errors import InputError


def top(
    node: Annotated[
        str, Parameter(help="Only this node, with its NUMA nodes.", show_default=False, completer=nodes)
    ] = "",
    after_kind: Annotated[AfterKind, Parameter(completer=nodes)] = "",
    /,
    *,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    watch: Annotated[bool, Parameter(name=["--watch", "-w"], help="Print again after each change.")] = False,
    interval: Annotated[float, Parameter(metavar="SECONDS", help="Between two looks of --watch.")] = 5,
    output: WideOutput = "text",
    cluster: Connection = CURRENT_CLUSTER,
) -> None:
    if not 0.1 <= interval <= 86400:
        raise InputError(f"--interval {interval:g} is out of range; give 0.1 to 86400 seconds")
    from pinfold.cli.cluster.top_view import View, show

    view = View(node_name(node, after_kind), "" if all_namespaces else namespace, output)
    cluster.run(lambda client: show(client, view, interval if watch else None))
