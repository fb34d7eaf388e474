"""The verdicts on a run. Each is a list of what went wrong, and passes when it is empty."""

import itertools

from tests.chaos.record import CPU, cpu_set
from tests.chaos.sales import RELEASING, UNEXPLAINED, calm_seconds, gaps, oversales
from tests.chaos.windows import CONNECTED, ON_A_CLAIM, holds, windows

DOUBLE = "No CPU in two claims"
LOST = "No grant lost"
SHORT = "The pool covers its pods' requests"
TWICE = "No page promised twice"
UNHELD = "Every slipped claim held promptly"
LEAKED = "Nothing leaked"
MISPLACED = "No window while connected"
UNREPAIRED = "Every window closed promptly"
UNREQUIRED = "No window but the agent's own"
UNPROVOKED = "No disconnection without a kill"
STUCK = "Every pod ran and ended"
BLIND = "The auditor saw it all"
CURTAILED = "The run was whole, with kills and a full node"


def judge(facts, samples):
    patience = facts.patience
    held, found = holds(samples, facts.lives), windows(samples, facts.lives, patience.handshake)
    sold, slips = oversales(facts, samples), gaps(facts, samples[-1].time)
    wrong = [
        one
        for one in sold
        if one.cause == UNEXPLAINED
        or (one.cause == RELEASING and calm_seconds(one, facts) > patience.holding)
    ]
    verdicts = {
        DOUBLE: _doubly_held(held),
        LOST: _lost_grants(samples, facts.lives, held, found),
        SHORT: [describe_spell(one, facts) for one in wrong if one.resource == CPU],
        TWICE: [describe_spell(one, facts) for one in wrong if one.resource != CPU],
        UNHELD: [describe_spell(one, facts) for one in slips if calm_seconds(one, facts) > patience.holding],
        LEAKED: _leaks(facts),
        MISPLACED: [describe(window) for window in found if window.cause == CONNECTED],
        UNREPAIRED: [describe(window) for window in found if window.connected > patience.repair],
        UNPROVOKED: _unprovoked(samples, facts.kills, patience.blindness),
        STUCK: [f"{life.pod}: {life.trouble}" for life in facts.lives if life.trouble],
        BLIND: _blind_spots(samples, facts.lives, patience.blindness) + _unlisted(facts),
    }
    if facts.lives_wanted:
        verdicts[CURTAILED] = _shortfalls(facts)
    if facts.plugin_required:
        verdicts[UNREQUIRED] = [describe(window) for window in found if window.name != "agent"]
    return verdicts


def describe(window):
    length = f"for {window.length:.2f} s" if window.length else "at its first command"
    return (
        f"at {window.opened:.2f}, {window.cause}: {window.pod}/{window.name} was {window.fault} {length}, "
        f"{window.connected:.2f} s of it connected"
    )


def describe_spell(spell, facts):
    amount = spell_amount(spell.resource, spell.most)
    return (
        f"at {spell.opened:.2f}: {amount} of {spell.resource} was {spell.cause} "
        f"for {spell.length:.2f} s, {calm_seconds(spell, facts):.2f} s of it with no outage"
    )


def spell_amount(resource, amount):
    return f"{amount}m" if resource == CPU else f"{-(-amount >> 20)}Mi"


def overlapping(held):
    pairs = itertools.combinations(held.values(), 2)
    return [(one, other) for one, other in pairs if one.first <= other.last and other.first <= one.last]


def _doubly_held(held):
    return [
        f"{one.pod} and {other.pod} both had CPUs {sorted(both)} at {max(one.first, other.first):.2f}"
        for one, other in overlapping(held)
        if (both := one.cpus & other.cpus)
    ]


def _lost_grants(samples, lives, held, found):
    claimants = {life.pod: life for life in lives if life.pod in held}
    problems = [
        f"{pod} was allocated {life.cpus} CPUs and told {sorted(held[pod].cpus)}"
        for pod, life in claimants.items()
        if len(held[pod].cpus) != life.cpus
    ]
    containers = {key: one for sample in samples for key, one in sample.containers.items()}
    for container in containers.values():
        if life := claimants.get(container.pod):
            told, first = cpu_set(container.told.get(life.claim_uid, "")), held[life.pod].cpus
            if told != first:
                problems.append(f"{life.pod} had CPUs {sorted(first)}, and {sorted(told)} after a restart")
    # No outage excuses taking from a container what it already had.
    return problems + [describe(one) for one in found if one.was_right and one.fault != ON_A_CLAIM]


def _leaks(facts):
    before, after = set(facts.stock_before), set(facts.stock_after)
    return [f"new: {one}" for one in sorted(after - before)] + [
        f"gone: {one}" for one in sorted(before - after)
    ]


def _shortfalls(facts):
    problems = [] if facts.kills else ["nothing was killed; ask for more lives"]
    if not facts.kept_waiting:
        problems.append("the scheduler never found the node full; ask for more lives")
    if len(facts.lives) < facts.lives_wanted:
        problems.append(f"only {len(facts.lives)} of {facts.lives_wanted} lives were lived")
    return problems


def _unprovoked(samples, kills, blindness):
    """An agent that crashes, or is dropped for a late reply, must not pass for one that was killed."""
    times = [kill.time for kill in kills if kill.victim in ("agent", "containerd")]
    return [
        f"the connection ended at {after.time:.2f}"
        for before, after in itertools.pairwise(samples)
        if before.link not in (0, after.link) and not any(abs(after.time - at) <= blindness for at in times)
    ]


def _ran(lives):
    return [life.pod for life in lives if not (life.trouble or life.handed_back)]


def _unlisted(facts):
    listed = {name for listing in facts.listings for name in listing.pods}
    return [f"{pod} was never listed" for pod in _ran(facts.lives) if pod not in listed]


def _blind_spots(samples, lives, blindness):
    seen = {container.pod for sample in samples for container in sample.containers.values()}
    problems = [f"{pod} was never seen" for pod in _ran(lives) if pod not in seen]
    if not any(sample.link for sample in samples):
        problems.append("the agent was never seen connected")
    return problems + [f"no scan for {one.gap} s before {one.time}" for one in samples if one.gap > blindness]
