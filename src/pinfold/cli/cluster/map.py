"""`pinfold map`."""

from typing import Annotated

from cyclopts import Parameter

from pinfold.cli.connect import CURRENT_CLUSTER, Connection
from pinfold.cli.drawing import print_picture
from pinfold.cli.kubectl_compat import IdleAllNamespaces, IdleNamespace, node_name
from pinfold.cli.names import nodes
from pinfold.cli.output import PictureOutput, print_document, warn
from pinfold.diagnose.rules.picture import Occupancy


def draw_map(
    node: Annotated[str, Parameter(help="The node's name.", completer=nodes)],
    /,
    *,
    output: PictureOutput = "text",
    namespace: IdleNamespace = None,
    all_namespaces: IdleAllNamespaces = False,
    cluster: Connection = CURRENT_CLUSTER,
) -> None:
    from pinfold.diagnose.cluster import read_occupancy

    occupancy = cluster.run(lambda client: read_occupancy(client, warn, node_name(node)))
    if output == "json" or output == "yaml":
        print_document(_document(occupancy), output)
    else:
        print_picture(occupancy, output)


def _document(occupancy: Occupancy) -> dict[str, object]:
    return {
        "node": occupancy.title,
        "cpus": [
            {"id": c.id, "core": c.core, "l3": c.l3, "numa": c.numa, "socket": c.socket, "type": c.type.value}
            for c in occupancy.machine.cpus
        ],
        **{state: str(cpus) for state, cpus in occupancy.states.items()},
        "claims": [
            {
                "name": holder.claim,
                "pods": list(holder.pods),
                "cpus": str(holder.cpus),
                "lent": str(holder.lent),
                "cache": [{"l3": l3, "mask": f"{mask:x}"} for l3, mask in sorted(holder.masks.items())],
            }
            for holder in occupancy.holders
        ],
    }
