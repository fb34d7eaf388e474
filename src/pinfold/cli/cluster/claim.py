"""`pinfold claim`."""

import io
import math
import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from pinfold.cli.connect import CURRENT_CLUSTER, Connection
from pinfold.cli.output import print_document, warn
from pinfold.diagnose.rules import compose
from pinfold.diagnose.rules.cluster_devices import ClusterDevices
from pinfold.diagnose.rules.compose import Order, Shape
from pinfold.diagnose.rules.wants import expressions_in
from pinfold.model.cpuset import MAX_CPU_ID
from pinfold.model.device import CPU_DRIVER, MEMORY_DRIVER
from pinfold.model.errors import InputError, PinfoldError
from pinfold.model.quantity import parse_quantity

if TYPE_CHECKING:
    from pinfold.kube.client import Client

_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_MOST_WAYS = 64


def claim(
    *,
    cpus: Annotated[int, Parameter(metavar="N", help="Exclusive CPUs.")] = 0,
    memory: Annotated[str, Parameter(metavar="SIZE", help="Memory beside them, such as 16Gi.")] = "0",
    hugepages: Annotated[str, Parameter(metavar="SIZE", help="Hugepages beside them, such as 2Gi.")] = "0",
    page_size: Annotated[Literal["2Mi", "1Gi"], Parameter(metavar="SIZE", help="Of the hugepages.")] = "2Mi",
    cache_ways: Annotated[int, Parameter(metavar="N", help="Ways of each L3 above the CPUs.")] = 0,
    name: Annotated[str, Parameter(help="Of the template.")] = "pinned",
    image: Annotated[str | None, Parameter(help="Print a whole pod with this image.")] = None,
    namespace: Annotated[
        str | None, Parameter(name=["--namespace", "-n"], metavar="NAME", help="Of the template and the pod.")
    ] = None,
    offline: Annotated[bool, Parameter(help="Ask no cluster, and split nothing.")] = False,
    output: Annotated[
        Literal["yaml", "json"], Parameter(name=["--output", "-o"], metavar="FORMAT", help="What to print.")
    ] = "yaml",
    cluster: Connection = CURRENT_CLUSTER,
) -> None:
    page = int(parse_quantity(page_size))
    order = Order(cpus, _size("--memory", memory), _size("--hugepages", hugepages), page, cache_ways)
    _check(order, name, namespace)
    shape, amounts = Shape(), compose.amounts_of(order, Shape())
    if not offline and cluster.is_configured:
        try:
            shape, amounts = cluster.run(lambda client: _fit(client, order))
        except InputError:
            raise
        except PinfoldError as error:
            raise PinfoldError(f"{error}; or add --offline") from error
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    spec = {"spec": {"devices": compose.devices_for(order, shape)}}
    items = [
        {
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceClaimTemplate",
            "metadata": metadata,
            "spec": spec,
        }
    ]
    fragment = compose.pod_fragment(name, amounts)
    if image:
        fragment["containers"][0]["image"] = image
        items.append({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": fragment})
    _print(items, None if image else fragment, output)


def _size(flag: str, text: str) -> int:
    try:
        size = parse_quantity(text)
    except InputError as error:
        raise InputError(f"{flag}: {error}") from error
    if size and not 1 << 20 <= size < 1 << 60:
        raise InputError(f"{flag} {text} is out of range; give 1Mi or more, with its unit, such as 16Gi")
    return math.ceil(size)


def _check(order: Order, name: str, namespace: str | None) -> None:
    for flag, value, most in (("--cpus", order.cpus, MAX_CPU_ID), ("--cache-ways", order.ways, _MOST_WAYS)):
        if not 0 <= value <= most:
            raise InputError(f"{flag} {value} is out of range; give 1 to {most}")
    if order.ways and not order.cpus:
        raise InputError("cache ways follow a claim's CPUs; add --cpus")
    if not (order.cpus or order.memory or order.hugepages):
        raise InputError("the claim would be empty; give --cpus, --memory or --hugepages")
    for flag, text in (("--name", name), ("--namespace", namespace)):
        if text is not None and not _LABEL.fullmatch(text):
            raise InputError(
                f"{flag} {text!r} is not a valid name; use up to 63 of a-z, 0-9 and inner dashes"
            )


async def _fit(client: "Client", order: Order) -> tuple[Shape, dict[str, int]]:
    """Also what the pod must request."""
    from pinfold.diagnose.cluster import answer, read_classes, read_devices

    (slices, claims, rules), classes = await read_devices(client, warn), await read_classes(client)
    idle, busy = ClusterDevices(slices, [], rules), ClusterDevices(slices, claims, rules)
    specs = (classes[name]["spec"] for name in compose.selecting_classes(order) if name in classes)
    answers = await answer([one for spec in specs for one in expressions_in(spec)], idle.parts + busy.parts)
    shape = compose.choose(order, idle, classes, answers)
    if not any(compose.fits_on(order, shape, parts, classes, answers) for parts in busy.local.values()):
        warn("no node has room for this claim now, so its pod will wait; see `pinfold top`")
    return shape, covering(order, shape, [one["spec"] for one in slices])


def covering(order: Order, shape: Shape, slices: list[dict[str, Any]]) -> dict[str, int]:
    """The node's own accounting does not see claims, unless the devices map onto it."""
    from pinfold.admission.rules.amounts import added, largest
    from pinfold.admission.rules.catalog import ON_DEMAND, UNLISTED, catalog_of, read_offer
    from pinfold.admission.rules.cost import least_cost

    catalog = catalog_of(filter(None, map(read_offer, slices)), {})
    kinds = catalog.kinds(CPU_DRIVER) | catalog.kinds(MEMORY_DRIVER)
    if all(kind.mapped for kind in kinds):
        return {}
    asked = compose.amounts_of(order, shape)
    # A request for pages that the kubelet does not know would keep the pod off their node.
    if any(kind.resource == order.page_resource and kind.traits & {ON_DEMAND, UNLISTED} for kind in kinds):
        asked.pop(order.page_resource, None)
    requests = compose.devices_for(order, shape)["requests"]
    return largest([asked, added(least_cost(request, catalog) for request in requests)])


def _print(items: list[dict[str, Any]], fragment: object, output: Literal["yaml", "json"]) -> None:
    if output == "json":
        print_document({"apiVersion": "v1", "kind": "List", "items": items}, output)
        return
    for item in items:
        print("---")
        print_document(item, output, sort=False)
    if fragment:
        # As a comment, so that the whole output can be applied.
        print_document(fragment, output, text := io.StringIO(), sort=False)
        print("# In the pod's spec:", *(f"#   {line}" for line in text.getvalue().splitlines()), sep="\n")
