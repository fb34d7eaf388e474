"""`pinfold explain`."""

from collections.abc import Sequence
from typing import Annotated

from cyclopts import Parameter

from pinfold.cli.connect import CURRENT_CLUSTER, AllNamespaces, Connection, Namespace
from pinfold.cli.kubectl_compat import EXPLAINED_KINDS, AfterKind
from pinfold.cli.names import pods_or_claims
from pinfold.cli.output import (
    WideOutput,
    as_document,
    counted,
    few,
    print_columns,
    print_document,
    print_wrapped,
    warn,
)
from pinfold.diagnose.rules.amounts import amount
from pinfold.diagnose.rules.reasons import NodeVerdict, Reason
from pinfold.diagnose.rules.search import UNKNOWN
from pinfold.diagnose.rules.story import (
    Outlook,
    Share,
    Story,
)
from pinfold.model.errors import InputError

_NODES_SHOWN = 3  # For each cause.


def explain(
    name: Annotated[
        str,
        Parameter(
            help="NAME, pod/NAME or claim/NAME. Default: every waiting pod.",
            show_default=False,
            completer=pods_or_claims,
        ),
    ] = "",
    after_kind: Annotated[AfterKind, Parameter(completer=pods_or_claims)] = "",
    /,
    *,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    output: WideOutput = "text",
    cluster: Connection = CURRENT_CLUSTER,
) -> None:
    name = f"{name}/{after_kind}" if after_kind else name
    kind, _, bare = name.rpartition("/")
    if kind.lower() not in EXPLAINED_KINDS or (kind and not bare):
        raise InputError(f"cannot explain {name}; write pod/NAME or claim/NAME, and the namespace after -n")
    from pinfold.diagnose.stories import gather_stories
    from pinfold.preemption.outlook import outlooks

    def where() -> str:
        return "" if all_namespaces else namespace or cluster.namespace()

    stories = cluster.run(
        lambda client: gather_stories(client, warn, EXPLAINED_KINDS[kind.lower()], bare, where(), outlooks)
    )
    if output == "json" or output == "yaml":
        print_document({"items": as_document(stories)}, output)
    else:
        _print(stories, wide=output == "wide")


def _print(stories: Sequence[Story], *, wide: bool) -> None:
    if not stories:
        print("No pod with a claim is waiting.")
    for index, story in enumerate(stories):
        if index:
            print()
        print_wrapped(f"{story.kind} {story.name} {_headline(story)}")
        for reason in story.reasons:
            print_wrapped(f"{_title(reason)}: {reason.message}", 2, 2)
        _print_nodes(story.nodes, wide)
        if story.preemption:
            _print_outlook(story.preemption, wide)
        if story.shares:
            print()
            print_columns(("CLAIM", "REQUEST", "DEVICE", "GRANTED"), map(_share_row, story.shares))
        for share in (share for share in story.shares if share.problem):
            print_wrapped(f"Request {share.request}: {share.problem}", hang=2)
        for event in story.events:
            print_wrapped(f"It has not started: {event}", hang=2)
        if story.scheduler and story.state != "allocated":
            print()
            print_wrapped(f"The scheduler says: {story.scheduler}", hang=2)


def _headline(story: Story) -> str:
    if story.state == "unclaimed":
        return "holds no claim and waits for none."
    if story.state == "allocated":
        return f"has its devices{f' on {story.node}' if story.node else ''}."
    if story.fits is None:
        return "is waiting, and Pinfold cannot tell whether it fits."
    if not story.fits:
        if not story.nodes:
            return "is waiting." if story.reasons else "is waiting: the cluster has no node."
        return "is waiting: no node can take it."
    fitting = few([verdict.node for verdict in story.nodes if verdict.fits])
    if story.kind != "Pod":
        return f"fits on {fitting}. It is allocated when a pod that uses it is scheduled."
    return f"is waiting, though its claims fit on {fitting}. Pinfold cannot tell what else holds it."


def _title(reason: Reason) -> str:
    named = [
        f"{word} {name}" for word, name in (("claim", reason.claim), ("request", reason.request)) if name
    ]
    return f"[{reason.cause}] {', '.join(named)}".rstrip()


def _print_nodes(verdicts: Sequence[NodeVerdict], wide: bool) -> None:
    groups: dict[str, dict[tuple[str, tuple[str, ...]], list[str]]] = {}
    for verdict in verdicts:
        for reason in verdict.reasons:
            alike = groups.setdefault(_title(reason), {})
            alike.setdefault((reason.message, reason.holders), []).append(verdict.node)
    for title, alike in groups.items():
        print()
        outcome = "cannot tell" if title.startswith(f"[{UNKNOWN}]") else "fails"
        print_wrapped(f"{title}: {outcome} on {counted(sum(map(len, alike.values())), 'node')}", hang=2)
        entries = list(alike.items())
        for (message, holders), nodes in entries if wide else entries[:_NODES_SHOWN]:
            print_wrapped(f"{few(nodes, len(nodes) if wide else 3)}: {message}", 2, 2)
            if holders:
                print_wrapped(f"held by {few(holders, len(holders) if wide else 5)}", 4, 2)
        if not wide and len(entries) > _NODES_SHOWN:
            print("  -o wide shows the other nodes")
    _print_largest(verdicts)


def _print_outlook(outlook: Outlook, wide: bool) -> None:
    victims = [f"{one.pod} (priority {one.priority})" for one in outlook.victims]
    named = few(victims, len(victims) if wide else 5)
    match outlook.state:
        case "started":
            text = f"Preemption is making room on {outlook.node}" + (
                f", and waits for {named} to end" * bool(named)
            )
        case "possible":
            text = f"Preemption would evict {named or 'no further pod'} on {outlook.node}"
            text += f". {outlook.message}" * bool(outlook.message)
        case "impossible":
            text = f"Nobody is preempted: {outlook.message}"
        case _:
            text = f"Pinfold cannot tell who would be preempted: {outlook.message}"
    print_wrapped(f"{text}.", hang=2)
    alike: dict[str, list[str]] = {}
    for node, why in sorted(outlook.nodes.items()):
        alike.setdefault(why, []).append(node)
    for why, nodes in alike.items():
        print_wrapped(f"{few(nodes, len(nodes) if wide else 3)}: {why}", 2, 2)


def _print_largest(verdicts: Sequence[NodeVerdict]) -> None:
    if not verdicts or any(verdict.fits for verdict in verdicts):
        return
    best: dict[tuple[str, str, str], tuple[str, str]] = {}
    for verdict in verdicts:
        for one in verdict.largest:
            key = (one.claim, one.request, one.field)
            if key not in best or amount(one.amount) > amount(best[key][0]):
                best[key] = (one.amount, verdict.node)
    print()
    for (_, request, field), (most, node) in best.items():
        print_wrapped(f"Largest that fits: request {request} with {field}: {most}, on {node}.", hang=2)
    if not best and all(verdict.fits is False for verdict in verdicts):
        print("Making one request smaller would not be enough.")


def _share_row(share: Share) -> tuple[str, ...]:
    granted = " ".join(f"{key}={value}" for key, value in share.granted.items() if value != "")
    booked = " ".join(f"{key}={value}" for key, value in share.consumed.items()) or "the whole device"
    return (
        share.claim,
        share.request,
        share.device,
        granted or f"{booked} (booked; the node has not reported)",
    )
