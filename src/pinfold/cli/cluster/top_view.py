"""Fetches and prints `pinfold top`."""

import asyncio
import contextlib
import gc
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from pinfold.cli.output import print_columns, print_document, print_wrapped, warn
from pinfold.diagnose.cluster import read_devices, read_node
from pinfold.diagnose.rules.accounts import accounts_by_node, shortfall_problem
from pinfold.diagnose.rules.amounts import rough
from pinfold.diagnose.rules.cluster_devices import ClusterDevices, node_of
from pinfold.diagnose.rules.matching import Object, name_of
from pinfold.diagnose.rules.usage import Tallies, held_by, in_order, lent_by, summed, usage
from pinfold.kube.client import ApiError, Client
from pinfold.model.books import Account, spell
from pinfold.model.errors import PinfoldError

_FIGURES = ("total", "allocated", "available", "unavailable", "largest")
_CLEAR = "\x1b[H\x1b[2J"


@dataclass(frozen=True, slots=True)
class View:
    node: str
    namespace: str | None  # Whose claims to list. Empty: everyone's. None: nobody's.
    output: Literal["text", "wide", "json", "yaml"]


async def show(client: Client, view: View, interval: float | None) -> None:
    if view.node:
        await read_node(client, view.node)
    shown = await _fetch(client, view)
    if interval is None:
        _print(shown, view)
        return
    with contextlib.suppress(asyncio.CancelledError):  # Ctrl-C is how a watch ends.
        while True:
            if view.output == "yaml":
                print("---")
            elif view.output != "json":
                print(_CLEAR if sys.stdout.isatty() else "", end="" if sys.stdout.isatty() else "\n")
            _print(shown, view)
            sys.stdout.flush()
            shown = await _next_change(client, view, shown, interval)


async def _next_change(client: Client, view: View, shown: Object, interval: float) -> Object:
    complaint = ""
    while True:
        await asyncio.sleep(interval)
        try:
            if (latest := await _fetch(client, view)) != shown or complaint:
                return latest
        except PinfoldError as error:
            if isinstance(error, ApiError) and error.status in (401, 403):
                raise
            if complaint != (complaint := str(error)):
                warn(f"{error}; still trying")


async def _fetch(client: Client, view: View) -> Object:
    gc.disable()  # Or it walks the growing lists again and again, which doubles the time.
    try:
        slices, claims, rules = await read_devices(client, warn, view.node)
        return _document(ClusterDevices(slices, claims, rules), claims, _accounts(slices), view)
    finally:
        gc.enable()


def _document(devices: ClusterDevices, claims: list[Object], accounts: list[Object], view: View) -> Object:
    nodes = {name: one for name, one in usage(devices).items() if view.node in ("", name)}
    if not nodes and not accounts:  # A node that is drained whole may have no devices left.
        where = f"node {view.node} publishes no" if view.node else "no node publishes"
        raise PinfoldError(f"{where} devices of Pinfold; install the agent, or run `pinfold doctor`")
    document: dict[str, Any] = {"cluster": _figures(summed(nodes.values())), "nodes": []}
    lent = Counter[str]()
    for claim in claims:
        if count := lent_by(claim):
            lent[node_of(claim)] += count
    for name, node in sorted(nodes.items()):
        numbers = sorted(node.numa, key=lambda number: (number is None, number))
        numa = [{"id": number, "resources": _figures(node.numa[number])} for number in numbers]
        figures = {"resources": _figures(node.whole), "numaNodes": numa, "lentCPUs": lent[name]}
        document["nodes"].append({"name": name, **figures})
    document["accounts"] = accounts
    if view.namespace is not None:
        document["claims"] = [
            {"name": name_of(claim), "node": node_of(claim), "resources": held, "lentCPUs": lent_by(claim)}
            for claim in claims
            if view.namespace in ("", claim["metadata"]["namespace"])
            and view.node in ("", node_of(claim))
            and (held := held_by(claim, devices))
        ]
    return document


def _accounts(slices: list[Object]) -> list[Object]:
    return [
        {"node": node, "resource": account.resource, "withheld": account.withheld, **_shortfall(account)}
        for node, accounts in accounts_by_node(slices).items()
        for account in accounts
    ]


def _shortfall(account: Account) -> Object:
    """An agent tells its pods' requests only while they exceed the pool."""
    if not account.shortfall:
        return {"shortfall": 0}
    problem = shortfall_problem(account)
    figures = {"shortfall": account.shortfall, "pool": account.pool, "requested": account.requested}
    return figures | {"cause": problem.cause, "remedy": problem.remedy}


def _figures(tallies: Tallies) -> Object:
    return {name: {key: getattr(tallies[name], key) for key in _FIGURES} for name in in_order(tallies)}


def _spelled(resource: str, value: int) -> str:
    return str(value) if resource in ("cpu", "ways") else rough(value)


def _rows(resources: Object, *place: object) -> Iterator[tuple[object, ...]]:
    for name, figures in resources.items():
        yield (*place, name, *(_spelled(name, figures[key]) for key in _FIGURES))


def _print(document: Object, view: View) -> None:
    if view.output in ("json", "yaml"):
        print_document(document, "json" if view.output == "json" else "yaml")
        return
    by_numa = view.output == "wide" or bool(view.node)
    everywhere = ["all"] * by_numa
    rows = [] if view.node else list(_rows(document["cluster"], "(cluster)", *everywhere))
    for node in document["nodes"]:
        rows += _rows(node["resources"], node["name"], *everywhere)
        for numa in node["numaNodes"] if by_numa else ():
            rows += _rows(numa["resources"], node["name"], "-" if numa["id"] is None else numa["id"])
    print_columns(["NODE", *["NUMA"] * by_numa, "RESOURCE", *map(str.upper, _FIGURES)], rows)
    if lenders := [node for node in document["nodes"] if node["lentCPUs"]]:
        print()
        print_columns(["NODE", "LENT CPUS"], ((node["name"], node["lentCPUs"]) for node in lenders))
    _print_accounts(document["accounts"])
    if "claims" in document:
        names = list(document["cluster"])
        print()
        print_columns(
            ["CLAIM", "NODE", *map(str.upper, names), *["LENT"] * bool(lenders)],
            (
                (
                    one["name"],
                    one["node"],
                    *(_spelled(name, one["resources"].get(name, 0)) for name in names),
                    *[one["lentCPUs"]] * bool(lenders),
                )
                for one in document["claims"]
            ),
        )


def _print_accounts(accounts: list[Object]) -> None:
    if not accounts:
        return
    print()
    keys = ("withheld", "shortfall")
    print_columns(
        ["NODE", "RESOURCE", *map(str.upper, keys)],
        ((one["node"], one["resource"], *(spell(one["resource"], one[k]) for k in keys)) for one in accounts),
    )
    for one in (one for one in accounts if one["shortfall"]):
        print_wrapped(f"On {one['node']}, {one['cause']}. To do: {one['remedy']}.", hang=2)
